"""Constant folding, identities, and one canonical form for each piece of arithmetic."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from camshaft.ir import (
    FLOAT,
    INDEX,
    Node,
    Outcome,
    Rounding,
    Rule,
    Uses,
    build,
    exact,
    integer,
    ops,
    rule,
    walk,
)
from camshaft.passes.driver import by_constant, in_floats, is_float, remake

COMMUTATIVE = ("add", "mul", "max", "min")
CLOSED_GATE = 1e-15  # even 10^7 times this is lost in a float32 sum with 1


@rule()
def fold_constants(node: Node, op: ops.Op, _: Uses) -> Outcome:
    if not node.inputs or not all(x.constant for x in node.inputs):
        return None
    if isinstance(op, ops.Opaque):
        return "it is only carried"
    if any(x.element.quantized for x in node.inputs):
        return "a constant is quantized, and keeps its numbers"
    value = integer.evaluate(node, [x.value for x in node.inputs], Rounding.FLOAT)
    return build.constant(value, node.element)


@rule()
def drop_identity(node: Node, op: ops.Movement | ops.Elementwise, _: Uses) -> Outcome:
    for function, neutral in (("add", 0), ("mul", 1)):
        if (found := by_constant(node, function)) and np.all(found[1] == neutral):
            return found[0]
    if len(node.inputs) != 1 or node.inputs[0].element != node.element:
        return None
    keeps_all = isinstance(op, ops.Reshape | ops.Slice | ops.Concat | ops.Pad | ops.Upsample)
    if node.inputs[0].shape == node.shape and (keeps_all or isinstance(op, ops.Convert)):
        return node.inputs[0]
    return node.inputs[0] if op == ops.Unary("clip", ops.UNCLAMPED) else None


@rule("add", guard=in_floats)
def drop_closed_branch(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """x + g y is x where the gate g is zero. Gates start there, and some never open."""
    if op != ops.Binary("add"):
        return None
    for x, branch in (node.inputs, node.inputs[::-1]):
        gated = by_constant(branch, "mul")
        closed = gated and np.abs(gated[1]).max() < CLOSED_GATE
        if closed and x.shape == node.shape and not x.constant:
            return x
    return None


@rule()
def drop_nan_guard(node: Node, op: ops.Select, _: Uses) -> Outcome:
    """Exporters guard attention against rows that are all masked. Integers have no NaN to catch."""
    if node.inputs[2].shape != node.shape:
        return None
    test, probabilities = node.inputs[::2]
    test = test.behind(ops.Convert)
    is_nan = isinstance(test.op, ops.Opaque) and test.op.op_type == "IsNaN"
    guards = is_nan and test.inputs[0].behind(ops.Convert) is probabilities
    return probabilities if guards and isinstance(probabilities.op, ops.Softmax) else None


@rule()
def pin_quotient(node: Node, op: ops.Convert | ops.Unary, _: Uses) -> Outcome:
    """A quotient that is cut to a whole number stays a quotient: 41 x (1 / 41) is under 1."""
    casts = isinstance(op, ops.Convert) and exact.is_plain_integer(node.element)
    if not casts and op not in (ops.Unary("floor"), ops.Unary("ceil")):
        return None
    (x,) = node.inputs
    if x.op != ops.Binary("div") or not is_float(x) or any(y.macs for y in walk([x])):
        return None
    return node.on(replace(x, op=ops.Binary("div", pinned=True)))


@rule(guard=in_floats)
def canonicalise(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """The constant goes second; x - c, c - x, x / c and bounds become add, mul and clip."""
    if op.pinned:
        return "its last bit matters"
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
    forms = {
        "max": ops.Unary("clip", (scalar, np.inf)),
        "min": ops.Unary("clip", (-np.inf, scalar)),
        "pow": ops.Unary("power", (scalar,)),
        "prelu": ops.Unary("leaky_relu", (scalar,)),
    }
    return remake(node, forms[op.function], a) if op.function in forms else None


@rule()
def shrink_constant(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """A constant that repeats along an axis is left to broadcast."""
    if not node.inputs[1].constant:
        return None
    x, operand = node.inputs
    value = operand.value
    for axis in range(node.rank):
        first = value.take([0], axis)
        if x.shape[axis] == value.shape[axis] > 1 and np.all(value == first):
            value = first
    return node.on(x, build.constant(value, operand.element)) if value.size < operand.size else None


@rule()
def drop_expansion(node: Node, op: ops.Binary | ops.Select, _: Uses) -> Outcome:
    """An elementwise operator broadcasts by itself."""
    for index, x in enumerate(node.inputs):
        if isinstance(x.op, ops.Gather) and x.inputs[0].shape[x.op.axis] == 1:
            slim = node.on(*node.inputs[:index], x.inputs[0], *node.inputs[index + 1 :])
            if slim.shape == node.shape:
                return slim
    return None


@rule()
def merge_casts(node: Node, op: ops.Convert, _: Uses) -> Outcome:
    """A detour through float32 changes nothing for a narrower type."""
    if isinstance(node.inputs[0].op, ops.Convert):
        (middle,), (x,) = node.inputs, node.inputs[0].inputs
        lossless = x.element.quantized or x.element.dtype.itemsize < 4
        if middle.element == FLOAT and x.element == node.element and lossless:
            return x
    return None


@rule()
def cast_image_first(node: Node, op: ops.Convert, _: Uses) -> Outcome:
    """An image that is arranged, shifted or scaled as integers, and then cast, is cast first.

    Floats hold every step exactly, and the steps can then be quantized like any preprocessing.
    """
    if node.element != FLOAT:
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
        real = ops.Binary(step.op.function) if isinstance(step.op, ops.Exact) else step.op
        if not isinstance(real, ops.Convert):
            result = replace(step, op=real, inputs=tuple(operands), element=FLOAT)
    return result


def _is_preprocessing(node: Node) -> bool:
    scales = isinstance(node.op, ops.Exact) and node.op.function in ("add", "sub", "mul")
    follows = scales or isinstance(node.op, ops.Movement) or exact.is_widening(node)
    alone = sum(not x.constant for x in node.inputs) == 1
    return follows and alone and exact.magnitude(node) <= exact.EXACT_IN_FLOAT32


@rule()
def merge_slices(node: Node, op: ops.Slice, _: Uses) -> Outcome:
    if not isinstance(node.inputs[0].op, ops.Slice):
        return None
    pairs = zip(node.inputs[0].op.ranges, op.ranges, strict=True)
    ranges = tuple(first[second.start : second.stop : second.step] for first, second in pairs)
    return remake(node, ops.Slice(ranges), *node.inputs[0].inputs)


@rule()
def merge_concats(node: Node, op: ops.Concat, uses: Uses) -> Outcome:
    parts = [
        part for x in node.inputs for part in (x.inputs if x.op == op and uses[x] == 1 else [x])
    ]
    return node.on(*parts) if len(parts) > len(node.inputs) else None


@rule()
def slice_one_part(node: Node, op: ops.Slice, _: Uses) -> Outcome:
    """A slice that lies within one part of a Concat reads that part."""
    if not isinstance(node.inputs[0].op, ops.Concat):
        return None
    axis, parts, ranges = node.inputs[0].op.axis, node.inputs[0].inputs, list(op.ranges)
    kept = ranges[axis]
    for part, start in zip(
        parts, accumulate((x.shape[axis] for x in parts), initial=0), strict=False
    ):
        if start <= kept[0] and kept[-1] < start + part.shape[axis]:
            ranges[axis] = range(kept[0] - start, kept[-1] - start + 1, kept.step)
            return remake(node, ops.Slice(tuple(ranges)), part)
    return "it spans several parts"


@rule()
def narrow_first(node: Node, op: ops.Convert, uses: Uses) -> Outcome:
    """The low 32 bits of a sum, a product or a move depend only on those of its operands."""
    (x,) = node.inputs
    if (x.element, node.element) != (exact.INT64, INDEX) or uses[x] > 1:
        return None
    wraps = isinstance(x.op, ops.Exact) and x.op.function in ("add", "sub", "mul")
    if not wraps and not isinstance(x.op, ops.Reshape | ops.Slice | ops.Gather | ops.Transpose):
        return None
    return build.apply(x.op, *(exact.cast(operand, INDEX) for operand in x.inputs))


RULES: tuple[Rule, ...] = (
    fold_constants,
    drop_identity,
    drop_closed_branch,
    drop_nan_guard,
    canonicalise,
    shrink_constant,
    drop_expansion,
    merge_casts,
    narrow_first,
    cast_image_first,
    merge_slices,
    merge_concats,
    slice_one_part,
)
