import json
import math
import subprocess
import sys

import pytest

from camshaft.ecu.schedule import plan_ecu, schedule
from camshaft.ecu.thermal.heat import range_cost
from camshaft.ecu.thermal.settings import Vehicle
from camshaft.errors import InputError
from camshaft.report.timing import headline, tables

# Loads of 40%, 64% and 160%. Without leakage the first two points draw 10 W and 8.2 W.
TASKS = """
[[engine]]
name = "npu"
preemptive = true

[[task]]
name = "brake"
period = "20ms"
criticality = "D"
stages = [{ engine = "npu", time = "3ms" }]

[[task]]
name = "signs"
period = "40ms"
priority = 2
stages = [{ engine = "npu", time = "6ms" }]

[[task]]
name = "scene"
period = "100ms"
priority = 3
stages = [{ engine = "npu", time = "10ms" }]
"""
BOARD = """
[thermal]
network = [{ resistance_k_per_w = 2, time_constant = "30s" }]
idle_w = 5
busy_w = { npu = 12.5 }
leakage_w = 0
point = [
  { name = "max", clock_mhz = { npu = 1600 }, volts = { npu = 1.0 } },
  { name = "mid", clock_mhz = { npu = 1000 }, volts = { npu = 0.8 } },
  { name = "low", clock_mhz = { npu = 400 }, busy_w = { npu = 1 } },
]
trip = [{ at_c = 100, point = "mid" }, { at_c = 110, point = "low", hysteresis_k = 5 }]
"""


@pytest.fixture
def scheduled(tmp_path):
    def run(text=TASKS + BOARD, ambient_c=None, drive=None):
        (tmp_path / "ecu.toml").write_text(text)
        (tmp_path / "drive.csv").write_text(drive or "")
        return schedule(
            plan_ecu(tmp_path / "ecu.toml", ambient_c, drive and tmp_path / "drive.csv")
        )

    return run


def test_advice_holds_in_the_heat_and_a_miss_there_is_shown(scheduled):
    result = scheduled(ambient_c=100)
    assert not result.schedulable and all(task.met for task in result.tasks)
    assert result.tasks[2].miss.scenario.endswith("at the clocks of 'low'")
    (faster,) = (x for x in result.changes if x.kind == "speed")
    percent = float(faster.text.removeprefix("Run npu ").removesuffix("% faster."))

    def holds(speed):
        text = TASKS.replace("preemptive", f"speed = {speed}\npreemptive") + BOARD
        return scheduled(text, ambient_c=100).schedulable

    assert holds(1 + percent / 100) and not holds(0.99 + percent / 100)


def test_advice_for_a_plan_that_never_fits_says_if_it_is_only_for_full_clocks(scheduled):
    heavy = TASKS.replace('"10ms"', '"80ms"') + BOARD
    cool, shut_down = scheduled(heavy, ambient_c=20), scheduled(heavy, ambient_c=124)
    assert cool.changes and shut_down.changes
    assert ["for full clocks" in " ".join(x.notes) for x in (cool, shut_down)] == [False, True]


def test_limits_power_and_time_to_throttling_by_hand(scheduled):
    result = scheduled(ambient_c=90)
    heat, state = result.heat, result.heat.judged
    assert result.schedulable and "heat" not in result.left_out
    assert [level.working_w for level in heat.levels] == pytest.approx([10, 8.2, 6])
    assert [level.holds_to_c for level in heat.levels] == pytest.approx([80, 93.6, 113])
    assert (heat.hottest_ambient_c, heat.hottest_critical_ambient_c) == pytest.approx((93.6, 113))
    assert (state.condition, state.level) == ("throttled", 1)
    assert (state.temperature_c, state.power_w) == pytest.approx((106.4, 8.2))
    assert state.time_to_throttle_s == pytest.approx(30 * math.log(2), rel=1e-5)
    assert heat.least_energy_point == "mid"
    assert heat.runaway_ambient_c is None


def test_the_top_of_the_grade_is_judged_unless_told_otherwise(scheduled):
    result = scheduled()
    assert not result.schedulable
    assert "at 105 °C, the critical deadlines hold in a degraded mode" in headline(result)
    sweep = result.heat.sweep
    assert (sweep[0].ambient_c, sweep[-1].ambient_c) == (-40, 105)
    assert [state.all_hold for state in sweep] == [state.ambient_c <= 93.6 for state in sweep]
    assert scheduled(TASKS + BOARD + "grade = 3").schedulable
    assert scheduled(TASKS + BOARD + "ambient_c = '60 °C'").heat.judged.ambient_c == 60
    assert scheduled(TASKS + BOARD + "ambient_c = 60", ambient_c=0).heat.judged.ambient_c == 0


