"""An ECU's simulated run, and its table, for Perfetto."""

from collections.abc import Iterable, Iterator

from camshaft.report import timing
from camshaft.report.trace import Mark, Span, trace_json
from camshaft.results.schedule import Frame, Schedule, Slice


def ecu_trace(schedule: Schedule) -> str:
    timeline, entries = schedule.timeline, list[Span | Mark]()
    entries += _work(schedule, "engine", timeline.slices)
    for task in schedule.tasks:
        entries += _jobs(frame for frame in timeline.frames if frame.task == task.name)
    if schedule.table:
        entries += _work(schedule, "table", timing.slots(schedule.table))
    return trace_json(f"{schedule.ecu}, simulated: {timeline.scenario}", entries)


def _work(schedule: Schedule, kind: str, slices: Iterable[Slice]) -> Iterator[Span]:
    order = [engine.name for engine in schedule.engines]
    for x in sorted(slices, key=lambda x: (order.index(x.engine), x.start_ms)):
        details = {"job": x.job, "stage": x.stage}
        yield Span(f"{kind} {x.engine}", x.task, x.start_ms, x.stop_ms, details)


def _jobs(frames: Iterable[Frame]) -> Iterator[Span | Mark]:
    """From release to finish. A job that comes while another waits takes a further track."""
    free_at_ms: list[float] = []
    for x in frames:
        free = (lane for lane, ms in enumerate(free_at_ms) if ms <= x.release_ms)
        lane = next(free, len(free_at_ms))
        free_at_ms[lane : lane + 1] = [x.finish_ms]
        track = f"task {x.task} ({lane + 1})" if lane else f"task {x.task}"
        details = {
            "response_ms": x.finish_ms - x.release_ms,
            "slack_ms": x.deadline_ms - x.finish_ms,
        }
        yield Span(track, f"job {x.job}", x.release_ms, x.finish_ms, details)
        if x.missed:
            yield Mark(track, "MISSED", x.deadline_ms, {"job": x.job})
