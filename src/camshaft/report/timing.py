"""An ECU's timing in words. The terminal and the page show the same tables."""

from collections.abc import Iterable
from itertools import groupby

from camshaft.report import thermal_tables
from camshaft.report.table import Table
from camshaft.report.tables import SOURCES
from camshaft.results.schedule import Miss, Origin, Schedule, Slice, TaskTiming, Timetable
from camshaft.units import format_ms

POLICIES = {"fixed-priority": "fixed priority", "edf": "EDF", "fifo": "FIFO"}
MISSES_SHOWN = 3
ROWS_SHOWN = 16  # of one miss


def headline(schedule: Schedule) -> str:
    missed = [task.name for task in schedule.tasks if not task.met]
    missed += [f"the chain {chain.name}" for chain in schedule.chains if not chain.met]
    if schedule.no_table:
        return f"{schedule.ecu}: the table is MISSED. {schedule.no_table}"
    if schedule.heat and not missed:
        return f"{schedule.ecu}: {thermal_tables.verdict(schedule.heat)}"
    if schedule.on_time and not schedule.schedulable:
        return f"{schedule.ecu}: every deadline holds by the table, but not without it"
    if schedule.schedulable:
        return f"{schedule.ecu}: every deadline holds"
    return f"{schedule.ecu}: a deadline can be MISSED by {', '.join(missed)}"


def tables(schedule: Schedule) -> list[Table]:
    return [
        tasks(schedule),
        stages(schedule),
        engines(schedule),
        chains(schedule),
        _lines("Chosen", schedule.chosen),
        _lines("Binding constraints", schedule.binds),
        *misses(schedule),
        _lines("Any one of these would fit, the least first", (x.text for x in schedule.changes)),
        *([timetable(schedule.table)] if schedule.table else []),
        *(thermal_tables.heat_tables(schedule.heat) if schedule.heat else []),
        _lines("Notes", notes(schedule)),
    ]


def notes(schedule: Schedule) -> list[str]:
    left_out = f"Left out, as the file does not give them: {', '.join(schedule.left_out)}."
    return [*schedule.notes, left_out] if schedule.left_out else [*schedule.notes]


def slots(table: Timetable) -> list[Slice]:
    """One cycle. A slot that runs past its end goes on at its start."""
    return [
        Slice(
            engine=slot.engine,
            task=slot.task,
            stage=f"stage {slot.stage + 1}",
            job=slot.job,
            start_ms=max(start_us, 0) / 1e3,
            stop_ms=min(start_us + slot.duration_us, table.cycle_us) / 1e3,
        )
        for slot in table.slots
        for start_us in (slot.start_us, slot.start_us - table.cycle_us)
        if start_us + slot.duration_us > 0
    ]


def _bound(bound_ms: float | None) -> str:
    return "unbounded" if bound_ms is None else format_ms(bound_ms)


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def _lines(title: str, lines: Iterable[str]) -> Table:
    return Table(title, (), [("-", line) for line in lines])


def tasks(schedule: Schedule) -> Table:
    rows = [
        (
            task.name + ("" if task.criticality == "QM" else f" (ASIL {task.criticality})"),
            str(task.priority),
            format_ms(task.period_ms),
            format_ms(task.deadline_ms),
            _bound(task.response_ms),
            format_ms(task.simulated_ms),
            _verdict(task.met),
        )
        for task in schedule.tasks
    ]
    caption = (
        "Bounds hold for the stages' times below. Simulated: the longest response among "
        f"{schedule.simulated_jobs:,} jobs."
    )
    header = ("Task", "Priority", "Period", "Deadline", "Bound", "Simulated", "")
    return Table("Tasks", header, rows, caption)


def misses(schedule: Schedule) -> list[Table]:
    """How the most critical and the latest tasks came to be late in the simulator."""
    late = [(task, task.miss) for task in schedule.tasks if task.miss]
    late.sort(key=lambda x: (x[0].criticality == "QM", -x[1].finish_ms / x[0].deadline_ms))
    return [_miss(*pair) for pair in late[:MISSES_SHOWN]]


def _miss(task: TaskTiming, miss: Miss) -> Table:
    rows = []
    for (engine, name, stage, job), group in groupby(
        miss.slices, lambda x: (x.engine, x.task, x.stage, x.job)
    ):
        runs, own = list(group), (name, job) == (task.name, miss.job)
        what = f"runs {stage}" if own else f"waits for {name}/{stage}, job {job}"
        rows.append((format_ms(runs[0].start_ms), format_ms(runs[-1].stop_ms), engine, what))
    if (more := len(rows) - ROWS_SHOWN) > 0:
        rows[ROWS_SHOWN // 2 : -ROWS_SHOWN // 2] = [("", "", "", f"and {more} more")]
    caption = (
        f"Simulated: {miss.scenario}. Times count from the start of its period, and its deadline "
        f"is at {format_ms(task.deadline_ms)}."
    )
    title = f"How job {miss.job} of {task.name} misses its deadline"
    return Table(title, ("From", "To", "Engine", "It"), rows, caption)


def _origin(origin: Origin) -> str:
    source = "the file" if origin.source == "typed" else SOURCES[origin.source]
    return source + (f", plus {origin.margin:.0%}" if origin.margin else "")


def stages(schedule: Schedule) -> Table:
    rows = [
        (
            task.name if len(task.stages) == 1 else f"{task.name}/{stage.name}",
            stage.engine,
            format_ms(stage.time_ms)
            + (f" in {len(stage.segments_ms)}" if len(stage.segments_ms) > 1 else ""),
            format_ms(stage.cost_ms),
            _origin(stage.origin),
        )
        for task in schedule.tasks
        for stage in task.stages
    ]
    caption = "Cost: with switching and contention."
    return Table("Stages", ("Stage", "Engine", "Time", "Cost", "Time from"), rows, caption)


def engines(schedule: Schedule) -> Table:
    rows = [
        (
            engine.name,
            POLICIES[engine.policy] + (", preemptive" if engine.preemptive else ""),
            f"{engine.utilisation:.1%}",
        )
        for engine in schedule.engines
    ]
    return Table("Engines", ("Engine", "Policy", "Load"), rows)


def chains(schedule: Schedule) -> Table:
    def against(bound_ms: float | None, limit_ms: float | None) -> str:
        return _bound(bound_ms) + ("" if limit_ms is None else f" of {format_ms(limit_ms)}")

    rows = [
        (
            chain.name,
            against(chain.age_ms, chain.max_age_ms),
            "" if chain.simulated_age_ms is None else format_ms(chain.simulated_age_ms),
            against(chain.reaction_ms, chain.max_reaction_ms),
            _verdict(chain.met) if chain.max_age_ms or chain.max_reaction_ms else "",
        )
        for chain in schedule.chains
    ]
    return Table("Chains", ("Chain", "Data age", "Simulated", "Reaction", ""), rows)


def timetable(table: Timetable) -> Table:
    rows = [
        (
            task.name,
            format_ms(task.period_ms),
            str(len(task.releases_us)),
            format_ms(task.response_ms),
        )
        for task in table.tasks
    ]
    title = f"Time-triggered table: {len(table.slots):,} slots in {format_ms(table.cycle_us / 1e3)}"
    caption = (
        "" if table.exact else "Some periods are shortened: the table must trigger their sensors."
    )
    return Table(title, ("Task", "Period", "Jobs", "Response"), rows, caption)
