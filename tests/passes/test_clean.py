from collections import Counter

import numpy as np
import pytest

from camshaft.execute import reference
from camshaft.execute.source import Source
from camshaft.formats import onnx
from camshaft.ir import ops
from camshaft.passes import output_parts, simplify, split_outputs
from tests.formats.onnx.making import noise, parse
from tests.models import kernel

F32 = np.float32
NUMBERS = {"half": 0.5, "one": 1, "three": 3, "six": 6, "zero": 0, "root2": 2**0.5, "tenth": 0.1}
CONSTANTS = {name: F32(value) for name, value in NUMBERS.items()} | {
    "w": kernel(4, 4, 3, 3),
    "point": kernel(4, 4, 1, 1),
    "wide": kernel(4, 16, 3, 3),
    "s": noise(4, 1, 1),
    "t": noise(4, 1, 1, seed=1),
    "gamma": noise(4),
    "var": 1 + noise(4) ** 2,
}


def cleaned(body, **constants):
    """The simplified graph of `x` to `y`, which must compute the same, and its operators."""
    model = parse(f"(float[1,4,6,6] x) => (y) {{ {body} }}", 17, **CONSTANTS, **constants)
    source, feeds = onnx.read(model), {"x": 3 * noise(1, 4, 6, 6)}
    graph = split_outputs(simplify(source))
    wanted, found = (reference.run(each, feeds)["y"] for each in (source, graph))
    np.testing.assert_allclose(found, wanted, 1e-5, 1e-5 * np.ptp(wanted))
    return graph, [node.op.label for node in graph.operations if node.op.label != "Transpose"]


@pytest.mark.parametrize(
    ("body", "label"),
    [
        ("g = Sigmoid(x)  y = Mul(g, x)", "Silu"),
        ("a = Div(x, root2) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)", "Gelu"),
        ("h = Mul(half, x) a = Div(x, root2) b = Erf(a) c = Add(one, b) y = Mul(h, c)", "Gelu"),
        ("a = Add(x, three) b = Clip(a, zero, six) c = Mul(x, b) y = Div(c, six)", "Hardswish"),
        ("a = Softplus(x)  b = Tanh(a)  y = Mul(x, b)", "Mish"),
        ("a = Mul(x, tenth)  y = Max(x, a)", "LeakyRelu"),
    ],
)
def test_any_decomposition_of_an_activation_is_one_node(body, label):
    assert cleaned(body)[1] == [label]


def test_a_near_miss_is_not_taken_for_an_activation():
    body = "a = Mul(x, near)  g = Sigmoid(a)  y = Mul(g, x)"
    assert cleaned(body, near=F32(1.001))[1] == ["Mul", "Sigmoid", "Mul"]


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv(x, w)  n = BatchNormalization(c, gamma, gamma, gamma, var)  y = Relu(n)",
        "c = ConvTranspose(x, w)  m = Mul(c, s)  y = Sub(t, m)",
        "m = Mul(x, s)  a = Add(m, t)  y = Conv(a, point)",
        "p = Pad(x, pads)  y = Conv(p, w)",
        "p = Pad(x, pads)  y = AveragePool<kernel_shape=[3,3]>(p)",
        "c = Conv(x, w)  y = Gather<axis=1>(c, order)",
        "g = Gather<axis=1>(x, order)  y = Conv(g, w)",
    ],
)
def test_neighbours_fold_into_one_layer(body):
    labels = cleaned(body, pads=[0, 0, 1, 2, 0, 0, 2, 1], order=[2, 0, 3, 1])[1]
    assert labels in (["Conv"], ["ConvTranspose"])


def test_what_no_layer_can_take_in_becomes_a_depthwise_one():
    body = (
        "p = MaxPool<kernel_shape=[2,2]>(x) m = Mul(p, s) a = Add(m, t) b = Mul(a, t) y = Relu(b)"
    )
    assert cleaned(body)[1] == ["MaxPool", "Conv"]


def test_a_shift_does_not_fold_into_a_padded_layer():
    assert cleaned("a = Add(x, t)  y = Conv<pads=[1,1,1,1]>(a, w)")[1] == ["Conv", "Conv"]


def test_a_layer_with_two_readers_is_not_repeated():
    labels = cleaned("c = Conv(x, w)  r = Relu(c)  y = Sub(r, c)")[1]
    assert labels.count("Conv") == 1


def test_duplicates_and_closed_branches_go():
    body = "a = Conv(x, w) b = Conv(x, w) m = Mul(a, b) t2 = Tanh(a) g = Mul(t2, off) y = Add(m, g)"
    assert cleaned(body, off=F32(1e-20))[1] == ["Conv", "Mul"]
    assert "Tanh" in cleaned(body, off=F32(1e-6))[1]


def test_a_guard_against_nan_after_a_softmax_goes():
    assert cleaned("p = Softmax(x)  bad = IsNaN(p)  y = Where(bad, zero, p)")[1] == ["Softmax"]