def test_a_miss_that_only_heat_causes_says_what_binds(scheduled):
    assert not scheduled(ambient_c=90).binds
    assert (
        scheduled().binds[0].startswith("At the clocks of 'low': npu is loaded to 160.0%: brake 60")
    )
    overloaded = scheduled(TASKS.replace('"10ms"', '"80ms"') + BOARD)
    assert overloaded.binds[0].startswith("npu is loaded to 110.0%")
    assert overloaded.changes and not overloaded.notes  # they hold in the heat


def test_a_degraded_mode_keeps_the_critical_task_and_all_else_that_fits(scheduled):
    first, second, third = (level.mode for level in scheduled().heat.levels)
    assert not (first.dropped or first.stretched or second.dropped or second.stretched)
    # Brake takes 60%. Signs at half its rate takes 30%, and scene at a quarter the last 10%.
    assert third.protects and third.slack_ms["brake"] == pytest.approx(8)
    assert third.stretched["signs"] == 2
    assert third.stretched.get("scene") == 4 or third.dropped == ("scene",)


def test_a_task_that_feeds_a_critical_one_is_kept_too(scheduled):
    chain = '[[chain]]\nname = "stop"\ntasks = ["scene", "brake"]\nmax_age = "500ms"\n'
    heat = scheduled((TASKS + chain + BOARD).replace("400", "450")).heat
    assert heat.critical == ("brake", "scene")
    assert heat.levels[2].mode.protects
    assert "chain stop" in heat.levels[2].mode.slack_ms


def test_there_is_no_mode_where_the_critical_task_cannot_fit(scheduled):
    heat = scheduled((TASKS + BOARD).replace("400", "100")).heat
    assert not heat.levels[2].mode.protects and not heat.levels[2].mode.dropped
    assert heat.hottest_critical_ambient_c == heat.hottest_ambient_c == pytest.approx(93.6)


def test_open_choices_are_made_for_the_throttled_clocks(scheduled):
    text = TASKS.replace("preemptive = true", "call = '0.1ms'").replace(
        'time = "10ms"', 'layers = ["6ms", "6ms"], split = true'
    )
    cool, hot = (scheduled(text + BOARD, ambient_c) for ambient_c in (25, 90))
    assert cool.schedulable and hot.schedulable
    assert [len(x.tasks[2].stages[0].segments_ms) for x in (cool, hot)] == [1, 2]
    assert "made for the clocks of 'mid'" in hot.heat.notes[0]


def test_critical_tasks_are_split_so_that_a_degraded_mode_can_protect_them(scheduled):
    text = """
        engine = [{ name = "npu" }]
        [[task]]
        name = "brake"
        period = "100ms"
        deadline = "15ms"
        criticality = "B"
        stages = [{ engine = "npu", time = "1ms" }]
        [[task]]
        name = "objects"
        period = "100ms"
        criticality = "B"
        stages = [{ engine = "npu", layers = ["2ms", "2ms"], split = true }]
        [[task]]
        name = "scene"
        period = "10ms"
        stages = [{ engine = "npu", time = "3ms" }]
    """
    result = scheduled(text + BOARD, 25)
    assert result.schedulable and len(result.tasks[1].stages[0].segments_ms) == 2
    assert [level.mode.protects for level in result.heat.levels] == [True] * 3
    assert "critical tasks' choices" in result.heat.notes[0]


def test_runaway_is_told_from_shutdown(scheduled):
    result = scheduled((TASKS + BOARD).replace("leakage_w = 0", "leakage_w = 6"))
    assert (result.heat.judged.condition, result.heat.judged.power_w) == ("runaway", None)
    assert "thermal runaway" in headline(result) and not result.schedulable
    assert result.heat.runaway_ambient_c < 105
    assert scheduled(ambient_c=120).heat.judged.condition == "shutdown"
    assert all(tables(result))


def test_a_short_peak_passes_where_a_lasting_one_does_not(scheduled):
    brief = scheduled(drive="time_s,ambient_c\n0,95\n20,95\n21,40\n600,40\n")
    assert brief.schedulable and not brief.heat.judged.all_hold
    assert brief.heat.drive.time_to_throttle_s == pytest.approx(30 * math.log(4 / 3), abs=0.1)
    lasting = scheduled(drive="Time (min);Ambient (°C)\n0;95\n10;95\n")
    assert not lasting.schedulable and lasting.heat.drive.critical_hold
    assert sum(lasting.heat.drive.time_at_level_s) == pytest.approx(600)
    assert scheduled(drive="time_h,ambient_c\n0,20\n1,20\n").heat.drive.energy_wh == pytest.approx(
        10
    )
    for ambient_c in (120, 130):
        stopped = scheduled(drive=f"time_s,ambient_c\n0,{ambient_c}\n600,{ambient_c}\n")
        assert stopped.heat.drive.shutdown_at_s < 60
        assert "ends in shutdown" in headline(stopped) and all(tables(stopped))


