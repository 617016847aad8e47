"""The means and covariances of what a layer reads and of its errors, at a draw of its pixels."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from camshaft.ir import Array, Graph, Node, ops

# Chance adds about a share of weights / rows to a kernel's error, and a row costs weights^2.
LEAST_ROWS, AMPLE_ROWS = 4096, 12288
ROWS_PER_WEIGHT, AMPLE_ROWS_PER_WEIGHT = 4, 128
BATCH_VALUES, CACHED_ROWS = 1 << 24, 64


@dataclass(frozen=True)
class Moments:
    """Of a layer's input patches x [groups, in] and its errors e [groups, out], per group."""

    rows: int
    x: Array
    e: Array
    xx: Array  # sums of products about the means; empty where only the bias is fitted
    xe: Array


def kernel_size(layer: Node) -> int:
    return layer.inputs[1].size // layer.shape[3]


def rows_for(weights: int) -> int:
    """How many output pixels a kernel of so many weights is fitted on."""
    ample = min(AMPLE_ROWS_PER_WEIGHT * weights, AMPLE_ROWS)
    return max(LEAST_ROWS, ample, ROWS_PER_WEIGHT * weights)


def samples_for(graph: Graph) -> int:
    """How many samples give every layer its rows."""
    layers = (x for x in graph.operations if isinstance(x.op, ops.Conv | ops.ConvTranspose))
    return max((rows_for(kernel_size(x)) * x.shape[3] // x.size for x in layers), default=0)


def positions(layer: Node, samples: int, rows: int) -> Array:
    """Draws about so many of a layer's output pixels: [sample, pixel]."""
    pixels = layer.size // layer.shape[-1]
    return _drawn(pixels, samples, min(-(-rows // samples), pixels))


@lru_cache(64)
def _drawn(pixels: int, samples: int, count: int) -> Array:
    random = np.random.default_rng(0)
    return np.sort([random.choice(pixels, count, replace=False) for _ in range(samples)])


def by_group(layer: Node, weights: Array) -> Array:
    """Weights as [groups, in, out]."""
    groups = layer.inputs[0].shape[3] // weights.shape[3]
    return weights.reshape(groups, len(weights) // groups, -1).swapaxes(1, 2)


def patches_at(layer: Node, inputs: Iterable[Array], pixels: Array) -> Array:
    """The stored values that the kernel meets at those pixels: [row, tap, channel]."""
    assert isinstance(layer.op, ops.Conv | ops.ConvTranspose)
    window, x = layer.op.window, layer.inputs[0]
    image, *places = np.unravel_index(pixels.ravel(), layer.shape[:3])
    flat, inside = image[:, None, None], np.ones((1, 1, 1), bool)
    for axis, place in enumerate(places):
        taps = np.arange(window.kernel[axis]) * window.dilation[axis] - window.pads[axis]
        if isinstance(layer.op, ops.Conv):
            index, between = place[:, None] * window.stride[axis] + taps, np.array(0)
        else:
            index, between = np.divmod(place[:, None] - taps, window.stride[axis])
        size, other = x.shape[axis + 1], 2 - axis
        flat = flat * size + np.expand_dims(index, other)
        inside = inside & np.expand_dims((index >= 0) & (index < size) & (between == 0), other)
    flat = flat.reshape(*pixels.shape, -1)
    patches = np.empty((*flat.shape, x.shape[3]), x.element.dtype)
    for value, indices, found in zip(inputs, flat, patches, strict=True):
        value.reshape(-1, x.shape[3]).take(indices, 0, found, "clip")
    patches = patches.reshape(pixels.size, -1, x.shape[3])
    patches[~inside.reshape(pixels.size, -1)] = x.element.zero
    return patches


def moments_of(
    layer: Node,
    weights: Array,
    patches: Array,
    wanted: Array,
    known_xx: Array | None = None,
    *,
    covariances: bool,
) -> Moments:
    """The moments of a layer's `patches`, and of what its real `weights` should give: `wanted`.

    Without `covariances`, any rows with the same mean will do for it.
    """
    element, matrix = layer.inputs[0].element, by_group(layer, weights).swapaxes(1, 2)
    groups, outputs, inputs = matrix.shape
    rows, scale = len(patches), np.float32(element.tensor_scale)
    stored = patches.reshape(*patches.shape[:2], groups, -1).transpose(2, 1, 3, 0)
    stored, wanted = stored.reshape(groups, inputs, rows), wanted.T.reshape(groups, outputs, -1)
    if groups > 1:  # BLAS needs each group's values together
        stored, wanted = _rows_last(stored), _rows_last(wanted)
    mean = stored.mean(axis=2).astype(np.float32)
    x_mean = (mean - element.zero) * scale
    e_mean = wanted.mean(axis=2, dtype=np.float64) - (matrix @ x_mean[:, :, None])[:, :, 0]
    if not np.isfinite(e_mean).all():  # an output that overflows is left as it is
        lost = ~np.isfinite(e_mean)
        wanted, matrix = (np.where(lost[:, :, None], 0, y) for y in (wanted, matrix))
        e_mean[lost] = 0
    width, centre = inputs if covariances else 0, wanted.mean(axis=2, keepdims=True)
    xx, xe = (np.zeros((groups, width, size), np.float32) for size in (width, outputs))
    batch = max(BATCH_VALUES // (groups * inputs), 1)
    for start in range(0, rows if covariances else 0, batch):
        x = np.subtract(stored[:, :, start : start + batch], mean[:, :, None], dtype=np.float32)
        x *= scale
        e = wanted[:, :, start : start + batch] - centre - matrix @ x
        if known_xx is None:
            xx += x @ x.swapaxes(1, 2)
        xe += x @ e.swapaxes(1, 2)
    return Moments(rows, x_mean, e_mean, xx if known_xx is None else known_xx, xe)


def _rows_last(view: Array) -> Array:
    """A contiguous copy, made a few rows at a time so that what it reads stays in the cache."""
    copy = np.empty(view.shape, view.dtype)
    for start in range(0, view.shape[2], CACHED_ROWS):
        copy[..., start : start + CACHED_ROWS] = view[..., start : start + CACHED_ROWS]
    return copy
