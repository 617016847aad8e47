"""A bilinear resize on the matrix unit, where an NPU's own kernel runs on its vector unit."""

from dataclasses import replace

from camshaft.ir import Array, Graph, Node, Outcome, Rounding, Uses, Window, ops, rewrite, rule
from camshaft.passes.driver import in_integers
from camshaft.passes.lower_layers import bilinear_by_filter
from camshaft.passes.rewrites.lanes import unit_conv
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite

FACTORS = (1, 2, 4)  # at 8, the depthwise kernel is no quicker than the resize


@rule(guard=in_integers)
def _by_filter(node: Node, op: ops.Bilinear, _: Uses) -> Outcome:
    """At powers of two every weight is exact, so the sums and their one rounding are the same."""
    if any(node.shape[axis] / node.inputs[0].shape[axis] not in FACTORS for axis in (1, 2)):
        return "its factors are not 1, 2 or 4"

    def conv(x: Node, weights: Array) -> Node:
        most = float(weights.max())
        filtered = unit_conv(x, weights / most, Window(weights.shape[1:3]), gain=most)
        return replace(filtered, element=node.element)

    return bilinear_by_filter(node, op, conv)


def _apply(graph: Graph, chosen: Chosen) -> Graph:
    """LiteRT rounds a resize in another way than a convolution."""
    return rewrite(graph, _by_filter, chosen=chosen) if graph.rounding is Rounding.FLOAT else graph


RESIZES_BY_FILTERS = Rewrite("bilinear resizes by filters", _apply, exact=True)
