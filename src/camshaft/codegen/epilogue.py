"""A convolution's epilogue: requantizing its sums, and the next layer where that can be fused."""

import numpy as np

from camshaft.codegen import fields
from camshaft.codegen.fields import Fields, item
from camshaft.codegen.filters import INT32_LIMIT, Filters
from camshaft.codegen.prepare import Lookup
from camshaft.codegen.program import Builder
from camshaft.ir import Array, Node, Rounding, fixed_point, integer, ops
from camshaft.ir.spline import spline_of

F32 = np.float32
EXACT_SUM = 1 << 22
MOST_FUSED_FACTOR = 1 << 14  # times two bytes, it still fits an int32


def epilogue(
    builder: Builder,
    node: Node,
    filters: Filters,
    zero: int,
    *,
    wide: bool = False,
    whole: bool = False,
) -> Fields:
    """Builds the epilogue's arguments, for inputs in which `zero` stands for 0.

    `wide` sums have 64 bits. A step is `whole` if its grid is the node's output, as it lies.
    """
    lanes, output = builder.isa.lanes, fields.output(node, builder.rounding, wide)

    def filled(values: Array) -> Array:
        return np.concatenate([values, np.zeros(-len(values) % lanes, values.dtype)])

    factors = filled(filters.factors)
    vectors = {"bias": filled(filters.bias_for(zero)).astype(np.float64 if wide else np.int32)}
    if builder.rounding is Rounding.FLOAT:
        vectors["factors"] = factors.astype(np.float32)
    elif integer.rounds_once(node, builder.rounding):
        output["rule"], vectors["extras"] = "RULE_DOUBLE", factors
    else:
        multipliers, shifts = fixed_point.split(factors)
        rule = "RULE_RECTIFIED" if output["low"] >= output["zero"] else "RULE_SIGNED"
        merge = _merged_in_floats if lanes == 16 else _merged_in_integers
        merges = not wide and not builder.isa.across  # Helium has an instruction for each rounding
        if merges and (merged := merge(filters, multipliers, shifts, rule, lanes)):
            output["rule"] = rule
            vectors.update(merged)
        else:
            vectors.update(factors=multipliers.astype(np.int32), shifts=shifts.astype(np.int32))
    made: Fields = {"output": output}
    # Helium lacks the registers, so there the next layer is quicker on its own.
    if not (wide or builder.isa.across) and (reader := _lone_reader(builder, node)):
        if spline := spline_of(reader, builder.rounding):
            made.update(table=builder.constant(fields.spline_table(spline)), tabled=True)
        elif isinstance(reader.op, Lookup) and item(node) == 1 and builder.isa.quick_tables:
            made.update(table=builder.constant(reader.op.table), tabled=True)
        elif (slopes := _slopes(builder, node, reader)) is not None:
            made = _arithmetic(node, reader, "RULE_PRELU")
            vectors["shifts"] = filled(slopes[filters.channels])
        elif whole and (other := _residual(builder, node, reader)):
            made = _arithmetic(node, reader, "RULE_RESIDUAL")
            made.update(other=builder.operand(other), other_zero=other.element.zero)
        if len(made) > 1:
            builder.absorbed[reader] = node
    # Every rule loads these two.
    vectors = dict.fromkeys(("factors", "shifts"), vectors["bias"]) | vectors
    return made | {key: builder.constant(values) for key, values in vectors.items()}


def is_quick(builder: Builder, node: Node, filters: Filters) -> bool:
    """Whether 16 lanes requantize its sums in floats."""
    if builder.rounding is Rounding.FLOAT:
        return True
    parts = fixed_point.split(filters.factors)
    merges = _merged_in_floats(filters, *parts, "RULE_SIGNED", lanes=1) is not None
    return merges and not integer.rounds_once(node, builder.rounding)


