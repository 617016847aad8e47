"""The Foster network that explains a temperature by a power.

    T(t) = ambient + sum of R_i * lag(P, tau_i) + sum of start_i * exp(-t / tau_i)

Given the time constants the rest is linear, so only they are searched. The last sum is left out
where the log fits a board that began settled. The information criterion decides that, and the
number of branches.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_banded
from scipy.optimize import least_squares, nnls

from camshaft.ecu.thermal import noise
from camshaft.ecu.thermal.noise import Vector

MOST_BRANCHES = 4
SAMPLES_A_BRANCH = 15
NOISE_FLOOR_K = 1e-3  # the finest step that Linux reports
LONGEST_LEAD = 2
STEP = 1e-5


@dataclass(frozen=True)
class Trace:
    time_s: Vector  # from 0, rising
    power_w: Vector
    temperature_c: Vector
    ambient_c: float | None

    @cached_property
    def steps_s(self) -> Vector:
        return np.diff(self.time_s)

    @cached_property
    def time_constants_s(self) -> tuple[float, float]:
        """The fastest and the slowest that the log could show."""
        return float(np.median(self.steps_s)) / 4, 2 * float(self.time_s[-1])

    def lagged(self, time_constant_s: float, lead: float) -> Vector:
        """The power through one branch, exactly, from a settled start.

        A log does not say when, between two samples, the power changed, and a meter that averages
        reports it late. So an interval takes the power `lead` samples on from its start.
        """
        kept = np.exp(-self.steps_s / time_constant_s)
        places = np.arange(len(self.power_w))
        held = np.interp(places[:-1] + lead, places, self.power_w)
        bands = np.array([np.ones(len(self.time_s)), np.append(-kept, 0)])
        return np.asarray(solve_banded((1, 0), bands, np.append(held[0], (1 - kept) * held)))


@dataclass(frozen=True)
class Candidate:
    trace: Trace
    shape: Vector  # the lead, then the time constants' logarithms
    steady_start: bool

    @property
    def branches(self) -> int:
        return len(self.shape) - 1

    @cached_property
    def columns(self) -> Vector:
        """One for each resistance, then for the ambient if unknown, then for each start."""
        trace, time_constants_s = self.trace, np.exp(self.shape[1:])
        columns = [trace.lagged(each, self.shape[0]) for each in time_constants_s]
        if trace.ambient_c is None:
            columns.append(np.ones(len(trace.time_s)))
        if not self.steady_start:
            columns += [np.exp(-trace.time_s / each) for each in time_constants_s]
        return np.column_stack(columns)

    @property
    def _rise_k(self) -> Vector:
        return self.trace.temperature_c - (self.trace.ambient_c or 0)

    @cached_property
    def weights(self) -> Vector:
        """Least squares with no negative resistance. A signed column enters with both signs."""
        count = self.columns.shape[1]
        both = np.hstack([self.columns, -self.columns[:, self.branches :]])
        solution: Vector = nnls(both, self._rise_k, maxiter=100 * count)[0]
        solution[self.branches : count] -= solution[count:]
        return solution[:count]

    @cached_property
    def residuals_k(self) -> Vector:
        return self._rise_k - self.columns @ self.weights

    @property
    def resistance_k_per_w(self) -> float:
        return float(self.weights[: self.branches].sum())

    @property
    def rms_k(self) -> float:
        return float(np.sqrt(np.mean(self.residuals_k**2)))

    @property
    def outlasts_the_log(self) -> bool:
        """Whether a branch would be slower still if it could, and its resistance higher."""
        return bool(np.exp(self.shape[-1]) > 0.95 * self.trace.time_constants_s[1])

    @cached_property
    def criterion(self) -> float:
        """Schwarz's, with the residuals' own correlation allowed for."""
        unknowns = len(self.shape) + len(self.weights)
        penalty = unknowns * float(np.log(len(self.residuals_k)))
        return noise.deviance(self.residuals_k, NOISE_FLOOR_K) + penalty

    @cached_property
    def covariance(self) -> Vector:
        """Of the weights, then of the time constants' logarithms."""
        slopes = [
            (self.reshaped(self.shape + STEP * unit).columns - self.columns) @ self.weights / STEP
            for unit in np.eye(len(self.shape))[1:]
        ]
        jacobian = np.column_stack([self.columns, *slopes])
        return noise.covariance(jacobian, self.residuals_k, NOISE_FLOOR_K)

    def reshaped(self, shape: Vector) -> "Candidate":
        return Candidate(self.trace, shape, self.steady_start)

    def grown(self) -> "Candidate":
        """With one more branch: the best of a ladder of time constants, then all refined."""
        low, high = np.log(self.trace.time_constants_s)
        ladder = [self.reshaped(np.append(self.shape, x)) for x in np.linspace(low, high, 14)[1:-1]]
        start = min(ladder, key=lambda each: float(each.residuals_k @ each.residuals_k))
        bounds = [0, *[low] * start.branches], [LONGEST_LEAD, *[high] * start.branches]
        found = least_squares(
            lambda shape: self.reshaped(shape).residuals_k, start.shape, bounds=bounds, max_nfev=60
        )
        return self.reshaped(np.append(found.x[0], np.sort(found.x[1:])))


def identify(trace: Trace, branches: int | None = None) -> list[Candidate]:
    """The likeliest first."""
    most = branches or min(MOST_BRANCHES, len(trace.time_s) // SAMPLES_A_BRANCH)
    found = []
    for steady_start in (True, False):
        family = [Candidate(trace, np.array([0.5]), steady_start).grown()]
        while len(family) < most:
            grown = family[-1].grown()
            if not branches and grown.criterion >= family[-1].criterion:
                break
            family.append(grown)
        found += family[-1:] if branches else family
    return sorted(found, key=lambda each: each.criterion)
