"""The simplifier's passes, in order."""

from collections.abc import Callable, Mapping

from camshaft.ir import Graph, rewrite
from camshaft.ir.attention import recognise_attention
from camshaft.ir.trace import named_pass
from camshaft.passes import fold, fuse, layout, patterns
from camshaft.passes.blocks import blocks_by_slices
from camshaft.passes.driver import to_fixed_point
from camshaft.passes.projections import split_projections
from camshaft.passes.shuffle import shuffle_as_selection

MOVES = (*fold.RULES, *layout.RULES)


@named_pass("fold")
def _fold(graph: Graph) -> Graph:
    graph = to_fixed_point(graph, fold.pin_quotient)
    graph = to_fixed_point(graph, *fold.RULES)
    return to_fixed_point(graph, *patterns.RULES)


@named_pass("layout")
def _lay_out(graph: Graph) -> Graph:
    # Shuffles are read off the source's own reshapes, before sinking scatters them.
    graph = to_fixed_point(graph, shuffle_as_selection, blocks_by_slices)
    graph = to_fixed_point(graph, *MOVES)
    return to_fixed_point(graph, *MOVES, *patterns.RULES, layout.transpose_as_reshape)


@named_pass("fuse")
def _fuse(graph: Graph) -> Graph:
    graph = to_fixed_point(graph, *MOVES, *fuse.RULES)
    if (split := split_projections(graph)) is not graph:
        graph = to_fixed_point(split, *MOVES, *fuse.RULES)
    # Only now, when no convolution can take in any more of them.
    graph = to_fixed_point(graph, *MOVES, *fuse.RULES, fuse.affine_as_depthwise)
    graph = to_fixed_point(graph, *MOVES, layout.transpose_as_reshape)
    # A quantized model's inner tensors are each a decision of its maker's, and stay in sight.
    return graph if graph.quantized else rewrite(graph, recognise_attention)


GROUPS: Mapping[str, Callable[[Graph], Graph]] = {x.name: x for x in (_fold, _lay_out, _fuse)}


@named_pass("restore")
def restore(graph: Graph) -> Graph:
    """Undoes only what writing a graph as ONNX and reading it added. Its rewrites all stay."""
    moves = layout.merge_moves, layout.sink_transpose, layout.hoist_to_inputs
    pairs = fold.drop_identity, fold.merge_slices, fold.merge_casts
    return to_fixed_point(graph, *moves, *pairs, fuse.fuse_clip, fuse.fuse_quantized_clip)


def simplify(graph: Graph) -> Graph:
    """Gives the same function with less work. Quantized nodes keep every bit of their results."""
    for group in GROUPS.values():
        graph = group(graph)
    return graph
