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
from camshaft.quantize.statistics import FINE_BITS, SampleFeeds, Statistics, bin_values, bins_of
from camshaft.quantize.threads import one_thread

SIGNS = np.array([-1, 1], np.float32)


@dataclass
class Sensitivity:
    """Output noise for each unit of error variance."""

    channels: dict[Node, Array] = field(default_factory=dict)  # in a channel's non-zero values
    # In a layer's weights [out, in], summed over each axis: all of it is as large as the model.
    by_output: dict[Node, Array] = field(default_factory=dict)
    by_input: dict[Node, Array] = field(default_factory=dict)
    clipping: dict[Node, Array] = field(default_factory=dict)  # the noise itself: [end, SHARES]
    relative: dict[Node, Array] = field(default_factory=dict)  # in errors that go with the values

    def weights(self, layer: Node) -> Array:
        """In each weight [out, in], taking what an output and an input add to be independent."""
        outputs = self.by_output[layer]
        return np.outer(outputs / (outputs.sum() or 1), self.by_input[layer])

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
    output_parts: Sequence[Part] = (),
    clipping: bool = True,
) -> Sensitivity:
    """`output_parts` are the parts of the outputs, of which the graph shows only those in a Concat.

    Only choosing ranges and types needs the noise of `clipping`, and that of relative errors.
    """
    parts = _float_parts(graph, statistics)
    observer = Observer(graph, needed_for(statistics))
    random = np.random.default_rng(0)
    found, probes = Sensitivity(), 0
    with_zeros = {node for node, seen in statistics.items() if not seen.rows.all()}
    weights: dict[Node, Array | float] = {x: _weight(statistics[x]) for x in parts}
    count = len(parts)
    for name in dict.fromkeys(part.output for part in output_parts if part.mask is not None):
        own = [part for part in output_parts if part.output == name]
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
                x = values[node]
                live = gradient * (x != 0) if node in with_zeros else gradient
                add(found.channels, node, _column_sums(np.square(live)))
                if clipping:
                    add(found.relative, node, np.square(gradient * x).sum())
                    add(found.clipping, node, _clipping(x, gradient, statistics[node].bounds) ** 2)
                if isinstance(node.op, ops.Conv | ops.ConvTranspose) and node.inputs[0] in values:
                    source = values[node.inputs[0]]
                    # Less its mean, whose effect the bias takes up. A lone row is all signal.
                    if (rows := source.size // source.shape[3]) > 1:
                        source = source - _column_sums(source) / rows
                    squares = np.square(node.op.weight_gradient(source, gradient))
                    add(found.by_output, node, squares.sum(axis=(1, 2, 3)))
                    add(found.by_input, node, _column_sums(squares))
        values.clear()  # or two samples' tensors would be held at once
    for table in (found.channels, found.by_output, found.by_input, found.clipping, found.relative):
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


def _weight(seen: Statistics) -> float:
    values = seen.rows[np.isfinite(seen.rows)].astype(np.float64)
    variance = values.var() or np.square(values).mean() if values.size else 0
    return float(((variance or 1) * seen.size) ** -0.5)


def _column_sums(values: Array) -> Array:
    """By BLAS, as NumPy is slow to sum rows of a few channels."""
    rows = np.reshape(values, (-1, *(np.shape(values)[-1:] or (1,))))
    return np.asarray(np.ones(len(rows), np.float32) @ rows)


def _clipping(x: Array, gradient: Array, bounds: Range) -> Array:
    """gradient . (clipped - x), for each end of the range brought in to each of SHARES."""
    result = np.zeros((2, len(SHARES)))
    slopes = np.zeros(1 << 32 - FINE_BITS, np.float32)
    np.add.at(slopes, bins_of(x), np.ravel(gradient))  # several times faster than bincount
    for side, bound in enumerate(bounds):
        if abs(bound) < 1e-12:
            continue
        outer, inner = bins_of(bound * SHARES[[0, -1]]).tolist()
        bins = np.arange(outer, inner - 1, -1)
        heights = np.minimum(bin_values(bins) / bound, 1)
        last_cut = np.searchsorted(-heights, -SHARES[1:]).clip(1) - 1
        sums = [terms.cumsum()[last_cut] for terms in (slopes[bins], slopes[bins] * heights)]
        result[side, 1:] = bound * (sums[0] * SHARES[1:] - sums[1])
    return np.maximum.accumulate(np.abs(result), axis=1)
