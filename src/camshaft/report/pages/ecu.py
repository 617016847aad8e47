"""An ECU's page: whether its deadlines hold, how its engines spend their time, and its heat."""

from collections.abc import Sequence

from camshaft.report import host, timing
from camshaft.report.html import (
    Axis,
    Box,
    Boxes,
    Chart,
    Dot,
    Dots,
    Listing,
    Mark,
    Notes,
    Page,
    Rule,
    Section,
    State,
    Tile,
    render,
)
from camshaft.report.pages import gantt, heat
from camshaft.results.schedule import Schedule
from camshaft.units import format_ms

BOUND = "bound by analysis"
WIDEST = 200  # percent of a deadline: a longer bound, or none, is drawn to here


def ecu_page(schedule: Schedule) -> str:
    sources = [
        "times typed in" if stage.origin.source == "typed" else stage.origin.source
        for task in schedule.tasks
        for stage in task.stages
    ]
    fixes = Notes([x.text for x in schedule.changes], "Any one of these would fit, the least first")
    misses = [Listing(table, ["simulated"]) for table in timing.misses(schedule)]
    sections = [
        Section("Binding constraints", blocks=[Notes(schedule.binds), *misses, fixes]),
        Section(
            "Deadlines",
            blocks=[
                _responses(schedule, sources),
                Listing(timing.tasks(schedule), [BOUND, "simulated"]),
                Listing(timing.chains(schedule), [BOUND, "simulated"]),
                Notes(schedule.chosen, "Chosen for you"),
            ],
        ),
        gantt.simulated(schedule),
        Section(
            "Load",
            blocks=[
                _loads(schedule, sources),
                Listing(timing.engines(schedule), sources),
                timing.stages(schedule),
            ],
        ),
        gantt.timetable(schedule, sources),
        *(heat.sections(schedule.heat) if schedule.heat else []),
    ]
    if schedule.run:
        listings = [Listing(table, ["measured"]) for table in host.tables(schedule.run)]
        sections.append(Section("On this host", blocks=listings))
    words = timing.headline(schedule).removeprefix(f"{schedule.ecu}: ")
    verdict = words[0].upper() + words[1:].removesuffix(".") + "."
    tiles = [*_tiles(schedule, sources), *(heat.tiles(schedule.heat) if schedule.heat else [])]
    state: State = "good" if schedule.on_time else "bad"
    if schedule.run and not schedule.run.met:
        verdict, state = f"{verdict} {host.headline(schedule.run)}.", "bad"
    notes = timing.notes(schedule)
    return render(Page("ECU report", schedule.ecu, verdict, state, tiles, sections, notes))


def _tiles(schedule: Schedule, sources: Sequence[str]) -> list[Tile]:
    tasks, chains = (
        schedule.tasks,
        [x for x in schedule.chains if x.max_age_ms or x.max_reaction_ms],
    )
    held, limits = sum(x.met for x in tasks) + sum(x.met for x in chains), len(tasks) + len(chains)
    tightest = min(tasks, key=lambda x: (x.slack_ms is not None, x.slack_ms or 0))
    busiest = max(schedule.engines, key=lambda engine: engine.utilisation)
    return [
        Tile(
            "Deadlines",
            f"{held} of {limits}",
            f"{'Tasks and chains' if chains else 'Tasks'} that are on time"
            + (", without the table" if schedule.table else "")
            + (", before any throttling." if schedule.heat else "."),
            BOUND,
            "good" if held == limits else "bad",
            "met" if held == limits else "MISSED",
        ),
        Tile(
            "Least slack",
            "unbounded" if tightest.slack_ms is None else format_ms(tightest.slack_ms),
            f"{tightest.name}, whose deadline is {format_ms(tightest.deadline_ms)}.",
            BOUND,
            "good" if tightest.met else "bad",
            used=(tightest.response_ms or tightest.deadline_ms) / tightest.deadline_ms,
        ),
        Tile(
            "Busiest engine",
            f"{busiest.utilisation:.1%}",
            busiest.name,
            sources[0] if len(set(sources)) == 1 else "times of several sources",
            "good" if busiest.utilisation <= 1 else "bad",
            used=busiest.utilisation,
        ),
    ]


def _responses(schedule: Schedule, sources: Sequence[str]) -> Chart:
    bars: dict[bool, list[Box]] = {True: [], False: []}
    dots = []
    for row, task in enumerate(schedule.tasks):
        length, text = float(WIDEST), "unbounded"
        if task.response_ms is not None:
            length = min(100 * task.response_ms / task.deadline_ms, WIDEST)
            text = f"{format_ms(task.response_ms)} of {format_ms(task.deadline_ms)}"
        bars[task.met].append(Box.bar(row, length, text, f"{task.name}: {text}"))
        seen = min(100 * task.simulated_ms / task.deadline_ms, WIDEST)
        dots.append(Dot(seen, row + 0.35, f"{task.name}: {format_ms(task.simulated_ms)}", 3.5))
    marks: list[Mark] = [
        Boxes("the bound", bars[True]),
        Boxes("a bound past the deadline", bars[False], "bad"),
        Dots("the longest simulated", dots, "ink"),
        Rule("deadline", x=100, colour="ink"),
    ]
    longest = max(bar.right for group in bars.values() for bar in group)
    across = Axis("% of the deadline", 0, max(110, longest))
    names = Axis(names=[task.name for task in schedule.tasks])
    caption = f"A bar is cut off at {WIDEST}%." if longest == WIDEST else ""
    return Chart("Response times", across, names, marks, [BOUND, "simulated", *sources], caption)


def _loads(schedule: Schedule, sources: Sequence[str]) -> Chart:
    names = [engine.name for engine in schedule.engines]
    so_far, marks = dict.fromkeys(names, 0.0), []
    for number, task in enumerate(schedule.tasks):
        boxes = []
        for stage in task.stages:
            start, share = so_far[stage.engine], 100 * stage.cost_ms / task.period_ms
            so_far[stage.engine] += share
            tip = f"{task.name}, {stage.name}: {share:.1f}%"
            boxes.append(
                Box.in_row(names.index(stage.engine), start, start + share, tip, task.name)
            )
        marks.append(Boxes(task.name, boxes, number))
    across = Axis("% of the engine's time", 0, max(105, *so_far.values()))
    return Chart("Utilisation", across, Axis(names=names), [*marks, Rule("full", x=100)], sources)
