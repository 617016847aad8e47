"""Ways to choose the range that a tensor's integers span."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from camshaft.ir import Array, Graph, Node, ops

Range: TypeAlias = tuple[float, float]
Response: TypeAlias = Callable[[Array], Array]
STEPS = 255
SHARES = np.geomspace(1, 1 / 64, 73)  # of the extreme value, tried as a range's end
TAIL = np.arange(0.25, 8, 0.5)  # in mean overshoots


@dataclass(frozen=True)
class Distribution:
    """`response` is what the tensor's readers make of a value: errors count as they come out."""

    values: Array
    counts: Array
    bounds: Range
    response: Response
    symmetric: bool = False  # whether the integers reach equally far to both sides of zero

    def with_tails(self, overshoot: Array) -> "Distribution":
        """With the one value beyond each bound that as many fresh samples would bring."""
        shares = np.exp(-TAIL) / np.exp(-TAIL).sum()
        below, above = self.bounds[0] - overshoot[0] * TAIL, self.bounds[1] + overshoot[1] * TAIL
        return replace(
            self,
            values=np.concatenate([below[::-1], self.values, above]),
            counts=np.concatenate([shares[::-1], self.counts, shares]),
            bounds=(float(below[-1]), float(above[-1])),
        )

    def rounding_error(self, scales: Array) -> Array:
        """The summed squared error of rounding alone, for each scale."""
        reach = np.minimum(scales[:, None] / 12**0.5, np.abs(self.values))
        spread = (self.response(self.values + reach) - self.response(self.values - reach)) / 2
        return np.asarray(np.where(np.isfinite(spread), spread, 0) ** 2 @ self.counts)

    def clipping_error(self, low: Array | float, high: Array | float) -> Array:
        """The summed squared error of clipping alone, for each pair of ends.

        Over the values beyond an end, sum (r(end) - r)^2 expands into running sums of 1, r and r^2.
        """
        total = np.zeros(1)
        for ends, sums in zip(map(np.atleast_1d, (low, high)), self._tails, strict=True):
            count, first, second = sums[:, self.values.searchsorted(ends)]
            if count.any():
                at_end = self.response(ends)
                error = at_end * (at_end * count - 2 * first) + second
                total = total + np.where(np.isfinite(error), error, 0).clip(0)
        return total

    @cached_property
    def _tails(self) -> tuple[Array, Array]:
        """Those sums over the values before each place, and over the rest."""
        response = self.response(self.values)
        finite = np.isfinite(response)
        terms = np.zeros((3, len(response) + 2))
        terms[:, 1:-1] = np.vander(np.where(finite, response, 0), 3, True).T * self.counts * finite
        return terms[:, :-1].cumsum(axis=1), terms[:, :0:-1].cumsum(axis=1)[:, ::-1]


def min_max(data: Distribution) -> Range:
    return data.bounds


def percentile(data: Distribution, kept: float = 0.9999) -> Range:
    share = np.cumsum(data.counts, dtype=np.float64) / data.counts.sum(dtype=np.float64)
    ends = np.searchsorted(share, [1 - kept, kept]).clip(max=len(share) - 1)
    return min(float(data.values[ends[0]]), 0), max(float(data.values[ends[1]]), 0)


def mirrored(ends: Range) -> Range:
    reach = max(-ends[0], ends[1])
    return -reach, reach


def least_squares(data: Distribution) -> Range:
    if data.symmetric:
        reaches = mirrored(data.bounds)[1] * SHARES
        error = data.rounding_error(2 * reaches / STEPS) + data.clipping_error(-reaches, reaches)
        return mirrored((0.0, float(reaches[np.argmin(error)])))
    lows, highs = (end * SHARES for end in data.bounds)
    steps = (data.bounds[1] - data.bounds[0]) * SHARES[::4] / STEPS
    rounding = data.rounding_error(steps)[::-1] ** 0.5
    error = np.interp((highs - lows[:, None]) / STEPS, steps[::-1], rounding) ** 2
    error += data.clipping_error(lows, np.inf)[:, None] + data.clipping_error(-np.inf, highs)
    low, high = np.unravel_index(np.argmin(error), error.shape)
    return float(lows[low]), float(highs[high])


def extrapolated(data: Distribution, overshoot: Array) -> Range:
    """Min-max with the headroom that pays on fresh samples. Only few values call for any."""
    low, high = least_squares(data.with_tails(overshoot))
    return min(low, data.bounds[0]), max(high, data.bounds[1])


def entropy(data: Distribution) -> Range:
    """The range whose 256 levels lose the least information, by Kullback-Leibler divergence."""
    low, high = data.bounds
    signal = np.abs(data.values) > (high - low) * 1e-6  # zero is always exact
    values, counts = data.values[signal], data.counts[signal].astype(np.float64)
    if len(values) < 2:
        return data.bounds
    edges = np.concatenate([values[:1], (values[1:] + values[:-1]) / 2, values[-1:]])
    below = np.concatenate([[0], np.cumsum(counts)])
    reaches = max(-low, high) * SHARES[:49:3]
    lows, highs = np.maximum(low, -reaches), np.minimum(high, reaches)
    cumulative = np.interp(np.linspace(lows, highs, 256 * 8 + 1, axis=1), edges, below)
    wanted = np.diff(cumulative)
    levels = np.diff(cumulative[:, ::8]).repeat(8, axis=1) / 8 + 1e-9 * below[-1]
    levels *= below[-1] / levels.sum(axis=1, keepdims=True)
    wanted[:, 0] += cumulative[:, 0]
    wanted[:, -1] += below[-1] - cumulative[:, -1]
    best = np.argmin((wanted * np.log(np.maximum(wanted, 1e-300) / levels)).sum(axis=1))
    return float(lows[best]), float(highs[best])


METHODS: Mapping[str, Callable[[Distribution], Range]] = {
    "min-max": min_max,
    "percentile": percentile,
    "entropy": entropy,
    "MSE": least_squares,
}


def response_of(graph: Graph, node: Node) -> Response:
    """The activation function that all of a tensor's values go through next, if there is one."""
    readers = graph.readers[node]
    if node in graph.outputs.values() or not readers:
        return np.positive
    first, *others = readers
    if isinstance(first.op, ops.Unary) and not others:
        return first.op.evaluate
    if first.op == ops.Binary("prelu") and not others and first.inputs[1].constant:
        slope = float(np.sqrt(np.mean(first.inputs[1].value ** 2)))
        return ops.Unary("leaky_relu", (slope,)).evaluate
    gated = [x.op for x in others if set(x.inputs) == {node, first}] == [ops.Binary("mul")]
    if isinstance(first.op, ops.Unary) and gated and len(others) == 1:
        return lambda x: x * first.op.evaluate(x)
    return np.positive
