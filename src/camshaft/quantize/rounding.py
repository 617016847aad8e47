"""Rounding a layer's weights so that its output, not each weight, is nearest.

With H = L L' the covariance of the inputs, the output's error is |L' (w - q)|^2. L is triangular,
so rounding from the last weight to the first lets each one make up for those before it (GPTQ).

That suits small errors. Clipping or pruning a weight makes a large one, for which all the others
should make up, so it is done first and for the whole layer at once.

Where G, the Hessian of the model's error by the layer's output, is known too, that error is about
tr(G E' H E) for the weights' errors E. Later channels then make up for earlier ones too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from camshaft.ir import Array
from camshaft.quantize.weights import to_steps

CHANNEL_BLOCKS = 12  # within one, no channel makes up for another
BLOCK = 64  # weights rounded between two matrix products
DAMPING, DOUBT = 0.01, 1.2  # of the variance: always, and for each weight that a row must inform
# ADMM's rounds for each penalty, against inputs of variance 1. Zeros move, and then settle.
PRUNING_ROUNDS, CLIPPING_ROUNDS = {0.3: 12, 1.0: 12}, {0.5: 4}
LARGEST_GAIN = 0.1  # by which a scale is changed to fit its integers
SMALL = 64  # inputs; NumPy takes a stack of such matrices at once, but in float64


@dataclass(frozen=True)
class Hessian:
    """A positive definite matrix for each group."""

    matrix: Array
    _damped: dict[float, "Hessian"] = field(default_factory=dict)

    @cached_property
    def spread(self) -> Array:
        """The root of the diagonal, as a column."""
        return np.asarray(np.sqrt(np.diagonal(self.matrix, axis1=1, axis2=2)))[:, :, None]

    def damped(self, penalty: float) -> "Hessian":
        """That of inputs of variance 1, with `penalty` added to the diagonal."""
        if penalty not in self._damped:
            matrix = self.matrix / self.spread / self.spread.swapaxes(1, 2)
            np.einsum("gii->gi", matrix)[...] = 1 + penalty
            self._damped[penalty] = Hessian(matrix)
        return self._damped[penalty]

    @cached_property
    def feedback(self) -> Array:
        """The share of each later weight's error that a weight makes up for."""
        diagonal = np.diagonal(self.cholesky, axis1=1, axis2=2)
        return np.asarray(self.cholesky / diagonal[:, None, :]).swapaxes(1, 2)

    @cached_property
    def cholesky(self) -> Array:
        from scipy.linalg import cholesky

        if self.matrix.shape[1] <= SMALL:
            return np.linalg.cholesky(self.matrix)
        lower = [cholesky(each.T, check_finite=False).T for each in self.matrix]
        return np.stack(lower) if len(lower) > 1 else np.asarray(lower[0][None])

    def solve(self, right: Array) -> Array:
        from scipy.linalg import cho_solve

        if self.matrix.shape[1] <= SMALL:
            return np.linalg.solve(self.matrix, right)
        pairs = zip(self.cholesky, right, strict=True)
        return np.stack([cho_solve((lower.T, False), y, check_finite=False) for lower, y in pairs])


