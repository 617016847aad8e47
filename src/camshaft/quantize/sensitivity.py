"""How much each tensor's and each layer's errors matter to the outputs. It needs no labels.

For a random v of +-1 on the outputs, the mean of (v . J e)^2 is |J e|^2: the energy that an error
e leaves on them. One backward pass gives v . J for every tensor at once. Each part of each output
is weighed by its own variance, so that noise is a share of the signal, averaged over the parts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from camshaft.execute.floating import Observer
from camshaft.execute.parts import Part
from camshaft.ir import Array, Graph, Node, ops
from camshaft.passes import output_parts, output_spans
from camshaft.quantize.gradients import backpropagate, needed_for
from camshaft.quantize.ranges import SHARES, Range
from camshaft.quantize.statistics import SampleFeeds, Statistics
from camshaft.quantize.threads import one_thread

SIGNS = np.array([-1, 1], np.float32)


@dataclass
class Sensitivity:
    """Output noise for each unit of error variance."""

    channels: dict[Node, Array] = field(default_factory=dict)  # in a channel's non-zero values
    weights: dict[Node, Array] = field(default_factory=dict)  # in a layer's weights [out, in]
    clipping: dict[Node, Array] = field(default_factory=dict)  # the noise itself: [end, SHARES]

    def clipping_noise(self, node: Node, bounds: Range, ends: Range) -> float:
        """Measured, since clipping errors all point one way and so add up downstream.

        Between the measured ends it is the error that grows evenly, not its square.
        """
        return sum(
            float(np.interp(-end / bound, -SHARES, np.sqrt(noise)) ** 2)
            for noise, bound, end in zip(self.clipping.get(node, ()), bounds, ends, strict=False)
            if bound
        )


@one_thread()
def measure(
    graph: Graph,
    statistics: Mapping[Node, Statistics],
    samples: SampleFeeds,
    repeats: int = 1,
    judged: Sequence[Part] = (),
) -> Sensitivity:
    """`judged` are the parts of the outputs, of which the graph shows only those in a Concat."""
    parts = _float_parts(graph, statistics)
    observer = Observer(graph, needed_for(statistics))
    random = np.random.default_rng(0)
    found, probes = Sensitivity(), 0
    variances: dict[Node, list[Array]] = {part: [] for part in parts}
    for values in map(Observer(graph, parts).run, samples):
        for part in parts:
            variances[part].append(
                np.nan_to_num(np.array([values[part].mean(), values[part].var()]))
            )
    weights: dict[Node, Array | float] = {x: _weight(np.array(variances[x]), x.size) for x in parts}
    count = len(parts)
    for name in dict.fromkeys(part.output for part in judged if part.mask is not None):
        own = [part for part in judged if part.output == name]
        found_apart = _unlike_weights(graph.outputs[name], own)
        weights |= {port: weight for port, weight in found_apart.items() if port in weights}
        count += len(own) - len(found_apart.keys() & weights.keys())

    def add(table: dict[Node, Array], node: Node, value: Array) -> None:
        table[node] = table.get(node, 0) + value.astype(np.float64)

    for values in map(observer.run, samples):
        for _ in range(repeats):
            seeds = {
                part: random.choice(SIGNS, part.shape) * np.float32(weight * count**-0.5)
                for part, weight in weights.items()
            }
            probes += 1
            for node, gradient in backpropagate(graph, values, seeds):
                if node not in statistics:  # a float that depends on no input
                    continue
                x, channels = values[node], statistics[node].low.shape[1]
                live = (gradient * (x != 0)).reshape(-1, channels)
                add(found.channels, node, np.einsum("rc,rc->c", live, live))
                add(found.clipping, node, _clipping(x, gradient, statistics[node].bounds) ** 2)
                if isinstance(node.op, ops.Conv | ops.ConvTranspose) and node.inputs[0] in values:
                    source = values[node.inputs[0]]
                    # Less its mean, whose effect the bias takes up. A lone row is all signal.
                    centred = source - source.mean((0, 1, 2)) * (source.size > source.shape[3])
                    squares = node.op.weight_gradient(centred, gradient) ** 2
                    add(found.weights, node, squares.sum(axis=(1, 2)))
    for table in (found.channels, found.weights, found.clipping):
        for node in table:
            table[node] = np.nan_to_num(table[node] / probes, posinf=0)
    return found


def _float_parts(graph: Graph, statistics: Mapping[Node, Statistics]) -> list[Node]:
    """The outputs' parts. For one that is not a float, such as an index, what it was made from."""
    parts = [part for output in graph.outputs.values() for part in output_parts(output)[1]]
    for part in parts:
        if part not in statistics:
            parts += [x for x in part.inputs if x not in parts]
    return [part for part in dict.fromkeys(parts) if part in statistics]


def _unlike_weights(output: Node, parts: list[Part]) -> dict[Node, Array]:
    """For each port of an output, a weight for each value."""
    masks = [part.where(output.shape) for part in parts]
    each = [(part.variance * mask.sum()) ** -0.5 for part, mask in zip(parts, masks, strict=True)]
    weights = np.select(masks, each)
    return {port: Part("", span).of(weights) for port, span in output_spans(output)}


def _weight(moments: Array, values: int) -> float:
    variance = moments[:, 0].var() + moments[:, 1].mean()
    return float(((variance or (moments[:, 0] ** 2).mean() or 1) * values) ** -0.5)


def _clipping(x: Array, gradient: Array, bounds: Range) -> Array:
    """gradient . (clipped - x), for each end of the range brought in to each of SHARES."""
    result = np.zeros((2, len(SHARES)))
    shares = SHARES[SHARES > 1 / 9]
    for side, bound in enumerate(bounds):
        if abs(bound) < 1e-12:
            continue
        tail = np.flatnonzero(x > bound * shares[-1] if side else x < bound * shares[-1])
        heights, slopes = np.minimum(x.ravel()[tail] / np.float32(bound), 1), gradient.ravel()[tail]
        first_cut = (np.log(heights) / np.float32(np.log(shares[1]))).astype(np.intp) + 1
        sums = [
            np.bincount(first_cut, terms, len(shares))[: len(shares)].cumsum()
            for terms in (slopes, slopes * heights)
        ]
        result[side, : len(shares)] = bound * (sums[0] * shares - sums[1])
    return np.maximum.accumulate(np.abs(result), axis=1)
