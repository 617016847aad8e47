"""What values each tensor takes on the calibration samples. Memory is flat in their number."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import gcd
from typing import TypeAlias

import numpy as np

from camshaft.execute.floating import Observer
from camshaft.ir import FLOAT, Array, Graph, Node
from camshaft.quantize import masks

Feeds: TypeAlias = Mapping[str, Array]

# A bin is a float32's sign, exponent and first six fraction bits. That is 1.6% wide at any
# magnitude, so one pass serves, and the histograms of different tensors add up.
DROPPED_BITS = 17
BINS = 1 << (32 - DROPPED_BITS)
BIN_VALUES = (np.arange(BINS, dtype=np.uint32) * 2 + 1 << DROPPED_BITS - 1).view(np.float32)
VALUES_PER_SAMPLE = 1 << 15


@dataclass
class Statistics:
    """`low` and `high` are exact, for each index of the last axis, and include zero."""

    low: Array
    high: Array
    counts: Array

    @property
    def bounds(self) -> tuple[float, float]:
        return float(self.low.min()), float(self.high.max())

    def histogram(self) -> tuple[Array, Array]:
        """The values that were seen, rising, and about how often."""
        seen = np.flatnonzero((self.counts > 0) & np.isfinite(BIN_VALUES))
        seen = seen[np.argsort(BIN_VALUES[seen])]
        return BIN_VALUES[seen].astype(np.float64).clip(*self.bounds), self.counts[seen]

    def add(self, values: Array, random: np.random.Generator) -> None:
        low, high = channel_bounds(values)
        np.minimum(self.low, low, out=self.low)
        np.maximum(self.high, high, out=self.high)
        flat = values.ravel()
        stride = max(flat.size // VALUES_PER_SAMPLE, 1)
        while gcd(stride, flat.size) > 1:  # or it would meet the same channels every time
            stride += 1
        bins = flat[random.integers(stride) :: stride].view(np.uint32) >> DROPPED_BITS
        self.counts += np.bincount(bins, minlength=BINS).astype(np.float32) * stride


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


def calibrate(graph: Graph, samples: Iterable[Feeds]) -> dict[Node, Statistics]:
    found = {}
    for node in activations(graph):
        low, high = np.zeros((2, node.shape[-1] if node.rank else 1), np.float32)
        found[node] = Statistics(low, high, np.zeros(BINS, np.float32))
    peaks = masks.row_peaks(graph)
    lowest_peak = dict.fromkeys(peaks, np.inf)
    observer = Observer(graph, [*found, *peaks.values()])
    random = np.random.default_rng(0)
    for feeds in samples:
        values = observer.run(feeds)
        for node, statistics in found.items():
            statistics.add(values[node], random)
        for node, peak in peaks.items():
            lowest_peak[node] = values[peak].min(
                initial=lowest_peak[node], where=values[peak] > -1e4
            )
    for node, (floor, reached) in masks.floors(graph, lowest_peak).items():
        if node in found:
            np.maximum(found[node].low, floor, out=found[node].low)
            np.minimum(found[node].low, floor if reached else 0, out=found[node].low)
    return found
