import json
from collections import defaultdict
from itertools import pairwise

import pytest

from camshaft.ecu.schedule import plan_ecu, schedule
from camshaft.report import timing
from camshaft.report.pages.heat import _stairs
from camshaft.results.schedule import Slot, Timetable
from tests.browser import texts, visit
from tests.ecu.thermal.test_heat import BOARD, TASKS

NAME = "</title><b id=mine>"
OUTPUTS = ("--report", "out/ecu.html", "--trace", "out/ecu.json")


def task(name, period, time, priority):
    stages = f'stages = [{{ engine = "npu", time = "{time}ms" }}]'
    return f'[[task]]\nname = "{name}"\nperiod = "{period}ms"\npriority = {priority}\n{stages}\n'


@pytest.fixture
def page(cli, browser, tmp_path):
    """Shows it, and gives the command's status."""

    def run(text, *options):
        (tmp_path / "ecu.toml").write_text(text)
        status, _, errors = cli("schedule", "ecu.toml", *OUTPUTS, *options)
        assert status < 2, errors
        assert visit(browser, tmp_path / "out/ecu.html") == []
        assert texts(browser, ":is(.tile, .chart):not(:has(.source))") == []
        return status

    return run


def test_a_hot_ecu_has_its_timeline_load_temperature_and_slack(page, browser, tmp_path):
    (tmp_path / "drive.csv").write_text("time_s,ambient_c\n0,20\n600,60\n")
    text = TASKS.replace("signs", NAME) + BOARD
    assert page(text, "--drive", "drive.csv", "--table", "table") == 0
    titles = ["Deadlines", "Timeline", "Load", "Timetable", "Heat", "The drive"]
    assert texts(browser, "h2") == titles
    charts = {"By engine", "Utilisation", "Junction temperature", "Slack against ambient"}
    assert charts <= set(texts(browser, ".chart h3"))
    assert texts(browser, ".value")[:3] == ["3 of 3", "17.0 ms", "40.0%"]
    assert browser.find_elements("id", "mine") == [] and NAME in texts(browser, "td")


def test_runaway_is_named(page, browser):
    assert page(TASKS + BOARD.replace("leakage_w = 0", "leakage_w = 900")) == 1
    assert "runaway" in texts(browser, ".verdict")[0]


def test_an_overload_shows_its_miss_and_what_binds(page, browser, tmp_path):
    assert page('[[engine]]\nname = "npu"\n' + task("a", 10, 6, 1) + task("b", 10, 5, 2)) == 1
    assert texts(browser, "h2")[0] == "Binding constraints"
    assert texts(browser, ".value")[1:] == ["unbounded", "110.0%"]
    assert browser.find_elements("css selector", "svg[aria-label='By task'] .bad circle")

    events = json.loads((tmp_path / "out/ecu.json").read_text())["traceEvents"]
    names = {x["tid"]: x["args"]["name"] for x in events if x["name"] == "thread_name"}
    tracks = defaultdict(list)
    for event in (x for x in events if x["ph"] == "X"):
        tracks[names[event["tid"]]].append(event)
    assert {"engine npu", "task a", "task b", "task b (2)"} <= tracks.keys()
    assert {(x["name"], x["dur"]) for x in tracks["engine npu"][:-1]} == {("a", 6e3), ("b", 5e3)}
    for spans in tracks.values():  # Perfetto drops a slice that overlaps another
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(spans))
    assert any(x["ph"] == "i" and x["name"] == "MISSED" for x in events)


def test_slack_falls_where_the_throttling_starts(tmp_path):
    (tmp_path / "ecu.toml").write_text(TASKS + BOARD)
    heat = schedule(plan_ecu(tmp_path / "ecu.toml")).heat
    # 10 W through 2 K/W reach the trip of 100 °C at 80 °C, and 3 ms then take 4.8 of the 20.
    stairs = _stairs(heat, lambda level: level.slack_ms)
    assert stairs[:3] == [pytest.approx(x, abs=0.05) for x in [(-40, 17), (80, 17), (80, 15.2)]]


def test_a_slot_past_the_cycles_end_goes_on_at_its_start():
    counts = dict.fromkeys(("job", "stage", "segment", "lap"), 0)
    slot = Slot(engine="npu", task="a", start_us=8000, duration_us=3000, work_ms=3, **counts)
    slices = timing.slots(Timetable.model_construct(cycle_us=10_000, slots=[slot]))
    assert [(x.start_ms, x.stop_ms) for x in slices] == [(8, 10), (0, 1)]
