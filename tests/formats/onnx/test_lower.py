"""What ONNX's node tests leave out: old opsets and mixed attributes, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from camshaft.formats.onnx import read
from camshaft.formats.onnx.lower.recurrent import MOST_STEPS
from camshaft.ir import ops
from tests.formats.onnx.making import check, labels, noise, parse, single

IMAGE = (2, 4, 5, 6)
F32 = np.float32
RULES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]

OLD = {
    "softmax": single("Softmax", IMAGE, opset=11),
    "log_softmax": single("LogSoftmax", IMAGE, opset=7, axis=2),
    "hardmax": single("Hardmax", IMAGE, opset=11, axis=-2),
    "clip": single("Clip", IMAGE, opset=7, min=-0.5),
    "slice": single("Slice", IMAGE, opset=9, starts=[1, -3], ends=[99, -1], axes=[1, 3]),
    "pad": single("Pad", IMAGE, opset=9, pads=[0, 1, 2, -1, 0, 0, -2, 3], value=1.5),
    "reflect": single("Pad", IMAGE, opset=9, pads=[0, 0, 2, 1, 0, 0, 1, 3], mode="reflect"),
    "split": single("Split", IMAGE, opset=11, outputs=2, split=[1, 5], axis=-1),
    "squeeze": single("Squeeze", (1, 3, 1), opset=11, axes=[-1]),
    "unsqueeze": single("Unsqueeze", (2, 3), opset=11, axes=[-1, 0]),
    "reduce": single("ReduceSum", IMAGE, opset=11, axes=[0, -1], keepdims=0),
    "product": single("ReduceProd", IMAGE, opset=11, axes=[2, 3]),
    "upsample": single("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    "upsample_linear": single("Upsample", IMAGE, F32([1, 1, 2, 3]), opset=9, mode="linear"),
    "resize": single("Resize", IMAGE, F32([1, 1, 0.6, 1.7]), opset=10),
    "resize_linear": single("Resize", IMAGE, F32([1, 1, 0.6, 1.7]), opset=10, mode="linear"),
    "resize_empty": single("Resize", IMAGE, F32([]), F32([]), [2, 4, 7, 3], opset=11),
    "batch_norm": single(
        "BatchNormalization", IMAGE, *np.abs(noise(4, 4, 5, 6)), opset=7, spatial=0
    ),
    "dropout": single("Dropout", IMAGE, opset=7, ratio=0.3),
    "global_lp_pool": single("GlobalLpPool", IMAGE, opset=7, p=3),
    "lrn": single("LRN", IMAGE, opset=7, size=3, alpha=0.5),
    "backwards": single("Slice", IMAGE, [-99, 99], [-999, -(2**63)], [2, 3], [-1, -2], opset=11),
    "matmul_vector": single("MatMul", IMAGE, noise(6), opset=9),
    "einsum": single("Einsum", IMAGE, noise(4, 6, 3), opset=12, equation="bcij,cjk->bkic"),
}


@pytest.mark.parametrize("name", OLD)
def test_older_opsets(name):
    check(OLD[name])


@st.composite
def windows(draw):
    rank = draw(st.integers(1, 2))

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    attributes = {"kernel_shape": each(2, 4), "strides": each(1, 3)}
    if mode := draw(st.sampled_from([None, None, "VALID", "SAME_UPPER", "SAME_LOWER"])):
        # Otherwise the padding comes out negative, which runtimes settle in different ways.
        assume(all(np.greater_equal(attributes["kernel_shape"], attributes["strides"])))
        attributes["auto_pad"] = mode
    else:
        attributes |= {"pads": each(0, 1) + each(0, 1), "dilations": each(1, 2)}
    return (draw(st.integers(1, 2)), 4, *each(7, 11)), attributes


@given(windows(), st.sampled_from([1, 2, 4]))
def test_conv(case, groups):
    shape, attributes = case
    weights = noise(8, 4 // groups, *attributes["kernel_shape"])
    check(single("Conv", shape, weights, noise(8), group=groups, **attributes))


@given(windows(), st.sampled_from([1, 2, 4]), st.sampled_from(["", "padding", "shape"]))
def test_conv_transpose(case, groups, extra):
    shape, attributes = case
    strides = np.array(attributes["strides"])
    if extra == "padding":
        attributes["output_padding"] = (strides - 1).tolist()
    if extra == "shape":
        attributes["output_shape"] = ((np.array(shape[2:]) - 1) * strides + 1).tolist()
    weights = noise(4, 3, *attributes["kernel_shape"])
    check(single("ConvTranspose", shape, weights, noise(3 * groups), group=groups, **attributes))


@settings(max_examples=300)
@given(windows(), st.sampled_from(["MaxPool", "AveragePool", "LpPool"]), *[st.integers(0, 1)] * 2)
def test_pools(case, op_type, ceil_mode, counted):
    shape, attributes = case
    if op_type == "AveragePool":
        attributes["count_include_pad"] = counted
    check(single(op_type, shape, ceil_mode=ceil_mode, **attributes))


@settings(max_examples=400)
@given(
    st.sampled_from(
        ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil", "linear", "cubic"]
    ),
    st.sampled_from(RULES),
    st.tuples(st.integers(1, 23), st.integers(1, 23)),
    st.sampled_from([None, (2, 2), (0.5, 3), (1.3, 0.75), (1, 2.5), (1.1, 1.5)]),
)
def test_resize(mode, rule, size, scales):
    filters = {"mode": mode} if mode in ("linear", "cubic") else {"nearest_mode": mode}
    operands = (None, F32([1, 1, *scales])) if scales else (None, None, [1, 2, *size])
    model = single(
        "Resize", (1, 2, 9, 14), *operands, coordinate_transformation_mode=rule, **filters
    )
    check(model)


@pytest.mark.parametrize(
    ("scales", "attributes", "wanted"),
    [
        ([1, 1, 2, 3], {}, ["Upsample"]),
        ([1, 2, 3, 1], {}, ["Upsample"]),
        ([1, 1, 1.5, 1], {}, ["Gather"]),
        ([1, 1, 2, 2], {"mode": "linear"}, ["Bilinear"]),
        ([1, 1, 2, 2], {"mode": "cubic"}, ["Conv", "Conv"]),
    ],
)
def test_a_resize_becomes_the_cheapest_operator(scales, attributes, wanted):
    graph = check(single("Resize", (1, 4, 6, 6), None, F32(scales), **attributes))
    assert [x for x in labels(graph) if x not in ("Transpose", "Reshape")] == wanted


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op_type", "gates", "attributes"),
    [
        ("RNN", 1, {}),
        ("GRU", 3, {"clip": 0.8}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"clip": 0.8, "input_forget": 1}),
    ],
)
def test_recurrent_layers(op_type, gates, attributes, direction):
    ways, size = 1 + (direction == "bidirectional"), 3
    operands = [noise(ways, gates * size, 5), noise(ways, gates * size, size)]
    operands += [noise(ways, 2 * gates * size), None, noise(ways, 2, size)]
    if op_type == "LSTM":
        operands += [noise(ways, 2, size, seed=1), noise(ways, 3 * size)]
    attributes = {"hidden_size": size, "direction": direction, **attributes}
    check(single(op_type, (4, 2, 5), *operands, outputs=2 + (gates == 4), **attributes))


def test_a_recurrent_layers_own_activations():
    attributes = {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4], "hidden_size": 2}
    weights = noise(1, 6, 5), noise(1, 6, 2)
    check(
        single("GRU", (3, 1, 5), *weights, activations=["HardSigmoid", "LeakyRelu"], **attributes)
    )


def test_a_long_sequence_is_left_to_the_host():
    model = single("RNN", (MOST_STEPS + 1, 1, 2), noise(1, 2, 2), noise(1, 2, 2), hidden_size=2)
    (node,) = check(model, opaque=["RNN"]).operations
    assert f"at most {MOST_STEPS}" in node.op.reason


def test_truth_values_and_whole_numbers():
    text = """(float[5, 6] x, float[6] y) => (bool[5, 6] truth, int64[5, 6] whole, float[5, 6] z) {
        low = Less (x, y)
        high = Not (low)
        masked = Where (low, x, lowest)
        hidden = Equal (masked, lowest)
        truth = And (high, hidden)
        large = Mul (x, ten)
        integers = Cast <to = 7> (large)
        whole = Div (integers, three)
        z = Cast <to = 1> (whole)
    }"""
    check(parse(text, ten=F32(10), three=3, lowest=F32(-np.inf)))


def test_sequences_of_fixed_length():
    text = """(float[3, 4] x) => (float[4, 4] y) {
        rows = SplitToSequence <keepdims = 0> (x)
        last = SequenceAt (rows, minus_one)
        doubled = Add (last, last)
        more = SequenceInsert (rows, doubled, zero)
        y = ConcatFromSequence <axis = -1, new_axis = 1> (more)
    }"""
    check(parse(text, minus_one=-1, zero=0))


def test_an_assignment_to_a_slice_is_a_concat():
    indices = np.moveaxis(np.indices((2, 3, 2)), 0, -1) + np.array([0, 0, 1])
    graph = check(single("ScatterND", (2, 3, 5), indices, noise(2, 3, 2)))
    assert labels(graph) == ["Slice", "Slice", "Concat"]


def test_indices_that_are_only_moved_stay_exact():
    text = """(int64[2] x) => (int64[1, 4] y) {
        twice = Concat <axis = 0> (x, x)
        y = Unsqueeze (twice, axes)
    }"""
    check(parse(text, axes=[0]), {"x": np.array([2**40 + 1, -3])}, tolerance=0)


MICROSOFT = {
    "FusedConv": ((1, 2, 5, 5), noise(3, 2, 3, 3), noise(3), noise(1, 3, 3, 3)),
    "FusedGemm": ((2, 4), noise(4, 3), noise(3)),
    "FusedMatMul": ((5, 2, 3, 4), noise(2, 3, 6, 4)),
    "Gelu": (IMAGE,),
    "BiasGelu": (IMAGE, noise(6)),
    "FastGelu": (IMAGE, noise(6)),
    "QuickGelu": (IMAGE,),
    "SkipLayerNormalization": ((2, 3, 6), noise(2, 3, 6, seed=1), *noise(3, 6)),
    "SkipSimplifiedLayerNormalization": ((2, 3, 6), noise(2, 3, 6, seed=1), *noise(2, 6)),
    "Attention": ((2, 3, 4), noise(4, 12), noise(12), np.int32([[1, 1, 0], [1, 1, 1]])),
    "MultiHeadAttention": ((2, 3, 4), *noise(2, 2, 5, 4), noise(12), None, noise(1, 2, 3, 5)),
}
ATTRIBUTES = {
    "FusedConv": {"activation": "Clip", "activation_params": [-1.0, 2.0]},
    "FusedGemm": {"activation": "LeakyRelu", "activation_alpha": 0.2, "alpha": 0.5},
    "FusedMatMul": {"transB": 1, "transBatchA": 1, "alpha": 0.5},
    "Attention": {"num_heads": 2, "unidirectional": 1},
    "MultiHeadAttention": {"num_heads": 2},
}


@pytest.mark.parametrize("name", MICROSOFT)
def test_onnx_runtimes_fused_operators(name):
    check(single(name, *MICROSOFT[name], domain="com.microsoft", **ATTRIBUTES.get(name, {})))


def test_a_product_with_a_constant_is_a_convolution():
    text = "(float[2, 3, 4] x) => (float[2, 6, 5] z) { y = MatMul (x, right) z = MatMul (left, y) }"
    model = parse(text, right=noise(4, 5), left=noise(6, 3))
    check(model)
    assert labels(read(model), ops.Conv | ops.MatMul) == ["Conv", "Conv"]
