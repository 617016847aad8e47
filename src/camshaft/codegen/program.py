"""A program, and the builder that the lowerings write it with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from camshaft.aligned import ALIGNMENT, aligned_bytes
from camshaft.codegen.abi import ENUMS
from camshaft.codegen.isa import Isa, has_spare_adders
from camshaft.ir import Array, Graph, Node, Shape
from camshaft.memory import Arena, Lifetime, lifetimes

VECTORS, MATRICES = 1, 2
SOURCE_KEYS = "xabcde"  # the arguments in which steps name what they read

Planner = Callable[[Sequence[Lifetime], int], Arena]  # from the buffers and their alignment


@dataclass(eq=False)
class Buffer:
    """In the arena, unless it is a constant, one of the caller's ports, or `inside` another."""

    size_bytes: int
    data: Array | None = None
    port: int | None = None
    inside: "Ref | None" = None


@dataclass(frozen=True)
class Ref:
    buffer: Buffer
    offset: int = 0

    def __add__(self, offset: int) -> "Ref":
        return Ref(self.buffer, self.offset + int(offset))

    @property
    def outermost(self) -> "Ref":
        """The same place, in a buffer that is inside no other."""
        ref = self
        while ref.buffer.inside:
            ref = ref.buffer.inside + ref.offset
        return ref

    def is_all_of(self, node: Node) -> bool:
        """Whether a node's value here fills a buffer of the arena that may yet be moved."""
        buffer = self.buffer
        placed = buffer.port is not None or buffer.data is not None or buffer.inside is not None
        return buffer.size_bytes == node.nbytes and not placed


class View(NamedTuple):
    """A value that lies spread within another. `copy_out` gives it room of its own."""

    start: Ref
    strides: Shape
    copy_out: Callable[[], None]


class Address(NamedTuple):
    """Where a Ref ended up."""

    space: int
    offset: int


@dataclass(frozen=True)
class Step:
    """`arguments` fill the struct of steps.h that is named `kernel`; `label` is for the reader."""

    kernel: str
    tasks: int
    grain: int
    arguments: Mapping[str, Any]
    label: str


@dataclass(frozen=True)
class Program:
    """`graph` is as it was lowered. The ports are its inputs, then its outputs."""

    graph: Graph
    isa: Isa
    steps: tuple[Step, ...]
    constants: Array
    arena_bytes: int
    least_arena_bytes: int  # no placement of these steps' buffers needs less
    host_nodes: tuple[Node, ...]  # left to the caller

    @property
    def kernels_used(self) -> int:
        """A bit for each kernel's id."""
        return sum({1 << ENUMS[step.kernel.upper()] for step in self.steps})


@dataclass(frozen=True)
class Tuning:
    """Choices that change a program's speed and size, but none of its results.

    `tile_size` is that of Winograd's algorithm for a layer: 1 for the direct one, and None to leave
    it to the cost model. Larger tiles have larger weights. Layers take them in their order, while
    the spare bytes last.

    `unrolling` is the most vectors of a layer's channels that are summed at once. Fewer leave
    registers for more pixels, and need fewer weights in the cache. None leaves it to a rule.

    `unit` is VECTORS or MATRICES, for a direct convolution where the processor has both.

    Winograd's algorithm `crosses` its products where adders are to spare: see crossed.h.
    """

    spare_weight_bytes: int = 40 << 20
    tile_size: Callable[[Node], int | None] = lambda node: None
    unrolling: Callable[[Node], int | None] = lambda node: None
    unit: Callable[[Node], int | None] = lambda node: None
    crosses: bool = field(default_factory=has_spare_adders)


