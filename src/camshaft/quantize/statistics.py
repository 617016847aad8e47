"""What values each tensor takes on the calibration samples. Memory is flat in their number."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Protocol, TypeAlias
from zlib import crc32

import numpy as np

from camshaft.execute.floating import Observer
from camshaft.ir import FLOAT, Array, Graph, Node, ops
from camshaft.quantize import masks

Feeds: TypeAlias = Mapping[str, Array]


class SampleFeeds(Protocol):
    """Inputs that can be counted, and gone through more than once."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Feeds]: ...


# A bin is a float32's sign, exponent and first six fraction bits. That is 1.6% wide at any
# magnitude. Far below a tensor's largest value, where nothing is clipped, bins are 16 times wider.
FINE_BITS, COARSE_BITS, FINE_RANGE = 17, 21, 128
BLOCKS = 32  # of samples; the most extreme blocks show how fast a tensor's tail falls
LANES = 61  # of rows; a prime, so that neighbouring pixels fall in different lanes
MOST_EXTREMES, TAIL_VALUES, KEPT_VALUES = 1 << 20, 1 << 14, 1 << 16  # for each tensor
PEAKS, FEW_IN_TAIL = 17, 16
FEW_VALUES = 32  # in a sample; the peak of more is steadier, and its tail lighter
RISING = ("sigmoid", "hardsigmoid", "tanh")


