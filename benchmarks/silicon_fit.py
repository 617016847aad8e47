"""Fitting a few constants to published latencies, and scoring them on what was left out."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from scipy.optimize import least_squares

from camshaft.targets import load_target

SCATTER = 0.2  # an error beyond this weighs less and less, so that an odd row cannot steer the fit
BAND = (0.1, 0.9)
GROUPS = ("model", "family")


@dataclass(frozen=True)
class Row:
    """`predict` gives milliseconds from the constants, by their keys in the target's file."""

    model: str
    family: str
    precision: str
    ms: float
    predict: Callable[[dict[str, float]], float]


def changed(record, values):
    """A target with other values in its `[engine]`, by their dotted keys."""

    def put(table, key, value):
        first, _, rest = key.partition(".")
        inner = put(getattr(table, first), rest, value) if rest else value
        return table.model_copy(update={first: inner})

    for key, value in values.items():
        record = put(record, f"engine.{key}", value)
    return record


def differences(name, constants):
    engine = load_target(name).engine
    return [
        f"{name} has {key} = {attrgetter(key)(engine)}, and the fit gives {value}."
        for key, value in constants.items()
        if not np.allclose(attrgetter(key)(engine) or 0, value, rtol=0.011, atol=0)
    ]


def rounded(value):
    return float(f"{value:.3g}")


def fit(rows, stages):
    """Each stage is a precision, and the constants that its rows fix with their first guesses."""
    constants = {key: guess for guesses in stages.values() for key, guess in guesses.items()}
    for precision, guesses in stages.items():
        if guesses and (used := [row for row in rows if row.precision == precision]):
            constants |= _fit_stage(used, constants, list(guesses))
    return {key: rounded(value) for key, value in constants.items()}


def _fit_stage(rows, constants, keys):
    def errors(logs):
        tried = constants | dict(zip(keys, np.exp(logs), strict=True))
        return np.log([row.predict(tried) / row.ms for row in rows])

    start = np.log([constants[key] for key in keys])
    found = least_squares(errors, start, loss="cauchy", f_scale=SCATTER, ftol=1e-6)
    return dict(zip(keys, np.exp(found.x), strict=True))


def left_out(rows, stages, by):
    """Each row's estimate from a fit that saw no row of its model, or of its family."""
    estimates = {}
    for group in dict.fromkeys(getattr(row, by) for row in rows):
        constants = fit([row for row in rows if getattr(row, by) != group], stages)
        estimates |= {row: row.predict(constants) for row in rows if getattr(row, by) == group}
    return estimates


def errors(estimates, precision):
    """For each model, the median over its rows of the estimate's error, as a signed share."""
    found = {}
    for row, ms in estimates.items():
        if row.precision == precision:
            found.setdefault(row.model, []).append(ms / row.ms - 1)
    return {model: sorted(shares, key=abs)[len(shares) // 2] for model, shares in found.items()}


def band(estimates):
    """Silicon's time over the estimate, less the lowest and the highest tenth of the rows."""
    ratios = [row.ms / ms for row, ms in estimates.items()]
    return tuple(round(float(ratio), 2) for ratio in np.quantile(ratios, BAND))
