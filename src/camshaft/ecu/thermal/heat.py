"""Whether a plan's deadlines hold when the ECU is hot, and at what power."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from camshaft.ecu.analysis import fits
from camshaft.ecu.system import System
from camshaft.ecu.thermal import modes
from camshaft.ecu.thermal.board import Board
from camshaft.ecu.thermal.drive import Profile, follow, read_profile
from camshaft.ecu.thermal.settings import COLDEST_AMBIENT_C, DRAM, GRADE_TOPS_C, Thermal, Vehicle
from camshaft.results.thermal import (
    Drive,
    Heat,
    Moment,
    PointCost,
    RangeCost,
    Settled,
    least_slack_ms,
)

SWEEP_STEP_K = 5
TRACE_MOMENTS = 400


def heat(
    system: System, thermal: Thermal, ambient_c: float | None = None, drive: Path | None = None
) -> Heat:
    """Checks the deadlines at the ambient and over the drive, or else at the top of the grade."""
    board, top_c = Board(system, thermal), GRADE_TOPS_C[thermal.grade]
    profile = read_profile(drive) if drive else None
    driven = _drive(board, profile) if profile else None
    otherwise_c = float(profile.ambient_c.max()) if profile else top_c
    judged = _settled(board, otherwise_c if ambient_c is None else ambient_c)
    verdicts = [driven.all_hold] if driven else []
    if ambient_c is not None or not driven:
        verdicts.append(judged.all_hold)
    points = tuple(_point_costs(board, judged.ambient_c))
    usable = [
        (not x.sustained, x.power_w, x.point)
        for x in points
        if x.schedulable and x.temperature_c is not None
    ]
    holds_to_c = dict(enumerate(board.governor.holds_to_c))
    return Heat(
        met=all(verdicts),
        judged=judged,
        hottest_ambient_c=holds_to_c.get(board.all_hold_to),
        hottest_critical_ambient_c=holds_to_c.get(board.critical_hold_to),
        runaway_ambient_c=board.levels[-1].runaway_above_c,
        shutdown_c=thermal.shutdown_c,
        grade=thermal.grade,
        critical=modes.critical(system),
        levels=board.levels,
        sweep=tuple(
            _settled(board, float(each_c))
            for each_c in np.arange(COLDEST_AMBIENT_C, top_c + 1, SWEEP_STEP_K)
        ),
        points=points,
        least_energy_point=min(usable)[-1] if usable else None,
        range=None if judged.power_w is None else range_cost(judged.power_w, thermal.vehicle),
        drive=driven,
        constants=tuple(thermal.constants(system.engine)),
        notes=tuple(_notes(board)),
    )


def judge(
    thermal: Thermal, ambient_c: float | None, drive: Path | None
) -> Callable[[System], bool]:
    """The verdict of `heat` alone, for advice. A change moves the power as well as the bounds."""
    profile = read_profile(drive) if drive else None
    if ambient_c is None and not profile:
        ambient_c = GRADE_TOPS_C[thermal.grade]

    def holds(system: System) -> bool:
        if not fits(system):
            return False
        board = Board(system, thermal, sheds=False)
        if ambient_c is not None and not _settled(board, ambient_c).all_hold:
            return False
        return not profile or _drive(board, profile).all_hold

    return holds


def range_cost(power_w: float, vehicle: Vehicle) -> RangeCost:
    added_wh_per_km = power_w / (vehicle.supply_efficiency * vehicle.speed_km_h)
    share = added_wh_per_km / (vehicle.consumption_wh_per_km + added_wh_per_km)
    return RangeCost(
        power_w=power_w,
        speed_km_h=vehicle.speed_km_h,
        added_wh_per_km=added_wh_per_km,
        share=share,
        lost_km=share * vehicle.range_km,
    )


def _settled(board: Board, ambient_c: float) -> Settled:
    governor = board.governor
    outcome = governor.settle(ambient_c)
    depth = len(board.levels) if outcome.level is None else outcome.level
    level = None if outcome.level is None else board.levels[depth]
    first_trip_c = board.levels[1].trip_c if board.thermal.trip else None
    return Settled(
        ambient_c=ambient_c,
        **vars(outcome),
        slack_ms=least_slack_ms(level.slack_ms) if level else None,
        mode_slack_ms=least_slack_ms(level.mode.slack_ms) if level else None,
        all_hold=depth <= board.all_hold_to,
        critical_hold=depth <= board.critical_hold_to,
        time_to_throttle_s=(
            None if first_trip_c is None else governor.heaters[0].time_to_s(first_trip_c, ambient_c)
        ),
    )


def _point_costs(board: Board, ambient_c: float) -> Iterator[PointCost]:
    for name, point in board.thermal.points.items():
        heater = board.heater(point, board.whole[name])
        steady_c = heater.steady_c(ambient_c)
        yield PointCost(
            point=name,
            schedulable=board.whole[name].schedulable,
            power_w=None if steady_c is None else heater.power_w(steady_c),
            temperature_c=steady_c,
            sustained=steady_c is not None and steady_c <= _ceiling_c(board, name),
        )


def _ceiling_c(board: Board, name: str) -> float:
    """The first trip that would slow this point, or else the shutdown."""
    thermal = board.thermal
    own = thermal.speeds(thermal.points[name])
    for trip in thermal.trips:
        caps = thermal.speeds(thermal.points[trip.point])
        if any(cap < own.get(engine, 1) for engine, cap in caps.items()):
            return trip.at_c
    return thermal.shutdown_c


def _drive(board: Board, profile: Profile) -> Drive:
    course, governor = follow(board.governor, profile), board.governor
    steps_s, levels = np.diff(course.time_s), course.level.astype(int)
    duration_s, energy_j = course.time_s[-1], float(course.power_w[:-1] @ steps_s)
    shut_down = bool(course.temperature_c[-1] >= governor.shutdown_c)
    depth = len(board.levels) if shut_down else int(levels.max())
    stretches = np.array_split(np.arange(len(levels)), min(TRACE_MOMENTS, len(levels)))
    hottest = (stretch[course.temperature_c[stretch].argmax()] for stretch in stretches)
    return Drive(
        duration_s=duration_s,
        peak_c=course.temperature_c.max(),
        energy_wh=energy_j / 3600,
        time_to_throttle_s=next(iter(course.time_s[levels > 0]), None),
        time_at_level_s=tuple(np.bincount(levels[:-1], steps_s, len(board.levels))),
        shutdown_at_s=duration_s if shut_down else None,
        runaway=shut_down and bool(course.ambient_c[-1] > governor.runaway_above_c(levels[-1])),
        all_hold=depth <= board.all_hold_to,
        critical_hold=depth <= board.critical_hold_to,
        range=None if shut_down else range_cost(energy_j / duration_s, board.thermal.vehicle),
        trace=tuple(Moment(**{k: v[i] for k, v in vars(course).items()}) for i in hottest),
    )


def _notes(board: Board) -> Iterator[str]:
    thermal, system = board.thermal, board.system
    if thermal.run_at not in (None, thermal.first.name):
        yield f"The tasks' bounds are those at '{thermal.first.name}', not at '{thermal.run_at}'."
    if not thermal.trip:
        yield "The file has no [[thermal.trip]], so the ECU runs on at one speed to its shutdown."
    if board.all_hold_to < len(board.levels) - 1 and len(set(modes.ranks(system).values())) == 1:
        yield "All tasks have one criticality, so no degraded mode can choose among them."
    for point in thermal.point:
        slowed = {name for name, share in thermal.speeds(point).items() if share < 1}
        if unknown := sorted(slowed - {DRAM, *point.volts, *point.busy_w}):
            yield (
                f"'{point.name}' has neither volts nor busy_w for {', '.join(unknown)}. The "
                "voltage counts as unchanged, so the slower clock saves no energy."
            )
        if DRAM in slowed and not system.dram_gb_s:
            yield f"'{point.name}' slows the DRAM, which is left out, as the file has no [dram]."
