"""Where the NPU computes less exactly than the reference, as nodes that the simulator can run.

Each was found by running single layers on Qualcomm's emulator:

- A 16-bit MatMul reads its right side at 8 bits.
- A 16-bit layer keeps only whole multiples of 256 of three terms: its sum on the unsigned stored
  values, its bias, and the zero point's share of that sum.
- Whatever is float runs in FP16, where 1 / 0 is the largest finite value.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from camshaft.ir import (
    FLOAT,
    HALF,
    Array,
    Element,
    Graph,
    Node,
    Uses,
    Window,
    build,
    integer,
    ops,
    quantized,
    rewrite,
)
from camshaft.passes.halves import with_half_rounding

UNIT = 256  # of a 16-bit layer's sums
# Where a unit is fewer of the output's 65,536 steps, its noise is some 65 dB below the signal.
NOTICED_STEPS = 8
_FLOORS_BIASES = (39,)  # Hexagon v68; the later ones cut them towards zero
LARGEST_HALF = 65504.0
_ONE = 64  # as a weight


def simulated(graph: Graph, on_npu: Callable[[Node], bool]) -> Graph:
    floats = (x for x in graph.operations if x.element == FLOAT and on_npu(x))
    computed = [x for x in floats if not isinstance(x.op, ops.Convert)]
    inverses = (x for x in graph.operations if ops.applies(x.op, "reciprocal", "rsqrt"))
    poles = {x.id for x in inverses if not x.element.quantized and on_npu(x)}

    def saturated(node: Node, _: Uses) -> Node | None:
        return build.unary("clip", node, -LARGEST_HALF, LARGEST_HALF) if node.id in poles else None

    graph = with_half_rounding(graph, dict.fromkeys(computed, HALF))
    return rewrite(graph, saturated, _coarsened)


def with_centred_sums(graph: Graph, soc_model: int) -> Graph:
    """Changes biases to make up for the shift, of up to two units, that the NPU would leave."""

    def centred(node: Node, _: Uses) -> Node | None:
        if not _drops_low_byte(node):
            return None
        x, weights, bias = node.inputs
        whole = _whole_bias(node)
        # In the middle of what is cut to that value, as QNN takes it through a float.
        upwards = (whole >= 0) | (soc_model in _FLOORS_BIASES)
        middle = whole + np.where(upwards, UNIT // 2, -UNIT // 2)
        return node.on(x, weights, build.constant(middle, bias.element))

    return rewrite(graph, centred)


def has_narrowed_operand(node: Node) -> bool:
    return isinstance(node.op, ops.MatMul) and node.element.quantized and node.element.width == 16


def narrow_type(wide: Element) -> Element:
    """The same range in 8 bits."""
    return quantized(np.int8, wide.tensor_scale * 257, round((wide.zero + 32768) / 257) - 128)


def _drops_low_byte(node: Node) -> bool:
    """Whether a layer does so, and its output is fine enough to show it."""
    layer = isinstance(node.op, ops.Conv | ops.ConvTranspose)
    if not layer or not integer.is_integer(node) or node.element.width != 16:
        return False
    fixed = all(x.constant for x in node.inputs[1:])
    return fixed and bool(_steps_per_unit(node).max() > NOTICED_STEPS)


def _whole_bias(node: Node) -> Array:
    """The bias in whole units that leaves the layer's results right on average."""
    bias = node.inputs[2].value + (UNIT - 1) / 2 - _zero_point_remainder(node)
    most = 2**31 // UNIT - 2  # so that it stays an int32
    return np.asarray(np.rint(bias / UNIT).clip(-most, most) * UNIT, np.int64)


def _steps_per_unit(node: Node) -> Array:
    a, b = (x.element for x in node.inputs[:2])
    return UNIT * integer.product_factor(a, b, node.element)


def _zero_point_remainder(layer: Node) -> Array:
    """What is left of the zero point's share, of which the NPU takes off the nearest whole unit."""
    x, weights, _ = layer.inputs
    centred = weights.value - weights.element.zeros(4)
    share = (x.element.zero + 32768) * centred.sum(axis=(1, 2, 3))
    return np.asarray(share - np.rint(share / UNIT) * UNIT)


def _coarsened(node: Node, _: Uses) -> Node | None:
    if _drops_low_byte(node):
        return _in_whole_units(node)
    return _with_narrow_operand(node) if has_narrowed_operand(node) else None


def _with_narrow_operand(product: Node) -> Node:
    a, b = product.inputs
    narrow = narrow_type(b.element)
    widened = replace(narrow, dtype=b.element.dtype)
    if b.constant:
        return product.on(a, build.constant(narrow.store(b.real), widened))
    return product.on(a, build.convert(build.convert(b, narrow), widened))


def _in_whole_units(layer: Node) -> Node:
    """The layer gives each channel's count of units, and a second one scales that."""
    x, weights, _ = layer.inputs
    element, channels = layer.element, layer.shape[3]
    gains = np.broadcast_to(np.maximum(_steps_per_unit(layer), 1), channels)
    lessened = quantized(
        np.int8,
        weights.element.scales() / gains,
        weights.element.zero_point,
        weights.element.bits,
    )
    # Rounding to nearest from half a unit lower rounds down.
    bias = _whole_bias(layer) + _zero_point_remainder(layer) - (UNIT // 2 - 1)
    assert isinstance(layer.op, ops.Clamped)
    units = build.apply(
        replace(layer.op, clamp=ops.UNCLAMPED),
        x,
        build.constant(weights.value, lessened),
        build.constant(bias, quantized(np.int32, x.element.scales() * lessened.scales())),
        element=element,
    )
    scaling = quantized(np.int8, gains / _ONE)
    return build.apply(
        ops.Conv(Window(), channels, clamp=layer.op.clamp),
        units,
        build.constant(np.full((channels, 1, 1, 1), _ONE), scaling),
        build.constant(
            np.zeros(channels), quantized(np.int32, element.scales() * scaling.scales())
        ),
    )
