"""A plan on a board: its timing and its heat at each throttle level."""

import math
from dataclasses import dataclass
from functools import cached_property

from camshaft.ecu import trials
from camshaft.ecu.bounds import Bounds
from camshaft.ecu.system import System
from camshaft.ecu.thermal import modes
from camshaft.ecu.thermal.governor import Governor
from camshaft.ecu.thermal.physics import Heater, overshoot
from camshaft.ecu.thermal.replan import at_point
from camshaft.ecu.thermal.settings import Point, Thermal
from camshaft.results.thermal import Level, Mode

SIMULATED_SEGMENTS = 2_000


@dataclass(frozen=True)
class Board:
    system: System
    thermal: Thermal
    sheds: bool = True  # without degraded modes, it only tells whether the whole plan holds

    @cached_property
    def whole(self) -> dict[str, Bounds]:
        """The whole plan at each point."""
        system, thermal = self.system, self.thermal
        names = thermal.points if self.sheds else [point.name for point in thermal.levels]
        return {name: at_point(system, thermal, name, hopeful=not self.sheds) for name in names}

    @cached_property
    def degraded(self) -> list[tuple[Mode, Bounds]]:
        """What runs at each level, checked by the simulator."""
        whole = [self.whole[point.name] for point in self.thermal.levels]
        if not self.sheds:
            return [(Mode(protects=x.schedulable, slack_ms=x.slack_ms), x) for x in whole]
        found = [modes.degrade(bounds) for bounds in whole]
        for _, bounds in found:
            trials.checked(bounds, SIMULATED_SEGMENTS)
        return found

    def heater(self, point: Point, running: Bounds) -> Heater:
        thermal = self.thermal
        busy_w = sum(
            min(share, 1) * thermal.busy_w_at(point, engine)
            for engine, share in running.utilisation.items()
        )
        return Heater(
            resistances_k_per_w=tuple(branch.resistance_k_per_w for branch in thermal.network),
            time_constants_s=tuple(branch.time_constant for branch in thermal.network),
            working_w=thermal.watts_at(point, "idle_w") + busy_w,
            leakage_w=thermal.watts_at(point, "leakage_w"),
            leakage_at_c=thermal.leakage_at_c,
            doubling_k=thermal.leakage_doubling_k,
            ripple_k=self._ripple_k(point, running),
        )

    def _ripple_k(self, point: Point, running: Bounds) -> float:
        """As if each engine did the work of the longest period in one burst, and all at once."""
        period_s = max((task.period_ns for task in running.system.tasks), default=0) / 1e9
        return sum(
            branch.resistance_k_per_w
            * self.thermal.busy_w_at(point, engine)
            * overshoot(min(share, 1), period_s, branch.time_constant)
            for branch in self.thermal.network
            if branch.time_constant < period_s
            for engine, share in running.utilisation.items()
        )

    @cached_property
    def governor(self) -> Governor:
        thermal = self.thermal
        return Governor(
            heaters=tuple(map(self.heater, thermal.levels, (x for _, x in self.degraded))),
            trips_c=(-math.inf, *(trip.at_c for trip in thermal.trips)),
            releases_c=(-math.inf, *(trip.at_c - trip.hysteresis_k for trip in thermal.trips)),
            shutdown_c=thermal.shutdown_c,
        )

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        governor = self.governor
        return tuple(
            Level(
                point=point.name,
                trip_c=_finite(governor.trips_c[index]),
                release_c=_finite(governor.releases_c[index]),
                schedulable=self.whole[point.name].schedulable,
                slack_ms=modes.slack_ms(self.whole[point.name]),
                mode=self.degraded[index][0],
                working_w=governor.heaters[index].working_w,
                holds_to_c=governor.holds_to_c[index],
                runaway_above_c=_finite(governor.runaway_above_c(index)),
                recovers_below_c=governor.recovers_below_c(index) if index else None,
            )
            for index, point in enumerate(self.thermal.levels)
        )

    @cached_property
    def all_hold_to(self) -> int:
        """The deepest level down to which every deadline holds; -1 if there is none."""
        return [*(level.schedulable for level in self.levels), False].index(False) - 1

    @cached_property
    def critical_hold_to(self) -> int:
        return [*(level.mode.protects for level in self.levels), False].index(False) - 1


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
