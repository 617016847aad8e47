"""Functions that exporters decompose, recognised and made one node."""

import numpy as np

from camshaft.ir import Array, Node, Outcome, Rule, Uses, build, ops, rule
from camshaft.passes.driver import by_constant, in_floats, is_float

_MAGNITUDES = np.concatenate([np.linspace(0, 12, 193), np.geomspace(1e-4, 1e4, 65)])
PROBE = np.concatenate([-_MAGNITUDES, _MAGNITUDES])
KNOWN = (
    ops.Unary("silu"),
    ops.Unary("gelu"),
    ops.Unary("gelu_tanh"),
    ops.Unary("hardswish"),
    ops.Unary("mish"),
    ops.Unary("hardsigmoid", (1 / 6, 0.5)),
    ops.Unary("rsqrt"),
)
LONGEST_FORMULA = 10
LARGEST_GUARD = 1.1e-3


@rule()
def recognise_activation(node: Node, op: ops.Binary | ops.Unary, _: Uses) -> Outcome:
    """By what the nodes compute rather than by their order, so that every form is found."""
    for x in _arguments(node):
        with np.errstate(all="ignore"):
            found = _probe(node, x)
            leaky = ops.Unary("leaky_relu", (float(np.float32(-found[np.argmax(PROBE == -1)])),))
            for known in (*KNOWN, leaky):
                if np.allclose(found, known.evaluate(PROBE), rtol=2e-6, atol=2e-6, equal_nan=True):
                    return build.apply(known, x)
    return None


@rule("log")
def cancel_inverse_sigmoid(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """log(p / (1 - p)) of p = sigmoid(x) is x, up to the guards that keep both sides above zero."""
    for x in _arguments(node):
        with np.errstate(all="ignore"):
            found = _probe(node, x)
        clip = ops.Unary("clip", (float(found.min()), float(found.max())))
        guard = np.exp(-np.abs(clip.parameters).min())  # and so is the difference, where it acts
        if guard < LARGEST_GUARD and np.abs(found - clip.evaluate(PROBE)).max() < 2 * guard + 1e-7:
            return build.apply(clip, x)
    return None


@rule("div", "mul", guard=in_floats)
def recognise_layer_norm(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """d / sqrt(mean(d^2) + epsilon) or d x rsqrt(...), where d = x - mean(x)."""
    for centred, root in (node.inputs, node.inputs[::-1]):
        divides = (op, root.op) == (ops.Binary("div"), ops.Unary("sqrt"))
        multiplies = (op, root.op) == (ops.Binary("mul"), ops.Unary("rsqrt"))
        if not (multiplies or (divides and root is node.inputs[1])):
            continue
        guarded = by_constant(root.inputs[0], "add")
        if not guarded or guarded[1].size > 1 or centred.op != ops.Binary("sub"):
            continue
        (variance, epsilon), (x, mean) = guarded, centred.inputs
        if not isinstance(mean.op, ops.Reduce) or mean.op.function != "mean":
            continue
        if mean.inputs == (x,) and variance.op == mean.op and _squares(variance.inputs[0], centred):
            return _layer_norm(x, mean.op.axes, epsilon.item())
    return None


def _squares(node: Node, x: Node) -> bool:
    return (node.op, node.inputs) in [(ops.Unary("power", (2,)), (x,)), (ops.Binary("mul"), (x, x))]


def _layer_norm(x: Node, axes: tuple[int, ...], epsilon: float) -> Node:
    perm = (*(axis for axis in range(x.rank) if axis not in axes), *axes)
    moved = build.transpose(x, perm)
    rows = build.reshape(moved, (*moved.shape[: x.rank - len(axes)], -1))
    normed = build.reshape(build.apply(ops.LayerNorm(epsilon), rows), moved.shape)
    return build.transpose(normed, build.inverse(perm))


def _variables(node: Node) -> set[Node] | None:
    """A float elementwise node's inputs, if all the others are scalars."""
    if not isinstance(node.op, ops.Unary | ops.Binary) or not is_float(node):
        return None
    variables = {x for x in node.inputs if not (x.constant and x.size == 1)}
    return variables if all(x.shape == node.shape and not x.constant for x in variables) else None


def _arguments(node: Node) -> list[Node]:
    """The nodes, two or more steps back, of which alone this one is an elementwise function."""
    paths, arguments = [[node]], []
    complete: list[list[Node]] = []
    while paths:
        path = paths.pop()
        variables = _variables(path[-1]) if len(path) <= LONGEST_FORMULA else None
        if variables:
            paths.extend([*path, x] for x in variables)
        else:
            complete.append(path)
    for x in complete[0][1:]:
        if all(x in path for path in complete) and max(path.index(x) for path in complete) > 1:
            arguments.append(x)
    return arguments[::-1]


def _probe(node: Node, x: Node) -> Array:
    if node is x:
        return PROBE
    if node.constant:
        return node.value.astype(np.float64).ravel()
    return node.op.evaluate(*(_probe(operand, x) for operand in node.inputs))


RULES: tuple[Rule, ...] = (recognise_activation, cancel_inverse_sigmoid, recognise_layer_norm)
