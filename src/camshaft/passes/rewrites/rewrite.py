"""What a rewrite is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from camshaft.ir import Graph, Node, Rule, Uses, rewrite
from camshaft.passes.driver import share_duplicates

Chosen: TypeAlias = Callable[[Node], bool]
"""Asked at each place that a rewrite could change. The search tells places apart by their shape."""


@dataclass(frozen=True)
class Rewrite:
    """`apply` gives the same graph object back where it changes nothing.

    An `exact` one is given the quantized graph, and keeps every integer of its outputs. Any other
    is given the float graph, and keeps its function. Those with one name are alternatives.
    """

    name: str
    apply: Callable[[Graph, Chosen], Graph]
    exact: bool
    variant: str = ""
    reach: Callable[[Graph], Iterable[Node]] | None = (
        None  # what it changes, if it is slow to apply
    )

    @property
    def label(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name


def everywhere(_: Node) -> bool:
    return True


def by_rule(rule: Rule) -> Callable[[Graph, Chosen], Graph]:
    """One sweep of a rule, at the places that are chosen."""

    def apply(graph: Graph, chosen: Chosen) -> Graph:
        def where_chosen(node: Node, uses: Uses) -> Node | None:
            new = rule(node, uses)
            return new if new is not None and chosen(node) else None

        return rewrite(graph, where_chosen)

    return apply


def by_shared_rule(rule: Rule) -> Callable[[Graph, Chosen], Graph]:
    """The same, and what several places made alike is then kept once."""

    def apply(graph: Graph, chosen: Chosen) -> Graph:
        changed = by_rule(rule)(graph, chosen)
        return graph if changed is graph else share_duplicates(changed)

    return apply
