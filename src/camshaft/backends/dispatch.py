"""A graph as its target runs it, which is what a profile describes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from camshaft.cost import uncosted
from camshaft.ir import Graph, Node
from camshaft.results import Build, Source


@dataclass(frozen=True)
class Figure:
    """What a compiler or a timer says of one node. The cost model gives whatever is None."""

    ms: float
    source: Source
    bound: Literal["compute", "memory"] | None = None
    sram_bytes: int | None = None


@dataclass(frozen=True)
class Dispatch:
    """`on_host` gives the reason for each node of `graph` that the target does not run.

    `figures` are for every node on the target, or for none.
    """

    graph: Graph
    on_host: Mapping[Node, str]
    figures: Mapping[Node, Figure] = field(default_factory=dict)
    peak_macs_per_s: float | None = None  # where it is known better than by the target's file

    def runs(self, node: Node) -> bool:
        """Whether the target runs a node of the graph that this one was peeled from."""
        return (node.op, node.sources, node.shape) in self._on_target

    @cached_property
    def _on_target(self) -> set[Hashable]:
        return {(x.op, x.sources, x.shape) for x in self.graph.operations if x not in self.on_host}


def fallen_back(graph: Graph, build: Build) -> dict[Node, str]:
    """The nodes that `build.fallback` names, and the conversions that it counts with them."""
    reasons = {(x.node, op): x.reason for x in build.fallback for op in (x.op, "Convert")}
    kinds = {node: (node.name, node.op.label) for node in graph.operations}
    return {node: reasons[kind] for node, kind in kinds.items() if kind in reasons}


def counting_unknown_work(graph: Graph, build: Build) -> Build:
    """With each host operator of unknown work as `uncosted`, if its back end has not said so."""
    latency, on_host = build.latency, {entry.node for entry in build.fallback}
    nodes = (node for node in graph.operations if node.name in on_host)
    count = max(latency.uncosted, len(uncosted(nodes, measured=latency.source == "measured")))
    return build.model_copy(update={"latency": latency.model_copy(update={"uncosted": count})})
