"""Operators with indices or coordinates: which the NPU runs, and how QNN must be told them."""

from collections.abc import Container
from dataclasses import replace
from functools import cache
from math import prod

import numpy as np

from camshaft.backends.exact import FLOATS, exact_nodes, serving_indices
from camshaft.backends.hexagon.support import check_support
from camshaft.ir import (
    FLOAT,
    HALF,
    INDEX,
    Element,
    Graph,
    Node,
    build,
    exact,
    ops,
    quantized,
    rewrite,
    walk,
)
from camshaft.ir.graph import ValueId
from camshaft.ir.rules import Outcome, Rule, Uses, rule
from camshaft.ir.signs import never_negative
from camshaft.passes.driver import cse, in_integers, in_turn
from camshaft.passes.sentinels import is_huge

_MISREAD_ROW_BYTES = (8, 16, 32, 64)
_FEW_CHANNELS = 16
_COSTED_CHANNELS = {8: (32, 64), 16: (48, 64, 128)}  # of a GridSample, by its width


def exact_on_host(core: Graph) -> dict[Node, str]:
    """The nodes that must stay exact, but for the look-ups and the indices that the NPU can do.

    A look-up that no layer follows stays on the host if it ranks, or if its indices are made there.
    """
    found, serving = exact_nodes(core), serving_indices(core)
    before_layers = set(walk(x for x in core.operations if x.macs))
    made = {x for x in core.nodes if x.element == INDEX and x not in found}  # on the NPU
    kept = set[Node]()
    for node in core.operations:
        if check_support(node):
            continue
        if node in serving and made.issuperset(node.inputs):
            made.add(node)
        elif isinstance(node.op, ops.Indexing) and _may_round(node, core, found):
            at_hand = made.intersection(node.operands(ops.Role.INDEX))
            if at_hand or not before_layers.isdisjoint(core.results[node]):
                kept.add(node)
                made |= {node} if node.element == INDEX else set()
    for node in reversed(core.operations):
        if node in made and not kept.isdisjoint(core.readers[node]):
            kept.add(node)
    return {node: reason for node, reason in found.items() if node not in kept}


def _may_round(node: Node, core: Graph, found: dict[Node, str]) -> bool:
    """Whether its values are real, and none needs float32."""
    if any(exact.is_plain_integer(x.element) or is_huge(x) for x in node.data):
        return False
    beside = (*node.data, *(y for x in core.results[node] for y in core.readers[x]))
    return node.inputs[0].element != FLOAT or FLOATS not in map(found.get, beside)


def with_qnn_indexing(graph: Graph) -> Graph:
    """Applies the workarounds to what the NPU will run."""
    hosted = {x.id for x in exact_on_host(graph)}

    def on_npu(node: Node) -> str | None:
        return "the host runs it" if node.id in hosted else check_support(node)

    sampling = _sampling_at_one_width, _samples_converted_last, _sampling_in_slices
    sampled = in_turn(graph, sampling, on_npu)
    graph = graph if sampled is graph else cse(sampled)  # an image may be sampled many times
    rules = _indices_from_front, _with_spare_row()
    return in_turn(_with_rankings_in_half(graph, hosted), rules, on_npu)


@rule()
def _indices_from_front(
    node: Node, op: ops.Take | ops.GatherElements | ops.Scatter, _: Uses
) -> Outcome:
    """A negative index stops QNN's Gather, and gives wrong values in the other two."""
    x, indices, *updates = node.inputs
    if never_negative(indices) or indices.element != INDEX:
        return None
    length = x.shape[op.axis]
    if isinstance(op, ops.Take) and x.size <= node.size and not indices.constant:
        # One step on the indices is quicker than four, by more than the copy takes.
        twice = build.concat([x, x], op.axis)
        return node.on(twice, exact.apply("add", INDEX.dtype, indices, length))
    return node.on(x, exact.from_front(indices, np.array(length)), *updates)


def _with_spare_row() -> Rule:
    """Where rows are short, QNN's Gather may get the last one wrong. Look-ups share their table."""

    @cache
    def longer(x: Node, axis: int) -> Node:
        return build.concat([x, build.take(x, axis, [0])], axis)

    @rule()
    def spare_row(node: Node, op: ops.Take, _: Uses) -> Outcome:
        x, indices = node.inputs
        value_bytes = min(x.element.dtype.itemsize, 2)  # the NPU holds floats in FP16
        if prod(x.shape[op.axis + 1 :]) * value_bytes not in _MISREAD_ROW_BYTES:
            return None
        if indices.constant and indices.value.max() < x.shape[op.axis] - 1:
            return "it does not read the last row"
        if x.constant:
            rows = np.take(x.value, range(x.shape[op.axis] + 1), op.axis, mode="wrap")
            return node.on(build.constant(rows, x.element), indices)
        return node.on(longer(x, op.axis), indices)

    return spare_row


def _with_rankings_in_half(graph: Graph, hosted: Container[ValueId]) -> Graph:
    """Straight behind a DQ, TopK has no cost. Its results must go on sharing their operand."""
    halves: dict[Node, Node] = {}

    @rule()
    def ranking_in_half(node: Node, op: ops.TopK, _: Uses) -> Outcome:
        (x,) = node.inputs
        if node.id in hosted or x.element != FLOAT:
            return None
        ranked = build.apply(op, halves.setdefault(x, build.convert(x, HALF)))
        return build.convert(ranked, node.element)

    return rewrite(graph, ranking_in_half)


@rule(guard=in_integers)
def _sampling_at_one_width(node: Node, op: ops.GridSample, _: Uses) -> Outcome:
    """Where the grid and the image differ in type, QNN converts them by kernels with no cost."""
    x, grid = node.inputs
    if not grid.element.quantized or grid.element.width < x.element.width:
        grid = build.as_type(grid, op.grid_type(x.shape))
    grid = _converted_first(grid)
    if grid.element.width == x.element.width:
        return node.on(x, grid)
    image = _converted_first(build.as_type(x, _wider(x)))
    return build.convert(replace(node, inputs=(image, grid), element=_wider(node)), node.element)


def _converted_first(node: Node) -> Node:
    """The same bits. A grid or a stack of images has few channels, and converts slowly as such."""
    moved = node.inputs[0] if isinstance(node.op, ops.Convert) else node
    if moved is node or not isinstance(moved.op, ops.Reshape | ops.Transpose):
        return node
    return replace(moved, inputs=(_converted_first(node.on(*moved.inputs)),), element=node.element)


@rule()
def _samples_converted_last(node: Node, op: ops.Reshape, _: Uses) -> Outcome:
    (x,) = node.inputs
    if not isinstance(x.op, ops.Convert) or not isinstance(x.inputs[0].op, ops.GridSample):
        return None
    return x.on(build.apply(op, *x.inputs))


def _wider(x: Node) -> Element:
    """The 16-bit type that has each of its 8-bit values."""
    return quantized(np.int16, x.element.tensor_scale / 257, (x.element.zero + 128) * 257 - 32768)


@rule(guard=in_integers)
def _sampling_in_slices(node: Node, op: ops.GridSample, _: Uses) -> Outcome:
    """Beyond a few channels, the kernel has a cost only for some counts."""
    (x, grid), channels = node.inputs, node.shape[3]
    if channels <= _FEW_CHANNELS or channels in _COSTED_CHANNELS[node.element.width]:
        return None
    starts = range(0, channels, _FEW_CHANNELS)
    parts = (build.take(x, 3, range(channels)[i : i + _FEW_CHANNELS]) for i in starts)
    return build.concat([node.on(part, grid) for part in parts], 3)
