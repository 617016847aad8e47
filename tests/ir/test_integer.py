"""Each integer kernel lands within a step or two of the float operator."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.ir import Rounding, Window, build, integer, ops, quantized

IMAGE = (1, 5, 4, 6)
WINDOW = Window((3, 2), (2, 1), pads=(1, 0, 1, 1))
OPERATORS = [
    (ops.Conv(WINDOW, groups=2, clamp=(0, 6)), IMAGE, (4, 3, 2, 3)),
    (ops.ConvTranspose(WINDOW), IMAGE, (4, 3, 2, 6)),
    (ops.MatMul(), (2, 3, 7), (1, 7, 4)),
    *((ops.Binary(name), IMAGE, (1, 1, 4, 6)) for name in ("add", "sub", "mul", "prelu")),
    *((ops.Unary(name), IMAGE) for name in ("abs", "gelu", "hardswish", "tanh", "softplus")),
    (ops.Unary("leaky_relu", (0.2,)), IMAGE),
    (ops.Unary("clip", (-0.5, 1.0)), IMAGE),
    (ops.Reduce("mean", (1, 2)), IMAGE),
    (ops.Reduce("sum", (3,)), IMAGE),
    (ops.AveragePool(WINDOW), IMAGE),
    (ops.Bilinear((10, 8), "half_pixel"), IMAGE),
    (ops.Softmax(), IMAGE),
    (ops.LayerNorm(1e-3), IMAGE),
    (ops.Convert(), IMAGE),
]


def covering(values, dtype):
    low, high = min(values.min(), 0), max(values.max(), 0)
    if dtype == np.int16:
        return quantized(dtype, max(-low, high) / 32767)
    return quantized(dtype, (high - low) / 255, round(-128 - 255 * low / (high - low)))


def operands(op, shapes, dtype, random):
    reals = [random.normal(0.3, 1, shape) for shape in shapes]
    elements = [covering(real, dtype) for real in reals]
    if isinstance(op, ops.Conv | ops.ConvTranspose):
        elements[1] = quantized(np.int8, abs(reals[1]).max(axis=(1, 2, 3)) / 127)
        elements.append(quantized(np.int32, elements[0].scales() * elements[1].scales()))
        reals.append(random.normal(size=len(reals[1])))
    return [build.constant(x.store(real), x) for x, real in zip(elements, reals, strict=True)]


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("case", OPERATORS, ids=lambda case: case[0].label)
@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_a_kernel_is_near_the_float_result(case, dtype, rounding, seed):
    op, *shapes = case
    inputs = operands(op, shapes, dtype, np.random.default_rng(seed))
    exact = op.evaluate(*(x.element.real(x.value).astype(np.float64) for x in inputs))
    element = covering(exact, dtype)
    if isinstance(op, ops.AveragePool | ops.Bilinear):
        element = inputs[0].element
    elif isinstance(op, ops.Softmax) and dtype == np.int8:
        element = quantized(dtype, 1 / 256, -128)
    node = build.apply(op, *inputs, element=element)
    stored = integer.evaluate(node, [x.value for x in inputs], rounding)
    assert (stored.shape, stored.dtype) == (node.shape, dtype)
    # 16-bit results pass through 16-bit tables and multipliers.
    steps = 2 if dtype == np.int8 else 8
    assert abs(element.real(stored) - exact).max() <= steps * element.tensor_scale


def test_padding_stores_its_real_value():
    x = build.constant([1, 2], quantized(np.int8, 0.5, -3))
    padded = integer.evaluate(build.pad(x, [(1, 0)], 2.0), [x.value], Rounding.FLOAT)
    assert padded.tolist() == [1, 1, 2]


@pytest.mark.parametrize("rounding", Rounding)
def test_a_dot_product_does_not_saturate(rounding):
    x = build.constant([[[[127, 127]]]], quantized(np.int8, 1, -128))
    weights = build.constant([[[[127, 127]]]], quantized(np.int8, 1))
    bias = build.constant([0], quantized(np.int32, 1))
    node = build.apply(ops.Conv(), x, weights, bias, element=quantized(np.int8, 510))
    assert integer.evaluate(node, [y.value for y in node.inputs], rounding).item() == 64770 // 510
