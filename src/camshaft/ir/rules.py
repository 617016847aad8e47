"""The rewrite rule: a pattern, guards that say why they decline, and a replacement."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import UnionType
from typing import Any, TypeAlias

from camshaft.ir import trace
from camshaft.ir.graph import Node
from camshaft.ir.ops import Op

Uses: TypeAlias = Counter[Node]
"""How many nodes and outputs read each node. It guides what pays, never what is correct."""

Outcome: TypeAlias = Node | str | None
"""A node of the same shape, element type and value; why the rule declines; or None for no match.

A reason is a plain literal, so that declining costs nothing while nobody listens.
"""

Guard: TypeAlias = Callable[[Node], str | None]
Replacement: TypeAlias = Callable[[Node, Any, Uses], Outcome]
RuleFunction: TypeAlias = Callable[[Node, Uses], Outcome]
"""The short form of a rule, which is tried on every operator."""


@dataclass(frozen=True)
class Rule:
    """The pattern is the `kind` of the root's operator and, if any are given, its `functions`.

    The `replacement` is given the node, its operator and the uses. It matches what lies deeper.
    """

    name: str
    replacement: Replacement
    kind: type[Op] | UnionType = Op
    functions: tuple[str, ...] = ()
    guards: tuple[Guard, ...] = ()

    def __call__(self, node: Node, uses: Uses) -> Node | None:
        op: Any = node.op
        if not isinstance(node.op, self.kind):
            return None
        if self.functions and op.function not in self.functions:
            return None
        outcome: Outcome
        for guard in self.guards:
            if outcome := guard(node):
                break
        else:
            outcome = self.replacement(node, op, uses)
        if isinstance(outcome, str):
            trace.declined(self.name, node, outcome)
            return None
        return outcome

    def guarded(self, *guards: Guard) -> "Rule":
        return replace(self, guards=(*self.guards, *guards))


def rule(*functions: str, guard: Guard | None = None) -> Callable[[Replacement], Rule]:
    """Makes a rule of a function `(node, op, uses)`, whose annotation of `op` gives the kind."""

    def record(function: Replacement) -> Rule:
        name, kind = function.__name__.lstrip("_"), function.__annotations__["op"]
        return Rule(name, function, kind, functions, (guard,) if guard else ())

    return record


def as_rule(given: RuleFunction) -> Rule:
    if isinstance(given, Rule):
        return given
    name = getattr(given, "__name__", type(given).__name__).lstrip("_")
    return Rule(name, lambda node, _, uses: given(node, uses))


class RuleSet:
    """Rules in their order of preference, indexed by the kind of operator."""

    def __init__(self, *rules: RuleFunction) -> None:
        self._rules = tuple(map(as_rule, rules))
        self._by_kind: dict[type[Op], list[Rule]] = {}

    def candidates(self, node: Node) -> list[Rule]:
        kind = type(node.op)
        if kind not in self._by_kind:
            self._by_kind[kind] = [rule for rule in self._rules if issubclass(kind, rule.kind)]
        return self._by_kind[kind]
