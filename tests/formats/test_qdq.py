"""Quantized ONNX models, as other tools write them, become integer nodes with their numbers."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from camshaft.ir import FLOAT, integer, ops, quantized
from tests.formats.onnx.making import check, float_work, labels, noise, parse
from tests.formats.onnx.test_reader import optimized

F32, I8, U8 = np.float32, np.int8, np.uint8

NETWORK = """(float[1, 4, 8, 8] x) => (float[1, 5] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
    b = Relu (a)
    c = Conv <group = 6, pads = [1, 1, 1, 1]> (b, w2)
    d = Sigmoid (c)
    e = Mul (c, d)
    f = Add (b, e)
    g = LeakyRelu (f)
    h = Concat <axis = 1> (g, x)
    i = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (h)
    j = Resize <mode = "linear"> (i, , twice)
    k = AveragePool <kernel_shape = [3, 3]> (j)
    l = GlobalAveragePool (k)
    m = Reshape (l, flat)
    n = Gemm <transB = 1> (m, w3, b3)
    o = MatMul (n, w4)
    y = Softmax (o)
}"""


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = iter({"x": noise(1, 4, 8, 8, seed=seed)} for seed in range(8))

    def get_next(self):
        return next(self.samples, None)


def quantized_by_onnx_runtime(tmp_path, **options):
    weights = {"w1": noise(6, 4, 3, 3) / 6, "w2": noise(6, 1, 3, 3) / 3, "w3": noise(7, 10) / 3}
    weights |= {"b1": noise(6), "b3": noise(7), "w4": noise(7, 5) / 4}
    model = parse(NETWORK, twice=F32([1, 1, 2, 2]), flat=[1, -1], **weights)
    del model.opset_import[1:]
    onnx.save(model, tmp_path / "float.onnx")
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "q.onnx", Samples(), **options)
    return onnx.load(tmp_path / "q.onnx")


def assert_well_formed(graph):
    """The invariants that integer.py states."""
    for node in filter(integer.is_integer, graph.operations):
        activations = node.inputs
        if isinstance(node.op, ops.Conv | ops.ConvTranspose):
            *activations, weights, bias = node.inputs
            scales = activations[0].element.scales() * weights.element.scales()
            assert (weights.element.dtype, bias.element) == (I8, quantized(np.int32, scales))
        if integer.only_picks(node.op):
            assert {x.element for x in activations} == {node.element}
        if not isinstance(node.op, ops.Convert):
            assert {x.element.dtype for x in activations} == {node.element.dtype}
            assert node.element.dtype.kind == "i"


def check_integer(model, feeds=None, tolerance=0.01, floats=()):
    graph = check(model, feeds, tolerance)
    assert_well_formed(graph)
    assert float_work(graph) == list(floats)
    return graph


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8),
        (QuantFormat.QDQ, QuantType.QUInt16, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QInt16, QuantType.QInt4),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8),
    ],
)
def test_onnx_runtimes_quantizer(tmp_path, form, activations, weights, per_channel):
    types = {"activation_type": activations, "weight_type": weights}
    model = quantized_by_onnx_runtime(tmp_path, quant_format=form, per_channel=per_channel, **types)
    check_integer(model, tolerance=0.03)


def test_a_quantized_model_after_onnx_runtimes_optimizer(tmp_path):
    from onnxruntime import GraphOptimizationLevel

    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    model = quantized_by_onnx_runtime(tmp_path, **types)
    saved = optimized(model, GraphOptimizationLevel.ORT_ENABLE_ALL, tmp_path / "saved.onnx")
    assert "QLinearConv" in {node.op_type for node in saved.graph.node}
    check_integer(saved, tolerance=0.03)


def between(nodes, shape="1, 4, 6, 6", output_zero=None, **constants):
    """`nodes` lead from the dequantized `a` to `b`, which is quantized."""
    text = f"""(float[{shape}] x) => (float y) {{
        xq = QuantizeLinear (x, sx, zx)
        a = DequantizeLinear (xq, sx, zx)
        {nodes}
        yq = QuantizeLinear (b, sy, zy)
        y = DequantizeLinear (yq, sy, zy)
    }}"""
    zero = I8(3) if output_zero is None else output_zero
    model = parse(text, sx=F32(0.03), zx=U8(120), sy=F32(0.05), zy=zero, **constants)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def integers(*shape):
    return np.random.default_rng(shape).integers(-127, 128, shape, I8)


def scales(count):
    return np.linspace(0.001, 0.004, count, dtype=F32)


def the_conv(graph):
    (node,) = (x for x in graph.nodes if isinstance(x.op, ops.Conv | ops.ConvTranspose))
    return node


def test_trained_with_float_weights_a_float_bias_and_a_relu():
    nodes = """wq = QuantizeLinear <axis = 0> (w, sw, zw)
        wd = DequantizeLinear <axis = 0> (wq, sw, zw)
        c = Conv (a, wd, bias)
        b = Relu (c)"""
    stored = integers(5, 4, 3, 3)
    weights = stored * scales(5)[:, None, None, None]
    model = between(nodes, w=weights, sw=scales(5), zw=np.zeros(5, I8), bias=noise(5))
    conv = the_conv(check_integer(model))
    np.testing.assert_array_equal(conv.inputs[1].value, stored.transpose(0, 2, 3, 1))
    assert conv.inputs[1].element == quantized(I8, scales(5))
    assert (conv.op.clamp, conv.sources) == ((0, np.inf), ("c", "b"))


def test_a_linear_layer_with_transposed_weights_and_an_added_bias():
    nodes = """wd = DequantizeLinear <axis = 0> (w, sw)
        wt = Transpose (wd)
        product = MatMul (a, wt)
        biased = Add (bias, product)
        b = Clip (biased, low, high)"""
    constants = {"w": integers(5, 8), "sw": scales(5), "bias": noise(5)}
    graph = check_integer(between(nodes, "2, 3, 8", low=F32(-1), high=F32(2), **constants))
    assert [x for x in labels(graph) if x not in ("Convert", "Reshape")] == ["Conv"]


def test_a_batch_norm_goes_into_the_scales_and_keeps_the_integers():
    nodes = """wd = DequantizeLinear (w, sw)
        c = Conv (a, wd)
        d = Div (c, divisor)
        n = BatchNormalization (d, gain, shift, shift, variance)
        b = Relu (n)"""
    stored, gain = integers(3, 4, 3, 3), F32([0.5, -2, 1])
    constants = {"gain": gain, "shift": noise(3), "variance": F32([1, 2, 3]), "divisor": F32(2)}
    conv = the_conv(check_integer(between(nodes, w=stored, sw=F32(0.003), **constants)))
    signs = np.sign(gain)[:, None, None, None]
    np.testing.assert_array_equal(conv.inputs[1].value, stored.transpose(0, 2, 3, 1) * signs)


def test_a_range_narrowed_by_a_clip_on_the_integers():
    text = """(float[1, 4, 6, 6] x) => (float[1, 4, 6, 6] y) {
        whole = QuantizeLinear (x, scale, zero)
        narrow = Clip (whole, , top)
        y = DequantizeLinear (narrow, scale, zero)
    }"""
    check_integer(parse(text, scale=F32(0.01), zero=U8(60), top=U8(127)), tolerance=1e-6)


def test_a_grouped_dilated_transposed_convolution():
    nodes = """wd = DequantizeLinear <axis = 1> (w, sw, zw)
        b = ConvTranspose <group = 2, dilations = [2, 1]> (a, wd)"""
    check_integer(between(nodes, w=integers(4, 3, 2, 2), sw=scales(3), zw=I8([5, 0, -9])))


def test_a_bias_that_int32_cannot_hold_stays_float():
    nodes = "wd = DequantizeLinear (w, sw) b = Conv (a, wd, bias)"
    model = between(nodes, w=integers(2, 4, 1, 1), sw=F32(1e-9), bias=F32([5, -2]))
    check_integer(model, floats=["Conv"])


def test_what_the_model_leaves_in_float_keeps_its_quantized_weights():
    nodes = "wd = DequantizeLinear (w, sw) c = Conv (a, wd) b = Tanh (c)"
    model = between(nodes, w=integers(2, 4, 1, 1), sw=F32(0.01))
    weights = the_conv(check_integer(model, floats=["Conv", "Tanh"])).inputs[1]
    assert (weights.element, weights.inputs[0].element) == (FLOAT, quantized(I8, 0.01))


@pytest.mark.parametrize(
    "nodes",
    [
        "b = Identity (a)",
        "p = AveragePool <kernel_shape = [2, 2]> (a) b = Relu (p)",
        "b = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1> (a)",
        "kd = DequantizeLinear (k, sk) b = Concat <axis = 1> (a, kd)",
        "kd = DequantizeLinear (k, sk) b = Max (a, kd)",
        "kd = DequantizeLinear (k, sk) s = Sub (a, kd) b = Relu (s)",
        "s = Sigmoid (a) b = Mul (s, a)",
        "t = Transpose <perm = [0, 1, 3, 2]> (a) b = MatMul (a, t)",
    ],
)
@pytest.mark.parametrize("zero", [I8(3), np.uint16(30000)], ids=["int8", "uint16"])
def test_operators_between_unlike_types(nodes, zero):
    model = between(nodes, output_zero=zero, k=integers(1, 4, 6, 6), sk=F32(0.02))
    check_integer(model, tolerance=0.04)


def test_a_result_that_is_also_read_in_float_is_computed_once():
    model = between("b = Tanh (a)")
    model.graph.output.append(onnx.ValueInfoProto(name="b"))
    assert labels(check_integer(model, tolerance=0.06, floats=["Tanh"]), ops.Unary) == ["Tanh"]


def test_integer_edges_say_what_they_stand_for():
    text = """(uint8[2, 3] x) => (uint8[3, 2] y) {
        t = Transpose (x)
        a = DequantizeLinear (t, scale, zero)
        b = Abs (a)
        y = QuantizeLinear (b, scale)
    }"""
    feeds = {"x": U8([[0, 100, 255], [7, 128, 99]])}
    graph = check_integer(parse(text, scale=F32(0.5), zero=U8(100)), feeds, tolerance=0)
    assert graph.inputs[0].element == quantized(U8, 0.5, 100)
    assert graph.outputs["y"].element == quantized(U8, 0.5, 0)


def test_integers_that_are_read_at_another_scale():
    text = """(float[40] x) => (float[40] y) {
        q = QuantizeLinear (x, scale, zero)
        y = DequantizeLinear (q, other)
    }"""
    check(parse(text, scale=F32(0.02), zero=U8(100), other=F32(3)), tolerance=0)