@dataclass(frozen=True)
class Statistics:
    """All is kept by channel, so that those of a tensor with scaled channels follow."""

    low: Array  # [block, channel], exact; the samples are dealt to the blocks in turn
    high: Array
    rows: Array  # [row, channel], drawn at random from all the samples
    tails: Array  # [low and high, lane, channel]; the rows are dealt to the lanes in turn
    size: int = 1  # values in a sample
    samples: int = 1
    infinities: tuple[float, ...] = ()  # which `low` and `high` leave out
    floored: bool = False  # whether values under its low end do not count
    masked: bool = False  # whether its low end stands for a mask, and so must not be clipped
    varied: bool = True  # false if it was the same in every sample, though an input was not
    symmetric: bool = False  # whether its 8-bit range will reach equally far to both sides

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """They include zero."""
        return float(self.low.min(initial=0)), float(self.high.max(initial=0))

    @property
    def span(self) -> float:
        """What its integers must cover."""
        low, high = self.bounds
        return 2 * max(-low, high) if self.symmetric else high - low

    @cached_property
    def reach(self) -> Array:
        """How far each channel may go [above, below] zero on samples that were not seen.

        Where the two halves of the samples disagree, a third would likely disagree as much.
        """
        blocks = np.array([self.high, -self.low], np.float64)
        even, odd = (blocks[:, first::2].max(axis=1, initial=0) for first in (0, 1))
        most, least = np.maximum(even, odd), np.minimum(even, odd)
        doubt = (most.sum(axis=0) + 1e-30) / (least.sum(axis=0) + 1e-30)
        unseen = ~most.any(axis=0)
        sides = np.minimum(most * doubt + unseen * most.max() / 4, most.max(axis=1)[:, None])
        return np.asarray(np.maximum(sides, sides[::-1]) if self.symmetric else sides)

    @cached_property
    def overshoot(self) -> Array:
        """How far [below, above] the bounds a fresh sample goes on average, when it leaves them.

        One in n + 1 does, after n samples. In an exponential tail the excess over any threshold has
        the same mean, so the most extreme blocks give it. That is doubled for a tensor of few
        values, which tend to leave the range together, and halved for a large one.
        """
        blocks = np.array([-self.low, self.high], np.float64)
        peaks = np.sort(blocks.max(axis=2, initial=0))[:, -PEAKS:]
        tail = peaks[:, peaks.shape[1] // 2 :]
        if tail.shape[1] < 2:
            return np.zeros(2)
        caution = 0.5 + 1.5 * min(FEW_VALUES / self.size, 1)
        excess = caution * (tail[:, 1:] - tail[:, :1]).mean(axis=1)
        return np.array([0 if self.floored else excess[0], excess[1]])

    @cached_property
    def histogram(self) -> tuple[Array, Array]:
        """The values that were seen, rising, and about how often.

        The rows show the bulk. Where too few of them reach, the lanes' extremes show the tails.
        """
        bulk = np.sort(self.rows[np.isfinite(self.rows)])
        if not bulk.size:
            return np.zeros(0), np.zeros(0)
        weight = max(self.size * self.samples / self.rows.size, 1)
        few = min(FEW_IN_TAIL, bulk.size // 4) if weight > 1 else 0
        bulk = bulk[few : bulk.size - few]
        below = np.sort(self.tails[0][self.tails[0] <= bulk[0]])
        above = np.sort(self.tails[1][self.tails[1] >= bulk[-1]])[::-1]
        values, counts = np.unique(self._binned(bulk), return_counts=True)
        values = np.concatenate([values, self._binned(below), self._binned(above)])
        tails = (_tail_counts(len(x), few * weight) for x in (below, above))
        counts = np.concatenate([counts * weight, *tails])
        return _merged(values.astype(np.float64).clip(*self.bounds), counts)

    def _binned(self, values: Array) -> Array:
        small = np.abs(values) < np.abs(self.bounds).max() / FINE_RANGE
        dropped = np.where(small, np.uint32(COARSE_BITS), np.uint32(FINE_BITS))
        return bin_values(values.view(np.uint32) >> dropped, dropped)

    def through(self, rising: Callable[[Array], Array]) -> "Statistics":
        """Those of a function of the tensor that keeps the order of each channel's values."""
        arrays = (self.low, self.high, self.rows, self.tails)
        low, high, rows, tails = (np.asarray(rising(x), np.float32) for x in arrays)
        return replace(self, low=low, high=high, rows=rows, tails=tails)


def bins_of(values: Array) -> Array:
    bits = np.asarray(values, np.float32).ravel().view(np.uint32)
    return np.asarray(np.right_shift(bits, FINE_BITS, dtype=np.intp))


def bin_values(bins: Array, dropped_bits: Array | int = FINE_BITS) -> Array:
    """The middle of each bin."""
    return np.asarray((bins.astype(np.uint32) * 2 + 1) << dropped_bits - 1).view(np.float32)


def _tail_counts(extremes: int, total: float) -> Array:
    """How many of a tail's values each extreme stands for: the further in, the more it hides."""
    if not total or not extremes:
        return np.zeros(extremes)
    hidden = max(total - extremes, 0) * np.linspace(0, 1, extremes + 1) ** 3
    return np.asarray(1 + np.diff(hidden))


def _merged(values: Array, counts: Array) -> tuple[Array, Array]:
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, np.bincount(places, counts, len(distinct))


def joint_histogram(
    statistics: Mapping[Node, Statistics], nodes: Iterable[Node]
) -> tuple[Array, Array]:
    values, counts = zip(*(statistics[node].histogram for node in nodes), strict=True)
    return _merged(np.concatenate(values), np.concatenate(counts))


def joint_bounds(
    statistics: Mapping[Node, Statistics], nodes: Iterable[Node]
) -> tuple[float, float]:
    lows, highs = zip(*(statistics[node].bounds for node in nodes), strict=True)
    return min(lows), max(highs)


def joint_overshoot(statistics: Mapping[Node, Statistics], nodes: Collection[Node]) -> Array:
    """That of the tensors which set the joint bounds."""
    reach = np.abs([statistics[node].bounds for node in nodes])
    overshoots = np.array([statistics[node].overshoot for node in nodes])
    return np.asarray(overshoots[reach.argmax(axis=0), [0, 1]])


def activations(graph: Graph) -> list[Node]:
    """The float tensors that depend on the inputs."""
    varying = set(graph.inputs)
    for node in graph.operations:
        if not varying.isdisjoint(node.inputs):
            varying.add(node)
    return [node for node in graph.nodes if node in varying and node.element == FLOAT]


def calibrate(
    graph: Graph,
    samples: SampleFeeds,
    symmetric: bool = False,
    known: Mapping[Node, Statistics] | None = None,
) -> dict[Node, Statistics]:
    """Each activation's statistics. The model is run only for those that are not `known`."""
    found, tensors = inherited(graph, known or {}), activations(graph)
    if new := [node for node in tensors if node not in found]:
        found |= _observe(graph, new, samples, found)
    return {node: replace(found[node], symmetric=symmetric) for node in tensors}


def inherited(graph: Graph, known: Mapping[Node, Statistics]) -> dict[Node, Statistics]:
    """What follows from the statistics of a graph that this one was made from, by value id."""
    by_id = {node.id: seen for node, seen in known.items()}
    found: dict[Node, Statistics] = {}
    gathering: set[Node] = set()  # the moves that only lay out the outputs
    for node in reversed(graph.operations):
        moves = isinstance(node.op, ops.Reshape | ops.Transpose | ops.Concat)
        if moves and gathering.issuperset(graph.readers[node]):
            gathering.add(node)
    for node in activations(graph):
        if node.id in by_id:
            found[node] = by_id[node.id]
        elif node in gathering and all(x in found and not found[x].floored for x in node.inputs):
            found[node] = _pooled([found[x] for x in node.inputs])
        elif isinstance(node.op, ops.Unary) and node.op.function in RISING:
            seen = found.get(node.inputs[0])
            if seen and not (seen.infinities or seen.floored):
                found[node] = seen.through(node.op.evaluate)
    return found


def _pooled(parts: list[Statistics]) -> Statistics:
    """Those of all their values as one channel, which suits a tensor that is never scaled."""
    blocks, share = max(len(x.low) for x in parts), min(x.rows.size / x.size for x in parts)
    low = np.min([np.resize(x.low.min(axis=1), blocks) for x in parts], axis=0)
    high = np.max([np.resize(x.high.max(axis=1), blocks) for x in parts], axis=0)
    random = np.random.default_rng(0)
    rows = [random.permutation(x.rows.ravel())[: round(share * x.size) or 1] for x in parts]
    return Statistics(
        low[:, None],
        high[:, None],
        np.concatenate(rows)[:, None],
        np.concatenate([x.tails.reshape(2, -1, 1) for x in parts], axis=1),
        sum(x.size for x in parts),
        parts[0].samples,
        tuple(sorted({value for x in parts for value in x.infinities})),
        varied=any(x.varied for x in parts),
    )


def _observe(
    graph: Graph, nodes: list[Node], samples: SampleFeeds, known: Mapping[Node, Statistics]
) -> dict[Node, Statistics]:
    draw = cache(_draw)
    recorders = {node: _Recorder(node, len(samples), draw) for node in nodes}
    peaks = masks.row_peaks(graph)
    lowest_peak = dict.fromkeys(peaks, np.inf)
    observer = Observer(graph, [*nodes, *peaks.values()])
    digests: set[tuple[int, ...]] = set()
    for sample, feeds in enumerate(samples):
        values = observer.run(feeds)
        if len(digests) < 2:
            digests.add(tuple(crc32(feeds[x.name].tobytes()) for x in graph.inputs))
        for node, recorder in recorders.items():
            recorder.add(values.pop(node), sample)
        for node, peak in peaks.items():
            lowest_peak[node] = values[peak].min(
                initial=lowest_peak[node], where=values[peak] > -masks.MASK / 2
            )
    found = {node: recorder.result(len(digests) > 1) for node, recorder in recorders.items()}
    never_positive = {node for node, seen in {**known, **found}.items() if not seen.bounds[1]}
    for node, (floor, reached) in masks.floors(graph, lowest_peak, never_positive).items():
        if node in found:
            low = found[node].low.clip(floor, floor if reached else None)
            found[node] = replace(found[node], low=low, floored=True, masked=reached)
    return found


def _draw(rows: int, samples: int, count: int) -> list[Array]:
    """For each sample, which of its rows are among the `count` that are kept."""
    drawn = np.random.default_rng(0).choice(rows * samples, count, replace=False)
    drawn.sort()
    return np.split(drawn % rows, np.searchsorted(drawn, rows * np.arange(1, samples)))


class _Recorder:
    """Gathers one tensor's statistics, a sample at a time."""

    def __init__(self, node: Node, samples: int, draw: Callable[..., list[Array]]) -> None:
        channels, self._size = max(node.shape[-1:], default=1), node.size
        rows = node.size // channels
        blocks = min(samples, BLOCKS, max(MOST_EXTREMES // channels, 2))
        lanes = min(samples * rows, LANES, max(TAIL_VALUES // channels, 8))
        nothing = np.array([np.inf, -np.inf], np.float32)[:, None, None]
        self._blocks, self._lanes = (np.tile(nothing, (n, channels)) for n in (blocks, lanes))
        self._drawn = draw(rows, samples, min(KEPT_VALUES // channels + 1, rows * samples))
        self._rows: list[Array] = []
        self._infinities: set[float] = set()
        self._digests: set[int] = set()

    def add(self, values: Array, sample: int) -> None:
        _, lanes, channels = self._lanes.shape
        rows = np.ascontiguousarray(values).reshape(-1, channels)
        if len(self._digests) < 2:
            self._digests.add(crc32(rows.data))
        if len(drawn := self._drawn[sample]):
            self._rows.append(rows[drawn])
        low, high = _by_lane(rows, lanes)
        least, most = low.min(axis=0), high.max(axis=0)
        if not np.isfinite([least.min(), most.max()]).all():
            finite = np.isfinite(rows)
            self._infinities.update(np.copysign(np.inf, np.unique(rows[~finite])).tolist())
            low, high = _by_lane(np.where(finite, rows, 0), lanes)
            least, most = low.min(axis=0), high.max(axis=0)
        _widen(self._blocks, sample % self._blocks.shape[1], least, most)
        dealt = (sample * len(low) + np.arange(len(low))) % lanes
        _widen(self._lanes, slice(None) if len(low) == lanes else dealt, low, high)

    def result(self, inputs_varied: bool) -> Statistics:
        (low, high), rows = self._blocks, np.concatenate(self._rows)
        seen = Statistics(low, high, rows, self._lanes, self._size, len(self._drawn))
        varied = len(self._digests) > 1 or not inputs_varied
        return replace(seen, infinities=tuple(sorted(self._infinities)), varied=varied)


def _by_lane(rows: Array, lanes: int) -> Array:
    """Each lane's least and greatest. NumPy reduces such long rows many times faster, too."""
    if len(rows) <= lanes:
        return np.array([rows, rows])
    left = len(rows) % lanes
    folded = rows[left:].reshape(-1, lanes, rows.shape[1])
    ends = np.array([folded.min(axis=0), folded.max(axis=0)])
    _widen(ends, slice(left), rows[:left], rows[:left])
    return ends


def _widen(ends: Array, places: Array | slice | int, low: Array, high: Array) -> None:
    ends[0, places] = np.minimum(ends[0, places], low)
    ends[1, places] = np.maximum(ends[1, places], high)
