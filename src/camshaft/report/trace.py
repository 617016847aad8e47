"""A timeline in the Trace Event Format, which ui.perfetto.dev and chrome://tracing open."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

# An eighth of a microsecond is exact both in binary and in nanoseconds. With any finer tick,
# rounding can make neighbours overlap, and Perfetto drops a slice that overlaps another.
TICKS_PER_US = 8


@dataclass(frozen=True)
class Span:
    """The spans of one track must follow each other, or nest."""

    track: str
    name: str
    start_ms: float
    stop_ms: float
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Mark:
    """A moment, such as a missed deadline."""

    track: str
    name: str
    at_ms: float
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Level:
    """The value of the counter `name`, until its next."""

    name: str
    at_ms: float
    value: float


def trace_json(title: str, entries: Iterable[Span | Mark | Level]) -> str:
    """Tracks stand in the order of their first entries."""
    tracks: dict[str, int] = {}
    events: list[dict[str, Any]] = []
    for entry in entries:
        if isinstance(entry, Level):
            event = {"ph": "C", "ts": _us(entry.at_ms), "args": {"value": entry.value}}
        else:
            track = tracks.setdefault(entry.track, len(tracks) + 1)
            event = {**_placed(entry), "tid": track, "args": dict(entry.details)}
        events.append({"name": entry.name, **event})
    labels = [_label("process_name", 0, name=title)]
    for name, track in tracks.items():
        labels.append(_label("thread_name", track, name=name))
        labels.append(_label("thread_sort_index", track, sort_index=track))
    # Perfetto takes the thread whose number is its process's for the main one, and marks it.
    process = {"pid": len(tracks) + 1, "tid": 0}
    document = {"traceEvents": [process | event for event in (*labels, *events)]}
    return json.dumps(document, allow_nan=False, separators=(",", ":")) + "\n"


def _placed(entry: Span | Mark) -> dict[str, Any]:
    if isinstance(entry, Mark):
        return {"ph": "i", "s": "t", "ts": _us(entry.at_ms)}
    return {"ph": "X", "ts": _us(entry.start_ms), "dur": _us(entry.stop_ms) - _us(entry.start_ms)}


def _label(kind: str, track: int, **values: Any) -> dict[str, Any]:
    return {"name": kind, "ph": "M", "tid": track, "args": values}


def _us(ms: float) -> float:
    return round(ms * 1e3 * TICKS_PER_US) / TICKS_PER_US