def with_prior(scatter: Array, rows: int, channels: int, scale: float) -> Array:
    """The inputs' scatter [groups, in, in], and that of inputs which the rows did not show.

    Fewer rows for each weight mean less trust in what they say. Nothing is known of how the unseen
    channels go together, but they are as smooth from tap to tap as the seen ones.
    """
    groups, inputs, _ = scatter.shape
    total = scatter.reshape(groups, -1, channels, inputs // channels, channels).copy()
    blocks = np.einsum("gacbc->gcab", total)  # a view: each channel with itself
    floor = rows * scale**2 / 12 * np.eye(inputs // channels, dtype=total.dtype)
    typical = blocks.mean(axis=1, keepdims=True) + floor
    shares = np.einsum("gcaa->gc", blocks.clip(0)) / np.einsum("gcaa->gc", typical)
    prior = typical * (1 + shares[:, :, None, None]) / 2
    blocks += prior * (DAMPING * np.eye(len(floor)) + DOUBT * inputs / rows)
    return total.reshape(scatter.shape)


def rounding_order(variances: Array, sparse: bool) -> Array:
    """Inputs by rising variance: the strongest are rounded first, while most can still react."""
    run = 4 if sparse else 1
    order = np.argsort(variances.reshape(-1, run).sum(axis=1), kind="stable")
    return np.asarray((order[:, None] * run + np.arange(run)).ravel())


def channel_blocks(by_output: Array, sizes: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Output channels in the order of rounding, a block at a time, the most harmful first.

    With each block come the channels that are left, and the shares of its errors that they make up
    for. `by_output` is G, and `sizes` are in proportion to the channels' errors.
    """
    order = np.argsort(np.diagonal(by_output) * sizes**2, kind="stable")
    lower = np.linalg.cholesky(by_output.take(order, 0).take(order, 1).astype(np.float64))
    width = -(-len(order) // CHANNEL_BLOCKS)
    for start in reversed(range(0, len(order), width)):
        block = slice(start, start + width)
        shares = np.linalg.solve(lower[:start, :start].T, lower[block, :start].T).T
        yield order[block], order[:start], shares.astype(np.float32)


def round_with_feedback(steps: Array, hessian: Hessian, bits: int, sparse: bool) -> Array:
    """Rounds weights [groups, in, out] that are in units of their scale.

    With `sparse`, two of each four inputs get a zero.
    """
    low, high = to_steps(np.array([-np.inf, np.inf], steps.dtype), bits)
    if sparse or steps.min() < low - 0.5 or steps.max() > high + 0.5:
        steps = _nearest_allowed(steps, hessian, bits, sparse)
    kept = steps != 0 if sparse else np.ones((*steps.shape[:2], 1), bool)
    lowest, highest = low * kept, high * kept
    feedback, rounded, errors = hessian.feedback, np.zeros_like(steps), np.zeros_like(steps)
    for start in reversed(range(0, steps.shape[1], BLOCK)):
        stop = min(start + BLOCK, steps.shape[1])
        wanted = steps[:, start:stop] + feedback[:, start:stop, stop:] @ errors[:, stop:]
        for i in reversed(range(start, stop)):
            owed = feedback[:, i, None, i + 1 : stop] @ errors[:, i + 1 : stop]
            nearest = np.rint(wanted[:, i - start] + owed[:, 0])
            rounded[:, i] = np.minimum(np.maximum(nearest, lowest[:, i]), highest[:, i])
            errors[:, i] = steps[:, i] - rounded[:, i]
    return rounded


def round_at_best_scale(
    weights: Array, scales: Array, hessian: Hessian, bits: int, sparse: bool
) -> tuple[Array, Array]:
    """Rounds weights [groups, in, out] at several scales [tries, channels], and keeps each best.

    A short kernel's error is much a matter of luck. Each try ends with the scale that fits its
    integers best.
    """
    groups, _, outputs = weights.shape
    tried = scales.reshape(-1, groups, outputs).swapaxes(0, 1).reshape(groups, 1, -1)
    wanted = np.tile(weights, len(scales)) / tried
    steps = round_with_feedback(wanted, hessian, bits, sparse)
    pulled, missed = hessian.matrix @ steps, wanted - steps
    power, lacking = (np.sum(pulled * x, axis=1, keepdims=True) for x in (steps, missed))
    gains = (lacking / np.maximum(power, 1e-30)).clip(-LARGEST_GAIN, LARGEST_GAIN)
    missed -= gains * steps
    errors = np.sum(missed * (hessian.matrix @ missed), axis=1, keepdims=True) * tried**2
    best = errors.reshape(groups, 1, -1, outputs).argmin(axis=2) * outputs + np.arange(outputs)
    return np.take_along_axis(steps, best, 2), np.take_along_axis(tried * (1 + gains), best, 2)


def _nearest_allowed(steps: Array, hessian: Hessian, bits: int, sparse: bool) -> Array:
    """Unrounded weights that are in range, and 2:4 if `sparse`, with about the least error.

    ADMM keeps two copies: one is fitted to the output, and the other is allowed. A penalty and the
    sum of their past differences draw them together.
    """
    spread = hessian.spread
    low, high = (spread * end for end in to_steps(np.array([-np.inf, np.inf]), bits).tolist())
    allowed = ideal = steps * spread
    force = np.zeros_like(ideal)
    for penalty, rounds in (PRUNING_ROUNDS if sparse else CLIPPING_ROUNDS).items():
        damped = hessian.damped(penalty)
        for _ in range(rounds):
            owed = force / penalty
            wanted = ideal + penalty * damped.solve(allowed - owed - ideal) + owed
            allowed = wanted.clip(low, high)
            if sparse:
                allowed *= _stronger_half(wanted)
            force = (wanted - allowed) * penalty
    return np.asarray(allowed / spread)


def _stronger_half(weights: Array) -> Array:
    """Marks the larger two of each four inputs; of equals, the earlier."""
    sizes = np.abs(weights).reshape(-1, 4, weights.shape[2])
    beaten = np.zeros(sizes.shape, np.int8)
    for i in range(4):
        beaten[:, :i] += sizes[:, i, None] > sizes[:, :i]
        beaten[:, i + 1 :] += sizes[:, i, None] >= sizes[:, i + 1 :]
    return np.asarray(beaten < 2).reshape(weights.shape)
