"""Rewriting what a target cannot run into what it can.

A lowering says only how a node can be spelled otherwise; the target's refusals decide which is
taken. On a quantized node it must keep the integers.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import product
from typing import TypeAlias

import numpy as np

from camshaft.ir import Array, Graph, Node, Rounding, Rule, build, integer, ops, rewrite, walk
from camshaft.ir.signs import never_negative
from camshaft.passes import lower_elementwise, lower_layers, lower_movement, lower_rank
from camshaft.passes.layout import merge_moves

Refusal: TypeAlias = Callable[[Node], str | None]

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


def legalize(graph: Graph, refusal: Refusal, lowerings: Sequence[Rule] = ()) -> Graph:
    """`lowerings` are tried before the common ones. A node that none helps stays as it is."""
    search = _Search(refusal, (*lowerings, *LOWERINGS), graph.rounding)
    lowered = rewrite(graph, lambda node, _: search.lower(node))
    return graph if lowered is graph else rewrite(lowered, merge_moves)


class _Search:
    def __init__(self, refusal: Refusal, rules: Sequence[Rule], rounding: Rounding) -> None:
        self._refusal, self._rules, self._rounding = refusal, rules, rounding
        self._verdicts: dict[Hashable, bool] = {}

    def lower(self, node: Node) -> Node | None:
        """The shallowest spelling that is accepted whole, or else one whose MACs are."""
        if not self._refused(node):
            return None
        whole = self._accepted(node, MAX_DEPTH, lambda _: False)
        if whole is None and node.macs:
            return self._accepted(node, 2, lambda part: not part.macs)
        return whole

    def _refused(self, node: Node) -> bool:
        # The reshapes around a lowering mostly cancel with those of its neighbours.
        free = isinstance(node.op, ops.Input | ops.Constant | ops.Reshape)
        free |= isinstance(node.op, ops.Concat) and node.op.apart
        return not free and self._refusal(node) is not None

    def _accepted(self, node: Node, depth: int, may_stay: Callable[[Node], bool]) -> Node | None:
        steps = [(rule, step) for rule in self._rules if depth and (step := rule(node, Counter()))]
        for below, (rule, step) in product(range(depth), steps):
            lowered = self._with_accepted_parts(step, node.inputs, below, may_stay)
            if lowered is not None and self._agrees(rule, node, step):
                return lowered
        return None

    def _with_accepted_parts(
        self, root: Node, known: Sequence[Node], depth: int, may_stay: Callable[[Node], bool]
    ) -> Node | None:
        became = {node: node for node in known}
        for old in walk([root], known):
            part = old.on(*(became[operand] for operand in old.inputs))
            if part.inputs and all(operand.constant for operand in part.inputs):
                stored = integer.evaluate(part, [x.value for x in part.inputs], self._rounding)
                part = build.constant(stored, part.element)
            elif self._refused(part):
                lowered = self._accepted(part, depth, may_stay)
                if lowered is None and not may_stay(part):
                    return None
                part = lowered or part
            became[old] = part
        return became[root]

    def _agrees(self, rule: Rule, node: Node, spelling: Node) -> bool:
        operands = tuple(
            x if x.constant else (x.shape, x.element, node.inputs.index(x)) for x in node.inputs
        )
        signs = tuple(map(never_negative, node.inputs))
        key = rule, node.op, node.element, operands, signs
        if key not in self._verdicts:
            self._verdicts[key] = agree(node, spelling, self._rounding)
        return self._verdicts[key]


def agree(node: Node, spelling: Node, rounding: Rounding) -> bool:
    """Whether both give the same on seeded random values of the node's inputs."""
    if (spelling.shape, spelling.element) != (node.shape, node.element):
        return False
    rng = np.random.default_rng(0)
    values = {x: x.value if x.constant else _sample(x, rng) for x in node.inputs}
    if isinstance(node.op, ops.Select) and not node.inputs[0].constant:
        truth = node.inputs[0]
        values[truth] = truth.element.store(rng.integers(0, 2, truth.shape))
    parts = walk([node, spelling], node.inputs)
    waiting = Counter(operand for part in parts for operand in part.inputs) + Counter([spelling])
    for part in parts:
        values[part] = integer.evaluate(part, [values[x] for x in part.inputs], rounding)
        waiting.subtract(part.inputs)
        for spent in {x for x in part.inputs if not waiting[x]}:
            del values[spent]
    expected, found = values[node], values[spelling]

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
