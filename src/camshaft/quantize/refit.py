"""Fitting each layer, in order, to the float model's output from the inputs it will really get.

A layer thereby also makes up for some of the error of the layers before it.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from camshaft.execute.floating import Observer
from camshaft.execute.native import Native
from camshaft.ir import Array, Graph, Node, build, ending_in, ops
from camshaft.passes.weights import is_float_conv
from camshaft.quantize import weights as quantized_weights
from camshaft.quantize.convert import Converted
from camshaft.quantize.rounding import round_with_feedback, rounding_order, with_prior
from camshaft.quantize.spool import Spool
from camshaft.quantize.statistics import SampleFeeds
from camshaft.quantize.threads import one_thread

LEAST_ROWS, ROWS_PER_WEIGHT = 16384, 12
LARGEST_KERNEL = 10_000  # weights; the covariance of a larger one would take gigabytes
THREADED_KERNEL = 1000
BATCH_VALUES = 1 << 23


@dataclass(frozen=True)
class Moments:
    """Of a layer's input patches x [groups, in] and its errors e [groups, out], per group."""

    rows: int
    x: Array
    e: Array
    xx: Array  # covariances; empty where only the bias is fitted
    xe: Array


def refit(
    graph: Graph,
    converted: Converted,
    samples: SampleFeeds,
    *,
    weights: bool,
    sparse: Collection[Node] = (),
    track: Callable[[Sequence[Node], str, int], Iterable[Node]] = lambda nodes, *_: nodes,
) -> Graph:
    """Corrects every bias and, with `weights`, rounds by the Hessian. `graph` is the float one."""
    rough = converted.graph
    layers = {converted.quantized_of[x]: x for x in graph.nodes if is_float_conv(x)}
    layers = {
        form: x for form, x in layers.items() if form in rough.readers and form.element.quantized
    }
    unclamped = {
        replace(x, op=replace(x.op, clamp=ops.UNCLAMPED)): x
        for x in layers.values()
        if isinstance(x.op, ops.Clamped)
    }
    label = "Rounding weights" if weights else "Correcting biases"
    waiting = Counter(x for node in rough.operations for x in set(node.inputs))
    became = {node: node for node in rough.nodes}
    with TemporaryDirectory(prefix="camshaft-") as folder:
        spool, observer = Spool(Path(folder)), Observer(graph, unclamped)
        for index, feeds in enumerate(samples):
            for node in rough.inputs:
                spool.append(node, feeds[node.name])
            for node, value in observer.run(feeds).items():
                rows = _positions(node, index, len(samples))
                spool.append(("wanted", unclamped[node]), value.reshape(-1, node.shape[3])[rows])
        for old in track(rough.operations, label, len(rough.operations)):
            node = old.on(*(became[x] for x in old.inputs))
            if layer := layers.get(old):
                pairs = zip(spool.read(old.inputs[0]), spool.read(("wanted", layer)), strict=True)
                fits = weights and layer.inputs[1].size <= LARGEST_KERNEL * layer.shape[3]
                start = layer.inputs[1].value if fits else _real(node.inputs[1])
                bias, large = layer.inputs[2].value, fits and start[0].size >= THREADED_KERNEL
                with nullcontext() if large else one_thread():
                    moments = _moments(node, start, bias, pairs, len(samples), fits)
                    node = _fit(node, start, bias, moments, layer in sparse)
                spool.drop(("wanted", layer))
            became[old] = node
            if waiting[old]:
                for value in _run(node, old, spool, len(samples), rough):
                    spool.append(old, value)
            for x in set(old.inputs):
                waiting[x] -= 1
                if not waiting[x] and not x.constant:
                    spool.drop(x)
    return ending_in(rough, became)


def _real(constant: Node) -> Array:
    return constant.element.real(constant.value)


def _run(node: Node, old: Node, spool: Spool, samples: int, graph: Graph) -> Iterator[Array]:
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


