"""Heat and power in words. The terminal and the page show the same tables."""

import math

from camshaft.report.table import Table
from camshaft.results.thermal import Drive, Heat, Interval, Level, RangeCost, Settled, ThermalFit
from camshaft.units import COLDEST_C


def _within(value: float, interval: Interval | None, unit: str) -> str:
    reach = f"{interval[0]:.3g} to {interval[1]:.3g}" if interval else "given"
    return f"{value:.3g} {unit} ({reach})"


def fit(result: ThermalFit) -> Table:
    rows = [
        ("Resistance", _within(result.resistance_k_per_w, result.resistance_interval, "K/W")),
        ("Ambient", _within(result.ambient_c, result.ambient_interval, "°C")),
        ("Error", f"{result.rms_k:.2f} K RMS, {result.max_error_k:.2f} K at most"),
        ("Log", f"{result.samples:,} samples over {result.duration_s:,.0f} s"),
        ("Power swing", f"{result.power_swing_w:.3g} W"),
    ]
    title = f"{result.sensor} against {result.rail}, fitted to {result.log}"
    return Table(title, (), rows, "In brackets: 95% intervals.")


def network(result: ThermalFit) -> Table:
    rows = [
        (
            str(number),
            _within(branch.resistance_k_per_w, branch.resistance_interval, "K/W"),
            _within(branch.time_constant_s, branch.time_constant_interval, "s"),
        )
        for number, branch in enumerate(result.branches, 1)
    ]
    return Table("Foster network", ("Branch", "Resistance", "Time constant"), rows)


def _celsius(value: float | None, otherwise: str = "") -> str:
    return otherwise if value is None else f"{value:.1f} °C"


def limit_c(ambient_c: float | None) -> float | None:
    """Rounded down, so that the figure itself holds. None if it is colder than any ambient."""
    if ambient_c is None or ambient_c < COLDEST_C:
        return None
    return math.floor(10 * ambient_c + 1e-6) / 10


def _limit(ambient_c: float | None) -> str:
    return "at no ambient" if (shown := limit_c(ambient_c)) is None else f"up to {_celsius(shown)}"


def _watts(value: float | None) -> str:
    return "" if value is None else f"{value:.3g} W" if value < 100 else f"{value:.0f} W"


def _seconds(value: float | None) -> str:
    if value is None:
        return "never"
    if value == 0:
        return "at once"
    return f"{value:.3g} s" if value < 100 else f"{value / 60:,.1f} min"


def _deadlines(state: Settled | Drive) -> str:
    if state.all_hold:
        return "all hold"
    return "critical hold, others MISSED" if state.critical_hold else "MISSED"


def _state(heat: Heat, state: Settled) -> str:
    if state.level is None:
        return "thermal runaway" if state.condition == "runaway" else "shutdown"
    point = heat.levels[state.level].point
    return f"{state.condition}, {'down to' if state.condition == 'cycling' else 'at'} {point}"


def _range(cost: RangeCost) -> str:
    return f"{cost.lost_km:.3g} km, or {cost.share:.2%}, at {cost.speed_km_h:g} km/h"


def _mode(level: Level) -> str:
    if level.schedulable:
        return "the whole plan"
    mode = level.mode
    steps = [f"{name} at 1/{times} rate" for name, times in mode.stretched.items()]
    steps += [f"no {name}" for name in mode.dropped]
    return ", ".join(steps if mode.protects else [*steps, "critical deadlines MISSED"])


def _least_energy(heat: Heat) -> str:
    for point in heat.points:
        if point.point == heat.least_energy_point:
            return point.point + ("" if point.sustained else ", though too hot to last")
    return "no point holds every deadline"


def verdict(heat: Heat) -> str:
    """Where the deadlines were judged, and what became of them."""
    course, state = heat.drive, heat.judged
    if course and (heat.met or not course.all_hold):
        if course.shutdown_at_s is None:
            return f"over the drive, {_outcome(course)}"
        cause = "thermal runaway" if course.runaway else "shutdown"
        return f"the drive ends in {cause}, and every deadline is MISSED"
    if state.level is None:
        return f"at {state.ambient_c:g} °C there is {_state(heat, state)}: every deadline is MISSED"
    return f"at {state.ambient_c:g} °C, {_outcome(state)}"


def _outcome(state: Settled | Drive) -> str:
    if state.all_hold:
        return "every deadline holds"
    if state.critical_hold:
        return "the critical deadlines hold in a degraded mode, and others are MISSED"
    return "a deadline can be MISSED"


