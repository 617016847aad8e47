"""An output that joins unlike values is made a Concat of them, so that each can have its scale."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from math import prod

import numpy as np

from camshaft.execute.parts import Part, Span, along, only_axis
from camshaft.ir import FLOAT, Array, Graph, Node, build, ops, remap, trace, with_provenance
from camshaft.passes.select import InseparableError, select

MOST_PARTS = 16  # more are alike, such as the steps of a sequence, and would swamp the caller
MOST_RUNS = 256  # of interleaved values for which even 16 bits are too few
WIDE_ENOUGH = 400.0  # a part this many times narrower than its output has some 30 dB at 16 bits


def split_outputs(graph: Graph) -> Graph:
    known = set(graph.nodes)
    outputs = {
        name: with_provenance(_split(node), node.sources, known)
        for name, node in graph.outputs.items()
    }
    return replace(graph, outputs=outputs)


@trace.named_pass("separate parts")
def separate_parts(graph: Graph, parts: Sequence[Part]) -> Graph:
    """The same for parts that no Concat joins: the last layers are cut to give each by itself."""
    known, outputs = set(graph.nodes), dict(graph.outputs)
    joins: set[Node] = set()
    for name in dict.fromkeys(part.output for part in parts if part.mask is not None):
        own = [part for part in parts if part.output == name]
        try:
            outputs[name] = with_provenance(
                _separate(outputs[name], own), outputs[name].sources, known
            )
        except InseparableError:
            joins |= _joins_for_host(outputs[name])

    def kept_apart(node: Node, old: Node) -> Node:
        if old in joins and isinstance(node.op, ops.Concat):
            return replace(node, op=replace(node.op, apart=True))
        return node

    return remap(replace(graph, outputs=outputs), kept_apart)


def output_spans(output: Node) -> list[tuple[Node, Span]]:
    """Each part of a split output, with its slice."""
    axis, parts = output_parts(output)
    if len(parts) == 1:
        return [(parts[0], None)]
    ends = pairwise(accumulate((part.shape[axis] for part in parts), initial=0))
    return [(part, (axis, *each)) for part, each in zip(parts, ends, strict=True)]


def output_parts(output: Node) -> tuple[int, tuple[Node, ...]]:
    """The axis along which a split output is joined, and its parts."""
    while isinstance(output.op, ops.Convert) and not output.inputs[0].element.quantized:
        (output,) = output.inputs
    op, few = output.op, len(output.inputs) <= MOST_PARTS
    if isinstance(op, ops.Concat) and (few or op.apart) and not output.element.quantized:
        return op.axis, output.inputs
    return 0, (output,)


def _separate(output: Node, parts: list[Part]) -> Node:
    if isinstance(output.op, ops.Convert) and output.inputs[0].element == FLOAT:
        return output.on(_separate(output.inputs[0], parts))
    if output.element != FLOAT or _is_dequantized(output):
        raise InseparableError
    axis, labels = _labels(output, parts)
    runs = [list(run) for _, run in groupby(range(len(labels)), labels.__getitem__)]
    bounds = np.array([part.bounds for part in parts if part.bounds and not part.constant])
    wide_serves = np.abs(bounds).max() <= WIDE_ENOUGH * np.diff(bounds).min()
    if len(runs) > (MOST_PARTS if wide_serves else MOST_RUNS):
        raise InseparableError
    # The runs of one part are slices of one tensor, so its layer reads its input only once.
    indices = {label: np.flatnonzero(labels == label) for label in np.unique(labels)}
    whole = {label: select(output, axis, tuple(x.tolist())) for label, x in indices.items()}
    pieces = [
        build.take(whole[labels[run[0]]], axis, np.searchsorted(indices[labels[run[0]]], run))
        for run in runs
    ]
    return build.apply(ops.Concat(axis, apart=True), *pieces)


def _joins_for_host(output: Node) -> set[Node]:
    """The Concat from which a host operator, such as a Gather after a TopK, picks the output."""
    node, hosted = output, False
    pickers = ops.Indexing | ops.Opaque
    while isinstance(node.op, ops.Reshape | ops.Transpose | pickers) and node.inputs:
        node, hosted = node.inputs[0], hosted or isinstance(node.op, pickers)
    return {node} if hosted and isinstance(node.op, ops.Concat) and node.element == FLOAT else set()


def _labels(output: Node, parts: list[Part]) -> tuple[int, Array]:
    """An axis, and a number for each index of it: its part's, or failing that its kind's."""
    for numbers in (range(len(parts)), [part.kind for part in parts]):
        labels = np.select([part.where(output.shape) for part in parts], list(numbers))
        if (axis := only_axis(labels)) is not None:
            return axis, along(labels, axis)
    raise InseparableError


def _is_dequantized(node: Node) -> bool:
    """Whether the source model itself gave all of it one scale."""
    while isinstance(node.op, ops.Movement) and len(node.inputs) == 1:
        (node,) = node.inputs
    return isinstance(node.op, ops.Convert) and node.inputs[0].element.quantized


def _split(output: Node) -> Node:
    if isinstance(output.op, ops.Convert) and output.inputs[0].element == FLOAT:
        return output.on(_split(output.inputs[0]))
    if output.element != FLOAT or (isinstance(output.op, ops.Concat) and output.op.apart):
        return output
    ways = [(axis, _parts(output, axis)) for axis in reversed(range(output.rank))]
    ways = [(axis, parts) for axis, parts in ways if 1 < len(parts) <= MOST_PARTS]
    if not ways:
        return output
    axis, parts = max(ways, key=lambda way: len({_makers(part) for part in way[1]}))
    return build.concat(parts, axis)


def _parts(node: Node, axis: int) -> list[Node]:
    """Nodes that give this one when joined along `axis`."""
    op = node.op
    if isinstance(op, ops.Transpose):
        return [node.on(part) for part in _parts(node.inputs[0], op.perm[axis])]
    if isinstance(op, ops.Reshape):
        (x,), before, after = node.inputs, node.shape[:axis], node.shape[axis + 1 :]
        for same in range(x.rank):
            if (prod(x.shape[:same]), x.shape[same]) == (prod(before), node.shape[axis]):
                return [build.reshape(part, (*before, -1, *after)) for part in _parts(x, same)]
    if isinstance(op, ops.Concat):
        rows = [_parts(x, axis) for x in node.inputs]
        if op.axis == axis:
            return [part for row in rows for part in row]
        if len({tuple(part.shape[axis] for part in row) for row in rows}) == 1:
            return [node.on(*column) for column in zip(*rows, strict=True)]
    return [node]


def _makers(node: Node) -> frozenset[str]:
    """The operators that computed a node's values."""
    if isinstance(node.op, ops.Reshape | ops.Transpose | ops.Concat):
        return frozenset().union(*map(_makers, node.inputs))
    return frozenset([node.op.kind])
