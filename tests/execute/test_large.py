"""What saves memory on a large model changes no result."""

import numpy as np
import pytest

from camshaft.execute import floating, reference, source
from camshaft.formats import onnx
from camshaft.passes import simplify
from tests.graphs import random_model


@pytest.mark.parametrize("seed", range(6))
def test_a_session_runs_on_weights_that_are_lent(monkeypatch, seed):
    monkeypatch.setattr(floating, "COPIED_BYTES", -1)
    model, sample = random_model(seed)
    graph = simplify(onnx.read(model))
    written, lent = onnx.write_lending(graph)
    assert len(lent) == sum(x.op_type.startswith("Conv") for x in written.graph.node)
    found = floating.Floating(graph).run(sample(0))
    for name, wanted in reference.run(graph, sample(0)).items():
        np.testing.assert_allclose(found[name], wanted, atol=1e-4 * abs(wanted).max())


def test_a_source_that_was_released_runs_again(monkeypatch, tmp_path):
    monkeypatch.setattr(source, "RELEASED_BYTES", -1)
    model, sample = random_model(0)
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    opened = source.Source(path, {})
    wanted = opened.run(sample(0))
    opened.release()
    assert opened._runtime is None
    np.testing.assert_equal(opened.run(sample(0)), wanted)
