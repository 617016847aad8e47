import json
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from camshaft.report.trace import Level, Mark, Span, trace_json


def events_of(entries, phase):
    return [x for x in json.loads(trace_json("run", entries))["traceEvents"] if x["ph"] == phase]


def test_each_kind_of_entry_lands_on_its_track_in_microseconds():
    entries = [
        Span("npu", 'a "b"\n', 1, 3.5, {"macs": 7}),
        Mark("cpu", "late", 2),
        Level("SRAM", 0.25, 64),
    ]
    labels = events_of(entries, "M")
    tracks = {x["tid"]: x["args"]["name"] for x in labels if x["name"] == "thread_name"}
    (span,), (mark,), (level,) = (events_of(entries, phase) for phase in "XiC")
    assert (tracks[span["tid"]], span["name"], span["args"]) == ("npu", 'a "b"\n', {"macs": 7})
    assert (span["ts"], span["dur"]) == (1000, 2500)
    assert (tracks[mark["tid"]], mark["ts"]) == ("cpu", 2000)
    assert (level["name"], level["ts"], level["args"]) == ("SRAM", 250, {"value": 64})


@given(st.lists(st.floats(0, 1e4), min_size=2, max_size=30))
def test_neighbours_never_overlap_once_a_reader_truncates_them_to_nanoseconds(durations_ms):
    edges = list(accumulate(durations_ms, initial=0))
    spans = events_of([Span("npu", "layer", *pair) for pair in pairwise(edges)], "X")
    for first, second in pairwise(spans):
        assert int(first["ts"] * 1000) + int(first["dur"] * 1000) == int(second["ts"] * 1000)
    assert sum(x["dur"] for x in spans) == pytest.approx(edges[-1] * 1e3, abs=0.07)