def test_strided_slices_become_a_stride():
    starts = {f"s{i}{j}": [i, j] for i in range(2) for j in range(2)}
    body = " ".join(f"p{name} = Slice(x, {name}, ends, axes, steps)" for name in starts)
    body += "c = Concat<axis=1>(ps00, ps10, ps01, ps11)  y = Conv<pads=[1,0,1,1]>(c, wide)"
    graph, labels = cleaned(body, **starts, ends=[6, 6], axes=[2, 3], steps=[2, 2])
    assert labels == ["Conv"]
    assert graph.outputs["y"].inputs[0].op.window.stride == (2, 2)


def test_transposes_are_left_only_at_the_edges():
    body = """m = Abs(x)  c = Conv<pads=[1,1,1,1]>(m, w)  j = Concat<axis=1>(c, m)
        k = Slice(j, from, to, axis)  mean = ReduceMean<axes=[2,3]>(k)  g = Conv(mean, point)
        gate = Sigmoid(g)  e = Mul(k, gate)  y = Conv(e, w)"""
    graph, _ = cleaned(body, **{"from": [2], "to": [6], "axis": [1]})
    first, last = (node for node in graph.operations if isinstance(node.op, ops.Transpose))
    assert (first.inputs, last) == (graph.inputs, graph.outputs["y"])


def test_a_fused_node_names_all_of_its_sources():
    graph, _ = cleaned("c = Conv(x, w)  m = Mul(c, s)  y = Relu(m)")
    assert graph.outputs["y"].inputs[0].sources == ("c", "m", "y")


def test_heads_joined_by_rows_are_split_by_what_they_hold():
    head = "b{0} = Conv(x, {1}) c{0} = Sigmoid(b{0}) h{0} = Concat<axis=1>(b{0}, c{0})"
    body = " ".join(
        f"{head.format(i, w)} r{i} = Reshape(h{i}, rows)" for i, w in enumerate(["w", "point"])
    )
    graph, _ = cleaned(
        body + " j = Concat<axis=2>(r0, r1)  y = Transpose<perm=[0,2,1]>(j)", rows=[1, 8, -1]
    )
    axis, parts = output_parts(graph.outputs["y"])
    assert (axis, [part.shape for part in parts]) == (2, [(1, 52, 4)] * 2)


def test_needless_transposes_leave_no_trace(corpus):
    names = ("yolox_nano.onnx", "yolox_nano_fp16.tflite")
    graphs = [simplify(Source(corpus / "models" / name, {}).graph) for name in names]
    from_onnx, from_tflite = (Counter((x.op.label, x.shape) for x in g.operations) for g in graphs)
    assert from_onnx == from_tflite


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_to_space_between_layers_needs_no_transpose(mode):
    body = f'a = Conv(x, many)  b = DepthToSpace<blocksize=3, mode="{mode}">(a)  y = Conv(b, w)'
    graph, labels = cleaned(body, many=kernel(36, 4, 1, 1))
    assert labels == ["Conv", "Slice", "Slice", "Slice", "Concat", "Reshape", "Conv"]
    assert len(graph.operations) == len(labels) + 2  # those at the edges


@pytest.mark.parametrize(
    ("perm", "absorbed"), [("0,1,3,5,2,4", True), ("0,3,5,1,2,4", True), ("0,1,2,4,3,5", False)]
)
def test_space_to_depth_goes_into_the_next_layer(perm, absorbed):
    body = f"""a = Reshape(x, split)  b = Transpose<perm=[{perm}]>(a)  c = Reshape(b, joined)
        y = Conv<pads=[1,1,1,1]>(c, wide)"""
    shapes = {"split": np.array([1, 4, 3, 2, 3, 2]), "joined": np.array([1, 16, 3, 3])}
    assert (cleaned(body, **shapes)[1] == ["Conv"]) == absorbed


@pytest.mark.parametrize(
    "body",
    [
        "r = Reshape(x, batch)  y = Conv(r, w)",
        "r = Reshape(x, batch)  a = Sub(r, s)  b = Mul(a, t)  y = Conv(b, w)",
        "a = Sub(x, s)  b = Mul(a, t)  r = Reshape(b, batch)  y = Conv(r, w)",
        "r = Gather<axis=1>(x, second)  y = Conv(r, w)",
    ],
)
def test_cameras_on_one_axis_come_channels_last_and_are_worked_on_as_a_batch(body):
    numbers = {"batch": np.array([6, 4, 5, 7]), "second": np.array(1)}
    source = onnx.read(
        parse(f"(float[1,6,4,5,7] x) => (y) {{ {body} }}", 17, **CONSTANTS, **numbers)
    )
    graph, feeds = simplify(source), {"x": noise(1, 6, 4, 5, 7)}
    wanted, found = (reference.run(each, feeds)["y"] for each in (source, graph))
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    first, *inner, _ = graph.operations
    assert first.op == ops.Transpose((0, 1, 3, 4, 2))
    assert not any(isinstance(x.op, ops.Transpose) for x in inner)
    assert all(x.rank == 4 or isinstance(x.op, ops.Movement) for x in inner)
