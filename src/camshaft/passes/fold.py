"""Constants, identities, and one spelling for each piece of arithmetic."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from camshaft.ir import FLOAT, Node, Rounding, Rule, Uses, build, exact, integer, ops, walk
from camshaft.passes.driver import by_constant, is_float, remake

COMMUTATIVE = ("add", "mul", "max", "min")
CLOSED_GATE = 1e-15  # even 10^7 times this is lost in a float32 sum with 1


def fold_constants(node: Node, _: Uses) -> Node | None:
    """Quantized constants stay as they are, so that their numbers can be kept."""
    if not node.inputs or isinstance(node.op, ops.Opaque):
        return None
    if not all(x.constant and not x.element.quantized for x in node.inputs):
        return None
    value = integer.evaluate(node, [x.value for x in node.inputs], Rounding.FLOAT)
    return build.constant(value, node.element)


def drop_identity(node: Node, _: Uses) -> Node | None:
    for function, neutral in (("add", 0), ("mul", 1)):
        if (found := by_constant(node, function)) and np.all(found[1] == neutral):
            return found[0]
    if len(node.inputs) != 1 or node.inputs[0].element != node.element:
        return None
    keeps_all = isinstance(node.op, ops.Reshape | ops.Slice | ops.Concat | ops.Pad | ops.Upsample)
    if node.inputs[0].shape == node.shape and (keeps_all or isinstance(node.op, ops.Convert)):
        return node.inputs[0]
    return node.inputs[0] if node.op == ops.Unary("clip", ops.UNCLAMPED) else None


def drop_closed_branch(node: Node, _: Uses) -> Node | None:
    """x + g y is x where the gate g is zero. Gates start there, and some never open."""
    if node.op != ops.Binary("add") or not is_float(node):
        return None
    for x, branch in (node.inputs, node.inputs[::-1]):
        gated = by_constant(branch, "mul")
        closed = gated and np.abs(gated[1]).max() < CLOSED_GATE
        if closed and x.shape == node.shape and not x.constant:
            return x
    return None


def drop_nan_guard(node: Node, _: Uses) -> Node | None:
    """Exporters guard attention against rows that are all masked. Integers have no NaN to catch."""
    if not isinstance(node.op, ops.Select) or node.inputs[2].shape != node.shape:
        return None
    test, probabilities = node.inputs[::2]
    cone = [test]
    while len(cone[-1].inputs) == 1 and cone[-1].op.label in ("Convert", "IsNaN"):
        cone += cone[-1].inputs
    guards = cone[-1] is probabilities and [x.op.label for x in cone].count("IsNaN") == 1
    return probabilities if guards and isinstance(probabilities.op, ops.Softmax) else None


def pin_quotient(node: Node, _: Uses) -> Node | None:
    """A quotient that is cut to a whole number stays a quotient: 41 x (1 / 41) is under 1."""
    casts = isinstance(node.op, ops.Convert) and exact.is_plain_integer(node.element)
    if not casts and node.op not in (ops.Unary("floor"), ops.Unary("ceil")):
        return None
    (x,) = node.inputs
    if x.op != ops.Binary("div") or not is_float(x) or any(y.macs for y in walk([x])):
        return None
    return node.on(replace(x, op=ops.Binary("div", pinned=True)))


def respell(node: Node, _: Uses) -> Node | None:
    """The constant goes second; x - c, c - x, x / c and bounds become add, mul and clip."""
    op = node.op
    if not isinstance(op, ops.Binary) or op.pinned or not is_float(node):
        return None
    a, b = node.inputs
    if a.constant and op.function in COMMUTATIVE:
        return node.on(b, a)
    if a.constant and op.function == "sub":
        return remake(node, replace(op, function="add"), build.binary("mul", b, -1), a)
    if not b.constant:
        return None
    if op.function == "sub":
        return remake(node, replace(op, function="add"), a, build.constant(-b.value))
    if op.function == "div" and np.all(np.abs(b.value) > 1e-30):
        return remake(node, replace(op, function="mul"), a, build.constant(1 / b.value))
    if op.clamp != ops.UNCLAMPED or a.shape != node.shape or np.any(b.value != b.value.flat[0]):
        return None
    scalar = float(b.value.flat[0])
    spellings = {
        "max": ops.Unary("clip", (scalar, np.inf)),
        "min": ops.Unary("clip", (-np.inf, scalar)),
        "pow": ops.Unary("power", (scalar,)),
        "prelu": ops.Unary("leaky_relu", (scalar,)),
    }
    return remake(node, spellings[op.function], a) if op.function in spellings else None


def shrink_constant(node: Node, _: Uses) -> Node | None:
    """A constant that repeats along an axis is left to broadcast."""
    if not isinstance(node.op, ops.Binary) or not node.inputs[1].constant:
        return None
    x, operand = node.inputs
    value = operand.value
    for axis in range(node.rank):
        first = value.take([0], axis)
        if x.shape[axis] == value.shape[axis] > 1 and np.all(value == first):
            value = first
    return node.on(x, build.constant(value, operand.element)) if value.size < operand.size else None


def drop_expansion(node: Node, _: Uses) -> Node | None:
    """An elementwise operator broadcasts by itself."""
    if not isinstance(node.op, ops.Binary | ops.Select):
        return None
    for index, x in enumerate(node.inputs):
        if isinstance(x.op, ops.Gather) and x.inputs[0].shape[x.op.axis] == 1:
            slim = node.on(*node.inputs[:index], x.inputs[0], *node.inputs[index + 1 :])
            if slim.shape == node.shape:
                return slim
    return None


def merge_casts(node: Node, _: Uses) -> Node | None:
    """A detour through float32 changes nothing for a narrower type."""
    if isinstance(node.op, ops.Convert) and isinstance(node.inputs[0].op, ops.Convert):
        (middle,), (x,) = node.inputs, node.inputs[0].inputs
        lossless = x.element.quantized or x.element.dtype.itemsize < 4
        if middle.element == FLOAT and x.element == node.element and lossless:
            return x
    return None


def cast_image_first(node: Node, _: Uses) -> Node | None:
    """An image that is arranged, shifted or scaled as integers, and then cast, is cast first.

    Floats hold every step exactly, and the steps can then be quantized like any preprocessing.
    """
    if not isinstance(node.op, ops.Convert) or node.element != FLOAT:
        return None
    steps, (x,) = [], node.inputs
    while exact.is_plain_integer(x.element) and _is_preprocessing(x):
        steps.append(x)
        (x,) = (operand for operand in x.inputs if not operand.constant)
    image = isinstance(x.op, ops.Input) and exact.is_plain_integer(x.element)
    if not steps or not image or x.element.width > 16:
        return None
    result = build.convert(x, FLOAT)
    for step in reversed(steps):
        operands = [build.constant(y.value) if y.constant else result for y in step.inputs]
        op = ops.Binary(step.op.function) if isinstance(step.op, ops.Exact) else step.op
        if not isinstance(op, ops.Convert):
            result = replace(step, op=op, inputs=tuple(operands), element=FLOAT)
    return result


def _is_preprocessing(node: Node) -> bool:
    scales = isinstance(node.op, ops.Exact) and node.op.function in ("add", "sub", "mul")
    follows = scales or isinstance(node.op, ops.Movement) or exact.is_widening(node)
    alone = sum(not x.constant for x in node.inputs) == 1
    return follows and alone and exact.magnitude(node) <= exact.EXACT_IN_FLOAT32


def merge_slices(node: Node, _: Uses) -> Node | None:
    if not isinstance(node.op, ops.Slice) or not isinstance(node.inputs[0].op, ops.Slice):
        return None
    pairs = zip(node.inputs[0].op.ranges, node.op.ranges, strict=True)
    ranges = tuple(first[second.start : second.stop : second.step] for first, second in pairs)
    return remake(node, ops.Slice(ranges), *node.inputs[0].inputs)


def merge_concats(node: Node, uses: Uses) -> Node | None:
    if not isinstance(node.op, ops.Concat):
        return None
    parts = [
        part
        for x in node.inputs
        for part in (x.inputs if x.op == node.op and uses[x] == 1 else [x])
    ]
    return node.on(*parts) if len(parts) > len(node.inputs) else None


def slice_one_part(node: Node, _: Uses) -> Node | None:
    """A slice that lies within one part of a Concat reads that part."""
    if not isinstance(node.op, ops.Slice) or not isinstance(node.inputs[0].op, ops.Concat):
        return None
    axis, parts, ranges = node.inputs[0].op.axis, node.inputs[0].inputs, list(node.op.ranges)
    kept = ranges[axis]
    for part, start in zip(
        parts, accumulate((x.shape[axis] for x in parts), initial=0), strict=False
    ):
        if start <= kept[0] and kept[-1] < start + part.shape[axis]:
            ranges[axis] = range(kept[0] - start, kept[-1] - start + 1, kept.step)
            return remake(node, ops.Slice(tuple(ranges)), part)
    return None


RULES: tuple[Rule, ...] = (
    fold_constants,
    drop_identity,
    drop_closed_branch,
    drop_nan_guard,
    respell,
    shrink_constant,
    drop_expansion,
    merge_casts,
    cast_image_first,
    merge_slices,
    merge_concats,
    slice_one_part,
)
