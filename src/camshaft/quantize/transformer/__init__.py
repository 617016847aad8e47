"""Changes of basis that let a transformer work at 8 bits. They keep its function."""

from camshaft.ir import Graph
from camshaft.quantize.statistics import SampleFeeds
from camshaft.quantize.transformer.heads import balance_heads
from camshaft.quantize.transformer.rotation import rotate_streams
from camshaft.quantize.transformer.streams import fold_gains, streams_of


def has_stream(graph: Graph) -> bool:
    """Whether any of its layers read or write a normalised tensor, as a transformer's do."""
    return any(stream.macs for stream in streams_of(graph))


def spread_outliers(graph: Graph, samples: SampleFeeds) -> Graph:
    return rotate_streams(balance_heads(fold_gains(graph), samples), samples)
