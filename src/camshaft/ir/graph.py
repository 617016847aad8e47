"""Nodes and graphs. Both are immutable, so copies share everything and dead code cannot exist."""

import re
import secrets
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, groupby
from math import prod
from types import UnionType
from typing import TypeAlias

from camshaft.ir.ops.base import PLACES, MultiResult, Op, Role
from camshaft.ir.ops.leaves import Constant, Input
from camshaft.ir.printer import format_graph
from camshaft.ir.types import Array, Element, Rounding, Shape

ValueId: TypeAlias = tuple[int, Shape]
NEW_ID: ValueId = (0, ())  # a node that is given it draws an id of its own
_SERIALS = count(secrets.randbits(60))  # so that a graph from another process shares none


@dataclass(frozen=True, eq=False)
class Node:
    """An operator applied to other nodes; the node also stands for one result of it.

    `sources` are the names of the source model's nodes that it came from. Nodes that have a
    `turn` run in that order, as far as their operands allow; the rest run when first needed.

    `id` pairs the nodes that stand for one tensor in graphs that were made from one another. A copy
    keeps it while its shape stays, in any element type, and a rule's replacement inherits it.
    """

    op: Op
    inputs: tuple["Node", ...] = field(repr=False)
    element: Element
    sources: tuple[str, ...] = ()
    turn: int = field(default=0, repr=False)
    id: ValueId = field(default=NEW_ID, repr=False)
    shape: Shape = field(init=False)

    def __post_init__(self) -> None:
        shape = self.op.shape(*(node.shape for node in self.inputs))
        if any(size < 0 for size in shape):
            raise ValueError(f"{self.op.label} would give the shape {shape}")
        object.__setattr__(self, "shape", tuple(int(size) for size in shape))
        if self.id is NEW_ID or self.id[1] != self.shape:
            object.__setattr__(self, "id", (next(_SERIALS), self.shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.dtype.itemsize

    @property
    def macs(self) -> int:
        return self.op.macs(*(node.shape for node in self.inputs))

    @property
    def constant(self) -> bool:
        return isinstance(self.op, Constant)

    @property
    def value(self) -> Array:
        """A constant's stored values."""
        assert isinstance(self.op, Constant), self
        return self.op.value

    @property
    def real(self) -> Array:
        """A constant's real values."""
        return self.element.real(self.value)

    @property
    def name(self) -> str:
        """An input's name, or the first source node's. It need not be unique: see Graph.names."""
        if isinstance(self.op, Input):
            return self.op.name
        return self.sources[0] if self.sources else self.op.label

    @property
    def call(self) -> Hashable:
        """What it shares with the nodes for its operator's other results, and with no others."""
        return (self.op.call, self.inputs) if isinstance(self.op, MultiResult) else self

    def operands(self, *roles: Role) -> tuple["Node", ...]:
        """Its inputs that have one of these roles."""
        return tuple(x for index, x in enumerate(self.inputs) if self.op.role(index) in roles)

    @property
    def data(self) -> tuple["Node", ...]:
        """Its inputs but for indices and coordinates."""
        return tuple(x for index, x in enumerate(self.inputs) if self.op.role(index) not in PLACES)

    def on_data(self, *data: "Node") -> "Node":
        """The same operator on other `data`, at the same indices or coordinates."""
        given, roles = iter(data), map(self.op.role, count())
        return self.on(*(x if next(roles) in PLACES else next(given) for x in self.inputs))

    def behind(self, kinds: type[Op] | UnionType) -> "Node":
        """The nearest node of another kind along first operands: itself, if it is one."""
        node = self
        while isinstance(node.op, kinds):
            node = node.inputs[0]
        return node

    def on(self, *inputs: "Node") -> "Node":
        """The same operator on other inputs."""
        return self if inputs == self.inputs else replace(self, inputs=inputs)


@dataclass(frozen=True, eq=False)
class Graph:
    """`rounding` is the rule under which the quantized nodes are meant to run.

    `host_kinds` are the kinds of operator that the search has placed on the host.
    """

    inputs: tuple[Node, ...]
    outputs: Mapping[str, Node]
    rounding: Rounding = Rounding.FLOAT
    host_kinds: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return format_graph(self)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node after those that it reads: the inputs first, even if unused.

        The results of one operator are adjacent.
        """
        nodes = walk([*self.inputs, *self.outputs.values()])
        turns = sorted((node for node in nodes if node.turn), key=lambda node: node.turn)
        calls: dict[Hashable, list[Node]] = {}
        for node in walk([*self.inputs, *turns, *nodes]) if turns else nodes:
            calls.setdefault(node.call, []).append(node)
        return tuple(node for results in calls.values() for node in results)

    @cached_property
    def results(self) -> Mapping[Node, tuple[Node, ...]]:
        """For each node, those of its operator's results that are used. One run gives them all."""
        calls = (tuple(nodes) for _, nodes in groupby(self.nodes, lambda node: node.call))
        return {node: results for results in calls for node in results}

    @cached_property
    def operations(self) -> tuple[Node, ...]:
        """The nodes that do work: neither inputs nor constants."""
        return tuple(node for node in self.nodes if not isinstance(node.op, Input | Constant))

    @cached_property
    def readers(self) -> Mapping[Node, tuple[Node, ...]]:
        """The distinct nodes that read each node."""
        found: dict[Node, dict[Node, None]] = {node: {} for node in self.nodes}
        for node in self.nodes:
            for operand in node.inputs:
                found[operand][node] = None
        return {node: tuple(readers) for node, readers in found.items()}

    @cached_property
    def by_id(self) -> Mapping[ValueId, Node]:
        """The node for each value id. Where a copy was converted further, it is the last one."""
        return {node.id: node for node in self.nodes}

    @cached_property
    def names(self) -> Mapping[Node, str]:
        """A unique, plain name for each node. Inputs keep theirs; none is an output's."""
        names = {node: node.name for node in self.inputs}
        taken = {*names.values(), *self.outputs}
        counts: Counter[str] = Counter()
        for node in self.nodes[len(self.inputs) :]:
            name = stem = plain_name(node.name)
            while name in taken:
                counts[stem] += 1
                name = f"{stem}.{counts[stem]}"
            taken.add(name)
            names[node] = name
        return names

    @property
    def macs(self) -> int:
        return sum(node.macs for node in one_per_operator(self.nodes))

    @property
    def quantized(self) -> bool:
        """Whether any activation is."""
        return any(node.element.quantized for node in self.operations)


def plain_name(name: str) -> str:
    """A name as any file or tool can hold it."""
    return re.sub(r"[^\w./-]", "_", name, flags=re.ASCII)[-96:]


def one_per_operator(nodes: Iterable[Node]) -> list[Node]:
    """One node for each operator, however many results it has."""
    return list({node.call: node for node in nodes}.values())


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """All that `roots` depend on, short of the `known` nodes, each after those that it reads."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            order[node] = None
        elif node not in order and node not in known:
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(node.inputs))
    return list(order)
