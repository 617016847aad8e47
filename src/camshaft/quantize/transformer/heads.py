"""A basis for each head of attention, in the weights of the layers around it.

For any invertible A and any vectors k0 and v0, and since a row of a softmax P sums to one,

    softmax(q . k) = softmax(A'^-1 q . A (k - k0))         W P v = W A^-1 P A (v - v0) + W v0

A balances the spread of what it multiplies against the spread of what meets that, and spreads both
evenly over the channels. Then it gives all heads one range. v0 is the mean, and k0 also levels the
rows' peaks, as the logits need a range only from a little under the lowest peak.
"""

from collections import defaultdict

import numpy as np

from camshaft.execute.floating import Observer
from camshaft.ir import Array, Graph, Node, remap, trace
from camshaft.passes.weights import reweighted
from camshaft.quantize.statistics import SampleFeeds
from camshaft.quantize.transformer.projections import Mixture, Projection, Scores, products_of

ROWS = 1024  # of each head, over all the samples
DAMPING = 0.01  # of the mean variance: for directions that the samples did not show
LARGEST_FACTOR = 64.0  # between heads


@trace.named_pass("balance heads")
def balance_heads(graph: Graph, samples: SampleFeeds) -> Graph:
    products, layers = list(products_of(graph)), _Layers()
    drawn = _draw(graph, products, samples) if products else {}
    for product in products:
        rows = [np.concatenate(parts, axis=1) for parts in zip(*drawn.pop(product), strict=True)]
        if not all(np.isfinite(x).all() and x.any() for x in rows):
            continue
        if isinstance(product, Scores):
            own, (basis, origin) = product.keys, _for_keys(*rows)
            if product.queries:
                layers.write(product.queries, np.linalg.inv(basis).mT, np.zeros_like(origin))
            else:
                basis = np.broadcast_to(np.eye(basis.shape[1]), basis.shape)
        else:
            columns = [layers.columns(x)[inputs] for x, inputs in product.readers.items()]
            own, (basis, origin) = product.values, _for_values(rows[0], np.dstack(columns).mT)
            for layer, inputs in product.readers.items():
                layers.read(layer, inputs, basis, origin)
        layers.write(own, basis, origin)
        trace.applied("heads", own.layer)
    return remap(graph, lambda x, old: reweighted(x, *layers[old]) if old in layers else x)


class _Layers(dict[Node, tuple[Array, Array]]):
    """Copies of layers' weights and biases, to be changed in place."""

    def __missing__(self, layer: Node) -> tuple[Array, Array]:
        return self.setdefault(layer, (layer.inputs[1].value.copy(), layer.inputs[2].value.copy()))

    def columns(self, layer: Node) -> Array:
        """A view of the weights: [input, output and tap]."""
        return self[layer][0].reshape(-1, layer.inputs[0].shape[3]).T

    def write(self, own: Projection, basis: Array, origin: Array) -> None:
        """Makes each head's x into basis (x - origin)."""
        (weights, bias), channels = self[own.layer], own.channels
        rows = weights.reshape(len(weights), -1)
        rows[channels] = basis.astype(np.float32) @ rows[channels]
        bias[channels] = np.einsum("hij,hj->hi", basis, bias[channels] - origin / own.gain)

    def read(self, layer: Node, inputs: Array, basis: Array, origin: Array) -> None:
        """Undoes that."""
        columns, bias = self.columns(layer), self[layer][1]
        bias += np.tensordot(origin, columns[inputs], 2).reshape(len(bias), -1).sum(axis=1)
        columns[inputs] = np.linalg.inv(basis).mT.astype(np.float32) @ columns[inputs]


def _draw(
    graph: Graph, products: list[Scores | Mixture], samples: SampleFeeds
) -> dict[Scores | Mixture, list[list[Array]]]:
    """For each sample, some rows [head, row, channel] of keys, queries and peaks, or of values."""
    tensors: dict[Scores | Mixture, tuple[Array, list[Node]]] = {
        x: (x.keys.matrices, [x.keys.operand, x.asking, x.peaks])
        if isinstance(x, Scores)
        else (x.values.matrices, [x.values.operand])
        for x in products
    }
    observer = Observer(graph, dict.fromkeys(x for _, nodes in tensors.values() for x in nodes))
    count, found = -(-ROWS // len(samples)), defaultdict(list)

    def drawn(values: Array, matrices: Array, seed: int) -> Array:
        rows = values.reshape(matrices.size, -1)[matrices]
        rows = rows.reshape(len(matrices), -1, values.shape[-1])
        return rows[:, np.random.default_rng(seed).permutation(rows.shape[1])[:count]]

    for seed, values in enumerate(map(observer.run, samples)):
        for product, (matrices, nodes) in tensors.items():
            found[product].append([drawn(values[x], matrices, seed) for x in nodes])
    return found


def _for_values(values: Array, readers: Array) -> tuple[Array, Array]:
    """Each head's A and v0. Both arguments are [head, row, channel]."""
    origin = values.mean(axis=1)
    centred = values - origin[:, None]
    basis = _balancing(_moment(centred), _moment(readers))
    peaks = _peaks(centred @ basis.mT)
    return basis * (_peaks(values).max() / peaks), origin


def _for_keys(keys: Array, queries: Array, peaks: Array) -> tuple[Array, Array]:
    """Each head's A and k0, which is a ridge regression of the peaks on the queries."""
    mean = keys.mean(axis=1, keepdims=True)
    spread, asked = _moment(keys - mean), _moment(queries)
    excess = peaks - queries @ mean.mT
    # A k0 far from the keys widens their range. This is about what that costs the logits.
    price = np.einsum("hij,hij->h", spread, asked)[:, None, None] / keys.shape[2]
    slopes = queries.mT @ (excess - np.median(excess)) / queries.shape[1]
    origin = mean + np.linalg.solve(asked + price * np.linalg.inv(spread), slopes).mT
    basis = _balancing(_moment(keys - origin), asked)
    ratios = _peaks(queries @ np.linalg.inv(basis)) / _peaks((keys - origin) @ basis.mT)
    return basis * np.sqrt(ratios), origin[:, 0]


def _moment(rows: Array) -> Array:
    """The damped second moment of each head's rows."""
    moment = (rows.mT @ rows).astype(np.float64) / rows.shape[1]
    variances = np.einsum("hii->hi", moment)
    variances += DAMPING * variances.mean(axis=1, keepdims=True) + 1e-6 * variances.mean() + 1e-30
    return np.asarray(moment)


def _peaks(rows: Array) -> Array:
    peaks = np.abs(rows).max(axis=(1, 2), keepdims=True)
    return np.asarray(peaks.clip(peaks.max() / LARGEST_FACTOR + 1e-30))


def _balancing(spread: Array, other: Array) -> Array:
    """The A with A spread A' = A'^-1 other A^-1, which makes the product of their traces least."""
    lower = np.linalg.cholesky(spread)
    strengths, directions = np.linalg.eigh(lower.mT @ other @ lower)
    balanced = (directions * strengths[:, None] ** 0.25).mT @ np.linalg.inv(lower)
    return np.asarray(_mixing(spread.shape[1]) @ balanced)


def _mixing(size: int) -> Array:
    """An orthogonal matrix with entries of about one size: Hadamard's, and Hartley's if odd."""
    if size % 2 == 0:
        return np.kron(np.array([[1, 1], [1, -1]]) / 2**0.5, _mixing(size // 2))
    angles = 2 * np.pi * np.outer(*[np.arange(size)] * 2) / size
    return np.asarray((np.cos(angles) + np.sin(angles)) / size**0.5)
