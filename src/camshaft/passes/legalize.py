"""Rewriting what a target cannot run into what it can.

A lowering says only how a node can be decomposed; the target's support check decides which is
taken. On a quantized node it must keep the integers.
"""

import hashlib
import pickle
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from camshaft.ir import Array, Graph, Node, Rounding, build, integer, ops, rewrite, trace, walk
from camshaft.ir.attention import decompose_attention
from camshaft.ir.rules import Guard, Outcome, Rule, RuleFunction, RuleSet, Uses
from camshaft.ir.signs import never_negative
from camshaft.passes import lower_elementwise, lower_layers, lower_movement, lower_rank
from camshaft.passes.layout import merge_moves
from camshaft.passes.weights import has_trained_weights, is_dequantized_constant

LOWERINGS: tuple[Rule, ...] = (
    *lower_elementwise.RULES,
    *lower_rank.RULES,
    *lower_movement.RULES,
    *lower_layers.RULES,
    *lower_rank.SPLITTING_RULES,
    *lower_elementwise.LAST_RULES,
)
MAX_DEPTH = 5
FLOAT_TOLERANCE = 1e-4  # of the largest result
_VERDICTS: dict[bytes, bool] = {}


@trace.named_pass("legalize")
def legalize(graph: Graph, check_support: Guard, lowerings: Sequence[RuleFunction] = ()) -> Graph:
    """Decomposes the unsupported nodes that it can, by `lowerings` first, then the common ones."""
    graph = decompose_attention(graph)  # no back end has a kernel for it
    search = _Search(check_support, RuleSet(*lowerings, *LOWERINGS), graph.rounding)
    lowered = rewrite(graph, search.lower)
    return graph if lowered is graph else rewrite(lowered, merge_moves)


class _Search:
    """Iterative deepening, which meets each node at every depth and so remembers it."""

    def __init__(self, check_support: Guard, rules: RuleSet, rounding: Rounding) -> None:
        self._check_support, self._rules, self._rounding = check_support, rules, rounding
        self._reasons: dict[Node, str | None] = {}
        self._steps: dict[Node, list[tuple[Rule, Node]]] = {}

    def lower(self, node: Node, _: Uses) -> Outcome:
        """Gives the shallowest decomposition that is accepted whole, or else one whose MACs are."""
        self._reasons, self._steps = {}, {}
        if (reason := self._unsupported(node)) is None:
            return None
        steps = self._steps_from(node)
        with trace.recording(None):
            found = self._accepted(node, MAX_DEPTH, lambda _: False)
            if found is None and node.macs:
                found = self._accepted(node, 2, lambda part: not part.macs)
        if found:
            trace.applied(found[0].name, node)
            return found[1]
        for rule, _step in steps:
            trace.declined(rule.name, node, "what it makes is unsupported too, or is not equal")
        return f"it stays unsupported: {reason}"

    def _unsupported(self, node: Node) -> str | None:
        if node not in self._reasons:
            # The reshapes around a lowering mostly cancel with those of its neighbours.
            free = isinstance(node.op, ops.Input | ops.Constant | ops.Reshape)
            free |= isinstance(node.op, ops.Concat) and node.op.apart
            # A layer with the source's integer weights is lowered once it is quantized itself.
            free |= is_dequantized_constant(node) or has_trained_weights(node)
            self._reasons[node] = None if free else self._check_support(node)
        return self._reasons[node]

    def _steps_from(self, node: Node) -> list[tuple[Rule, Node]]:
        if node not in self._steps:
            rules, uses = self._rules.candidates(node), Uses()
            self._steps[node] = [(rule, step) for rule in rules if (step := rule(node, uses))]
        return self._steps[node]

    def _accepted(
        self, node: Node, depth: int, may_stay: Callable[[Node], bool]
    ) -> tuple[Rule, Node] | None:
        for below, (rule, step) in product(range(depth), self._steps_from(node) if depth else ()):
            lowered = self._with_accepted_parts(step, node.inputs, below, may_stay)
            if lowered is not None and _agrees(node, step, self._rounding):
                return rule, lowered
        return None

    def _with_accepted_parts(
        self, root: Node, known: Sequence[Node], depth: int, may_stay: Callable[[Node], bool]
    ) -> Node | None:
        became = {node: node for node in known}
        for old in walk([root], known):
            part = old.on(*map(became.__getitem__, old.inputs))
            if part.inputs and all(operand.constant for operand in part.inputs):
                stored = integer.evaluate(part, [x.value for x in part.inputs], self._rounding)
                part = build.constant(stored, part.element)
            elif self._unsupported(part) is not None:
                found = self._accepted(part, depth, may_stay)
                if found is None and not may_stay(part):
                    return None
                part = found[1] if found else part
            became[old] = part
        return became[root]


def _agrees(node: Node, decomposition: Node, rounding: Rounding) -> bool:
    """`agree`, remembered by content: a search legalizes the same layers in many candidates."""
    places: dict[Node, int] = {}
    content = hashlib.sha256(rounding.encode())
    for x in (*node.inputs, *walk([node, decomposition], node.inputs)):
        places.setdefault(x, len(places))
        if x.constant:
            what: object = hashlib.sha256(x.value.tobytes()).digest()
        elif x in node.inputs:
            what = never_negative(x)
        else:
            what = x.op, [places[operand] for operand in x.inputs]
        content.update(pickle.dumps((what, x.shape, x.element, x is decomposition)))
    if (key := content.digest()) not in _VERDICTS:
        _VERDICTS[key] = agree(node, decomposition, rounding)
    return _VERDICTS[key]


def agree(node: Node, decomposition: Node, rounding: Rounding) -> bool:
    """Whether both give the same on seeded random values of the node's inputs."""
    if (decomposition.shape, decomposition.element) != (node.shape, node.element):
        return False
    rng = np.random.default_rng(0)
    values = {x: x.value if x.constant else _sample(x, rng) for x in node.inputs}
    if isinstance(node.op, ops.Select) and not node.inputs[0].constant:
        truth = node.inputs[0]
        values[truth] = truth.element.store(rng.integers(0, 2, truth.shape))
    parts = walk([node, decomposition], node.inputs)
    waiting = Counter(operand for part in parts for operand in part.inputs) + Counter(
        [decomposition]
    )
    for part in parts:
        values[part] = integer.evaluate(part, [values[x] for x in part.inputs], rounding)
        waiting.subtract(part.inputs)
        for spent in {x for x in part.inputs if not waiting[x]}:
            del values[spent]
    expected, found = values[node], values[decomposition]

    if isinstance(node.op, ops.Softmax) and node.element.quantized:
        return bool(np.abs(found.astype(np.int32) - expected).max() <= 1)  # no two kernels agree
    if node.element.dtype.kind != "f":
        return np.array_equal(found, expected)
    defined = np.isfinite(expected)
    expected, found = expected[defined], found[defined]
    tolerance = max(FLOAT_TOLERANCE, 8 * float(np.finfo(node.element.dtype).eps))
    return bool(np.all(np.abs(found - expected) <= tolerance * np.abs(expected).max(initial=0)))


def _sample(x: Node, rng: np.random.Generator) -> Array:
    """A big tensor repeats a prime number of values, which no axis is in step with."""
    count = min(x.size, 65521)
    pool: Array
    if x.element.dtype.kind != "f":
        pool = rng.integers(*x.element.limits, count, endpoint=True)
    else:
        pool = 3 * rng.standard_normal(count)
        pool = np.abs(pool) if never_negative(x) else pool
    return np.resize(pool.astype(x.element.dtype), x.shape)
