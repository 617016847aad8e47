import numpy as np
import pytest

from camshaft.bundle.simulator import Simulator
from camshaft.execute import reference
from camshaft.execute.runner import runner
from camshaft.formats import onnx
from camshaft.ir import FLOAT, HALF, Graph, build, ops, quantized
from camshaft.passes.halves import with_half_rounding

X = build.placeholder("x", (1, 1, 1, 4))


def every_way(graph, x, folder, precision):
    """The reference's result, the search's and a bundle's."""
    (path := folder / "model.onnx").write_bytes(onnx.write(graph).SerializeToString())
    feeds = {"x": np.array(x, np.float32).reshape(X.shape)}
    with np.errstate(over="ignore"):
        runs = reference.run(graph, feeds), runner(graph)[0](feeds)
    return [run["y"].ravel().tolist() for run in (*runs, Simulator(path, precision).run(feeds))]


def half(value):
    return build.constant(value, HALF)


def test_inputs_and_each_result_are_rounded_and_overflow(tmp_path):
    raised = build.binary("add", build.convert(X, HALF), half(1024))
    lowered = build.binary("add", raised, half(-1024))
    graph = with_half_rounding(Graph((X,), {"y": build.convert(lowered, FLOAT)}))
    found = every_way(graph, [0.4, 0.6, -1024.4, 65000], tmp_path, "fp16")
    assert found == [[0, 1, -1024, np.inf]] * 3


def test_a_layer_sums_in_float32(tmp_path):
    layer = build.apply(ops.Conv(), build.convert(X, HALF), half(np.ones(X.shape)), half([0.25]))
    graph = with_half_rounding(Graph((X,), {"y": build.convert(layer, FLOAT)}))
    assert every_way(graph, [60000, 60000, -60000, -59968], tmp_path, "fp16") == [[32.25]] * 3


@pytest.mark.parametrize(("element", "wanted"), [(HALF, [0, 0.5]), (FLOAT, [0.1875, 0.375])])
def test_a_16_bit_node_takes_the_type_that_the_device_has_for_it(element, wanted, tmp_path):
    wide = build.convert(X, quantized("i2", 1.0))
    shift = build.constant(np.full((1, 1, 1, 1), -1000), wide.element)
    total = build.apply(ops.Binary("add"), wide, shift)
    y = build.convert(build.convert(total, quantized("i1", 1 / 16)), FLOAT)
    graph = with_half_rounding(Graph((X,), {"y": y}), {wide: element, total: element})
    assert every_way(graph, [1000.2, 1000.4] * 2, tmp_path, "mixed") == [wanted * 2] * 3
