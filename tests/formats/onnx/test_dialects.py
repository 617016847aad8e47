"""BF16, FP8 and QONNX: exports that ONNX Runtime cannot run as they are."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from camshaft.data import InputSpec, as_feeds
from camshaft.errors import InputError
from camshaft.execute import reference
from camshaft.execute.source import Source
from camshaft.formats.onnx import read
from camshaft.ir import ops
from tests.formats.onnx.making import float_work, noise, parse

BF16, FP8 = map(helper.tensor_dtype_to_np_dtype, (TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN))
F32 = np.float32


def opened(model, folder):
    onnx.save(model, folder / "model.onnx")
    return Source(folder / "model.onnx", {})


def assert_both_give(source, x, wanted):
    for outputs in (source.run({"x": x}), reference.run(source.graph, {"x": x})):
        np.testing.assert_allclose(outputs["y"], wanted.astype(F32), 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "(bfloat16[2,8] x) => (bfloat16[2,4] y) { p = MatMul(x, w)  y = Relu(p) }",
        """(float[2,8] x) => (float[2,4] y) <bfloat16[2,4] p> {
            b = Cast<to=16>(x)  p = MatMul(b, w)  zero = Constant<value = bfloat16 {0}>()
            r = Max(p, zero)  y = Cast<to=1>(r) }""",
    ],
)
def test_bfloat16_is_read_and_run_as_float32(text, tmp_path):
    x, w = noise(2, 8), (noise(8, 4) * 1e6).astype(BF16)  # beyond FP16
    model = parse(text, w=w)
    assert_both_give(opened(model, tmp_path), x, np.maximum(x @ w.astype(F32), 0))
    fed = as_feeds(x.astype(BF16), [InputSpec("x", x.shape, x.dtype)])
    np.testing.assert_array_equal(fed["x"], x.astype(BF16).astype(F32), strict=True)
    read(model)
    assert model.graph.initializer[0].data_type == TensorProto.BFLOAT16


@pytest.mark.parametrize(
    ("nodes", "name"),
    [
        ("q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)", "FP8"),
        ("q = QuantizeLinear<output_dtype=19>(x, s)  y = DequantizeLinear(q, s)", "FP8"),
        ("q = Cast<to=17>(x)  y = Cast<to=1>(q)", "FP8"),
        ("q = trt.TRT_FP8QuantizeLinear(x, s)  y = trt.TRT_FP8DequantizeLinear(q, s)", "FP8"),
        ("q = trt.TRT_FP8QuantizeLinear(s, s)  y = Mul(x, q)", "FP8"),
        ("q, r = trt.TRT_FP4DynamicQuantize(x, s)  y = Mul(q, r)", "FP4"),
        ("q = qonnx.custom_op.general.FloatQuant(x, s)  y = Relu(q)", "FP8"),
    ],
)
def test_fp8_is_refused_by_name(nodes, name):
    model = parse(f"(float[2,8] x) => (float[2,8] y) {{ {nodes} }}", s=F32(1), z=np.zeros((), FP8))
    with pytest.raises(InputError, match=f"'q' .* works in {name}"):
        read(model)


def test_weights_that_are_only_stored_in_fp8_are_read_as_floats(tmp_path):
    x, w = noise(2, 8), noise(8, 4).astype(FP8)
    text = "(float[2,8] x) => (float[2,4] y) { d = DequantizeLinear(w, s)  y = MatMul(x, d) }"
    assert_both_give(opened(parse(text, w=w, s=F32(0.5)), tmp_path), x, x @ w.astype(F32) / 2)


def test_dequantized_weights_keep_their_integers_through_a_cast():
    text = """(float16[2,8] x) => (float16[2,4] y) {
        d = DequantizeLinear(w, s)  h = Cast<to=10>(d)  t = Transpose(h)  y = MatMul(x, t) }"""
    w = np.arange(32, dtype=np.int8).reshape(4, 8)
    (layer,) = (x for x in read(parse(text, w=w, s=F32(0.1))).nodes if isinstance(x.op, ops.Conv))
    np.testing.assert_array_equal(layer.inputs[1].behind(ops.Convert).value[:, 0, 0], w)


def qonnx(nodes, shapes="(float[2,4,6] x) => (float[2,4,6] y)", opset=13, **constants):
    text = f"{shapes} {{ {nodes.replace('qonnx.', 'qonnx.custom_op.general.')} }}"
    model = parse(text, opset, **{name: F32(value) for name, value in constants.items()})
    model.opset_import.append(helper.make_opsetid("qonnx.custom_op.general", 2))
    return model


@pytest.mark.parametrize(
    ("attributes", "scale", "zero", "bits", "ends", "rounded", "opset"),
    [
        ("signed=1, narrow=0", 0.01, 0, 8, (-128, 127), np.rint, 9),
        ("signed=1, narrow=1", 0.3, 0, 3, (-3, 3), np.rint, 9),
        ("signed=0, narrow=1", 0.1, 2, 4, (0, 14), np.rint, 13),
        ("signed=1, narrow=0", [[0.1], [0.2], [0.3], [0.4]], 0, 4, (-8, 7), np.rint, 13),
        ("signed=1, narrow=0", 0.001, 0, 12, (-2048, 2047), np.rint, 13),
        ("signed=1, narrow=0", 0.01, 0, 32, (-(2**31), 2**31 - 1), np.rint, 13),
        ("signed=0, narrow=0", 0.1, 2.5, 4, (0, 15), np.rint, 13),
        ('signed=1, narrow=0, rounding_mode="floor"', 0.1, 0, 5, (-16, 15), np.floor, 13),
    ],
)
def test_a_qonnx_quantizer(attributes, scale, zero, bits, ends, rounded, opset, tmp_path):
    nodes = f"y = qonnx.Quant<{attributes}>(x, s, z, bits)"
    source, x = (
        opened(qonnx(nodes, opset=opset, s=scale, z=zero, bits=bits), tmp_path),
        noise(2, 4, 6),
    )
    assert_both_give(source, x, (rounded(np.clip(x / F32(scale) + zero, *ends)) - zero) * scale)


def test_qonnx_signs_and_truncation(tmp_path):
    x = noise(2, 4, 6)
    source = opened(qonnx("y = qonnx.BipolarQuant(x, s)", s=0.5), tmp_path)
    assert_both_give(source, x, np.sign(x) / 2)
    nodes = "y = qonnx.Trunc(x, s, z, wide, coarse, narrow)"
    source = opened(qonnx(nodes, s=0.05, z=0, wide=8, coarse=0.2, narrow=4), tmp_path)
    assert_both_give(source, x, np.floor(np.rint(x / F32(0.05)) / 4).clip(-8, 7) * 0.2)


def test_a_qonnx_layer_is_an_integer_one_with_the_trained_numbers():
    nodes = """a = qonnx.Quant<signed=1, narrow=0>(x, s, z, eight)
        v = qonnx.Quant<signed=1, narrow=1>(w, ws, z, four)  c = Conv(a, v)  r = Relu(c)
        y = qonnx.Quant<signed=0, narrow=0>(r, s, z, four)"""
    w, ws = noise(2, 4, 1, 1), F32([0.2, 0.3]).reshape(2, 1, 1, 1)
    shapes = "(float[1,4,3,3] x) => (float[1,2,3,3] y)"
    graph = read(qonnx(nodes, shapes, w=w, ws=ws, s=0.25, z=0, four=4, eight=8))
    (layer,) = (x for x in graph.nodes if isinstance(x.op, ops.Conv))
    assert not float_work(graph)
    assert (layer.element.scale, layer.inputs[1].element.scale) == (0.25, tuple(ws.ravel()))
    np.testing.assert_array_equal(
        layer.inputs[1].value.ravel(), np.rint(w / ws).clip(-7, 7).ravel()
    )


@pytest.mark.parametrize(
    ("node", "cause"),
    [("Quant(x, x, s, s)", "no constant scale"), ('Quant<rounding_mode="UP">(x, s, s, s)', "UP")],
)
def test_a_qonnx_quantizer_that_is_not_read_is_named(node, cause):
    with pytest.raises(InputError, match=f"'y' .*{cause}"):
        read(qonnx(f"y = qonnx.{node}", s=4))
