"""One junction behind a Foster network, heated by work and by leakage.

    P(T) = working + leakage * 2 ** ((T - reference) / doubling)
    tau_i x_i' = R_i P(T) - x_i,    T = ambient + ripple + sum of x_i

T is a steady state at the ambient T - ripple - R P(T). That curve is concave, and peaks at the
turning point where R P'(T) = 1. At a hotter ambient there is no steady state: leakage runs away.
P is the mean over time, and the ripple is what its bursts add in the branches that follow them.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import lambertw

MOST_DOUBLINGS = 200.0  # far past any runaway; it keeps an integrator's trial steps finite


def overshoot(duty: float, period_s: float, time_constant_s: float) -> float:
    """A branch's peak less its mean under a square wave, as a share of its rise at full duty."""
    lags = period_s / time_constant_s
    return math.expm1(-duty * lags) / math.expm1(-lags) - duty


@dataclass(frozen=True)
class Heater:
    """A board at one throttle level."""

    resistances_k_per_w: tuple[float, ...]
    time_constants_s: tuple[float, ...]
    working_w: float
    leakage_w: float
    leakage_at_c: float
    doubling_k: float
    ripple_k: float = 0.0

    @property
    def resistance_k_per_w(self) -> float:
        return sum(self.resistances_k_per_w)

    def power_w(self, temperature_c: float) -> float:
        doublings = min((temperature_c - self.leakage_at_c) / self.doubling_k, MOST_DOUBLINGS)
        return self.working_w + self.leakage_w * math.exp2(doublings)

    @property
    def turning_c(self) -> float:
        gain = self.resistance_k_per_w * self.leakage_w * math.log(2) / self.doubling_k
        return self.leakage_at_c - self.doubling_k * math.log2(gain) if gain else math.inf

    def holds_to_c(self, low_c: float, high_c: float) -> float:
        """The hottest ambient at which a junction at `low_c` does not pass `high_c`."""
        temperature_c = min(max(self.turning_c, low_c), high_c)
        if math.isinf(temperature_c):
            return math.inf
        return temperature_c - self.ripple_k - self.resistance_k_per_w * self.power_w(temperature_c)

    def steady_c(self, ambient_c: float) -> float | None:
        """The stable steady state, by Lambert's W; None in runaway."""
        leakless_c = ambient_c + self.ripple_k + self.resistance_k_per_w * self.working_w
        e_folding_k = self.doubling_k / math.log(2)
        exponent = (leakless_c - self.turning_c) / e_folding_k
        if exponent > -1 - 1e-12:
            return self.turning_c if exponent < -1 + 1e-12 else None
        return leakless_c - e_folding_k * float(lambertw(-math.exp(exponent)).real)

    def time_to_s(self, temperature_c: float, ambient_c: float) -> float | None:
        """From power-on, with everything at the ambient; None if it never gets there."""
        if (start_c := ambient_c + self.ripple_k) >= temperature_c:
            return 0.0
        if ambient_c <= self.holds_to_c(-math.inf, temperature_c):
            return None
        resistances, lags = np.array(self.resistances_k_per_w), np.array(self.time_constants_s)

        def there(_: float, rises_k: np.ndarray) -> float:
            return float(start_c + rises_k.sum() - temperature_c)

        there.terminal = True  # type: ignore[attr-defined]
        (times_s,) = solve_ivp(
            lambda _, rises_k: (
                (resistances * self.power_w(min(start_c + rises_k.sum(), temperature_c)) - rises_k)
                / lags
            ),
            (0, 1e6 * lags.max()),
            np.zeros(len(lags)),
            method="LSODA",
            events=there,
            rtol=1e-7,
            atol=1e-8,
        ).t_events
        return float(times_s[0]) if len(times_s) else None
