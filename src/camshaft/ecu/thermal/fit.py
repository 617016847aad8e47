"""A board's thermal network from its log, or the reason why the log cannot give one."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from camshaft.ecu.thermal.identify import SAMPLES_A_BRANCH, Candidate, Trace, identify
from camshaft.ecu.thermal.samples import Samples, read_samples
from camshaft.errors import InputError
from camshaft.results.thermal import FittedBranch, Interval, ThermalFit

# Under both, a room's or a fan's drift of a kelvin or so passes for the power's doing.
LEAST_SWING_SHARE = 0.25
LEAST_SWING_W = 2.0
HELD_SAMPLES = 5  # a power counts if it is the median of this many in a row
WIDEST_INTERVAL = 0.5  # as a share of the resistance, on each side
MOST_UNEXPLAINED = 0.5  # of the temperature's standard deviation
SIGMAS = 1.96
ADVICE = "Log a minute at idle, then full load until the temperature settles."
DRIFT = (
    "The log holds a drift, or a branch too slow for it to fix. That is left out, so the true "
    "resistance may be higher."
)


def fit(
    log: Path,
    *,
    sensor: str | None = None,
    rail: str | None = None,
    ambient_c: float | None = None,
    branches: int | None = None,
    interval_s: float = 1.0,
) -> ThermalFit:
    samples = read_samples(log, sensor, rail, interval_s)
    if len(samples.time_s) < (least := SAMPLES_A_BRANCH * max(2, branches or 0)):
        raise InputError(
            f"{log} has {len(samples.time_s)} samples of temperature and power, and a fit needs "
            f"{least}. {ADVICE}"
        )
    swing_w = _checked_swing_w(log, samples)
    temperature_c = samples.temperature_c
    if ambient_c is None and samples.ambient_c is not None:
        ambient_c = float(samples.ambient_c.mean())
        temperature_c = temperature_c - samples.ambient_c + ambient_c
    trace = Trace(samples.time_s, samples.power_w, temperature_c, ambient_c)
    candidates = identify(trace, branches)
    best = _soundest(log, samples, candidates)
    count, variances = best.branches, best.covariance.diagonal()
    found = tuple(_branches(best))
    return ThermalFit(
        log=str(log),
        sensor=samples.sensor,
        rail=samples.rail,
        samples=samples.count,
        duration_s=samples.time_s[-1],
        power_swing_w=swing_w,
        resistance_k_per_w=best.resistance_k_per_w,
        resistance_interval=_resistance_interval(best),
        branches=found,
        ambient_c=best.weights[count] if ambient_c is None else ambient_c,
        ambient_interval=(
            _around(best.weights[count], variances[count]) if ambient_c is None else None
        ),
        steady_start=best.steady_start,
        rms_k=best.rms_k,
        max_error_k=np.abs(best.residuals_k).max(),
        notes=(*_notes(samples, found, interval_s), *(() if best is candidates[0] else [DRIFT])),
        toml=_toml(found),
    )


def _checked_swing_w(log: Path, samples: Samples) -> float:
    held_w = np.median(sliding_window_view(samples.power_w, HELD_SAMPLES), axis=1)
    swing_w, mean_w = float(np.ptp(held_w)), float(samples.power_w.mean())
    least_w = min(LEAST_SWING_W, LEAST_SWING_SHARE * abs(mean_w))
    if swing_w <= least_w:
        raise InputError(
            f"{log}: the power swings too little to fix a thermal resistance. {samples.rail} moves "
            f"by {swing_w:.2f} W about {mean_w:.2f} W, and a fit needs over {least_w:.2f} W. "
            f"{ADVICE}"
        )
    return swing_w


def _soundest(log: Path, samples: Samples, candidates: Sequence[Candidate]) -> Candidate:
    """The likeliest of the networks that the log fixes."""
    most_k = MOST_UNEXPLAINED * candidates[0].trace.temperature_c.std()
    following = [each for each in candidates if each.resistance_k_per_w and each.rms_k <= most_k]
    if not following:
        raise InputError(
            f"{log}: {samples.sensor} does not follow {samples.rail}. Hold the fan and the "
            "ambient steady, or choose others with --sensor and --rail."
        )
    for each in following:
        narrow = _resistance_interval(each)[1] <= (1 + WIDEST_INTERVAL) * each.resistance_k_per_w
        if narrow and not each.outlasts_the_log:
            return each
    raise InputError(
        f"{log} does not fix the resistance: it ends long before the temperature settles, or its "
        f"power swings too little for its noise. {ADVICE}"
    )


def _resistance_interval(candidate: Candidate) -> Interval:
    count = candidate.branches
    return _around(candidate.resistance_k_per_w, candidate.covariance[:count, :count].sum(), 0)


def _around(value: float, variance: float, least: float = -math.inf) -> Interval:
    reach = SIGMAS * math.sqrt(max(variance, 0))
    return max(value - reach, least), value + reach


def _branches(best: Candidate) -> Iterator[FittedBranch]:
    variances = best.covariance.diagonal()
    for index, logarithm in enumerate(best.shape[1:]):
        if resistance := best.weights[index]:
            interval = _around(logarithm, variances[len(best.weights) + index])
            low_s, high_s = np.exp(np.clip(interval, logarithm - 7, logarithm + 7))
            yield FittedBranch(
                resistance_k_per_w=resistance,
                resistance_interval=_around(resistance, variances[index], least=0),
                time_constant_s=math.exp(logarithm),
                time_constant_interval=(low_s, high_s),
            )


def _notes(samples: Samples, branches: Sequence[FittedBranch], interval_s: float) -> Iterator[str]:
    steps_s, duration_s = np.diff(samples.time_s), samples.time_s[-1]
    step_s = np.median(steps_s)
    yield (
        "The intervals cover the log's noise. The network holds for the log's fan speed and "
        f"mounting, and cannot show a branch much slower than its {duration_s:.0f} s."
    )
    if branches[-1].time_constant_s > duration_s / 4:
        yield "The log ends before the temperature settles. A longer one may give more resistance."
    if branches[0].time_constant_s < step_s:
        yield f"A branch is faster than the {step_s:.3g} s between samples, so its time is a guess."
    if steps_s.max() > 10 * step_s:
        yield f"The log has a gap of {steps_s.max():.3g} s, over which the power is a guess."
    yield from samples.notes
    if not samples.stamped:
        yield f"The log has no times. Samples count as {interval_s:g} s apart; see --interval."


def _toml(branches: Sequence[FittedBranch]) -> str:
    rows = [
        f"  {{ resistance_k_per_w = {branch.resistance_k_per_w:.4g}, "
        f'time_constant = "{branch.time_constant_s:.4g}s" }},'
        for branch in branches
    ]
    return "\n".join(["[thermal]", "network = [", *rows, "]", ""])
