"""Which values of the outputs a TopK puts in order."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod

import numpy as np

from camshaft.ir import Array, Graph, Node, build, ops

TOP_K = ("TopK", "TOPK_V2")
MOST_ROWS = 4096  # pairing them takes memory by the square


@dataclass(frozen=True)
class _Order:
    sorter: Hashable  # a TopK's values and its indices are two nodes with one order
    depth: int  # the TopKs on the way, of which the last decides
    lists: int
    rows: int


def ranked_positions(graph: Graph) -> list[dict[str, Array]]:
    """For each TopK, the places [list, row, column] that it orders in each flattened output."""
    orders = _orders(graph)
    found: dict[_Order, dict[str, list[Array]]] = {}
    for name, output in graph.outputs.items() if orders else ():
        for order, places in _places(output, np.arange(output.size), orders):
            found.setdefault(order, {}).setdefault(name, []).append(places)
    return [
        {name: np.concatenate(places, axis=2) for name, places in outputs.items()}
        for order, outputs in found.items()
        if 1 < order.rows <= MOST_ROWS
    ]


def _orders(graph: Graph) -> dict[Node, _Order]:
    orders: dict[Node, _Order] = {}
    for node in graph.operations:
        earlier = [(x, orders[x]) for x in node.inputs if x in orders]
        if _sorts(node.op) and node.inputs:
            sizes = list(zip(node.shape, node.inputs[0].shape, strict=True))
            cut = [after for after, before in sizes if after < before]
            rows = (cut or [after for after, _ in sizes if after > 1] or [1])[-1]
            depth = 1 + max((order.depth for _, order in earlier), default=0)
            orders[node] = _Order(node.call, depth, node.size // rows, rows)
        elif kept := [after for x, order in earlier if (after := _carried(order, x, node))]:
            orders[node] = max(kept, key=lambda order: order.depth)
    return orders


def _sorts(op: ops.Op) -> bool:
    return isinstance(op, ops.TopK) or (isinstance(op, ops.Opaque) and op.op_type in TOP_K)


def _carried(order: _Order, x: Node, node: Node) -> _Order | None:
    """The order of the node's rows, if it keeps those of its operand x."""
    if node.macs and x.size == order.lists * order.rows:  # a layer that reads ranks as features
        return None
    if order.rows in node.shape or order.rows not in x.shape or isinstance(node.op, ops.Reshape):
        return order if node.size % order.rows == 0 else None
    if isinstance(node.op, ops.Slice):
        return replace(order, rows=node.shape[x.shape.index(order.rows)])
    return None


def _places(
    node: Node, places: Array, orders: Mapping[Node, _Order]
) -> Iterator[tuple[_Order, Array]]:
    """`places` are where the node's values lie in the output."""
    op, places, order = node.op, places.reshape(node.shape), orders.get(node)
    if isinstance(op, ops.Concat):
        ends = list(accumulate(x.shape[op.axis] for x in node.inputs))
        for x, own in zip(node.inputs, np.split(places, ends[:-1], op.axis), strict=True):
            yield from _places(x, own, orders)
    elif isinstance(op, ops.Convert):
        yield from _places(node.inputs[0], places, orders)
    elif order and (axis := _row_axis(node, order)) is not None:
        rows = places.reshape(order.lists, -1, order.rows, prod(node.shape[axis + 1 :]))
        yield order, rows.swapaxes(1, 2).reshape(order.lists, order.rows, -1)
    elif isinstance(op, ops.Reshape):
        yield from _places(node.inputs[0], places, orders)
    elif isinstance(op, ops.Transpose):
        yield from _places(node.inputs[0], places.transpose(build.inverse(op.perm)), orders)


def _row_axis(node: Node, order: _Order) -> int | None:
    for axis, size in enumerate(node.shape):
        if size == order.rows and prod(node.shape[:axis]) % order.lists == 0:
            return axis
    return None
