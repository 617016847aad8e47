"""What a fit's residuals say about its errors.

A board's residuals wander, with the fan and the room, so a thousand samples are worth far fewer
independent ones. The noise is taken as white plus a first-order autoregression:

    covariance = variance * (I + K),    K[i, j] = share * memory ** |i - j|

K's inverse is tridiagonal, so each (share, memory) of a grid costs one banded solve.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve_banded, cholesky_banded

Vector = NDArray[np.float64]

SHARES = (1e-3, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1e4)
MEMORIES = 9


@dataclass(frozen=True)
class _Noise:
    alone: Vector  # Cholesky bands of inv(K)
    summed: Vector  # and of inv(K) + I

    def whitened(self, columns: Vector) -> Vector:
        """inv(I + K) @ columns"""
        return np.asarray(columns - cho_solve_banded((self.summed, True), columns))

    def coloured(self, columns: Vector) -> Vector:
        """(I + K) @ columns"""
        return np.asarray(columns + cho_solve_banded((self.alone, True), columns))

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self.summed[0] / self.alone[0]).sum())


def _noises(count: int) -> Iterator[_Noise]:
    for memory in np.exp(-1 / np.geomspace(0.5, count / 4, MEMORIES)):
        bands = np.array([np.full(count, 1 + memory**2), np.full(count, -memory)])
        bands[0, [0, -1]] = 1
        for share in SHARES:
            inverse = bands / (share * (1 - memory**2))
            summed = inverse + np.array([[1], [0]])
            yield _Noise(cholesky_banded(inverse, lower=True), cholesky_banded(summed, lower=True))


def deviance(residuals: Vector, floor: float) -> float:
    """-2 log likelihood under the likeliest noise, up to a constant. `floor`: the least noise."""
    count = len(residuals)
    return min(
        count * float(np.log(residuals @ noise.whitened(residuals) / count + floor**2))
        + noise.log_determinant
        for noise in _noises(count)
    )


def covariance(jacobian: Vector, residuals: Vector, floor: float) -> Vector:
    """The sandwich estimate of least-squares parameters' covariance, averaged over the noises.

    Each noise is weighed by its restricted likelihood, which allows for the slow wander that the
    fit has itself absorbed, and that the residuals therefore no longer show.
    """
    scale = np.maximum(np.linalg.norm(jacobian, axis=0), 1e-12)
    basis, singular, turn = np.linalg.svd(jacobian / scale, full_matrices=False)
    freedom = len(residuals) - len(singular)
    scores: list[float] = []
    spreads = []
    for noise in _noises(len(residuals)):
        white = noise.whitened(basis)
        information, pull = basis.T @ white, white.T @ residuals
        left = residuals @ noise.whitened(residuals) - pull @ np.linalg.solve(information, pull)
        variance = max(float(left), 0) / freedom + floor**2
        scores.append(
            freedom * np.log(variance) + noise.log_determinant + np.linalg.slogdet(information)[1]
        )
        spreads.append(variance * basis.T @ noise.coloured(basis))
    spread = np.average(spreads, axis=0, weights=np.exp((np.min(scores) - np.array(scores)) / 2))
    back = turn.T / np.maximum(singular, 1e-9) / scale[:, None]
    return np.asarray(back @ spread @ back.T)
