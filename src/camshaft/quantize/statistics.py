"""What values each tensor takes on the calibration samples. Memory is flat in their number."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import gcd
from typing import Protocol, TypeAlias
from zlib import crc32

import numpy as np

from camshaft.execute.floating import Observer
from camshaft.ir import FLOAT, Array, Graph, Node
from camshaft.quantize import masks

Feeds: TypeAlias = Mapping[str, Array]


class SampleFeeds(Protocol):
    """Inputs that can be counted, and gone through more than once."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Feeds]: ...


# A bin is a float32's sign, exponent and first six fraction bits. That is 1.6% wide at any
# magnitude, so one pass serves, and the histograms of different tensors add up.
DROPPED_BITS = 17
BINS = 1 << (32 - DROPPED_BITS)
BIN_VALUES = (np.arange(BINS, dtype=np.uint32) * 2 + 1 << DROPPED_BITS - 1).view(np.float32)
VALUES_PER_SAMPLE = 1 << 15
PEAKS = 17  # of the most extreme samples; the upper half show how fast a tensor's tail falls
FEW_VALUES = 32  # in a sample; the peak of more is steadier, and its tail lighter


@dataclass
class Statistics:
    """`low` and `high` [half of the samples, channel] are exact, and include zero."""

    low: Array
    high: Array
    counts: Array
    masked: bool = False  # whether its low end stands for a mask, and so must not be clipped
    varied: bool = True  # false if it was the same in every sample, though an input was not
    symmetric: bool = False  # whether its 8-bit range will reach equally far to both sides
    peaks: Array = field(default_factory=lambda: np.zeros((2, 0)))  # [below, above zero], rising
    size: int = 1  # values in a sample

    @property
    def bounds(self) -> tuple[float, float]:
        return float(self.low.min()), float(self.high.max())

    @property
    def span(self) -> float:
        """What its integers must cover."""
        low, high = self.bounds
        return 2 * max(-low, high) if self.symmetric else high - low

    @property
    def reach(self) -> Array:
        """How far each channel may go [above, below] zero on samples that were not seen.

        Where the two halves of the samples disagree, a third would likely disagree as much.
        """
        halves = np.array([self.high, -self.low], np.float64)
        most, least = halves.max(axis=1), halves.min(axis=1)
        doubt = (most.sum(axis=0) + 1e-30) / (least.sum(axis=0) + 1e-30)
        unseen = ~most.any(axis=0)
        sides = np.minimum(most * doubt + unseen * most.max() / 4, most.max(axis=1)[:, None])
        return np.asarray(np.maximum(sides, sides[::-1]) if self.symmetric else sides)

    @property
    def overshoot(self) -> Array:
        """How far [below, above] the bounds a fresh sample goes on average, when it leaves them.

        One in n + 1 does, after n samples. In an exponential tail the excess over any threshold has
        the same mean, so the most extreme samples give it. That is doubled for a tensor of few
        values, which tend to leave the range together, and halved for a large one.
        """
        tail = self.peaks[:, self.peaks.shape[1] // 2 :]
        if tail.shape[1] < 2:
            return np.zeros(2)
        caution = 0.5 + 1.5 * min(FEW_VALUES / self.size, 1)
        return np.asarray(caution * (tail[:, 1:] - tail[:, :1]).mean(axis=1))

    def histogram(self) -> tuple[Array, Array]:
        """The values that were seen, rising, and about how often."""
        seen = np.flatnonzero((self.counts > 0) & np.isfinite(BIN_VALUES))
        seen = seen[np.argsort(BIN_VALUES[seen])]
        return BIN_VALUES[seen].astype(np.float64).clip(*self.bounds), self.counts[seen]

    def add(self, values: Array, sample: int, random: np.random.Generator) -> None:
        low, high = channel_bounds(values)
        np.minimum(self.low[sample % 2], low, out=self.low[sample % 2])
        np.maximum(self.high[sample % 2], high, out=self.high[sample % 2])
        peaks = np.column_stack([self.peaks, np.maximum([-low.min(), high.max()], 0)])
        self.peaks = np.sort(peaks)[:, -PEAKS:]
        flat = values.ravel()
        stride = max(flat.size // VALUES_PER_SAMPLE, 1)
        while gcd(stride, flat.size) > 1:  # or it would meet the same channels every time
            stride += 1
        bins = flat[random.integers(stride) :: stride].view(np.uint32) >> DROPPED_BITS
        self.counts += np.bincount(bins, minlength=BINS).astype(np.float32) * stride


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


def channel_bounds(values: Array) -> tuple[Array, Array]:
    """The least and greatest finite value of each channel."""
    channels = values.shape[-1] if values.ndim else 1
    # NumPy reduces long rows many times faster than rows of a few channels.
    rows = values.reshape(-1, channels * gcd(values.size // channels, 64))
    low, high = rows.min(axis=0), rows.max(axis=0)
    if not np.isfinite([low, high]).all():
        return channel_bounds(np.where(np.isfinite(values), values, 0))
    return low.reshape(-1, channels).min(axis=0), high.reshape(-1, channels).max(axis=0)


def calibrate(
    graph: Graph, samples: Iterable[Feeds], symmetric: bool = False
) -> dict[Node, Statistics]:
    found = {}
    for node in activations(graph):
        low, high = np.zeros((2, 2, node.shape[-1] if node.rank else 1), np.float32)
        found[node] = Statistics(
            low, high, np.zeros(BINS, np.float32), symmetric=symmetric, size=node.size or 1
        )
    peaks = masks.row_peaks(graph)
    lowest_peak = dict.fromkeys(peaks, np.inf)
    observer = Observer(graph, [*found, *peaks.values()])
    random = np.random.default_rng(0)
    digests: dict[Node, set[int]] = {node: set() for node in (*graph.inputs, *found)}
    for sample, feeds in enumerate(samples):
        values = observer.run(feeds)
        for node, seen in digests.items():
            if len(seen) < 2:
                seen.add(crc32((values[node] if node in found else feeds[node.name]).tobytes()))
        for node, statistics in found.items():
            statistics.add(values[node], sample, random)
        for node, peak in peaks.items():
            lowest_peak[node] = values[peak].min(
                initial=lowest_peak[node], where=values[peak] > -masks.MASK / 2
            )
    if any(len(digests[x]) > 1 for x in graph.inputs):
        for node, statistics in found.items():
            statistics.varied = len(digests[node]) > 1
    never_positive = {node for node in found if not found[node].high.any()}
    for node, (floor, reached) in masks.floors(graph, lowest_peak, never_positive).items():
        if node in found:
            np.maximum(found[node].low, floor, out=found[node].low)
            np.minimum(found[node].low, floor if reached else 0, out=found[node].low)
            found[node].masked = reached
            found[node].peaks[0] = 0  # nothing under the floor counts
    return found
