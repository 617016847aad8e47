"""Rounding and pruning the weights again, for the model's outputs and from many more samples.

A gradient step cannot better weights that were rounded by the Hessian. Their errors cancel, so one
that moves alone undoes that, and the moves that gain are of many at once. Here all the layers are
fitted again in order, with errors that cancel over a layer's channels as well as within each.
"""

import io
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from camshaft import cache
from camshaft.data.grain import with_grain
from camshaft.ir import Array, Graph, Node, build, ops, quantized
from camshaft.quantize.convert import Converted
from camshaft.quantize.finetune.checkpoint import fingerprint
from camshaft.quantize.finetune.curvature import output_hessians
from camshaft.quantize.finetune.distance import paired_nodes
from camshaft.quantize.finetune.review import Review
from camshaft.quantize.finetune.views import Feeds, ImageInput, Track, batches, untracked, view
from camshaft.quantize.moments import kernel_size, positions, rows_for
from camshaft.quantize.refit import Fitter

ROWS_PER_WEIGHT = 32  # chance then adds 3% to a layer's error
SPOOLED_BYTES, LEAST_VIEWS = 1 << 32, 32
CURVATURE_VIEWS = 512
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
    untrained: Review,
    views: Views,
    track: Track = untracked,
) -> Graph:
    """`converted` with new weights. Each layer's are cached, so a run resumes at the next."""
    student = untrained.student
    pairs = paired_nodes(floats, student.graph, ops.Conv, ops.ConvTranspose)
    coarse = {y: x for x, y in pairs if y.element.quantized and (x in sparse or _is_narrow(y))}
    few = Views(views.samples, views.image, min(len(views), CURVATURE_VIEWS), views.grainy)
    stacks = track(
        batches(few, untrained.batch), "Weighing errors", -(-len(few) // untrained.batch)
    )
    by_output = output_hessians(student, coarse, untrained.outputs, stacks)
    settings = len(views), views.image, views.grainy, [x in sparse for x in floats.operations]
    graphs, sets = (floats, converted.graph, student.graph), (views.samples, untrained.held_out)
    key = cache.code_hash(), fingerprint(graphs, sets, settings)
    by_layer = {coarse[y]: matrix for y, matrix in by_output.items()}
    fitter = _Refitter(floats, _Tracked(views, track), converted, by_layer, key)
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
        by_output: Mapping[Node, Array],
        key: object,
    ) -> None:
        super().__init__(graph, views, converted)
        self._by_output, self._key = dict(by_output), key
        self._costly, self._label = set(), "Reconstructing layers"  # there is only one fit

    def _pixels(self, layer: Node) -> Array:
        if layer not in self._fitted:
            return super()._pixels(layer)
        weights = kernel_size(layer)
        return positions(
            layer, len(self.samples), max(rows_for(weights), ROWS_PER_WEIGHT * weights)
        )

    def _fit_layer(self, node: Node, layer: Node, inputs: Iterator[Array], sparse: bool) -> Node:
        key = self._key, self.graph.operations.index(layer)
        if (content := cache.read(key, NAMESPACE)) is None:
            fitted = super()._fit_layer(node, layer, inputs, sparse).inputs[1:]
            arrays = (part for x in fitted for part in (x.value, x.element.scales()))
            np.savez(file := io.BytesIO(), *arrays, allow_pickle=False)
            cache.write(key, content := file.getvalue(), NAMESPACE)
        with np.load(io.BytesIO(content)) as saved:
            weights, weight_scales, bias, bias_scales = saved.values()
        return node.on(
            node.inputs[0],
            build.constant(
                weights, quantized("int8", weight_scales, bits=node.inputs[1].element.width)
            ),
            build.constant(bias, quantized("int32", bias_scales)),
        )


def _is_narrow(layer: Node) -> bool:
    return layer.inputs[1].element.width < 8
