"""Integers stay exact through both readers and both writers."""

import numpy as np
import pytest

from camshaft.execute import reference
from camshaft.execute.native import Native
from camshaft.formats import onnx, tflite
from camshaft.formats.tflite.runtime import LiteRt
from camshaft.ir import exact, ops
from camshaft.passes import simplify
from tests.formats.onnx.making import check, parse, runtime_outputs
from tests.formats.tflite.sketch import RELU6, Sketch, opaque

# Each gives `y` from `a` and `b`, of the same type.
PROGRAMS = {
    "sum": "s = Add(a, b)  d = Sub(s, a)  y = Mul(d, a)",
    "div": "y = Div(a, b)",
    "mod": "y = Mod(a, b)",
    "fmod": "y = Mod<fmod=1>(a, b)",
    "signs": "n = Neg(a)  m = Abs(n)  s = Sign(b)  y = Mul(m, s)",
    "bounds": "c = Clip(a, low, high)  y = Max(c, b, low)",
    "where": "next = Add(a, one)  t = Less(a, next)  u = Equal(a, next)  v = Xor(t, u)  "
    "w = GreaterOrEqual(b, one)  x = And(v, w)  y = Where(x, a, b)",
    "reduce": "s = ReduceSum(a, last)  m = ReduceMax<axes=[0]>(a)  n = ReduceMean(b)  "
    "t = Sub(s, m)  y = Add(t, n)",
    "move": "j = Concat<axis=0>(a, row)  t = Transpose(j)  y = Pad(t, pads, high)",
    "wrap": "n = Cast<to=3>(a)  m = Cast<to=2>(b)  p = Cast<to=6>(n)  q = Cast<to=6>(m)  "
    "s = Add(p, q)  y = CastLike(s, a)",
    "triangle": "y = Trilu(a)",
}


def operands(dtype, bits):
    random = np.random.default_rng(bits)
    signs = random.choice([-1, 1], (2, 3, 4))
    a, b = random.integers(1 << bits - 1, 1 << bits, (3, 4)) | 1, random.integers(1, 999, (3, 4))
    return {"a": (a * signs[0]).astype(dtype), "b": (b * signs[1]).astype(dtype)}


@pytest.mark.parametrize(("dtype", "bits"), [("int32", 28), ("int64", 42)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_onnx_arithmetic_is_exact_in_every_form(name, dtype, bits):
    high = (1 << bits) - (1 << bits - 2) + 1
    numbers = {"one": 1, "low": -high, "high": high, "row": [[high] * 4]}
    model = parse(
        f"({dtype}[3,4] a, {dtype}[3,4] b) => ({dtype}[m,n] y) {{ {PROGRAMS[name]} }}",
        17,
        **{key: np.array(value, dtype) for key, value in numbers.items()},
        last=[1],
        pads=[0, 1, 0, 0],
    )
    feeds, graph = operands(dtype, bits), simplify(onnx.read(model))
    assert all(exact.is_plain_integer(node.element) for node in graph.operations)
    stored = onnx.write(graph)
    results = [
        reference.run(graph, feeds),
        runtime_outputs(stored, feeds),
        Native(onnx.read(stored)).run(feeds),
    ]
    if dtype == "int32" or name not in ("div", "fmod", "reduce"):  # TFLite divides only int32
        results.append(LiteRt(tflite.write(graph)).run(feeds))
    wanted = runtime_outputs(model, feeds)["y"]
    for found in results:
        np.testing.assert_array_equal(found["y"], wanted, strict=True)


@pytest.mark.parametrize(("dtype", "bits"), [("int32", 31), ("int64", 62)])
def test_a_written_sum_keeps_every_bit_and_wraps(dtype, bits):
    model = parse(
        f"({dtype}[7,2,6] a) => ({dtype}[1,2,1] y) {{ y = ReduceSum(a, axes) }}", axes=[0, 2]
    )
    a = np.random.default_rng(0).integers(0, 1 << bits, (7, 2, 6), dtype)
    found = runtime_outputs(onnx.write(onnx.read(model)), {"a": a})["y"]
    np.testing.assert_array_equal(found, a.sum((0, 2), dtype, keepdims=True), strict=True)


def test_other_integer_operators_are_carried_whole():
    model = parse(
        "(int64[3,4] a) => (int64[3,2] y) { y = MatMul(a, b) }", b=np.eye(4, 2, dtype=int)
    )
    a = operands("int64", 42)["a"]
    np.testing.assert_array_equal(reference.run(onnx.read(model), {"a": a})["y"], a[:, :2])


@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize(("dtype", "length"), [("int64", 7), ("float", 2100)])
def test_a_running_sum_of_integers_or_of_a_long_row(dtype, length, exclusive, reverse):
    text = f"""({dtype}[2,{length}] a) => ({dtype}[2,{length}] y) {{
        y = CumSum<exclusive={exclusive}, reverse={reverse}>(a, axis) }}"""
    a = np.random.default_rng(0).integers(-9, 9, (2, length))
    check(parse(text, axis=1), {"a": a << 42 if dtype == "int64" else a.astype("f4")}, tolerance=0)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_narrow_integers_are_moved_as_they_are_and_wrap(dtype):
    text = f"({dtype}[3,4] a) => ({dtype}[4,3] y) {{ t = Transpose(a)  y = Mul(t, t) }}"
    graph, a = onnx.read(parse(text)), operands(dtype, 14)["a"]
    assert all(exact.is_plain_integer(node.element) for node in graph.operations)
    np.testing.assert_array_equal(reference.run(graph, {"a": a})["y"], (a * a).T, strict=True)


def test_an_image_that_is_centred_as_integers_is_cast_first():
    text = """(uint8[3,4] a) => (float[4,3] y) {
        wide = Cast<to=6>(a)  centred = Sub(wide, half)  t = Transpose(centred)  y = Cast<to=1>(t)
    }"""
    graph, a = simplify(onnx.read(parse(text, half=np.int32(128)))), operands("uint8", 8)["a"]
    assert not any(isinstance(node.op, ops.Exact) for node in graph.operations)
    np.testing.assert_array_equal(reference.run(graph, {"a": a})["y"], a.T - 128.0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"options": name.title()}) for name in ("ADD", "SUB", "MUL", "DIV")),
        *((name, {}) for name in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "SQUARED_DIFFERENCE")),
        ("ADD", {"options": "Add", "fusedActivationFunction": RELU6}),
        ("CONCATENATION", {"options": "Concatenation"}),
    ],
)
def test_tflite_arithmetic_is_exact(name, options, tmp_path):
    model = Sketch()
    a, b = (model.input(3, 4, dtype="int32") for _ in range(2))
    model.op(name, [a, b], out={"dtype": "int32"}, **options)
    graph = tflite.read(model.save(tmp_path))
    assert not opaque(graph)
    feeds = dict(zip(("t0", "t1"), operands("int32", 28).values(), strict=True))
    (wanted,) = LiteRt(model.content()).run(feeds).values()
    for found in (reference.run(graph, feeds), runtime_outputs(onnx.write(graph), feeds)):
        np.testing.assert_array_equal(found["t2"], wanted, strict=True)
