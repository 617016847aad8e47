"""An ECU's temperature, power and slack: against the ambient, and over a drive."""

from collections.abc import Callable, Mapping

from camshaft.report import thermal_tables
from camshaft.report.html import Axis, Chart, Line, Listing, Mark, Rule, Section, Tile
from camshaft.report.table import Table
from camshaft.results.thermal import Drive, Heat, Level, Settled, least_slack_ms


def tiles(heat: Heat) -> list[Tile]:
    hottest_c, state = thermal_tables.limit_c(heat.hottest_ambient_c), heat.judged
    power = "None" if state.power_w is None else f"{state.power_w:,.3g} W"
    detail = f"At {state.ambient_c:g} °C there is {state.condition}."
    if state.temperature_c is not None:
        detail = f"At {state.ambient_c:g} °C; the junction is at {state.temperature_c:.0f} °C."
    return [
        Tile(
            "Ambient limit",
            "None" if hottest_c is None else f"{hottest_c:g} °C",
            "The hottest at which every deadline holds.",
            heat.source,
            "good" if heat.met else "bad",
            "met" if heat.met else "MISSED",
        ),
        Tile("Power", power, detail, heat.source),
    ]


def sections(heat: Heat) -> list[Section]:
    others = (
        Listing(table(heat), [heat.source])
        for table in (
            thermal_tables.levels,
            thermal_tables.sweep,
            thermal_tables.points,
        )
    )
    rows = [(x.key, x.value, "a default" if x.default else "your file") for x in heat.constants]
    caption = "A default is not your board's figure."
    constants = Table("The board's constants", ("Key", "Value", "From"), rows, caption)
    charts = [_temperature(heat), _power(heat), _slack(heat)]
    found = [Section("Heat", blocks=[thermal_tables.summary(heat), *charts, *others, constants])]
    if heat.drive:
        table = Listing(thermal_tables.drive(heat), [heat.source])
        found.append(Section("The drive", blocks=[*_drive(heat, heat.drive), table]))
    return found


def _swept(heat: Heat, figure: Callable[[Settled], float | None]) -> list[tuple[float, float]]:
    return [(x.ambient_c, value) for x in heat.sweep if (value := figure(x)) is not None]


def _ambient(heat: Heat) -> Axis:
    return Axis("Ambient, °C", heat.sweep[0].ambient_c, heat.sweep[-1].ambient_c)


def _ends(heat: Heat) -> list[Rule]:
    """Where the curves stop."""
    stopped = next((state for state in heat.sweep if state.level is None), None)
    return [Rule(stopped.condition, x=max(x.holds_to_c for x in heat.levels))] if stopped else []


def _trips(heat: Heat) -> list[Rule]:
    """Trips lie close together, so their texts take turns at either end."""
    trips = [
        Rule(f"to {level.point}", y=level.trip_c, colour="warn", first=number % 2 == 1)
        for number, level in enumerate(reversed(heat.levels[1:]))
    ]
    return [*trips, Rule("shutdown", y=heat.shutdown_c, first=True)]


def _temperature(heat: Heat) -> Chart:
    marks: list[Mark] = [
        *_trips(heat),
        *_ends(heat),
        Line("", _swept(heat, lambda x: x.temperature_c)),
    ]
    title = "Junction temperature"
    return Chart(title, _ambient(heat), Axis("°C"), marks, [heat.source], across=2, height=340)


def _power(heat: Heat) -> Chart:
    marks: list[Mark] = [
        Line("all", _swept(heat, lambda x: x.power_w), filled=True),
        Line("leakage", _swept(heat, lambda x: x.leakage_w), 1, filled=True),
        *_ends(heat),
    ]
    return Chart(
        "Power", _ambient(heat), Axis("W", low=0), marks, [heat.source], across=2, height=340
    )


def _stairs(
    heat: Heat, slacks: Callable[[Level], Mapping[str, float | None]]
) -> list[tuple[float, float]]:
    """From the levels' own limits, as the sweep's steps would show a drop too late."""
    points, from_c = [], heat.sweep[0].ambient_c
    for level in heat.levels:
        to_c = min(level.holds_to_c, heat.sweep[-1].ambient_c)
        if to_c > from_c and (least_ms := least_slack_ms(slacks(level))) is not None:
            points += [(from_c, least_ms), (to_c, least_ms)]
        from_c = max(from_c, to_c)
    return points


def _slack(heat: Heat) -> Chart:
    whole, degraded = _stairs(heat, lambda x: x.slack_ms), _stairs(heat, lambda x: x.mode.slack_ms)
    marks: list[Mark] = [Rule("no slack", y=0, colour="muted", first=True), *_ends(heat)]
    if degraded != whole:
        marks.append(Line("what the degraded mode runs", degraded, 2, dashed=True))
    marks.append(Line("the whole plan", whole))
    if (limit_c := heat.hottest_ambient_c) is not None and (
        heat.sweep[0].ambient_c <= limit_c <= heat.sweep[-1].ambient_c
    ):
        marks.append(Rule("all hold to here", x=limit_c, colour="good", first=True))
    caption = "The least of any task. A curve ends where a response has no bound."
    sources = [heat.source]
    return Chart("Slack against ambient", _ambient(heat), Axis("ms"), marks, sources, caption)


def _drive(heat: Heat, drive: Drive) -> list[Chart]:
    unit, seconds = ("minutes", 60) if drive.duration_s >= 300 else ("seconds", 1)
    time = Axis(f"From power-on, {unit}", 0, drive.duration_s / seconds)

    def curve(key: str) -> list[tuple[float, float]]:
        return [(moment.time_s / seconds, getattr(moment, key)) for moment in drive.trace]

    heats = [Line("ambient", curve("ambient_c"), "muted"), Line("junction", curve("temperature_c"))]
    power = Line("", curve("power_w"), 1, filled=True)
    return [
        Chart("Temperature", time, Axis("°C"), [*_trips(heat), *heats], [heat.source], height=320),
        Chart("Power", time, Axis("W", low=0), [power], [heat.source], height=170),
    ]
