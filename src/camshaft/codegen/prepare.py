"""Rewrites that only the generated code needs or gains from. None changes an integer result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from camshaft.codegen import attention
from camshaft.codegen.fields import is_activation, is_byte, item
from camshaft.codegen.unquantized import for_kernels
from camshaft.ir import (
    Array,
    Graph,
    Node,
    Outcome,
    Rounding,
    Uses,
    build,
    ending_in,
    integer,
    ops,
    rewrite,
    rule,
    walk,
)
from camshaft.ir.attention import decompose_attention, rewrite_attention
from camshaft.ir.spline import spline_of
from camshaft.ir.tiles import serving, tiles_of

ELEMENTWISE = ops.Unary | ops.Binary | ops.Convert | ops.Select


@dataclass(frozen=True, eq=False)
class Lookup(ops.Elementwise):
    """The table is indexed by the bits of the input, read as unsigned."""

    table: Array = field(repr=False)

    integer_form = ops.IntegerForm.STORED
    work = ops.Work.LOOKUP

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(self.table[inputs[0].view(f"u{inputs[0].itemsize}")])

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Array:
        return np.zeros(y.shape)


def prepare(graph: Graph) -> Graph:
    def fold(node: Node, uses: Uses) -> Node | None:
        if not is_known(node):
            return None
        values = [
            x.value if x.constant else np.empty(x.shape, x.element.dtype) for x in node.inputs
        ]
        return build.constant(integer.evaluate(node, values, graph.rounding), node.element)

    graph = decompose_attention(graph)
    graph = rewrite(graph, fold, _move_narrow, _only_kept_rows)
    graph = rewrite(graph, lambda node, uses: for_kernels(node))
    return _tabulate(rewrite_attention(graph, attention.in_tiles))


def is_known(node: Node) -> bool:
    """Whether it is folded to a constant. An empty operand has no values to wait for."""
    known = all(x.constant or (node.size and not x.size) for x in node.inputs)
    return known and bool(node.inputs) and not isinstance(node.op, ops.Opaque)


def is_table(node: Node) -> bool:
    """Whether it depends on one 8- or 16-bit operand alone, and so can be a Lookup."""
    return _sole_origin(node, {}) is not None


def _move_narrow(node: Node, uses: Uses) -> Node | None:
    """Values are rearranged on whichever side of a Convert they take fewer bytes."""
    if len(node.inputs) != 1 or uses[node.inputs[0]] != 1:
        return None
    (x,) = node.inputs
    rearranges = ops.Transpose | ops.Reshape
    if isinstance(node.op, ops.Convert) and isinstance(x.op, rearranges) and item(node) < item(x):
        converted = node.on(*x.inputs)
        return replace(
            x, inputs=(_move_narrow(converted, uses) or converted,), element=node.element
        )
    if isinstance(node.op, rearranges) and isinstance(x.op, ops.Convert):
        (narrow,) = x.inputs
        if item(narrow) < item(x):
            return x.on(replace(node, inputs=(narrow,), element=narrow.element))
    return None


@rule()
def _only_kept_rows(node: Node, op: ops.Slice, uses: Uses) -> Outcome:
    """Layers skip the rows that a Slice drops, as it does all but a transformer's class token."""
    (x,) = node.inputs
    cut = [axis for axis, kept in enumerate(op.ranges) if len(kept) < x.shape[axis]]
    if len(cut) != 1 or op.ranges[cut[0]].step != 1 or not 0 < 2 * node.size <= x.size:
        return None
    whole = {cut[0]: range(node.shape[cut[0]])}
    nodes = serving(node, whole, uses)
    return tiles_of(nodes, [whole])[0] if any(layer.macs for layer in nodes) else None


def _tabulate(graph: Graph) -> Graph:
    """Whatever depends, value by value, on one 8- or 16-bit tensor alone becomes one Lookup.

    A spline is quicker than a table of 16-bit values, and stays.
    """
    origins: dict[Node, Node] = {}
    for node in graph.operations:
        origin = _sole_origin(node, origins)
        if origin and not (item(origin) > 1 and spline_of(node, graph.rounding)):
            origins[node] = origin
    tabled = {
        node: origin
        for node, origin in origins.items()
        if not (_has_kernel(node, origin) or (graph.rounding is Rounding.FLOAT and _widens(node)))
    }

    needed = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update([tabled[node]] if node in tabled else node.inputs)
    became = {node: node for node in graph.inputs}
    for node in filter(needed.__contains__, graph.nodes):
        if node in tabled:
            lookup = Lookup(_table(node, tabled[node], graph.rounding))
            became[node] = replace(node, op=lookup, inputs=(became[tabled[node]],))
        else:
            became[node] = node.on(*(became[x] for x in node.inputs))
    return ending_in(graph, became)


def _sole_origin(node: Node, origins: dict[Node, Node]) -> Node | None:
    if not isinstance(node.op, ELEMENTWISE):
        return None
    found = {_origin(x, origins) for x in node.inputs if not (x.constant and x.size == 1)}
    origin = found.pop() if len(found) == 1 else None
    return origin if origin and origin.element.dtype.kind in "iu" and item(origin) <= 2 else None


def _origin(node: Node, origins: dict[Node, Node]) -> Node:
    """A node that is narrower than its own origin indexes a smaller table, so it starts anew."""
    origin = origins.get(node, node)
    return node if node.element.dtype.kind in "iu" and item(node) < item(origin) else origin


def _has_kernel(node: Node, origin: Node) -> bool:
    """Whether arithmetic beats the table: only tables from bytes to bytes fit in registers."""
    if isinstance(node.op, ops.Convert):
        x = node.inputs[0].element
        rescales = node.inputs[0] is origin and item(origin) > 1 and is_activation(node)
        return (
            x.quantized and x.dtype.kind == "i" and (rescales or node.element.dtype == np.float32)
        )
    wide = item(origin) > 1 and isinstance(node.op, ops.Binary)
    return wide and integer.is_integer(node) and integer.has_integer_form(node.op)


def _widens(node: Node) -> bool:
    """Whether it only takes bytes to 16 bits. Their own table can then be a convolution's."""
    x = node.inputs[0]
    return (
        isinstance(node.op, ops.Convert) and is_byte(x) and is_activation(node) and item(node) > 1
    )


def _table(root: Node, origin: Node, rounding: Rounding) -> Array:
    every_value = np.arange(1 << 8 * item(origin), dtype=f"u{item(origin)}")
    values = {origin: every_value.view(origin.element.dtype)}
    for node in walk([root], [origin]):
        inputs = [values[x] for x in node.inputs]
        values[node] = integer.evaluate(node, inputs, rounding).reshape(-1)
    return values[root]
