"""A convolution's weights, and what turns its sums into outputs, as the kernels take them."""

from dataclasses import dataclass

import numpy as np

from camshaft.codegen import fields
from camshaft.codegen.fields import Fields, item
from camshaft.codegen.prepare import Lookup
from camshaft.codegen.program import Builder, round_up
from camshaft.ir import Array, Node, Rounding, fixed_point, integer

INT32_LIMIT = 1 << 31
MOST_MERGED_SHIFT = 23  # so that the zero point, raised by it and by 31, fits beside a product


@dataclass(frozen=True)
class Filters:
    """Output channels: weights [out, height, width, in] less their zero points, and the rest."""

    weights: Array
    bias: Array
    factors: Array

    def take(self, channels: slice | Array) -> "Filters":
        return Filters(self.weights[channels], self.bias[channels], self.factors[channels])

    def repeated(self, times: int) -> "Filters":
        return self.take(np.tile(np.arange(len(self.bias)), times))

    def bias_for(self, zero: int) -> Array:
        """For inputs in which `zero` stands for 0."""
        sums = self.weights.sum(axis=(1, 2, 3), dtype=np.int32).astype(np.int64)
        return np.asarray(self.bias - zero * sums)

    def weigh_at_most(self, limit: Array | int) -> bool:
        """Whether no channel's weights have more in size. Their count may say, without a pass."""
        if np.all((128 if self.weights.itemsize == 1 else 255) * self.weights[0].size <= limit):
            return True
        return bool(np.all(np.abs(self.weights, dtype=np.int16).sum(axis=(1, 2, 3)) <= limit))


def filters_of(node: Node) -> Filters:
    x, weights, bias = node.inputs
    centred = weights.value
    if np.any(weights.element.zero_point) or centred.dtype != np.int8:
        centred = centred - weights.element.zeros(4).astype(np.int16)
    factors = integer.product_factor(x.element, weights.element, node.element)
    return Filters(centred, bias.value - bias.element.zeros(), np.broadcast_to(factors, bias.shape))


def may_overflow(node: Node, filters: Filters) -> bool:
    x = node.inputs[0]
    reach = (1 << 8 * item(x) - 1) + abs(x.element.zero)
    return not filters.weigh_at_most((INT32_LIMIT - 1 - np.abs(filters.bias)) // reach)


def panel_of(channels: int, lanes: int, most_vectors: int) -> int:
    """The vectors in a panel: as many as may be, unless that leaves one alone."""
    vectors = -(-channels // lanes)
    if vectors % most_vectors != 1:
        return min(vectors, most_vectors)
    return -(-vectors // -(-vectors // most_vectors))


def packed(weights: Array, group: int, lanes: int, panel: int) -> Array:
    """From [out, tap, run] to a panel after a panel, each [tap, run / group, out, group]."""
    channels, taps, run = weights.shape
    if group == 1:  # the upper half of each lane meets the input's sign, and must be 0
        weights = weights.astype(np.int16).view(np.uint16).astype(np.uint32)
    padded = np.zeros((round_up(channels, lanes), taps, round_up(run, group)), weights.dtype)
    padded[:channels, :, :run] = weights
    rows, width = padded.reshape(len(padded), -1).view(f"u{group * padded.itemsize}"), panel * lanes
    return np.concatenate([rows[i : i + width].T.ravel() for i in range(0, len(rows), width)])


def finish(
    builder: Builder, node: Node, bias: Array, factors: Array, *, exact: bool, wide: bool = False
) -> Fields:
    """Sums are `exact` if, with their bias, they cannot wrap. `wide` ones have 64 bits."""
    lanes, output = builder.isa.lanes, fields.output(node, builder.rounding, wide)
    spare = np.zeros(-len(bias) % lanes, np.int64)
    bias, factors = np.concatenate([bias, spare]), np.concatenate([factors, spare])
    bias = bias.astype(np.float64 if wide else np.int32)
    multipliers: Array
    shifts: Array
    if builder.rounding is Rounding.FLOAT:
        multipliers = shifts = factors.astype(np.float32)  # it has no shifts, so any will do
    else:
        multipliers, shifts = (x.astype(np.int32) for x in fixed_point.split(factors))
        rights = np.where(multipliers, -shifts, 1).astype(np.int64)
        rectified = exact and not wide and output["low"] >= output["zero"]
        if rectified and rights.min() > 0 and rights.max() <= MOST_MERGED_SHIFT:
            output["rule"], shifts = "RULE_RECTIFIED", (rights - 1).astype(np.int32)
            bias = bias.astype(np.int64) * multipliers + (1 << 30)
            bias += 2 * output["zero"] + 1 << 30 + rights
            bias = bias.reshape(-1, lanes // 2, 2).swapaxes(1, 2)
    return {
        "bias": builder.constant(bias),
        "factors": builder.constant(multipliers),
        "shifts": builder.constant(shifts),
        "output": output,
        **({} if wide else _absorbed_table(builder, node)),
    }


def _absorbed_table(builder: Builder, node: Node) -> Fields:
    """A table from bytes to bytes that alone reads the node is applied to its results at once."""
    readers = builder.graph.readers[node]
    if len(readers) != 1 or node in builder.graph.outputs.values() or not builder.isa.quick_tables:
        return {}
    (reader,) = readers
    if not isinstance(reader.op, Lookup) or (item(node), item(reader)) != (1, 1):
        return {}
    builder.absorbed.add(reader)
    return {"table": builder.constant(reader.op.table), "tabled": True}