def _merged_in_integers(
    filters: Filters, multipliers: Array, shifts: Array, rule: str, lanes: int
) -> dict[str, Array] | None:
    """With a right shift of r, a sum x >= 0 gives (x m + 2^30 + 2^(30 + r)) >> (31 + r).

    One under 0 has 2^31 less inside the brackets; for that, RULE_SIGNED doubles all of it.
    """
    rights, doubled = np.where(multipliers, -shifts, 1), int(rule == "RULE_SIGNED")
    if rights.min() < 1 or (doubled and not filters.sums_stay_under(1 << 30)):
        return None
    roundings = (1 << 30) + (1 << 30 + rights) << doubled
    return {
        "factors": multipliers.astype(np.int32),
        "shifts": (rights - 1 + doubled).astype(np.int32),
        "extras": roundings.reshape(-1, lanes // 2, 2).swapaxes(1, 2),
    }


def _merged_in_floats(
    filters: Filters, multipliers: Array, shifts: Array, rule: str, lanes: int
) -> dict[str, Array] | None:
    """The same by float steps that each round down, with m split as 256 high + low.

    Up to 2^22, x low + 2^30 loses only bits that are finer than those of 256 x high, and so cannot
    change the floor. A larger x must saturate the output, or else its channel must be constant.
    """
    if shifts.max() > 0:
        return None
    high, low = np.ldexp([multipliers & ~255, multipliers & 255], shifts - 31)
    nudges = np.where(shifts < 0, np.ldexp(0.5, shifts), 0)
    slow = np.flatnonzero(np.ldexp(0.5 * EXACT_SUM, shifts) < 256)
    ends = filters.take(slow).sum_limits()
    large = np.abs(ends).max(axis=0) > EXACT_SUM
    slow, ends = slow[large], ends[:, large]
    least, most = fixed_point.scale(ends, multipliers[slow], shifts[slow])
    if np.any(least != most) or np.any(np.abs(ends) >= INT32_LIMIT):
        return None
    high[slow], low[slow], nudges[slow] = 0, 0, np.abs(least) if rule == "RULE_SIGNED" else least
    extras = np.tile(nudges.reshape(-1, lanes), 2)
    parts = {"factors": high, "shifts": low, "extras": extras}
    return {key: values.astype(np.float32) for key, values in parts.items()}


def _lone_reader(builder: Builder, node: Node) -> Node | None:
    """If both have one width, and nothing else needs the node's own."""
    reader, *others = builder.graph.readers[node] or [None]
    if reader is None or others or node in builder.graph.outputs.values():
        return None
    return reader if (item(reader), reader.shape) == (item(node), node.shape) else None


def _fuses(builder: Builder, node: Node, reader: Node, function: str) -> bool:
    if not isinstance(reader.op, ops.Binary) or reader.op.function != function:
        return False
    if builder.rounding is not Rounding.FLOAT or not all(
        map(fields.is_byte, (reader, *reader.inputs))
    ):
        return False
    return (
        isinstance(node.op, ops.Conv | ops.ConvTranspose)
        and max(_factors(node, reader)) < MOST_FUSED_FACTOR
    )


def _slopes(builder: Builder, node: Node, reader: Node) -> Array | None:
    """For each channel, one factor that rounds every negative value as its two products do."""
    if not _fuses(builder, node, reader, "prelu"):
        return None
    slopes = reader.inputs[1]
    if not slopes.constant or slopes.shape != (1, 1, 1, node.shape[3]):
        return None
    stored, places = np.unique(slopes.value.ravel(), return_inverse=True)
    steps, values = stored.astype(F32) - slopes.element.zero, np.arange(-255, 0, dtype=F32)[:, None]
    factor = F32(_factors(node, reader)[1])
    nudged = steps * factor + np.spacing(steps * factor) * np.array([[[0]], [[1]], [[-1]]], F32)
    exact = np.all(np.rint(values * nudged) == np.rint(values * steps * factor), axis=1)
    return np.choose(exact.argmax(0), nudged[:, 0])[places] if exact.any(0).all() else None


def _residual(builder: Builder, node: Node, reader: Node) -> Node | None:
    """The other operand of a sum, if it is there already.

    A sum of its own fills every lane, and so is quicker where the channels do not.
    """
    if node.shape[-1] % builder.isa.lanes or not _fuses(builder, node, reader, "add"):
        return None
    other = _other(node, reader)
    return (
        other
        if other is not node and other.shape == node.shape and other in builder.values
        else None
    )


def _other(node: Node, reader: Node) -> Node:
    return reader.inputs[reader.inputs[0] is node]


def _factors(node: Node, reader: Node) -> tuple[float, float]:
    """Those of `ir.integer`: of the node's own steps, and of the product or the other operand."""
    own, other, result = node.element, _other(node, reader).element, reader.element
    second = other.scales() / result.scales()
    if ops.applies(reader.op, "prelu"):
        second = integer.product_factor(own, other, result).astype(np.float32)
    return float(own.scales() / result.scales()), float(second)


def _arithmetic(node: Node, reader: Node, rule: str) -> Fields:
    low, high = (x - node.element.zero for x in integer.output_limits(node, Rounding.FLOAT))
    own_factor, other_factor = _factors(node, reader)
    output = fields.output(reader, Rounding.FLOAT) | {"rule": rule}
    return {
        "low": low,
        "high": high,
        "own_factor": own_factor,
        "other_factor": other_factor,
        "output": output,
    }
