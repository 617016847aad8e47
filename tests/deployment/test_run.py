"""The program `run`."""

import json

import numpy as np
import pytest

from camshaft.backends import ports
from tests.deployment.projects import HOSTILE, as_bytes, frames, outputs_of, played, raw_files, run

(FRAME,) = frames(1, seed=50)
STATE = np.linspace(-1, 1, 320, dtype=np.float32).reshape(1, 4, 8, 10)


def test_it_gives_the_bundles_bytes_for_every_input_given(tracker, project, tmp_path):
    feeds = {HOSTILE: FRAME[HOSTILE], "state": STATE, "picks": FRAME["picks"]}
    result, outputs = outputs_of(project.program, tmp_path, feeds.values(), "--repeat", 3)
    assert outputs == as_bytes(tracker.run(feeds))
    assert (result["runs"], result["emulated"], result["missed_deadlines"]) == (3, None, 0)
    assert result["out_of_range"] is False
    assert 0 < result["inference"]["ms"] < result["latency_ms"] <= result["max_latency_ms"]
    assert [(x["name"], x["engine"]) for x in result["stages"]] == list(project.stages)
    assert result["engines"][0]["busy_ms"] >= 2 * result["inference"]["ms"]


@pytest.mark.parametrize("overlap", [[], ["--overlap"]])
def test_the_state_is_fed_back_from_zero(tracker, project, tmp_path, overlap):
    _, outputs = outputs_of(project.program, tmp_path, FRAME.values(), "--repeat=4", *overlap)
    first, *_, last = played(tracker, [FRAME] * 4)
    assert outputs == as_bytes(last) != as_bytes(first)


@pytest.mark.parametrize("overlap", [[], ["--overlap"]])
def test_a_stream_has_a_line_for_each_frame(tracker, project, tmp_path, overlap):
    clip = frames(3, seed=60)
    files = raw_files(tmp_path, [[frame[name] for frame in clip] for name in FRAME])
    options = "--stream", "--repeat", 2, "--deadline", "0.00001ms", "--period", 2, *overlap
    out, _ = run(project.program, *files, *options, "-o", tmp_path / "new/folder")
    lines = list(map(json.loads, out.splitlines()))
    assert [(x["frame"], x["late"]) for x in lines] == [(number, True) for number in range(6)]
    assert all(x["start_ms"] >= 2 * x["frame"] for x in lines)
    last = (tmp_path / "new/folder/output-1.raw").read_bytes()
    assert last == played(tracker, clip * 2)[-1]["picked"].tobytes()


def test_the_ports_can_be_fed_and_read_directly(tracker, project, tmp_path):
    io, graph = ports.deployed_io(tracker._record), tracker._simulator.graph
    assert io.inputs[0].dtype == "int8"
    stored = ports.encode(io.inputs, {**FRAME, "state": STATE}, graph)
    _, raw = outputs_of(project.program, tmp_path, stored.values(), "--ports", "--repeat", 2)
    found = {y.name: np.frombuffer(x, y.dtype) for y, x in zip(io.outputs, raw, strict=True)}
    wanted = tracker.run({**FRAME, "state": STATE})
    assert as_bytes(ports.decode(io.outputs, found, graph)) == as_bytes(wanted)


def test_missed_deadlines_are_counted_in_the_table(project, tmp_path):
    files = raw_files(tmp_path, FRAME.values())
    out, _ = run(project.program, *files, "--repeat", 5, "--deadline", "0.00001")
    assert "the median of 5 runs" in out and "Missed deadlines: 5" in out


@pytest.mark.parametrize("size", [0, 959, 961, 1920])
def test_a_file_of_the_wrong_size_is_refused_by_name(project, tmp_path, size):
    image, picks = raw_files(tmp_path, [bytearray(size), FRAME["picks"]])
    out, errors = run(project.program, image, picks, "--json", "-o", tmp_path / "y", status=2)
    assert f'input-0.raw" has {size} bytes' in errors and "[1, 3, 8, 10], 960 bytes" in errors
    assert json.dumps(HOSTILE[:11])[:-1] in errors and "\x1b" not in errors
    assert not out and not (tmp_path / "y").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["x"], "one raw file for each input: 2, not 1"),
        (["absent", "n"], '"absent" cannot be read'),
        ([".", "n"], '"." cannot be read'),
        (["x", "n", "--repeat", "0"], "a whole number"),
        (["x", "n", "--repeat", "1.5"], "a whole number"),
        (["x", "n", "--repeat", "1e9"], "a whole number"),
        (["x", "n", "--repeat"], "a whole number"),
        (["x", "n", "--deadline", "-3"], "milliseconds"),
        (["x", "n", "--jsno"], 'no option "--jsno"'),
        (["x", "n", "-o", "--json"], "takes a folder"),
        (["x", "n", "-o", "x"], "cannot be written"),
        (["xx", "n", "--stream"], '"n" holds fewer frames'),
        (["xx", "n", "--stream", "--overlap"], '"n" holds fewer frames'),
        (["port", "n"], "add --ports"),
        (["x", "xx", "--repeat", "2"], "has 1920 bytes"),
    ],
)
def test_bad_usage_exits_with_2(project, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "port").write_bytes(bytes(240))
    for name, array in {
        "x": FRAME[HOSTILE],
        "xx": [FRAME[HOSTILE]] * 2,
        "n": FRAME["picks"],
    }.items():
        np.asarray(array).tofile(name)
    assert words in run(project.program, *arguments, status=2)[1]
