"""Which nodes become integer, at what width, and which of their tensors share one scale."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

from camshaft.ir import FLOAT, Element, Graph, Node, integer, ops, quantized
from camshaft.passes import output_parts
from camshaft.quantize.ranges import Range
from camshaft.quantize.statistics import Statistics, joint_bounds, joint_overshoot
from camshaft.targets import Rules

Slot: TypeAlias = tuple[Node, int]  # a tensor at a width
ALIKE = 1.25  # a scale this much coarser costs less than the rounding of a conversion
OPERANDS_ALIKE = 2.0  # a bit is worth less than keeping a layer at 8 bits
HEADROOM = 1.5  # 16 bits can spare some range for values that calibration did not see
OVERSHOOTS = 4  # or this many of the mean overshoot, if that is more
SILENT = 1e-12


def integer_nodes(graph: Graph, activations: Collection[Node]) -> list[Node]:
    """The float nodes to quantize. Edges stay float, and so does arithmetic on indices."""
    indices: set[Node] = set()
    chosen = []
    for node in graph.operations:
        varying = [x for x in node.data if x in activations]
        if isinstance(node.op, ops.Convert):
            source = node.inputs[0].element
            if not source.quantized and source.dtype.kind in "iu" and source.width > 16:
                indices.add(node)
        elif varying and indices.issuperset(varying) and not node.macs:
            indices.add(node)
        elif _keeps_apart(node):
            continue
        elif varying and integer.has_integer_form(node.op) and not _turns_input(node):
            chosen.append(node)
    return chosen


def element_for(bounds: Range, bits: int, rules: Rules) -> Element:
    low, high = min(bounds[0], 0), max(bounds[1], 0)
    if high - low < SILENT:  # nothing was seen; a tiny scale would overflow multipliers
        low, high = -1, 1
    if rules.symmetric_16_bit if bits == 16 else rules.symmetric_8_bit:
        return quantized(f"int{bits}", max(-low, high) / ((1 << bits - 1) - 1))
    scale = (high - low) / ((1 << bits) - 1)
    return quantized(f"int{bits}", scale, round(-low / scale) - (1 << bits - 1))


def share_scales(
    graph: Graph,
    widths: Mapping[Node, int],
    statistics: Mapping[Node, Statistics],
    rules: Rules,
    narrow_inputs: Collection[Node] = (),
) -> list[tuple[list[Slot], Element | None]]:
    """Groups of slots that need one element type, each with that type where it is dictated."""
    groups: dict[Slot, list[Slot]] = {}
    dictated: dict[Slot, Element | None] = {}
    ports = {part for output in graph.outputs.values() for part in output_parts(output)[1]}

    def required(group: list[Slot]) -> Element | None:
        return next((dictated[slot] for slot in group if dictated[slot]), None)

    def span(group: list[Slot]) -> float:
        low, high = joint_bounds(statistics, (node for node, _ in group))
        return float(2 * max(-low, high) if rules.symmetric_8_bit else high - low)

    def join(own: list[Slot], other: list[Slot]) -> None:
        if other is not own:
            own[:0] = other
            groups.update(dict.fromkeys(other, own))

    for node, bits in widths.items():
        read = 8 if node in narrow_inputs else bits
        operands = [(x, read) for x in dict.fromkeys(node.data) if x in statistics]
        for slot in [*operands, (node, bits)] if node in statistics else operands:
            groups.setdefault(slot, [slot])
            dictated[slot] = _dictated(graph, *slot, widths, rules)
        if not keeps_scale(node, rules):
            continue
        own = groups[node, bits]
        all_alike = len({required(groups[slot]) for slot in operands}) == 1
        for slot in operands:
            other, x = groups[slot], slot[0]
            if len(node.data) == 1:
                shares = True
            elif required(other) or required(own):
                shares = required(own) in (None, required(other)) and all_alike
            else:
                exclusive = len(other) == 1 and graph.readers[x] == (node,) and x not in ports
                shares = exclusive or span(own + other) <= ALIKE * min(span(own), span(other))
            if shares:
                join(own, other)
    for node, bits in widths.items() if rules.equal_scales else ():
        pair = [groups[x, bits] for x in _better_equal(node) if (x, bits) in groups]
        if bits == 8 and len(pair) == 2 and not any(map(required, pair)):
            narrow, wide = sorted(pair, key=span)
            # What only this sum reads loses little: the sum is about as coarse as its wider term.
            exclusive = len(narrow) == 1 and graph.readers[narrow[0][0]] == (node,)
            if exclusive or span(narrow + wide) <= OPERANDS_ALIKE * span(narrow):
                join(wide, narrow)
    return [(group, required(group)) for group in {id(g): g for g in groups.values()}.values()]


def assign(
    groups: Sequence[tuple[list[Slot], Element | None]],
    statistics: Mapping[Node, Statistics],
    choose: Callable[[Collection[Node]], Range],
    rules: Rules,
) -> dict[Slot, Element]:
    """Gives each slot its type. `choose` gives the 8-bit range of tensors that share a scale."""
    elements: dict[Slot, Element] = {}
    for group, element in groups:
        nodes, bits = [node for node, _ in group], group[0][1]
        if element is None and bits == 8:
            element = element_for(choose(nodes), bits, rules)
        elif element is None:
            low, high = joint_bounds(statistics, nodes)
            below, above = OVERSHOOTS * joint_overshoot(statistics, nodes)
            ends = min(low * HEADROOM, low - below), max(high * HEADROOM, high + above)
            # Room beyond a clamp is of no use, and makes the clamp a step of its own.
            clamps = [ops.clamp_of(x.op) for x in nodes if not _only_moves(x, nodes)]
            lows, highs = zip(*clamps, (low, high), strict=True)
            element = element_for((max(ends[0], min(lows)), min(ends[1], max(highs))), bits, rules)
        elements |= dict.fromkeys(group, element)
    return elements


def _only_moves(node: Node, group: Collection[Node]) -> bool:
    return isinstance(node.op, ops.Movement) and all(x in group for x in node.inputs)


def keeps_scale(node: Node, rules: Rules) -> bool:
    averages = isinstance(node.op, ops.AveragePool | ops.Bilinear)
    return integer.only_picks(node.op) or (averages and rules.rounding == "tflite")


def from_input(node: Node) -> bool:
    """Whether it is a model's input, at most cast and transposed."""
    return isinstance(node.behind(ops.Convert | ops.Transpose).op, ops.Input)


