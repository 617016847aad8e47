"""Trip points with hysteresis, and where they leave a board at a constant ambient."""

import math
from dataclasses import dataclass
from functools import cached_property

from camshaft.ecu.thermal.physics import Heater
from camshaft.results.thermal import Condition


@dataclass(frozen=True)
class Outcome:
    condition: Condition
    level: int | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    leakage_w: float | None = None


@dataclass(frozen=True)
class Governor:
    """Each tuple has an entry for every level. The first level's trip and release are -inf."""

    heaters: tuple[Heater, ...]
    trips_c: tuple[float, ...]
    releases_c: tuple[float, ...]
    shutdown_c: float

    @property
    def ceilings_c(self) -> tuple[float, ...]:
        return (*self.trips_c[1:], self.shutdown_c)

    @cached_property
    def holds_to_c(self) -> tuple[float, ...]:
        """For each level, the hottest ambient at which the board goes no deeper."""
        own = list(map(Heater.holds_to_c, self.heaters, self.trips_c, self.ceilings_c))
        return tuple(max(own[: level + 1]) for level in range(len(own)))

    def runaway_above_c(self, level: int) -> float:
        return self.heaters[level].holds_to_c(self.trips_c[level], math.inf)

    def recovers_below_c(self, level: int) -> float:
        release_c = self.releases_c[level]
        return self.heaters[level].holds_to_c(release_c, release_c)

    def settle(self, ambient_c: float) -> Outcome:
        """From power-on, under a governor that acts at once."""
        level = next((i for i, limit in enumerate(self.holds_to_c) if ambient_c <= limit), None)
        if level is None:
            return Outcome("runaway" if ambient_c > self.runaway_above_c(-1) else "shutdown")
        heater = self.heaters[level]
        steady_c = heater.steady_c(ambient_c)
        assert steady_c is not None
        if steady_c > self.releases_c[level]:
            power_w = heater.power_w(steady_c)
            condition: Condition = "throttled" if level else "normal"
            return Outcome(condition, level, steady_c, power_w, power_w - heater.working_w)
        # Over a cycle, all that is drawn leaves through the network at about the mean temperature.
        mean_c = (self.trips_c[level] + self.releases_c[level]) / 2
        slow_w, fast_w = heater.power_w(mean_c), self.heaters[level - 1].power_w(mean_c)
        power_w = min(max((mean_c - ambient_c) / heater.resistance_k_per_w, slow_w), fast_w)
        return Outcome("cycling", level, self.trips_c[level], power_w, slow_w - heater.working_w)
