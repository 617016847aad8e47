"""Estimating the drop on fresh samples from the few at hand."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from camshaft.results import Estimate

CONFIDENCE = 0.9  # of each bound, one-sided
_LEVELS = np.array([1 - CONFIDENCE, 0.5, CONFIDENCE])
_ENOUGH_CHANGES = 30  # they give a rate to within a fifth
_SATURATED = 0.6  # of the disagreement that chance gives; past this, errors tell little
_CURVE_ERROR = 0.25  # how far the best curve may still be off, as a share
_SKEW = 2  # keeps the confidence where some samples lose ten times what most do
_KNEES = np.append(0, np.geomspace(0.01, 4, 24))
_FLATTER = np.linspace(0.9, 0.1, 9)


def from_resamples(drop: float, drops: np.ndarray, count: int) -> Estimate:
    """Bounds a drop by the bootstrap's `drops`, which spread too little if `count` is small."""
    low, _, high = np.quantile(drops, _LEVELS) - drop
    widening = _student(count) / special.ndtri(CONFIDENCE) * (count / max(count - 1, 1)) ** 0.5
    low, high = drop + widening * min(low, 0), drop + widening * max(high, 0)
    return Estimate(drop=drop, low=low, high=high, method="a paired bootstrap of the samples")


def from_losses(drop: float, drops: np.ndarray, count: int) -> Estimate:
    """Bounds a drop to which no sample can add less than nothing, by the bootstrap's `drops`.

    Rare samples then hold much of it, and a small set tends to lack them. So, as for noise, the
    upper bound is a factor.
    """
    plain = from_resamples(drop, drops, count)
    if drop <= 0:
        return plain
    factor = np.exp(_student(count) * _SKEW * drops.std() / drop)
    return plain.model_copy(update={"high": min(max(plain.high, drop * float(factor)), 100)})


def from_count(drop: float, step: float, gain: int = 1) -> Estimate:
    """Bounds a score that moves by `step` with each changed sample, at `gain` times our errors.

    The count is Poisson, and the prior is Jeffreys': none in n does not mean never.
    """
    low, _, high = special.gammaincinv(max(drop, 0) / step + 0.5, _LEVELS) * step
    method = "the count of samples that change"
    if gain > 1:
        method += f" when the build's errors are made {gain} times larger"
    return Estimate(drop=drop / gain, low=min(low, drop) / gain, high=high / gain, method=method)


def from_noise(losses: np.ndarray) -> Estimate:
    """Bounds agreement by what each sample costs. Noise is a power, so its bounds are factors."""
    drop, count = float(losses.sum()), len(losses)
    spread = (losses / drop * count).var(ddof=1) if drop and count > 1 else 0
    # Twice, as the signal is as unsure as the noise. A few samples may be alike by chance.
    factor = float(np.exp(_student(count) * (2 * max(spread, 0.25) / count) ** 0.5))
    method = "the spread of the samples' errors"
    return Estimate(drop=drop, low=drop / factor, high=min(drop * factor, 100), method=method)


@dataclass(frozen=True)
class Loss:
    """Points lost on each resample, of which the first is the samples as they are."""

    labelled: np.ndarray
    own: np.ndarray  # with the source model's predictions as the labels


def from_gains(losses: Mapping[int, Loss], chance: Loss, count: int, step: float) -> Estimate:
    """Bounds a drop by extrapolation, from the losses with the build's errors times each gain.

    A good build changes too few predictions to count, and whether those few help or hurt is
    mostly luck. With larger errors both can be measured: how many change, which is about in
    proportion to the gain, and what share of that the labels feel. The curve through those
    points, read at the build's own errors, is then weighed against the drop that was measured.
    `step` is what one sample is worth, if it is all or nothing, and otherwise 0.
    """
    random, draws = np.random.default_rng(0), len(chance.own)
    for gain in sorted(x for x in losses if x > 0):
        changed = losses[gain].own + losses[-gain].own
        if changed[0] * count / 100 >= _ENOUGH_CHANGES:
            break
    own = (changed + step * random.gamma(0.5, size=draws)) / (2 * gain)

    most = np.maximum(chance.own, 1)
    limit = max(_SATURATED * most[0], losses[1].own[0])
    misfits = sum(
        (chance.labelled[:, None] * _curves(x.own / most) - x.labelled[:, None]) ** 2
        / (max(x.own[0], 0) + 100 / count)
        for x in losses.values()
        if x.own[0] <= limit
    )
    predicted = chance.labelled * _curves(own / most)[np.arange(draws), np.argmin(misfits, axis=1)]
    predicted *= random.lognormal(0, _CURVE_ERROR, draws)

    measured = losses[1].labelled
    variance = max(measured.var(), own.mean() * step)
    weight = variance / (variance + predicted.var() + 1e-12)
    drops = weight * predicted + (1 - weight) * random.normal(measured[0], variance**0.5, draws)
    low, drop, high = np.quantile(drops, _LEVELS)
    method = "the source model's own predictions and the labels, with the build's errors amplified"
    return Estimate(drop=drop, low=low, high=high, method=method)


def _curves(own: np.ndarray) -> np.ndarray:
    """The labelled loss that goes with an own loss, both as shares of chance's. A column a curve.

    A build's errors add to the source's in quadrature. So the loss is linear where the source is
    always right, and the more it errs by itself, the longer the loss stays quadratic, or lower.
    """
    curves = (np.hypot(own[:, None], _KNEES) - _KNEES) / (np.hypot(1, _KNEES) - _KNEES)
    return np.hstack([curves, curves[:, -1:] * _FLATTER])


def _student(count: int) -> float:
    return float(special.stdtrit(max(count - 1, 1), CONFIDENCE))
