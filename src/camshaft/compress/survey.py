"""What the cuts are judged by: rows of the teacher's tensors, and what errors in them cost."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from camshaft.execute.floating import Observer
from camshaft.ir import Array, Graph, Node, ops
from camshaft.quantize.moments import AMPLE_ROWS, ROWS_PER_WEIGHT, positions
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.spool import Spool
from camshaft.quantize.statistics import SampleFeeds

TINY = 1e-30


class Rows:
    """A draw of some tensors' rows. Tensors of one shape are drawn at the same pixels."""

    def __init__(self, graph: Graph, tensors: Collection[Node], samples: SampleFeeds) -> None:
        self._spool, self._samples = Spool(), len(samples)
        unclamped = {_unclamped(x): x for x in graph.nodes if x in tensors}
        for index, values in enumerate(map(Observer(graph, unclamped).run, samples)):
            for seen, node in unclamped.items():
                rows = values.pop(seen).reshape(-1, node.shape[-1])[self.pixels(node)[index]]
                self._spool.append(node, finite(rows))

    def pixels(self, node: Node) -> Array:
        """[sample, pixel]."""
        return positions(node, self._samples, max(AMPLE_ROWS, ROWS_PER_WEIGHT * node.shape[-1]))

    def unclamped(self, node: Node) -> Array:
        return np.concatenate(list(self._spool.read(node)))

    def __getitem__(self, node: Node) -> Array:
        rows = self.unclamped(node)
        return node.op.clamped(rows) if isinstance(node.op, ops.Clamped) else rows


def _unclamped(node: Node) -> Node:
    is_open = ops.clamp_of(node.op) == ops.UNCLAMPED
    return node if is_open else ops.with_clamp(node, *ops.UNCLAMPED)


def finite(values: Array) -> Array:
    """With zeros for what overflowed."""
    return values if np.isfinite(values.sum()) else np.nan_to_num(values, posinf=0, neginf=0)


@dataclass(frozen=True)
class Survey:
    graph: Graph
    rows: Rows
    sensitivity: Sensitivity

    def gains(self, node: Node) -> Array:
        """The outputs' noise for each unit of variance that a cut takes from each channel.

        What is cut is as smooth as the signal, so that its errors add up over the pixels where
        those of rounding cancel. Errors in a layer's weights are like that, and set the factor.
        """
        found = self.sensitivity
        if node not in found.channels:
            return np.zeros(node.shape[-1])
        layer = node
        while layer.inputs and layer not in found.by_output:
            layer = max(layer.inputs, key=lambda x: x in found.channels)
        if layer not in found.by_output:
            return found.channels[node]
        x, weights, _ = layer.inputs
        rows = self.rows[x]
        power = rows.var(axis=0) if x.size > x.shape[3] else np.square(rows).mean(axis=0)
        per_output = power.reshape(-1, weights.shape[3]).sum(axis=1)
        per_output = per_output.repeat(len(weights.value) // len(per_output))
        smooth = found.by_output[layer] / (per_output * np.prod(weights.shape[1:3]) + TINY)
        if layer is node:
            return np.asarray(smooth)
        return np.asarray(
            found.channels[node] * smooth.sum() / (found.channels[layer].sum() + TINY)
        )


def covariance(rows: Array) -> Array:
    centred = rows - rows.mean(axis=0)
    return np.asarray(centred.T @ centred, np.float64) / len(rows)


def regression(given: Array, wanted: Array) -> tuple[Array, Array]:
    """The matrix [wanted, given] and the bias that best give some rows from others."""
    scatter, mean = covariance(given), given.mean(axis=0)
    scatter += np.diag(ridge(given) * np.diag(scatter) + TINY)
    matrix = np.linalg.solve(scatter, (given - mean).T @ wanted / len(given)).T
    return matrix, wanted.mean(axis=0) - matrix @ mean


def ridge(rows: Array) -> float:
    """The share of each variance that is held to be noise. Few rows explain much by chance."""
    return 1e-3 + 0.1 * len(rows.T) / len(rows)
