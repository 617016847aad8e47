"""A rewrite: a pass that the search may apply or leave out, place by place."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from camshaft.ir import Graph, Node, rewrite
from camshaft.ir.rules import RuleFunction
from camshaft.ir.trace import Pass
from camshaft.passes.driver import cse

Chosen: TypeAlias = Callable[[Node], bool]
"""Asked at each place that a rewrite could change. The search tells places apart by their shape."""


@dataclass(frozen=True)
class Rewrite:
    """`apply` gives the same graph object back where it changes nothing.

    An `exact` one is given the quantized graph, and keeps every integer of its outputs. Any other
    is given the float graph, and keeps its function. Those with one name are alternatives. Only one
    that `uses_host` may add to the host's work. One without which the compiler takes minutes is
    `always` applied, as the model is legalized. A `usual` one is exact, and gains so much and so
    often that it is tried first, and even at quick effort.
    """

    name: str
    apply: Callable[[Graph, Chosen], Graph]
    exact: bool
    variant: str = ""
    reach: Callable[[Graph], Iterable[Node]] | None = (
        None  # what it changes, if it is slow to apply
    )
    uses_host: bool = False
    always: bool = False
    usual: bool = False

    def __post_init__(self) -> None:
        run = self.apply.run if isinstance(self.apply, Pass) else self.apply
        object.__setattr__(self, "apply", Pass(self.label, run))

    @property
    def label(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name


def everywhere(_: Node) -> bool:
    return True


def by_rule(rule: RuleFunction) -> Callable[[Graph, Chosen], Graph]:
    """Sweeps a rule once over the places that are chosen."""
    return lambda graph, chosen: rewrite(graph, rule, chosen=chosen)


def by_shared_rule(rule: RuleFunction) -> Callable[[Graph, Chosen], Graph]:
    """The same, with CSE of what several places made alike."""

    def apply(graph: Graph, chosen: Chosen) -> Graph:
        changed = rewrite(graph, rule, chosen=chosen)
        return graph if changed is graph else cse(changed)

    return apply