def _positions(node: Node, sample: int, samples: int) -> Array:
    """The output pixels of one sample on which a layer is fitted."""
    pixels = node.size // node.shape[3]
    wanted = max(LEAST_ROWS, ROWS_PER_WEIGHT * node.inputs[1].size // node.shape[3])
    return np.random.default_rng(sample).choice(
        pixels, min(-(-wanted // samples), pixels), replace=False
    )


def _patches(node: Node, x: Array, positions: Array) -> Array:
    """The real values that the kernel meets at those pixels: [pixels, taps, channels]."""
    assert isinstance(node.op, ops.Conv | ops.ConvTranspose)
    window, element = node.op.window, node.inputs[0].element
    image, *places = np.unravel_index(positions, node.shape[:3])
    indices, inside = [], []
    for axis, place in enumerate(places):
        taps = np.arange(window.kernel[axis]) * window.dilation[axis] - window.pads[axis]
        if isinstance(node.op, ops.Conv):
            index, between = place[:, None] * window.stride[axis] + taps, np.array(0)
        else:
            index, between = np.divmod(place[:, None] - taps, window.stride[axis])
        indices.append(index.clip(0, x.shape[axis + 1] - 1))
        inside.append((index == indices[-1]) & (between == 0))
    patches = x[image[:, None, None], indices[0][:, :, None], indices[1][:, None, :]]
    patches[~(inside[0][:, :, None] & inside[1][:, None, :])] = element.zero
    return element.real(patches).reshape(len(positions), -1, x.shape[3])


def _by_group(node: Node, weights: Array) -> Array:
    """Weights as [groups, in, out]."""
    groups = node.inputs[0].shape[3] // weights.shape[3]
    return weights.reshape(groups, len(weights) // groups, -1).swapaxes(1, 2)


def _moments(
    node: Node,
    weights: Array,
    bias: Array,
    pairs: Iterator[tuple[Array, Array]],
    samples: int,
    covariances: bool,
) -> Moments:
    matrix = _by_group(node, weights)
    groups, inputs, outputs = matrix.shape
    width = inputs if covariances else 0
    x_sum, e_sum = np.zeros((groups, inputs)), np.zeros((groups, outputs))
    xx, xe = (
        np.zeros((groups, width, width), np.float32),
        np.zeros((groups, width, outputs), np.float32),
    )
    taken = ((_patches(node, x, _positions(node, i, samples)), y) for i, (x, y) in enumerate(pairs))
    batch = max(BATCH_VALUES // (len(_positions(node, 0, samples)) * groups * inputs), 1)
    rows, origin = 0, np.zeros((groups, inputs), np.float32)
    while chunk := list(islice(taken, batch)):
        patches, wanted = (np.concatenate(part) for part in zip(*chunk, strict=True))
        x = patches.reshape(*patches.shape[:2], groups, -1).transpose(2, 0, 1, 3)
        x = x.reshape(groups, len(patches), inputs)
        e = (wanted - bias).reshape(-1, groups, outputs).swapaxes(0, 1) - x @ matrix
        e = np.nan_to_num(e, posinf=0, neginf=0)
        # float32 would lose a small variance beside a large mean.
        origin = origin if rows else x.mean(axis=1)
        x -= origin[:, None]
        rows += len(patches)
        x_sum += x.sum(axis=1)
        e_sum += e.sum(axis=1)
        if covariances:
            xx += x.swapaxes(1, 2) @ x
            xe += x.swapaxes(1, 2) @ e
    x_mean, e_mean = (x_sum / rows).astype(np.float32), (e_sum / rows).astype(np.float32)
    xx -= rows * x_mean[:, :width, None] * x_mean[:, None, :width]
    xe -= rows * x_mean[:, :width, None] * e_mean[:, None]
    return Moments(rows, x_mean + origin, e_mean, xx, xe)


def _fit(node: Node, start: Array, bias: Array, moments: Moments, sparse: bool) -> Node:
    x, weights, _ = node.inputs
    if moments.xx.size:
        weights = _fit_weights(node, start, bias, moments, sparse)
    drift = moments.x[:, None] @ _by_group(node, _real(weights) - start)
    # The mean of a few rows is mostly chance.
    correction = (moments.e * moments.rows / (moments.rows + 8) - drift[:, 0]).ravel()
    return node.on(
        x, weights, quantized_weights.bias_constant(bias + correction, x.element, weights.element)
    )


def _fit_weights(node: Node, start: Array, bias: Array, moments: Moments, sparse: bool) -> Node:
    from scipy.linalg import cho_solve

    x, bits = node.inputs[0].element, node.inputs[1].element.width
    groups, inputs, outputs = moments.xe.shape
    variances = np.diagonal(moments.xx, axis1=1, axis2=2).clip(0)
    order = rounding_order(variances.sum(axis=0), sparse)
    covariance = with_prior(moments.xx, moments.rows, start.shape[3], x.step)
    covariance = covariance[:, order[:, None], order]
    cholesky = np.linalg.cholesky(covariance)
    shift = [
        cho_solve((lower, True), xe[order], check_finite=False)
        for lower, xe in zip(cholesky, moments.xe, strict=True)
    ]
    ideal = _by_group(node, start)[:, order] + np.array(shift)

    rows = ideal.swapaxes(1, 2).reshape(groups * outputs, inputs)
    importance = np.repeat(np.diagonal(covariance, axis1=1, axis2=2), outputs, axis=0)
    scales = quantized_weights.channel_scales(rows, bits, importance)
    scales = quantized_weights.with_headroom(scales, rows, bias, x, node.element)
    steps = round_with_feedback(ideal / scales.reshape(groups, 1, outputs), cholesky, bits, sparse)
    steps = steps[:, np.argsort(order)].swapaxes(1, 2).reshape(start.shape)
    return quantized_weights.weight_constant(steps, scales, bits)