def test_a_drives_last_row_counts_without_a_newline(scheduled):
    assert (
        scheduled(drive="time_s,ambient_c\n0,20\n# 1 hill\n5,100\n60,9").heat.drive.duration_s == 60
    )


def test_range():
    shares = [range_cost(100, Vehicle(speed_km_h=speed)).share for speed in (30, 100)]
    assert shares == pytest.approx([0.0226, 0.0069], abs=1e-4)


def test_a_default_says_that_it_is_one(scheduled):
    constants = {each.key: each.default for each in scheduled().heat.constants}
    assert not any(constants[key] for key in ("idle_w", "busy_w.npu", "trip[1].hysteresis_k"))
    assert all(constants[key] for key in ("shutdown_c", "trip[0].hysteresis_k", "vehicle.range_km"))
    bare = scheduled(TASKS + BOARD.split("idle_w")[0])
    assert all(each.default for each in bare.heat.constants)
    (defaults,) = (table for table in tables(bare) if table.title.startswith("Defaults"))
    assert "busy_w.npu = 5" in defaults.rows[0][1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("busy_w = { npu = 12.5", "busy_w = { npu1 = 12.5", "names 'npu1'.*Did you mean 'npu'"),
        ('point = "mid"', 'point = "mod"', "'mod' is not a .*Did you mean 'mid'"),
        ("npu = 1000", "npu = 2000", "Put the fastest first"),
        ("at_c = 100", "at_c = 115", "'mid' runs 'npu' faster than 'low'"),
        ("at_c = 110", "at_c = 130", "not under .*'shutdown_c'"),
        ("at_c = 110", "at_c = 110000", "not a temperature"),
        (", volts = { npu = 1.0 }", "", "has none to compare it with"),
        ('"30s"', "30", "not a duration"),
        ("resistance_k_per_w = 2", "resistance_k_per_w = nan", "resistance_k_per_w"),
        ("idle_w = 5", "idle_w = -5", "idle_w"),
        (BOARD, "", r"no \[thermal\] table"),
    ],
)
def test_a_mistake_is_named(scheduled, old, new, message):
    with pytest.raises(InputError, match=f"ecu.toml.*{message}"):
        scheduled(TASKS + BOARD.replace(old, new), ambient_c=85)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("time_s,ambient_c\n0,20\n", "covers no time"),
        ("time_h,ambient_c\n0,20\n600,20\n", "over 24 hours"),
        ("time_s,ambient_c\n0,293\n60,293\n", "Check its unit"),
        ("time_s,power_w\n0,2\n60,2\n", "not a profile"),
        ("time_s,ambient_c\n", "not a profile.*'time_s,ambient_c'"),
        ("0,20\n60,30\n", "not a profile.*'time_s,ambient_c'"),
        ("ambient_c\n20\n30\n", "not a profile"),
        ("time_s,ambient_c\n0,20\n60,30\n50,40\n", "line 4: the time goes back"),
        ("time_s,ambient_c\n0,20\nnoon,90\n60,20\n", "line 3: 'noon,90' is not a time"),
        ("time_s,ambient_c\n0,20\n30,\n60,20\n", "no ambient at 30 s"),
        ("time_s,ambient_c\n#REF!,20\n30,20\n60,20\n", "line 2: '#REF!,20' is not a time"),
    ],
)
def test_a_mistake_in_a_drive_is_named(scheduled, rows, message):
    with pytest.raises(InputError, match=f"drive.csv.*{message}"):
        scheduled(drive=rows)


def test_the_command_takes_an_ambient(tmp_path):
    (tmp_path / "ecu.toml").write_text(TASKS + BOARD)
    command = [sys.executable, "-m", "camshaft", "schedule", tmp_path / "ecu.toml", "--json"]
    for ambient, status in (("-40", 0), ("100C", 1)):
        done = subprocess.run([*command, "--ambient", ambient], capture_output=True)
        assert (done.returncode, json.loads(done.stdout)["schedulable"]) == (status, not status)


def test_a_branch_that_follows_each_burst_counts_at_its_peak(scheduled):
    slow, fast = (scheduled(TASKS + BOARD.replace("30s", lag), 25).heat for lag in ("30s", "1ms"))
    assert slow.judged.temperature_c == pytest.approx(25 + 2 * (5 + 0.4 * 12.5))
    assert fast.judged.temperature_c == pytest.approx(25 + 2 * (5 + 12.5))
    assert fast.judged.power_w == slow.judged.power_w
    assert fast.hottest_ambient_c == pytest.approx(110 - 2 * (5 + 5))
    driven = scheduled(TASKS + BOARD.replace("30s", "1ms"), drive="time_s,ambient_c\n0,25\n1,25\n")
    assert driven.heat.drive.trace[-1].temperature_c == pytest.approx(fast.judged.temperature_c)