def summary(heat: Heat) -> Table:
    state = heat.judged
    rows = [("Every deadline holds", _limit(heat.hottest_ambient_c))]
    if heat.hottest_critical_ambient_c != heat.hottest_ambient_c:
        limit = _limit(heat.hottest_critical_ambient_c)
        rows.append(("Critical ones hold", f"{limit} ({', '.join(heat.critical)})"))
    if (runaway_c := heat.runaway_ambient_c) is not None:
        when = f"above {_celsius(runaway_c)}" if runaway_c > COLDEST_C else "at every ambient"
        rows.append(("Thermal runaway", when))
    held = ", if it lasted" if heat.drive and heat.met and not state.all_hold else ""
    rows.append((f"At {state.ambient_c:g} °C{held}", f"{_state(heat, state)}; {_deadlines(state)}"))
    if heat.range:
        rows.append(("  Junction", _celsius(state.temperature_c)))
        rows.append(("  Power", f"{_watts(state.power_w)}, with {_watts(state.leakage_w)} leakage"))
        rows.append(("  Range lost", _range(heat.range)))
    if state.time_to_throttle_s is not None:
        rows.append(("  From power-on to throttling", _seconds(state.time_to_throttle_s)))
    if len(heat.points) > 1:
        rows.append(("  Least energy", _least_energy(heat)))
    return Table("Heat and power, estimated by Camshaft", (), rows, " ".join(heat.notes))


def levels(heat: Heat) -> Table:
    rows = [
        (
            level.point,
            _celsius(level.trip_c),
            _celsius(level.release_c),
            _limit(level.holds_to_c),
            _mode(level),
        )
        for level in heat.levels
    ]
    header = ("Point", "Trips at", "Lets go at", "Ambient", "What runs")
    return Table(
        "Throttle levels", header, rows if len(rows) > 1 or heat.levels[0].mode.dropped else []
    )


def sweep(heat: Heat) -> Table:
    """The table of the ambient's sweep: its ends, and both sides of every change."""
    states = [(state.condition, state.level) for state in heat.sweep]
    rows = [
        (
            f"{state.ambient_c:g} °C",
            _state(heat, state),
            _celsius(state.temperature_c),
            _watts(state.power_w),
            "" if state.time_to_throttle_s is None else _seconds(state.time_to_throttle_s),
            _deadlines(state),
        )
        for index, state in enumerate(heat.sweep)
        if index in (0, len(states) - 1) or len(set(states[index - 1 : index + 2])) > 1
    ]
    header = ("Ambient", "State", "Junction", "Power", "Throttles in", "Deadlines")
    return Table(f"Over AEC-Q100 grade {heat.grade}", header, rows)


def points(heat: Heat) -> Table:
    rows = [
        (
            point.point,
            _watts(point.power_w),
            _celsius(point.temperature_c, "thermal runaway"),
            "too slow" if not point.schedulable else "yes" if point.sustained else "too hot",
        )
        for point in heat.points
    ]
    title = f"The whole plan at each operating point, unthrottled, at {heat.judged.ambient_c:g} °C"
    return Table(title, ("Point", "Power", "Junction", "Usable"), rows if len(rows) > 1 else [])


def drive(heat: Heat) -> Table:
    if not (course := heat.drive):
        return Table("The drive", (), [])
    shares = zip(heat.levels, course.time_at_level_s, strict=True)
    rows = [
        ("Deadlines", _deadlines(course)),
        ("Hottest junction", _celsius(course.peak_c)),
        ("To throttling", _seconds(course.time_to_throttle_s)),
        *((f"At {level.point}", _seconds(time_s)) for level, time_s in shares if time_s),
        ("Energy", f"{course.energy_wh:.3g} Wh"),
    ]
    if course.range:
        rows.append(("Range lost", _range(course.range)))
    if course.shutdown_at_s is not None:
        cause = "Thermal runaway, to shutdown" if course.runaway else "To shutdown"
        rows.append((cause, _seconds(course.shutdown_at_s)))
    return Table("The drive", (), rows)


def defaults(heat: Heat) -> Table:
    found = [f"{each.key} = {each.value}" for each in heat.constants if each.default]
    rows = [("[thermal]", ", ".join(found))] if found else []
    return Table("Defaults, not your board's figures", (), rows)


def heat_tables(heat: Heat) -> list[Table]:
    return [table(heat) for table in (summary, levels, sweep, points, drive, defaults)]
