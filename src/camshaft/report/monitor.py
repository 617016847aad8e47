"""A deployed program's counters as tables, as Prometheus text and as a trace."""

from collections.abc import Iterable, Iterator

from camshaft.report.table import Table
from camshaft.report.trace import Mark, Span, trace_json
from camshaft.results.monitor import Counters, FrameRun, ModelCounters, Timed
from camshaft.units import format_ms

_FAMILIES = {
    "frames_total": ("counter", "Frames that were run."),
    "missed_deadlines_total": ("counter", "Frames that took longer than the deadline."),
    "out_of_range_frames_total": ("counter", "Frames that were unlike all of calibration's."),
    "engine_busy_seconds_total": ("counter", "Time in the stages of an engine."),
    "deadline_seconds": ("gauge", "The time that a frame may take."),
    "frame_latency_seconds": ("summary", "From a frame's first stage to the end of its last."),
    "stage_latency_seconds": ("summary", "The time of one stage."),
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def headline(model: ModelCounters) -> str:
    def flagged(count: int, what: str, last: int | None) -> str:
        return f"{count:,} {what} (last at frame {last})" if count else f"none {what.lower()}"

    said = [f"{model.frames:,} frames in {model.elapsed_ms / 1e3:,.1f} s"]
    if model.deadline_ms or model.missed_deadlines:
        limit = format_ms(model.deadline_ms) if model.deadline_ms else "the deadline"
        said.append(flagged(model.missed_deadlines, f"MISSED {limit}", model.last_missed))
    said.append(flagged(model.out_of_range, "out of range", model.last_out_of_range))
    return f"{model.model}: {', '.join(said)}"


def tables(model: ModelCounters) -> list[Table]:
    def cells(times: Timed) -> list[str]:
        return [format_ms(x) for x in (times.p50_ms, times.p99_ms, times.max_ms)]

    rows = [(x.name, x.engine, *cells(x)) for x in model.stages]
    rows.append(("whole frame", "", *cells(model.latency)))
    loads = [(x.name, format_ms(x.busy_ms), f"{x.utilisation:.1%}") for x in model.engines]
    return [
        Table(headline(model), ("Stage", "Engine", "p50", "p99", "Longest"), rows),
        Table("Load", ("Engine", "Busy", "Of the time"), loads),
    ]


def prometheus(counters: Counters) -> str:
    """In the text exposition format, which keeps a metric's lines together."""
    lines = {
        name: [f"# HELP camshaft_{name} {meaning}", f"# TYPE camshaft_{name} {kind}"]
        for name, (kind, meaning) in _FAMILIES.items()
    }
    for model in counters.models:
        for name, suffix, labels, value in _samples(model):
            pairs = ({"model": model.model} | labels).items()
            listed = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in pairs)
            lines[name].append(f"camshaft_{name}{suffix}{{{listed}}} {value:.15g}")
    return "".join(f"{line}\n" for family in lines.values() for line in family)


def _samples(model: ModelCounters) -> Iterator[tuple[str, str, dict[str, str], float]]:
    yield "frames_total", "", {}, model.frames
    yield "missed_deadlines_total", "", {}, model.missed_deadlines
    yield "out_of_range_frames_total", "", {}, model.out_of_range
    for engine in model.engines:
        yield "engine_busy_seconds_total", "", {"engine": engine.name}, engine.busy_ms / 1e3
    if model.deadline_ms:
        yield "deadline_seconds", "", {}, model.deadline_ms / 1e3
    summaries: list[tuple[str, dict[str, str], Timed]] = [
        ("frame_latency_seconds", {}, model.latency)
    ]
    for stage in model.stages:
        summaries.append(
            ("stage_latency_seconds", {"stage": stage.name, "engine": stage.engine}, stage)
        )
    for name, labels, times in summaries:
        yield name, "", labels | {"quantile": "0.5"}, times.p50_ms / 1e3
        yield name, "", labels | {"quantile": "0.99"}, times.p99_ms / 1e3
        yield name, "_sum", labels, times.total_ms / 1e3
        yield name, "_count", labels, times.count


def frames_trace(frames: Iterable[tuple[FrameRun, float]]) -> str:
    """Each stage has a track, as one frame's may overlap another's on the same engine."""
    entries: list[Span | Mark] = []
    for frame, shift_ms in frames:
        details, end_ms = {"frame": frame.frame}, shift_ms + frame.start_ms + frame.latency_ms
        for stage in frame.stages:
            track = f"{frame.model}: {stage.name} on {stage.engine}"
            start_ms = shift_ms + stage.start_ms
            entries.append(Span(track, stage.name, start_ms, start_ms + stage.ms, details))
        for name, holds in (("missed deadline", frame.late), ("out of range", frame.out_of_range)):
            if holds:
                entries.append(Mark(f"{frame.model}: {name}", name, end_ms, details))
    return trace_json("camshaft monitor", entries)
