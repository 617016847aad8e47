"""The clean-up passes, in order."""

from collections.abc import Callable, Mapping

from camshaft.ir import Graph
from camshaft.passes import fold, fuse, layout, patterns
from camshaft.passes.blocks import blocks_by_slices
from camshaft.passes.driver import exhaust
from camshaft.passes.shuffle import shuffle_as_selection

MOVES = (*fold.RULES, *layout.RULES)


def _fold(graph: Graph) -> Graph:
    graph = exhaust(graph, [fold.pin_quotient])
    return exhaust(exhaust(graph, fold.RULES), patterns.RULES)


def _lay_out(graph: Graph) -> Graph:
    # Shuffles are read off the source's own reshapes, before sinking scatters them.
    graph = exhaust(exhaust(graph, [shuffle_as_selection, blocks_by_slices]), MOVES)
    return exhaust(graph, (*MOVES, *patterns.RULES, layout.transpose_as_reshape))


def _fuse(graph: Graph) -> Graph:
    graph = exhaust(graph, (*MOVES, *fuse.RULES))
    # Only now, when no convolution can take in any more of them.
    graph = exhaust(graph, (*MOVES, *fuse.RULES, fuse.affine_as_depthwise))
    return exhaust(graph, (*MOVES, layout.transpose_as_reshape))


GROUPS: Mapping[str, Callable[[Graph], Graph]] = {"fold": _fold, "layout": _lay_out, "fuse": _fuse}


def simplify(graph: Graph) -> Graph:
    """The same function with less work. Quantized nodes keep every bit of their results."""
    for group in GROUPS.values():
        graph = group(graph)
    return graph
