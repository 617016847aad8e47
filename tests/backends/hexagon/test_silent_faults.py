"""Values that QNN gets wrong, with no error, unless it is told them another way."""

import numpy as np
import pytest

from camshaft.backends import backend_for, ports
from camshaft.execute import reference
from camshaft.ir import FLOAT, Graph, build, ops, quantized
from camshaft.targets import load_target
from tests.needs import need_extra


def check(x, nodes, tmp_path):
    need_extra("onnxruntime_qnn", "hexagon")
    graph = Graph((x,), {name: build.convert(node, FLOAT) for name, node in nodes.items()})
    feeds = {"x": np.linspace(-1, 5, x.size, dtype=np.float32).reshape(x.shape)}
    backend = backend_for(load_target("sa8775p"))
    built = backend.compile(graph, tmp_path, None)
    (results,) = backend.run_artifact(
        tmp_path, built, [ports.encode(built.io.inputs, feeds, graph)]
    )
    results = ports.decode(built.io.outputs, results, graph)
    assert not built.fallback
    for name, expected in reference.run(graph, feeds).items():
        np.testing.assert_allclose(results[name], expected, atol=0.1)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_clamp_inside_its_types_range_still_holds(bits, tmp_path):
    x = build.placeholder("x", (1, 4, 4, 2))
    stored = build.convert(x, quantized(f"int{bits}", 16 / 2**bits))
    roomy = quantized(f"int{bits}", 9 / 2**bits, -(1 << bits - 1))
    sums = {
        f"from_{low}": build.apply(ops.Binary("add", clamp=(low, 6)), stored, stored, element=roomy)
        for low in (0, 1)
    }
    check(x, sums, tmp_path)
