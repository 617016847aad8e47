"""Choosing the host's nodes: those that the target cannot run, and those not worth a hand-over."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Mapping
from dataclasses import dataclass

from camshaft.ir import Graph, Node, ops
from camshaft.partition.parts import turns
from camshaft.partition.placement import Placement

LAYOUT_ONLY = ops.Convert | ops.Reshape | ops.Transpose
SEARCHED = "the search placed it there, as that is faster or spares a kernel of unknown cost"


@dataclass(frozen=True)
class Policy:
    """Which nodes go to the host although the target supports them. By default none does."""

    target: str = "the NPU"  # as the reasons name the two devices
    host: str = "the host"
    moves_conversions: bool = False  # those to and from a host node's plain values
    moves_layouts: bool = False  # layout changes beside a host node, and subgraphs of no more
    least_share: float = 0.0  # of the model's MACs, in each subgraph of a target that has to share
    most_subgraphs: int | None = None
    subgraph_key: Callable[[Node], Hashable] = lambda node: None  # equal within a subgraph

    def subgraphs(self, graph: Graph, on_host: Container[Node]) -> list[list[Node]]:
        """The target's parts, as its compiler divides them further."""
        found = defaultdict(list)
        for turn, nodes in enumerate(turns(graph, on_host)):
            for node in nodes:
                if node not in on_host:
                    found[turn, self.subgraph_key(node)].append(node)
        return list(found.values())


def partition(
    graph: Graph,
    check_support: Callable[[Node], str | None],
    policy: Policy | None = None,
    forced: Mapping[Node, str] | None = None,
) -> Placement:
    """Places each node. `forced` are further nodes for the host, each with its reason."""
    searched = {x: SEARCHED for x in graph.operations if x.op.kind in graph.host_kinds}
    policy, forced = policy or Policy(), {**searched, **(forced or {})}
    on_host = {x: why for x in graph.operations if (why := check_support(x) or forced.get(x))}
    on_host = {x: why for node, why in on_host.items() for x in graph.results[node]} | on_host
    causes = _conversions(graph, on_host) if policy.moves_conversions else {}
    on_host |= {node: on_host[cause] for node, cause in causes.items()}
    if policy.moves_layouts:
        _move_layouts(graph, on_host, policy)
    while on_host and (found := policy.subgraphs(graph, on_host)):
        least = min(found, key=_macs)
        idle = policy.moves_layouts and all(isinstance(x.op, LAYOUT_ONLY) for x in least)
        if idle or _macs(least) < policy.least_share * graph.macs:
            reason = "too little lies there to be worth a hand-over"
        elif policy.most_subgraphs is not None and len(found) > policy.most_subgraphs:
            reason = f"that would take more than {policy.most_subgraphs} subgraphs"
        else:
            break
        on_host |= dict.fromkeys(least, f"{policy.target} could run it, but {reason}")
    return Placement(graph, on_host, causes=causes)


def _macs(nodes: list[Node]) -> int:
    return sum(node.macs for node in nodes)


def _conversions(graph: Graph, on_host: Mapping[Node, str]) -> dict[Node, Node]:
    """The Converts to and from each host node's plain values, with that node."""
    causes: dict[Node, Node] = {}
    for node in sorted(on_host, key=lambda x: isinstance(x.op, ops.Convert)):
        around = [x for x in node.inputs if not x.element.quantized]
        around += [] if node.element.quantized else graph.readers[node]
        for x in around:
            if isinstance(x.op, ops.Convert):
                causes.setdefault(x, causes.get(node, node))
    return causes


def _move_layouts(graph: Graph, on_host: dict[Node, str], policy: Policy) -> None:
    """For a host that reformats what crosses to it anyway, and is quicker at it."""
    reason = f"it only arranges values beside a layer on {policy.host}"
    layouts = [x for x in graph.operations if isinstance(x.op, LAYOUT_ONLY)]
    outputs = set(graph.outputs.values())
    for node in reversed(layouts):
        if node not in outputs and all(reader in on_host for reader in graph.readers[node]):
            on_host.setdefault(node, reason)
    for node in layouts:
        if node.inputs[0] in on_host:
            on_host.setdefault(node, reason)
