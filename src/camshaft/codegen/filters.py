"""A convolution's weights, as the kernels take them."""

from dataclasses import dataclass, replace

import numpy as np

from camshaft.codegen.fields import item
from camshaft.codegen.program import round_up
from camshaft.ir import Array, Node, integer

INT32_LIMIT = 1 << 31
MOST_PAIR = 128  # of two weights together, so that their products with bytes fit 16 bits


@dataclass(frozen=True)
class Filters:
    """Output channels: weights [out, height, width, in] less their zero points, and the rest.

    `channels` says which of the node's each one is. No input is over `reach` from its zero point.
    """

    weights: Array
    bias: Array
    factors: Array
    channels: Array
    reach: int

    def take(self, kept: slice | Array) -> "Filters":
        parts = self.weights, self.bias, self.factors, self.channels
        weights, bias, factors, channels = (part[kept] for part in parts)
        return replace(self, weights=weights, bias=bias, factors=factors, channels=channels)

    def repeated(self, times: int) -> "Filters":
        return self.take(np.tile(np.arange(len(self.bias)), times))

    def bias_for(self, zero: int) -> Array:
        """For inputs in which `zero` stands for 0."""
        if not zero:
            return self.bias
        sums = self.weights.sum(axis=(1, 2, 3), dtype=np.int32).astype(np.int64)
        return np.asarray(self.bias - zero * sums)

    def weigh_at_most(self, limit: Array | int) -> bool:
        """Whether no channel's weights have more in size. Their count may say, without a pass."""
        if np.all((128 if self.weights.itemsize == 1 else 255) * self.weights[0].size <= limit):
            return True
        return bool(np.all(np.abs(self.weights, dtype=np.int16).sum(axis=(1, 2, 3)) <= limit))

    def sums_stay_under(self, limit: Array | int) -> bool:
        """In size, and with their bias."""
        return self.weigh_at_most((limit - 1 - np.abs(self.bias)) // self.reach)

    def sum_limits(self) -> Array:
        """For each channel, two rows that its sums with their bias lie between."""
        sizes = np.abs(self.weights, dtype=np.int16).sum(axis=(1, 2, 3), dtype=np.int64)
        return np.stack([self.bias - self.reach * sizes, self.bias + self.reach * sizes])

    def fit_32_bits(self) -> bool:
        """Whether the sums do, and also their float products with the factors."""
        return self.sums_stay_under(INT32_LIMIT // np.maximum(2 * self.factors, 1))


def filters_of(node: Node) -> Filters:
    x, weights, bias = node.inputs
    centred = weights.value
    if np.any(weights.element.zero_point) or centred.dtype != np.int8:
        centred = centred - weights.element.zeros(4).astype(np.int16)
    factors = integer.product_factor(x.element, weights.element, node.element)
    return Filters(
        centred,
        bias.value - bias.element.zeros(),
        np.broadcast_to(factors, bias.shape),
        np.arange(bias.size),
        reach=(1 << 8 * item(x) - 1) + abs(x.element.zero),
    )


def panel_of(channels: int, lanes: int, most_vectors: int) -> int:
    """The vectors in a panel: as many as may be, unless that leaves one alone."""
    vectors = -(-channels // lanes)
    if vectors % most_vectors != 1:
        return min(vectors, most_vectors)
    return -(-vectors // -(-vectors // most_vectors))


def packed(weights: Array, group: int, lanes: int, panel: int) -> Array:
    """Packs weights [out, tap, run] into panels, each [tap, run / group, out, group]."""
    channels, taps, run = weights.shape
    if group == 1:  # the upper half of each lane meets the input's sign, and must be 0
        weights = weights.astype(np.int16).view(np.uint16).astype(np.uint32)
    padded = np.zeros((round_up(channels, lanes), taps, round_up(run, group)), weights.dtype)
    padded[:channels, :, :run] = weights
    rows, width = padded.reshape(len(padded), -1).view(f"u{group * padded.itemsize}"), panel * lanes
    return np.concatenate([rows[i : i + width].T.ravel() for i in range(0, len(rows), width)])


def saturating(quads: Array) -> Array:
    """For bytes whose last axis is even: which pairs of them AVX2's product could saturate on."""
    return np.asarray(np.abs(quads[..., ::2].astype(np.int16) + quads[..., 1::2]) > MOST_PAIR)


def unsaturated(weights: Array, taps: Array, width: int) -> tuple[Array, Array]:
    """Moves the second weight of each such pair to a further tap, of four bytes.

    From [out, tap, run], it gives [out, 1, every tap's bytes], and the taps of each panel of
    `width` channels. A panel that needs fewer than another has some of zeros.
    """
    padded = np.pad(weights, [(0, 0), (0, 0), (0, -weights.shape[2] % 4)])
    offsets = np.add.outer(taps, np.arange(0, padded.shape[2], 4)).ravel()
    quads = padded.reshape(len(padded), -1, 4)
    moved = np.zeros(quads.shape, quads.dtype)
    moved[..., 1::2] = quads[..., 1::2] * saturating(quads)
    starts = np.arange(0, len(quads), width)
    needed = np.logical_or.reduceat(moved.view(np.int32)[..., 0] != 0, starts)
    places = np.argsort(~needed, axis=1, kind="stable")[:, : needed.sum(axis=1).max()]
    further = np.take_along_axis(moved, places[np.arange(len(quads)) // width, :, None], 1)
    joined = np.concatenate([quads - moved, further], 1).reshape(len(quads), 1, -1)
    return joined, np.concatenate([np.tile(taps, (len(starts), 1)), offsets[places]], 1)
