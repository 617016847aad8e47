"""`camshaft monitor`, on logs and on a program that stands in for a deployed one."""

import io
import json
import os
import re
import sys
from pathlib import Path
from threading import Thread
from time import sleep

import pytest

from tests.board.boards import local_board, script

HOSTILE = 'a "net"\\\n\x1b[2J'


def line(frame, model="net"):
    """Frames start every 10 ms. The NPU takes 4 ms, but 9 in the third, which is then late."""
    start, npu_ms = 500 + 10 * frame, 9 if frame == 2 else 4
    stages = [
        {"name": "preprocess", "engine": "cpu", "start_ms": start, "ms": 1},
        {"name": "part 0", "engine": "npu", "start_ms": start + 1, "ms": npu_ms},
    ]
    flags = {"deadline_ms": 8, "late": frame == 2, "out_of_range": frame in (1, 3)}
    times = {"frame": frame, "start_ms": start, "latency_ms": 1 + npu_ms}
    return json.dumps({"model": model, **times, **flags, "stages": stages, "detections": []}) + "\n"


LOG = "".join(map(line, range(4)))


def counters(cli, *arguments):
    status, out, errors = cli("monitor", *arguments, "--json")
    assert status == 0, errors
    return json.loads(out)


def check(model, plays=1):
    counts = model["frames"], model["missed_deadlines"], model["out_of_range"]
    assert counts == (4 * plays, plays, 2 * plays)
    assert (model["elapsed_ms"], model["last_missed"]) == (35 * plays, 2)
    assert [(x["name"], x["p50_ms"], x["max_ms"]) for x in model["stages"]] == [
        ("preprocess", 1, 1),
        ("part 0", 4, 9),
    ]
    assert model["engines"][1] == {"name": "npu", "busy_ms": 21 * plays, "utilisation": 0.6}


@pytest.mark.parametrize(
    ("text", "plays", "damaged"),
    [
        (LOG, 1, 0),
        ("\ufeff" + LOG.replace("\n", "\r\n\r\n"), 1, 0),
        ("Started.\n" + re.sub("(?m)^(.+)", r"Jan 1 08:00:00 ecu run[7]: \1 ", LOG), 1, 0),
        (LOG + line(4)[:70], 1, 1),
        (LOG + line(4).replace('"ms": 1', '"ms": NaN'), 1, 1),
        (LOG + LOG, 2, 0),
    ],
    ids=["plain", "from Windows", "in a journal", "cut short", "no number", "started again"],
)
def test_a_log_is_counted(cli, text, plays, damaged):
    Path("run.log").write_bytes(text.encode())
    found = counters(cli, "run.log")
    check(*found["models"], plays)
    assert found["damaged_lines"] == damaged


def test_the_tables_and_both_files_hold_the_counters_and_names_stay_text(cli, monkeypatch):
    text = LOG + line(0, HOSTILE)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    _, out, _ = cli("monitor", "-", "--prometheus", "net.prom", "--trace", "trace.json")
    assert "1 MISSED 8.00 ms (last at frame 2), 2 out of range" in out and "\x1b" not in out
    assert re.search(r"npu +21.0 ms +60.0%", out)

    lines = Path("net.prom").read_text().split("\n")
    assert {
        'camshaft_missed_deadlines_total{model="net"} 1',
        'camshaft_out_of_range_frames_total{model="net"} 2',
        'camshaft_engine_busy_seconds_total{model="net",engine="npu"} 0.021',
        'camshaft_stage_latency_seconds_count{model="net",stage="part 0",engine="npu"} 4',
        'camshaft_frame_latency_seconds{model="net",quantile="0.99"} 0.01',
        'camshaft_frames_total{model="a \\"net\\"\\\\\\n\x1b[2J"} 1',
    } <= set(lines)
    families = [re.sub("_(sum|count)$", "", re.search(r"camshaft_\w+", x)[0]) for x in lines[:-1]]
    assert families == sorted(families, key=families.index)

    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    spans = [(x["ts"], x["dur"]) for x in events if x["name"] == "part 0"]
    assert spans[:4] == [(1000, 4000), (11000, 4000), (21000, 9000), (31000, 4000)]
    assert [x["ts"] for x in events if x["name"] == "missed deadline"] == [30000]


def test_the_counters_are_written_while_the_frames_have_stopped(cli, monkeypatch):
    monkeypatch.setattr("camshaft.cli.monitor.REFRESH_S", 0.01)
    os.mkfifo("pipe")
    Path("net.prom").touch()

    def feed():
        with Path("pipe").open("w") as pipe:
            print(LOG, file=pipe, flush=True)
            while 'frames_total{model="net"} 4' not in Path("net.prom").read_text():
                sleep(0.01)

    Thread(target=feed, daemon=True).start()
    check(*counters(cli, "pipe", "--prometheus", "net.prom")["models"])


@pytest.mark.parametrize("on_board", [False, True])
def test_a_deployed_folder_is_run_and_its_failure_is_told(cli, tmp_path, on_board):
    board = ["--board", local_board(tmp_path)] if on_board else []
    Path("deployed").mkdir()
    Path("-a frame").write_text(LOG)
    script(Path("deployed/run"), '[ "$1 $2" = "--stream --period=33.000000" ] && cat "$3"')
    check(*counters(cli, "deployed", "./-a frame", "--period", "33ms", *board)["models"])

    script(Path("deployed/run"), 'cat "$2"; echo "The NPU hung." >&2; exit 1')
    status, _, errors = cli("monitor", "deployed", "./-a frame", "--trace", "last.json", *board)
    assert status == 2 and "The NPU hung." in errors
    assert "missed deadline" in Path("last.json").read_text()


def test_a_log_on_a_board_is_followed_until_ctrl_c(cli, tmp_path, monkeypatch):
    from camshaft.logs.frames import Tally

    def read_and_interrupt(tally, text, read=Tally.read):
        read(tally, text)
        if len(tally.traced) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(Tally, "read", read_and_interrupt)
    Path("run.log").write_text(LOG)
    check(*counters(cli, tmp_path / "run.log", "--board", local_board(tmp_path))["models"])


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (b"", [], "gave no frames"),
        (LOG.encode("utf-16"), [], "in UTF-8"),
        (b'{"model": "net", "runs": 1, "latency_ms": 3}', [], "frame: Field required"),
        (LOG.encode(), ["--period", "5ms"], "A log takes no inputs"),
        (LOG.encode(), ["--trace", "run.log"], "would change the input"),
    ],
)
def test_what_is_no_log_is_refused(cli, content, arguments, message):
    Path("run.log").write_bytes(content)
    status, _, errors = cli("monitor", "run.log", "--prometheus", "net.prom", *arguments)
    assert status == 2 and message in errors
    assert not Path("net.prom").exists() and Path("run.log").read_bytes() == content