def _better_equal(node: Node) -> tuple[Node, ...]:
    if isinstance(node.op, ops.AveragePool):
        return (*node.inputs, node)
    return node.inputs if ops.applies(node.op, "add", "sub") else ()


def _keeps_apart(node: Node) -> bool:
    op = node.behind(ops.Reshape | ops.Transpose | ops.Indexing).op
    return isinstance(op, ops.Concat) and op.apart


def _turns_input(node: Node) -> bool:
    return isinstance(node.op, ops.Transpose) and from_input(node)


def _dictated(
    graph: Graph, node: Node, bits: int, widths: Mapping[Node, int], rules: Rules
) -> Element | None:
    """By the source model, which may have quantized the tensor, or by the target."""
    origin = node.inputs[0] if _turns_input(node) else node
    if isinstance(origin.op, ops.Convert):
        source = origin.inputs[0].element
        if source.quantized and source.dtype == f"int{bits}":
            return source
        if source.dtype.itemsize == 1 == bits // 8:
            lowest = 0 if source.dtype == "int8" else -128
            if not (rules.symmetric_8_bit and source.zero + lowest):
                return quantized("int8", source.scale or 1, source.zero + lowest)
    for kind, fixed_widths in rules.fixed_outputs.items():
        if node.op.kind == kind and bits in fixed_widths and widths.get(node) == bits:
            if kind == "Tanh" or (bits == 16 and rules.symmetric_16_bit):
                return quantized(f"int{bits}", 2.0 ** (1 - bits))
            return quantized(f"int{bits}", 2.0**-bits, -(1 << bits - 1))
    if bits == 16 and not integer.only_picks(node.op) and (grid := _grid_type(graph, node)):
        return grid
    wanted = {x.element if isinstance(x.op, ops.Convert) else FLOAT for x in graph.readers[node]}
    if len(wanted) == 1 and (element := wanted.pop()).quantized and element.dtype == f"int{bits}":
        return element
    return None


def _grid_type(graph: Graph, node: Node) -> Element | None:
    """That of the one grid which a tensor becomes by moves alone. It is then rounded only once."""
    reader, *others = graph.readers[node] or (None,)
    if not reader or others or node in graph.outputs.values():
        return None
    if isinstance(reader.op, ops.GridSample) and node not in reader.data:
        return reader.op.grid_type(reader.inputs[0].shape)
    return _grid_type(graph, reader) if isinstance(reader.op, ops.Reshape | ops.Transpose) else None
