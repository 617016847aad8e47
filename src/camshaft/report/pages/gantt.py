"""An ECU's engines and jobs along time: one simulated run, and the time-triggered table."""

from collections.abc import Iterable, Sequence

from camshaft.report import timing
from camshaft.report.html import Axis, Box, Boxes, Chart, Dot, Dots, Listing, Mark, Section
from camshaft.results.schedule import Schedule, Slice
from camshaft.units import format_ms

MOST_SLICES = 400  # more would be thinner than a pixel or two
PERIODS = 2  # of the slowest task


def simulated(schedule: Schedule) -> Section:
    timeline, span_ms = schedule.timeline, PERIODS * max(x.period_ms for x in schedule.tasks)
    miss = min((x for x in timeline.frames if x.missed), key=lambda x: x.deadline_ms, default=None)
    start_ms = 0.0
    if miss and miss.deadline_ms > _end_ms(timeline.slices, 0, span_ms):
        start_ms = miss.release_ms
    end_ms = _end_ms(timeline.slices, start_ms, span_ms)
    if miss:
        end_ms = max(end_ms, miss.deadline_ms + (miss.deadline_ms - start_ms) / 10)
    time = Axis("ms", start_ms, min(end_ms, timeline.duration_ms))
    lead = f"One of the simulator's runs: {timeline.scenario}."
    if miss:
        lead += f" The first to miss is job {miss.job} of {miss.task}."
    charts = [_engines(schedule, timeline.slices, time, ["simulated"]), _jobs(schedule, time)]
    return Section("Timeline", lead, charts)


def timetable(schedule: Schedule, sources: Sequence[str]) -> Section:
    if not (table := schedule.table):
        return Section("Timetable")
    slices, cycle_ms = timing.slots(table), table.cycle_us / 1e3
    time = Axis("ms into the cycle", 0, _end_ms(slices, 0, cycle_ms))
    chart = _engines(schedule, slices, time, sources)
    return Section("Timetable", blocks=[chart, Listing(timing.timetable(table), sources)])


def _end_ms(slices: Sequence[Slice], start_ms: float, span_ms: float) -> float:
    """Sooner, if the span holds too many."""
    stops = sorted(x.stop_ms for x in slices if x.stop_ms > start_ms)
    return min([start_ms + span_ms, *stops[MOST_SLICES : MOST_SLICES + 1]])


def _within(boxes: Iterable[Box], time: Axis) -> list[Box]:
    return [x for x in boxes if x.right > (time.low or 0) and x.left < (time.high or 0)]


def _by_task(schedule: Schedule, slices: Sequence[Slice]) -> list[list[Slice]]:
    return [[x for x in slices if x.task == task.name] for task in schedule.tasks]


def _box(row: int, run: Slice, text: str) -> Box:
    length = format_ms(run.stop_ms - run.start_ms)
    tip = f"{run.task}, job {run.job}, {run.stage}: {length} on {run.engine}"
    return Box.in_row(row, run.start_ms, run.stop_ms, tip, text)


def _engines(
    schedule: Schedule, slices: Sequence[Slice], time: Axis, sources: Sequence[str]
) -> Chart:
    names = [engine.name for engine in schedule.engines]
    marks = [
        Boxes(task.name, _within((_box(names.index(x.engine), x, x.task) for x in own), time), n)
        for n, (task, own) in enumerate(
            zip(schedule.tasks, _by_task(schedule, slices), strict=True)
        )
    ]
    return Chart("By engine", time, Axis(names=names), marks, sources)


def _jobs(schedule: Schedule, time: Axis) -> Chart:
    names = [task.name for task in schedule.tasks]
    waits: list[Box] = []
    deadlines: dict[bool, list[Dot]] = {False: [], True: []}
    for frame in schedule.timeline.frames:
        row, job = names.index(frame.task), f"{frame.task}, job {frame.job}"
        tip = f"{job}: done after {format_ms(frame.finish_ms - frame.release_ms)}"
        waits.append(Box(frame.release_ms, frame.finish_ms, row - 0.05, row + 0.05, tip))
        if (time.low or 0) <= frame.deadline_ms <= (time.high or 0):
            deadlines[frame.missed].append(
                Dot(frame.deadline_ms, row - 0.4, tip, 3 + 2 * frame.missed)
            )
    marks: list[Mark] = [
        Boxes("waiting", _within(waits, time), "muted"),
        *(
            Boxes("", _within((_box(row, x, x.engine) for x in own), time), row)
            for row, own in enumerate(_by_task(schedule, schedule.timeline.slices))
        ),
        Dots("a deadline", deadlines[False], "ink"),
        Dots("a missed deadline", deadlines[True], "bad"),
    ]
    return Chart("By task", time, Axis(names=names), marks, ["simulated"])
