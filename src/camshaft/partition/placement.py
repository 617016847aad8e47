"""Where each node of a graph runs."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from camshaft.ir import Graph, Node
from camshaft.partition.check import find_fault
from camshaft.partition.parts import Subgraph, split
from camshaft.results import Source


@dataclass(frozen=True)
class Figure:
    """What a compiler or a timer says of one node. The cost model gives whatever is None."""

    ms: float
    source: Source
    bound: Literal["compute", "memory"] | None = None
    sram_bytes: int | None = None


@dataclass(frozen=True)
class Placement:
    """`on_host` gives the reason for each node of `graph` that the target does not run.

    `figures` are for every node on the target, or for none. `causes` gives, for a conversion that
    is on the host only to serve another node there, that node.
    """

    graph: Graph
    on_host: Mapping[Node, str]
    figures: Mapping[Node, Figure] = field(default_factory=dict)
    peak_macs_per_s: float | None = None  # where it is known better than by the target's file
    causes: Mapping[Node, Node] = field(default_factory=dict)

    @cached_property
    def parts(self) -> tuple[Subgraph, ...]:
        """The parts, checked, in the order in which they run."""
        parts = split(self.graph, self.on_host)
        fault = find_fault(self.graph, parts, self.on_host)
        assert fault is None, fault
        return parts

    @property
    def order(self) -> list[Node]:
        """The operations, in the order in which they run."""
        return [node for part in self.parts for node in part.nodes]

    def owner(self, node: Node) -> Node:
        """The node that reports count this one with: its cause, or else itself."""
        return self.causes.get(node, node)

    def runs(self, node: Node) -> bool:
        """Whether the target runs a node, of this graph or of the one that it was stripped from."""
        return node.id in self._on_target

    @cached_property
    def _on_target(self) -> set[Hashable]:
        return {x.id for x in self.graph.operations if x not in self.on_host}
