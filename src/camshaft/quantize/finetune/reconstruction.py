"""Rounding and pruning the weights again, for the model's outputs and from many more samples.

A gradient step cannot better weights that were rounded by the Hessian. Their errors cancel, so one
that moves alone undoes that, and the moves that gain are of many at once. Here all the layers are
fitted again in order, with errors that cancel over a layer's channels as well as within each.
"""

import io
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from camshaft import cache
from camshaft.data.grain import with_grain
from camshaft.ir import Array, Graph, Node, build, ops, quantized, remap
from camshaft.quantize.convert import Converted
from camshaft.quantize.finetune.checkpoint import fingerprint
from camshaft.quantize.finetune.curvature import Curvature
from camshaft.quantize.finetune.scatter import has_fast_scatter, scatter_of
from camshaft.quantize.finetune.views import Feeds, ImageInput, Track, untracked, view
from camshaft.quantize.moments import Moments, kernel_size, positions, rows_for
from camshaft.quantize.refit import LARGEST_KERNEL, Fitter, quantized_layers, scales_for
from camshaft.quantize.rounding import (
    Hessian,
    channel_blocks,
    round_at_best_scale,
    round_with_feedback,
)
from camshaft.quantize.weights import to_steps, with_headroom

# Chance adds about a share of weights / rows of all the error so far, which is many layers' own.
ROWS_PER_WEIGHT, ROWS_BYTES = 64, 1 << 32
TRIED_WEIGHTS, MOST_TRIES = 8192, 48  # for each channel; scales
SCALE_FACTORS = 0.95, 1.35  # mostly upwards, as clipping harms the outputs more than the layer
SPOOLED_BYTES, LEAST_VIEWS = 1 << 33, 32
GRADIENT_SHARE = 0.9  # of the Hessian for rounding, where there are gradients enough
# Where a model pools a view to one vector, a fit to few views learns those views' own errors. With
# this many weights for each view, half of a layer's correction for the layers before it is taken.
WEIGHTS_PER_VIEW = 4
NAMESPACE = "weights"


@dataclass(frozen=True)
class Views:
    """The samples as they are and, past their number, other views of them."""

    samples: Feeds
    image: ImageInput | None
    count: int
    grainy: bool = False

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, position: int) -> Mapping[str, Array]:
        feeds = view(self.samples, self.image if position >= len(self.samples) else None, position)
        return with_grain(feeds, position) if self.grainy else feeds


