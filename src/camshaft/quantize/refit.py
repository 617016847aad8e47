"""Fitting each layer, in order, to the float model's output from the inputs it will really get.

A layer thereby also makes up for some of the error of the layers before it. A TopK or an ArgMax
picks as it does in the float model, or the layers after it would be fitted to other rows' results.
Before a class token, a layer makes up only for its own error: a fit would serve the usual row, at
the cost of the one that counts.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from camshaft.execute.floating import Observer
from camshaft.execute.native import Native
from camshaft.ir import HALF, Array, Graph, Node, build, ending_in, ops
from camshaft.passes.weights import is_float_conv
from camshaft.quantize.convert import Converted
from camshaft.quantize.moments import (
    LEAST_ROWS,
    Moments,
    by_group,
    kernel_size,
    moments_of,
    patches_at,
    positions,
    rows_for,
)
from camshaft.quantize.rounding import Hessian, round_with_feedback, rounding_order, with_prior
from camshaft.quantize.spool import Spool
from camshaft.quantize.statistics import SampleFeeds
from camshaft.quantize.threads import one_thread
from camshaft.quantize.transformer import before_class_token
from camshaft.quantize.weights import (
    bias_constant,
    channel_scales,
    has_headroom,
    weight_constant,
    with_headroom,
)

Track: TypeAlias = Callable[[Sequence[Node], str, int], Iterable[Node]]
LARGEST_KERNEL = 10_000  # weights; the covariance of a larger one would take gigabytes
COSTLY_KERNEL = 1000


def untracked(nodes: Sequence[Node], *_: object) -> Iterable[Node]:
    return nodes


def refit(
    graph: Graph,
    converted: Converted,
    samples: SampleFeeds,
    *,
    weights: bool,
    track: Track = untracked,
) -> Graph:
    """Corrects every bias and, with `weights`, rounds by the Hessian. `graph` is the float one."""
    return Fitter(graph, samples, converted, weights=weights).fit(converted, track=track)


class Fitter:
    """Fits several quantizations of one float graph, which is run only once.

    Large kernels cost the most, and their weights hardly depend on the activations' width. So while
    their bits are those of the `first` quantization, they keep its weights and get a new bias. At
    other bits they keep its covariance of their inputs.
    """

    def __init__(
        self, graph: Graph, samples: SampleFeeds, first: Converted, *, weights: bool = True
    ) -> None:
        self.graph, self.samples, self.first = graph, samples, first
        rounded = list(quantized_layers(graph, first).values())
        halved = (x for x, form in first.quantized_of.items() if form.element == HALF)
        self._layers = [*rounded, *filter(is_float_conv, halved)]  # a later plan may round those
        self._fitted = {x for x in self._layers if weights and kernel_size(x) <= LARGEST_KERNEL}
        self._costly = {x for x in rounded if x in self._fitted and kernel_size(x) >= COSTLY_KERNEL}
        self._own_error_only = before_class_token(graph)
        self._label = "Rounding weights" if weights else "Correcting biases"
        self._first_weights: dict[Node, Node] = {}
        self._first_xx = Spool()
        self._sums: dict[Node, Node] = {}  # of layers that make up for the other term's error too

    @one_thread()
    def fit(
        self, converted: Converted, sparse: Collection[Node] = (), track: Track = untracked
    ) -> Graph:
        """Gives the converted graph with other weights and biases."""
        if (sparse or converted is not self.first) and self._costly - self._first_weights.keys():
            self.fit(self.first, track=track)
        rough, layers, spool = converted.graph, quantized_layers(self.graph, converted), Spool()
        waiting = Counter(x for node in rough.operations for x in set(node.inputs))
        became = {node: node for node in rough.nodes}
        choices = {converted.quantized_of[x]: x for x in _choices(self.graph)}
        sums = {converted.quantized_of[y]: converted.quantized_of[x] for x, y in self._sums.items()}
        others = {x: next(y for y in total.inputs if y is not x) for total, x in sums.items()}
        order = [y for x in rough.operations if x not in others for y in (sums.get(x), x) if y]
        for node in rough.inputs:
            for value in self._kept.read(node.name):
                spool.append(node, value)
        for old in track(order, self._label, len(order)):
            node = old.on(*(became[x] for x in old.inputs))
            if layer := layers.get(old):
                other = others.get(old)
                added = map(other.element.real, spool.read(other)) if other else ()
                inputs = spool.read(old.inputs[0])
                node = self._fit_layer(node, layer, inputs, layer in sparse, added)
            became[old] = node
            if waiting[old]:
                own = run_alone(node, old, spool, len(self.samples), rough)
                for value in self._kept.read(choices[old]) if old in choices else own:
                    spool.append(old, value)
            for x in set(old.inputs):
                waiting[x] -= 1
                if not waiting[x]:
                    spool.drop(x)
        return ending_in(rough, became)

    @cached_property
    def _kept(self) -> Spool:
        """The inputs by name, the choices, and each layer's or its sum's unclamped pixels."""
        layers = {ops.with_clamp(self._sums.get(x, x), *ops.UNCLAMPED): x for x in self._layers}
        choices = _choices(self.graph)
        spool, observer = Spool(), Observer(self.graph, [*layers, *choices])
        pixels = {node: self._pixels(layer) for node, layer in layers.items()}
        for index, feeds in enumerate(self.samples):
            for node in self.graph.inputs:
                spool.append(node.name, feeds[node.name])
            values = observer.run(feeds)
            for node in choices:
                spool.append(node, values[node])
            for node, layer in layers.items():
                rows = values.pop(node).reshape(-1, node.shape[3])[pixels[node][index]]
                spool.append(layer, rows if layer in self._fitted else rows.mean(0, keepdims=True))
        return spool

    def _pixels(self, layer: Node) -> Array:
        rows = rows_for(kernel_size(layer)) if layer in self._fitted else LEAST_ROWS
        return positions(layer, len(self.samples), rows)

    def _fit_layer(
        self, node: Node, layer: Node, inputs: Iterator[Array], sparse: bool, added: Iterable[Array]
    ) -> Node:
        """`added` is the other term of its sum, if it has one in `_sums`."""
        (x, weights, _), bias = node.inputs, layer.inputs[2].value
        fits, first = layer in self._fitted, self._first_weights.get(layer)
        same = first and first.element.width == weights.element.width and not sparse
        if first and same and has_headroom(first.element, bias, x.element, node.element):
            weights, fits = first, False
        trust = self._trust(layer)
        start = layer.inputs[1].value if fits or trust < 1 else weights.real
        wanted = np.concatenate(list(self._kept.read(layer))) - bias
        pixels = self._pixels(layer)
        for index, term in enumerate(added):
            rows = wanted.reshape(*pixels.shape, -1)[index]
            rows -= term.reshape(-1, node.shape[3])[pixels[index]]
        patches = patches_at(node, inputs, pixels)
        known_xx = self._known_xx(node, layer, patches) if fits else None
        moments = moments_of(node, start, patches, wanted, known_xx, covariances=fits)
        moments = replace(moments, e=trust * moments.e, xe=trust * moments.xe)
        if fits:
            weights = self._fit_weights(node, layer, moments, sparse)
        if layer in self._costly and not first:
            self._first_weights[layer] = weights
            self._first_xx.append(layer, moments.xx)
        drift = moments.x[:, None] @ by_group(node, weights.real - start)
        # The mean of a few rows is mostly chance.
        correction = (moments.e * moments.rows / (moments.rows + 8) - drift[:, 0]).ravel()
        return node.on(x, weights, bias_constant(bias + correction, x.element, weights.element))

    def _trust(self, layer: Node) -> float:
        """The share that it takes of the correction for the layers before it."""
        return float(layer not in self._own_error_only)

    def _known_xx(self, node: Node, layer: Node, patches: Array) -> Array | None:
        """The scatter of its patches, if there is a quicker way to it than `moments_of`."""
        return next(self._first_xx.read(layer), None)

    def _fit_weights(self, node: Node, layer: Node, moments: Moments, sparse: bool) -> Node:
        start, weighed = layer.inputs[1].value, self._weighed(layer, moments)
        variances = np.diagonal(weighed.xx, axis1=1, axis2=2).clip(0)
        order = rounding_order(variances.sum(axis=0), sparse)
        hessian = _hessian(node, moments, order)
        ideal = by_group(node, start)[:, order] + hessian.solve(moments.xe[:, order])
        if weighed is not moments:
            hessian = _hessian(node, weighed, order)
        steps, scales = self._rounded(node, layer, ideal, hessian, sparse)
        steps = steps[:, np.argsort(order)].swapaxes(1, 2).reshape(start.shape)
        return weight_constant(steps, scales, node.inputs[1].element.width)

    def _weighed(self, layer: Node, moments: Moments) -> Moments:
        """Those by which its rounding errors are judged."""
        return moments

    def _rounded(
        self, node: Node, layer: Node, ideal: Array, hessian: Hessian, sparse: bool
    ) -> tuple[Array, Array]:
        """The integers for weights [groups, in, out], and each channel's scale."""
        scales = scales_for(node, ideal, layer.inputs[2].value, hessian)
        steps, bits = ideal / scales.reshape(len(ideal), 1, -1), node.inputs[1].element.width
        return round_with_feedback(steps, hessian, bits, sparse), scales