class Builder:
    def __init__(self, graph: Graph, isa: Isa, tuning: Tuning) -> None:
        self.graph = graph
        self.isa = isa
        self.tuning = tuning
        self.rounding = graph.rounding
        self.weight_bytes = sum(x.nbytes for x in graph.nodes if x.constant)
        quantized = (x for x in graph.operations if x.element.quantized)
        self.largest_tensor_bytes = max((x.nbytes for x in quantized), default=0)
        self.label = ""
        self.steps: list[Step] = []
        self.host_nodes: list[Node] = []
        self.values = {x: Ref(Buffer(x.nbytes, port=i)) for i, x in enumerate(graph.inputs)}
        self.elementwise: dict[Node, int] = {}  # may overwrite an operand; with its last step
        self.movable: dict[Ref, int] = {}  # results of one convolution step, and its index
        self.absorbed: dict[Node, Node] = {}  # done by the steps of this operand
        self.views: dict[Node, View] = {}  # copied out only if a reader needs them dense
        self.packed: dict[tuple[Node, int], Ref] = {}  # matrices as weights, by their panel
        self.padded: dict[tuple[Any, ...], tuple[Ref, Shape]] = {}  # images that layers share
        self.growth_bytes: dict[tuple[Node, int], int] = {}  # of weights, at a tile size
        self._constants: dict[bytes, Ref] = {}

    def scratch(self, size_bytes: int) -> Ref:
        return Ref(Buffer(size_bytes))

    def constant(self, values: Any, dtype: Any = None) -> Ref:
        """Equal ones are kept once, as are the weights of a layer's tiles."""
        content = np.ascontiguousarray(values, dtype).tobytes()
        if content not in self._constants:
            self._constants[content] = Ref(Buffer(len(content), np.frombuffer(content, np.uint8)))
        return self._constants[content]

    def result(self, node: Node) -> Ref:
        """Room for a node's value."""
        self.values[node] = self.scratch(node.nbytes)
        return self.values[node]

    def exact(self, node: Node) -> Ref:
        """A node's value, for a kernel that reads no byte beyond it."""
        if node.constant and node not in self.values:
            self.values[node] = self.constant(node.value)
        elif node in self.views:
            self.views.pop(node).copy_out()
        return self.values[node]

    def operand(self, node: Node) -> Ref:
        """A node's value, with slack after it."""
        value = self.exact(node)
        if value.buffer.port is not None:
            self.copy(value, self.result(node), node.nbytes)
        return self.values[node]

    def emit(self, kernel: str, tasks: int, least_grain: int = 1, **arguments: Any) -> None:
        if tasks:
            grain = least_grain * max(tasks // (32 * least_grain), 1)
            self.steps.append(Step(kernel, int(tasks), grain, arguments, self.label))

    def nest(self, loops: Sequence[Sequence[int]]) -> dict[str, Any]:
        """From a count and the strides of a, b and y for each loop, the outermost first."""
        rows = loops or [(1, 0, 0, 0)]
        return {"loops": self.constant(rows, np.int64), "rank": len(rows)}

    def copy(self, x: Ref, y: Ref, size_bytes: int) -> None:
        self.emit("copy", size_bytes > 0, x=x, y=y, run=size_bytes, nest=self.nest([]))

    def build(self, plan: Planner) -> Program:
        self.label = "output"
        for port, node in enumerate(self.graph.outputs.values(), len(self.graph.inputs)):
            value = self.exact(node).outermost
            if self._can_become_port(value, node):
                value.buffer.port = port
            else:
                self.copy(value, Ref(Buffer(node.nbytes, port=port)), node.nbytes)
        self._overwrite_operands()
        used = lifetimes(map(_buffers, self.steps), lambda buffer: buffer.size_bytes)
        places = {b: Address(ENUMS["PORTS"] + b.port, 0) for b in used if b.port is not None}
        constants = _place_constants([b for b in used if b.data is not None], places)
        in_arena = [buffer for buffer in used if buffer not in places]
        arena = plan([used[buffer] for buffer in in_arena], ALIGNMENT)
        for buffer, offset in zip(in_arena, arena.offsets, strict=True):
            places[buffer] = Address(ENUMS["ARENA"], offset)
        steps = tuple(replace(s, arguments=_placed(s.arguments, places)) for s in self.steps)
        sizes = arena.size_bytes + ALIGNMENT, arena.lower_bound_bytes + ALIGNMENT
        return Program(self.graph, self.isa, steps, constants, *sizes, tuple(self.host_nodes))

    def _can_become_port(self, value: Ref, node: Node) -> bool:
        """Kernels can write straight to the caller's buffer if none reads it back."""
        read = [step.arguments.get(key) for step in self.steps for key in SOURCE_KEYS]
        read += [step.arguments.get("epilogue", {}).get("other") for step in self.steps]
        buffers = (ref.outermost.buffer for ref in read if isinstance(ref, Ref))
        return value.is_all_of(node) and value.buffer not in buffers

    def _overwrite_operands(self) -> None:
        """An elementwise result takes the place of an operand that nothing reads afterwards."""
        last = {buffer: i for i, step in enumerate(self.steps) for buffer in _buffers(step)}
        for node, step in self.elementwise.items():
            y = self.values[node]
            operands = [(x, self.values[x].outermost) for x in node.inputs if not x.constant]
            for _, ref in operands:
                # The other operand may be a part of this one, which is then read many times.
                sharing = (x for x, other in operands if other.buffer is ref.buffer)
                alike = all((x.size, x.nbytes) == (node.size, node.nbytes) for x in sharing)
                if alike and y.is_all_of(node) and ref.is_all_of(node) and last[ref.buffer] <= step:
                    y.buffer.inside, last[ref.buffer] = ref, last[y.buffer]


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _buffers(step: Step) -> Iterator[Buffer]:
    for value in step.arguments.values():
        for part in value.values() if isinstance(value, dict) else [value]:
            if isinstance(part, Ref):
                yield part.outermost.buffer


def _place_constants(buffers: list[Buffer], places: dict[Buffer, Address]) -> Array:
    constants = aligned_bytes(sum(round_up(b.size_bytes, ALIGNMENT) for b in buffers) + ALIGNMENT)
    offset = 0
    for buffer in buffers:
        places[buffer] = Address(ENUMS["CONSTANTS"], offset)
        constants[offset : offset + buffer.size_bytes] = buffer.data
        offset += round_up(buffer.size_bytes, ALIGNMENT)
    return constants


def _placed(value: Any, places: Mapping[Buffer, Address]) -> Any:
    if isinstance(value, Ref):
        ref = value.outermost
        space, offset = places[ref.buffer]
        return Address(space, offset + ref.offset)
    if isinstance(value, dict):
        return {key: _placed(part, places) for key, part in value.items()}
    return value
