"""Removing a group's units one after another, each time those that the rest make up for best.

A layer W reads channels with covariance H. If it loses the channels P and is refitted, its error's
power is tr(W_P (H^-1)_PP^-1 W_P'), as in the Optimal Brain Surgeon.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from camshaft.compress.groups import NONE, Group, mixes_channels
from camshaft.compress.student import Cut
from camshaft.compress.survey import TINY, Survey, covariance, regression, ridge
from camshaft.ir import Array, Node, build, ops
from camshaft.passes.rewrites.lanes import dense_weights

ROUNDS = 64  # at most, so that a wide layer loses several units in each
MOST_WIDTHS = 10


def narrowings(survey: Survey, group: Group, block: int) -> Iterator[Cut]:
    """Cuts that leave one of the group's tensors a multiple of `block` channels."""
    readers = {
        node: _Readers(survey, node, layers, units)
        for (node, axis), units in group.units.items()
        if axis == 3 and (layers := [*filter(mixes_channels, survey.graph.readers[node])])
    }
    removed, noise = np.zeros(0, int), 0.0
    for count in _counts(group, block):
        while len(removed) < count:
            scores = sum((x.scores(group.size) for x in readers.values()), np.zeros(group.size))
            scores[removed] = np.inf
            batch = np.argsort(scores)[: min(-(-group.size // ROUNDS), count - len(removed))]
            noise += sum(x.remove(batch) for x in readers.values())
            removed = np.append(removed, batch)
        kept = group.masks(removed)
        stand_ins = {x: partial(_from_kept, survey, x, kept[x, 3]) for x in readers}
        yield Cut(group.kind, group, noise, count, kept, stand_ins=stand_ins)


def _from_kept(survey: Survey, old: Node, kept: Array, node: Node) -> Node:
    """The tensor, with the channels that go estimated from those that stay."""
    rows = survey.rows[old]
    matrix, bias = regression(rows[:, kept], rows[:, ~kept])
    own = build.take(node, 3, np.flatnonzero(kept))
    joined = build.concat([own, build.conv(own, matrix[:, None, None], bias)], 3)
    return build.take(joined, 3, np.argsort(np.argsort(~kept, kind="stable")))


def array_widths(channels: int, block: int) -> list[int]:
    """Half a block and a quarter count too, as an NPU may fold several pixels into one block."""
    return [x for x in (block // 4, block // 2, *range(block, channels, block)) if x < channels]


def _counts(group: Group, block: int) -> list[int]:
    counts = set(range(1, group.size) if group.kind == "heads" else ())
    for units in group.units.values():
        each = int(np.count_nonzero(units != NONE)) // group.size
        counts |= {-((width - len(units)) // each) for width in array_widths(len(units), block)}
    return thinned([count for count in sorted(counts) if 0 < count < group.size])


def thinned(values: list[int]) -> list[int]:
    """At most `MOST_WIDTHS` of them, evenly spaced."""
    return values[:: -(-len(values) // MOST_WIDTHS) or 1]


class _Readers:
    """The layers that read one tensor, on channels of unit variance."""

    def __init__(self, survey: Survey, x: Node, layers: list[Node], units: Array) -> None:
        rows, self._units = survey.rows[x], units.copy()
        mean = rows.mean(axis=0, dtype=np.float64)
        # A bias cannot stand for a constant channel where the kernel meets the padding.
        moments = covariance(rows) + max(map(_padded_share, layers)) * np.outer(mean, mean)
        spread = np.sqrt(np.diag(moments)) + TINY
        correlations = moments / spread / spread[:, None]
        self._inverse = np.linalg.inv(correlations + ridge(rows) * np.eye(len(spread)))
        weighed = (dense_weights(y) * np.sqrt(survey.gains(y))[:, None, None, None] for y in layers)
        self._weights = np.concatenate([w.reshape(-1, len(spread)) for w in weighed]) * spread
        if len(self._weights) > len(spread):
            self._weights = np.linalg.qr(self._weights, mode="r")

    def scores(self, size: int) -> Array:
        """What each unit would cost, if its channels were removed one at a time."""
        own = self._units != NONE
        alone = np.square(self._weights).sum(axis=0)[own] / np.diag(self._inverse)[own]
        return np.bincount(self._units[own], alone, size)

    def remove(self, units: Array) -> float:
        """Gives what that costs."""
        gone = np.flatnonzero(np.isin(self._units, units))
        lost, columns = self._weights[:, gone], self._inverse[:, gone]
        pivot = np.linalg.inv(columns[gone])
        update = pivot @ columns.T
        self._weights -= lost @ update
        self._inverse -= columns @ update
        self._units[gone] = NONE
        return float(np.sum(lost @ pivot * lost))


def _padded_share(layer: Node) -> float:
    """About the share of a kernel's taps that fall outside the image."""
    if not isinstance(layer.op, ops.Conv):
        return 0.0
    top, left, bottom, right = layer.op.window.pads
    _, height, width, _ = layer.inputs[0].shape
    return min(((top + bottom) / height + (left + right) / width) / 3, 1)
