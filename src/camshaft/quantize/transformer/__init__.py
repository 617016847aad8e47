"""Changes of basis that let a transformer work at 8 bits. They keep its function."""

from camshaft.ir import Graph, Node, ops, walk
from camshaft.quantize.statistics import SampleFeeds
from camshaft.quantize.transformer.heads import balance_heads
from camshaft.quantize.transformer.rotation import rotate_streams
from camshaft.quantize.transformer.streams import fold_gains, streams_of


def has_stream(graph: Graph) -> bool:
    """Whether any of its layers read or write a normalised tensor, as a transformer's do."""
    return any(stream.macs for stream in streams_of(graph))


def spread_outliers(graph: Graph, samples: SampleFeeds) -> Graph:
    return rotate_streams(balance_heads(fold_gains(graph), samples), samples)


def before_class_token(graph: Graph) -> set[Node]:
    """The nodes from which attention gathers one row, which is then picked from the others."""
    found: set[Node] = set()
    for node in graph.operations:
        picks = isinstance(node.op, ops.Slice | ops.Gather)
        if picks and node.size == node.inputs[0].shape[-1] == node.shape[-1] < node.inputs[0].size:
            before = walk(node.inputs)
            if any(isinstance(x.op, ops.MatMul) for x in before) and has_stream(graph):
                found.update(before)
    return found