def _hessian(node: Node, moments: Moments, order: Array) -> Hessian:
    depth, scale = node.inputs[1].shape[3], node.inputs[0].element.tensor_scale
    covariance = with_prior(moments.xx, moments.rows, depth, scale)
    return Hessian(covariance.take(order, 1).take(order, 2))


def scales_for(node: Node, weights: Array, bias: Array, hessian: Hessian) -> Array:
    """Each channel's scale, for rounding weights [groups, in, out] to nearest."""
    rows = weights.swapaxes(1, 2).reshape(-1, weights.shape[1])
    importance = np.repeat(np.diagonal(hessian.matrix, axis1=1, axis2=2), weights.shape[2], axis=0)
    scales = channel_scales(rows, node.inputs[1].element.width, importance)
    return with_headroom(scales, rows, bias, node.inputs[0].element, node.element)


def quantized_layers(graph: Graph, converted: Converted) -> dict[Node, Node]:
    """Each quantized layer, with the float one that it was."""
    layers = {converted.quantized_of[x]: x for x in graph.nodes if is_float_conv(x)}
    used = converted.graph.readers
    single = (form for form in layers if isinstance(form.op, ops.Conv | ops.ConvTranspose))
    return {form: layers[form] for form in single if form in used and form.element.quantized}


def _choices(graph: Graph) -> list[Node]:
    """The indices that come of comparing values."""
    ranking = (x for x in graph.operations if isinstance(x.op, ops.TopK | ops.ArgMax))
    return [x for x in ranking if x.element.dtype.kind == "i" and graph.readers[x]]


def run_alone(node: Node, old: Node, spool: Spool, samples: int, graph: Graph) -> Iterator[Array]:
    """One node's output for each sample."""
    fed = {
        x: build.placeholder(str(i), x.shape, x.element)
        for i, x in enumerate(old.inputs)
        if not x.constant
    }
    alone = node.on(*(fed.get(x, new) for x, new in zip(old.inputs, node.inputs, strict=True)))
    runner = Native(Graph(tuple(fed.values()), {"y": alone}, graph.rounding))
    streams = {placeholder.name: spool.read(x) for x, placeholder in fed.items()}
    for _ in range(samples):
        yield runner.run({name: next(stream) for name, stream in streams.items()})["y"]