def view_count(graph: Graph, samples: Feeds, image: ImageInput | None, wanted: int) -> int:
    """As many views as are wanted, if their tensors fit in the temporary files."""
    sample_bytes = 2 * (sum(x.nbytes for x in graph.inputs) + max(x.size for x in graph.operations))
    room = max(SPOOLED_BYTES // sample_bytes, LEAST_VIEWS)
    return min(max(len(samples), wanted if image else 0), room)


def reconstruct(
    floats: Graph,
    converted: Converted,
    sparse: Collection[Node],
    views: Views,
    held_out: Feeds,
    track: Track = untracked,
) -> Graph:
    """`converted` with new weights. Each layer's are cached, so a run resumes at the next."""
    settings = len(views), views.image, views.grainy, [x in sparse for x in floats.operations]
    graphs, sets = (floats, converted.graph), (views.samples, held_out)
    key = cache.code_hash(), fingerprint(graphs, sets, settings)
    if finished := _finished(floats, converted, key):
        return finished
    layers = quantized_layers(floats, converted).items()
    coarse = [x for y, x in layers if x in sparse or _is_narrow(y)]
    fitted = [x for x in coarse if kernel_size(x) <= LARGEST_KERNEL]
    curvature = Curvature(floats, fitted, views, held_out, track)
    fitter = _Refitter(floats, _Tracked(views, track), converted, curvature, key)
    return fitter.fit(converted, sparse, track)


@dataclass(frozen=True)
class _Tracked:
    views: Views
    track: Track

    def __len__(self) -> int:
        return len(self.views)

    def __iter__(self) -> Iterator[Mapping[str, Array]]:
        places = self.track(range(len(self)), "Running the float model", len(self))
        return (self.views[place] for place in places)


class _Refitter(Fitter):
    def __init__(
        self,
        graph: Graph,
        views: _Tracked,
        converted: Converted,
        curvature: Curvature,
        key: object,
    ) -> None:
        super().__init__(graph, views, converted)
        self._curvature, self._key = curvature, key
        self._costly, self._label = set(), "Reconstructing layers"  # there is only one fit
        weights = sum(x.inputs[1].size for x in self._fitted)
        self._rows_per_weight = min(ROWS_PER_WEIGHT, ROWS_BYTES // max(4 * weights, 1))
        self._sums = residual_sums(graph, converted, self._fitted - set(self._own_error_only))

    def _pixels(self, layer: Node) -> Array:
        if layer not in self._fitted:
            return super()._pixels(layer)
        rows = max(rows_for(kernel_size(layer)), self._rows_per_weight * kernel_size(layer))
        return positions(layer, len(self.samples), rows)

    def _fit_layer(
        self, node: Node, layer: Node, inputs: Iterator[Array], sparse: bool, added: Iterable[Array]
    ) -> Node:
        key = self._key, self.graph.operations.index(layer)
        if (content := cache.read(key, NAMESPACE)) is None:
            fitted = super()._fit_layer(node, layer, inputs, sparse, added).inputs[1:]
            arrays = (part for x in fitted for part in (x.value, x.element.scales()))
            np.savez(file := io.BytesIO(), *arrays, allow_pickle=False)
            cache.write(key, content := file.getvalue(), NAMESPACE)
        return _restored(node, content)

    def _known_xx(self, node: Node, layer: Node, patches: Array) -> Array | None:
        dense = node.inputs[0].shape[3] == node.inputs[1].shape[3]
        if not dense or not has_fast_scatter(patches):
            return None
        scale = node.inputs[0].element.scales()
        return np.asarray(scatter_of(patches).astype(np.float32)[None] * scale**2)

    def _trust(self, layer: Node) -> float:
        pools = all(x.size == max(x.shape, default=1) for x in self.graph.outputs.values())
        doubt = kernel_size(layer) / (WEIGHTS_PER_VIEW * len(self.samples)) if pools else 0
        return super()._trust(layer) / (1 + doubt)

    def _weighed(self, layer: Node, moments: Moments) -> Moments:
        if (scatter := self._curvature.by_input(layer, moments.x)) is None:
            return moments
        rows = self._curvature.sums * layer.shape[3] / len(scatter)
        share = GRADIENT_SHARE * rows / (rows + kernel_size(layer))
        own, plain = (np.einsum("gii->g", x)[:, None, None] for x in (scatter, moments.xx))
        scatter *= share * plain / np.where(own > 0, own, 1)
        scatter += (1 - share) * moments.xx
        # A few pixels make most of a gradient, so its rows tell less, and need more of the prior.
        worth = np.clip(rows / 2, (1 - share) * moments.rows, moments.rows)
        return replace(moments, xx=scatter, rows=ceil(worth))

    def _rounded(
        self, node: Node, layer: Node, ideal: Array, hessian: Hessian, sparse: bool
    ) -> tuple[Array, Array]:
        bias, by_output = layer.inputs[2].value, self._curvature.by_output(layer)
        if by_output is None or len(ideal) > 1:  # other groups read other inputs
            return _searched(node, ideal, bias, hessian, sparse)
        steps, scales = np.empty_like(ideal), np.empty(len(bias), np.float32)
        for block, left, shares in channel_blocks(by_output, ideal[0].std(axis=0)):
            wanted = ideal[..., block]
            steps[..., block], scales[block] = _searched(node, wanted, bias[block], hessian, sparse)
            ideal[..., left] += (wanted - steps[..., block] * scales[block]) @ shares
        return steps, scales


def residual_sums(
    floats: Graph, converted: Converted, layers: Collection[Node]
) -> dict[Node, Node]:
    """The layers that end a residual block, each with its sum. Of two, it is the larger kernel."""
    form, ends = converted.quantized_of, {*floats.outputs.values()}

    def only_feeds(x: Node, total: Node) -> bool:
        alone = floats.readers[x] == (total,) and x not in ends
        return alone and form[x] in form[total].inputs and ops.clamp_of(x.op) == ops.UNCLAMPED

    found: dict[Node, Node] = {}
    for total in floats.operations:
        terms = {x for x in form[total].inputs if x.shape == total.shape and not x.constant}
        if ops.applies(total.op, "add") and len(terms) == 2:
            own = [x for x in total.inputs if x in layers and only_feeds(x, total)]
            found |= {max(own, key=kernel_size): total} if own else {}
    return found


def _searched(
    node: Node, weights: Array, bias: Array, hessian: Hessian, sparse: bool
) -> tuple[Array, Array]:
    """The integers and scales for weights [groups, in, out], from as many tries as is cheap."""
    bits, start = node.inputs[1].element.width, scales_for(node, weights, bias, hessian)
    if not _is_narrow(node):
        steps = weights / start.reshape(len(weights), 1, -1)
        return round_with_feedback(steps, hessian, bits, sparse), start
    tries = min(max(TRIED_WEIGHTS // weights.shape[1], 2), MOST_TRIES)
    factors = np.linspace(*SCALE_FACTORS, 2 * tries + 1, dtype=np.float32)[1::2]
    steps, scales = round_at_best_scale(weights, factors[:, None] * start, hessian, bits, sparse)
    rows = (steps * scales).swapaxes(1, 2).reshape(-1, weights.shape[1])
    safe = with_headroom(scales.ravel(), rows, bias, node.inputs[0].element, node.element)
    return to_steps(steps * scales / safe.reshape(scales.shape), bits), safe


def _finished(floats: Graph, converted: Converted, key: object) -> Graph | None:
    """The result, if every layer is in the cache. No sample need then be run."""
    places = {x: place for place, x in enumerate(floats.operations)}
    layers = quantized_layers(floats, converted).items()
    kept = {x: content for x, y in layers if (content := cache.read((key, places[y]), NAMESPACE))}
    if len(kept) < len(layers):
        return None
    return remap(converted.graph, lambda x, old: _restored(x, kept[old]) if old in kept else x)


def _restored(node: Node, content: bytes) -> Node:
    with np.load(io.BytesIO(content)) as saved:
        weights, weight_scales, bias, bias_scales = saved.values()
    element = quantized("int8", weight_scales, bits=node.inputs[1].element.width)
    return node.on(
        node.inputs[0],
        build.constant(weights, element),
        build.constant(bias, quantized("int32", bias_scales)),
    )


def _is_narrow(layer: Node) -> bool:
    return layer.inputs[1].element.width < 8
