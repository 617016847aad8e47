"""A smaller internal resolution: the layers get fewer rows, and the ports keep theirs.

Only the height shrinks. A row is contiguous, so resizing is a few copies and sums of whole rows,
where an NPU's bilinear resize can cost more than the layers save.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from math import gcd
from typing import TypeAlias

import numpy as np

from camshaft.ir import FLOAT, Graph, Node, Window, build, ending_in, ops
from camshaft.ir.rewrite import with_provenance

LONGEST_PERIOD = 16
WANTED_PERIODS = (10, 5, 3, 2)  # only the nearest to each is tried, as a try costs a compile
LEAST_SAVING = 0.03  # of the MACs
POOLS: TypeAlias = ops.MaxPool | ops.AveragePool
# Their attributes hold for any height. Where they do not, the result has the wrong one.
ANY_HEIGHT = ops.SPATIAL | ops.Elementwise | ops.Concat | ops.Norm | ops.Softmax | ops.Reduce


def periods(graph: Graph) -> list[int]:
    """A few n for which the most layers can lose one row in n, from the mildest."""
    heights = [x.shape[1] for x in _images(graph)]
    fits = [n for n in range(LONGEST_PERIOD, 1, -1) if not any(x % n for x in heights)]
    macs = {n: sum(x.macs for x in _on_fewer_rows(graph, n)) for n in fits}
    fits = [n for n in fits if macs[n] == max(macs.values()) > n * LEAST_SAVING * graph.macs]
    nearest = (min(fits, key=lambda n: abs(1 / n - 1 / x)) for x in WANTED_PERIODS if fits)
    return list(dict.fromkeys(nearest))


def shrunk(graph: Graph, period: int, block: int) -> Graph:
    """The images lose one row in `period`, and regain it at the first node that needs it.

    `block` is the number of channels that the target moves at once.
    """
    changed = _on_fewer_rows(graph, period)
    for old in reversed(graph.operations):  # it is cheaper to restore what has yet to be enlarged
        last = changed.keys().isdisjoint(graph.readers[old])
        if old in changed and last and old.size > old.inputs[0].size and old.inputs[0] in changed:
            del changed[old]
    small = {x: _resized(x, period, period - 1, block) for x in _images(graph)}
    became: dict[Node, Node] = {}
    for old in graph.operations:
        if old not in changed:
            became[old] = old.on(*(became.get(x, x) for x in old.inputs))
            continue
        node = changed[old].on(*(small.get(x) or became.get(x, x) for x in old.inputs))
        if node.shape != old.shape:
            small[old], node = node, _resized(node, period - 1, period, block)
        became[old] = node
    return ending_in(graph, became)


def _images(graph: Graph) -> list[Node]:
    """What the first layers read, if their kernels span rows."""
    tall = dict.fromkeys(
        x
        for x in graph.operations
        if isinstance(x.op, ops.Conv | POOLS) and x.op.window.kernel[0] > 1
    )
    later: set[Node] = set()
    for node in graph.operations:
        if any(x in later or x in tall for x in node.inputs):
            later.add(node)
    first = dict.fromkeys(x.inputs[0] for x in tall if x not in later)
    return [x for x in first if x.element == FLOAT and not x.constant]


def _on_fewer_rows(graph: Graph, period: int) -> dict[Node, Node]:
    """The nodes that can follow the images, each as it would then be."""
    small = {x: build.take(x, 1, range(x.shape[1] - x.shape[1] // period)) for x in _images(graph)}
    changed: dict[Node, Node] = {}
    for old in graph.operations:
        if not small.keys().isdisjoint(old.inputs) and (node := _following(old, small, period)):
            changed[old] = node
            if node.shape != old.shape:
                small[old] = node
    return changed


def _following(old: Node, small: Mapping[Node, Node], period: int) -> Node | None:
    """None unless it means the same on fewer rows, and shrinks in step or pools them all."""
    if old.rank != 4 or old.element != FLOAT:
        return None
    op, inputs = old.op, tuple(small.get(x, x) for x in old.inputs)
    height, rest = divmod(old.shape[1] * (period - 1), period)
    if isinstance(op, ops.Reduce) and op.function != "sum" and 1 in op.axes:
        return old.on(*inputs)
    if isinstance(op, POOLS) and op.window.kernel == old.inputs[0].shape[1:3]:
        whole = replace(op, window=Window((inputs[0].shape[1], inputs[0].shape[2])))
        return replace(old, op=whole, inputs=inputs) if old.shape[1:3] == (1, 1) else None
    if isinstance(op, ops.Bilinear):
        op = replace(op, size=(height, op.size[1]))
    elif isinstance(op, ops.Slice) and op.ranges[1] == range(old.inputs[0].shape[1]):
        op = ops.Slice((op.ranges[0], range(height), *op.ranges[2:]))
    elif not (isinstance(op, ANY_HEIGHT) or (isinstance(op, ops.Gather) and op.axis != 1)):
        return None
    try:
        node = replace(old, op=op, inputs=inputs)
    except ValueError:  # another operand has all its rows
        return None
    return node if node.shape[1] == height and not rest else None


def _resized(x: Node, given: int, wanted: int, block: int) -> Node:
    """Makes each `given` rows `wanted`. A new row is the nearest old one, or the mean of two."""
    places = (np.arange(wanted) + 0.5) * given / wanted - 0.5
    halves = np.rint(2 * places.clip(0, given - 1)).astype(int).tolist()
    depth = gcd(row := x.shape[2] * x.shape[3], block)
    width = row // depth
    periods = build.reshape(x, (1, -1, given * width, depth))

    def rows(first: int, count: int) -> Node:
        return build.take(periods, 2, range(first * width, (first + count) * width))

    runs = []
    for shift, run in groupby(range(wanted), lambda index: halves[index] - 2 * index):
        first, *others = (halves[index] // 2 for index in run)
        own = rows(first, count := 1 + len(others))
        if shift % 2:
            own = build.binary("mul", build.binary("add", own, rows(first + 1, count)), 0.5)
        runs.append(own)
    resized = build.reshape(build.concat(runs, 2), (x.shape[0], -1, *x.shape[2:]))
    return with_provenance(resized, x.sources, {x})
