"""Copies that bring a tensor into SRAM, or take it out, in long bursts.

The caller's tensors have their channels last, and an NPU may move each pixel of them by itself.
Seen as groups of 16 values, the same bytes go in one run.
"""

from collections.abc import Callable
from typing import TypeAlias

from camshaft.ir import Graph, Node, Outcome, Uses, Window, build, ops, rule
from camshaft.passes.driver import in_integers
from camshaft.passes.rewrites.rewrite import Rewrite, by_shared_rule

LANES = 16

Copy: TypeAlias = Callable[[Node], Node]
"""An operator that changes nothing, and that a compiler will not drop."""


def copy_by_maximum(x: Node) -> Node:
    return build.binary("max", x, build.constant(x.element.limits[0], x.element))


def copy_by_pool(x: Node) -> Node:
    return build.apply(ops.MaxPool(Window()), x)


def staged_inputs(copy: Copy) -> Rewrite:
    @rule(guard=in_integers)
    def stage(node: Node, op: ops.Conv | ops.MaxPool | ops.AveragePool, _: Uses) -> Outcome:
        x, *constants = node.inputs
        if not comes_in(x) or x.shape[1] == 1:
            return None
        return node.on(build.reshape(copy(in_lanes(x)), x.shape), *constants)

    return Rewrite("inputs staged", by_shared_rule(stage), exact=True)


def in_lanes(x: Node) -> Node:
    """The same rows of an image, in groups as near to LANES as their length allows."""
    row = x.shape[2] * x.shape[3]
    lanes = next((size for size in (LANES, LANES // 2) if row % size == 0), row)
    whole = x.inputs[0] if isinstance(x.op, ops.Reshape) else x
    return build.reshape(whole, (*x.shape[:2], -1, lanes))


def comes_in(x: Node) -> bool:
    """Whether it lies in memory as the caller handed it over, or as a resize of its rows did."""
    source = x.behind(ops.Reshape)
    resized = source.op == ops.Concat(2) and _are_lanes(source, x)
    return resized or isinstance(source.behind(ops.Convert | ops.Transpose).op, ops.Input)


def goes_out(graph: Graph, x: Node) -> bool:
    """Whether only the caller reads it, or a resize of its rows."""

    def resizes(y: Node) -> bool:
        sliced = all(isinstance(z.op, ops.Slice) for z in graph.readers[y])
        return isinstance(y.op, ops.Reshape) and _are_lanes(y, x) and sliced

    return all(
        not y.element.quantized
        or resizes(y)
        or (isinstance(y.op, ops.Reshape | ops.Transpose) and goes_out(graph, y))
        for y in graph.readers[x]
    )


def _are_lanes(view: Node, x: Node) -> bool:
    """Whether it holds several rows of an image as one, in lanes that the channels do not fill."""
    if not view.rank == x.rank == 4:
        return False
    return view.shape[3] == LANES and x.shape[3] % LANES > 0 and view.shape[1] < x.shape[1]
