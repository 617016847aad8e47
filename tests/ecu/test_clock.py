from dataclasses import replace

import pytest

from camshaft.ecu import clock
from camshaft.ecu.analysis import analyse
from camshaft.ecu.schedule import plan_ecu, schedule
from camshaft.ecu.system import Engine, System
from camshaft.ecu.timetable import NoTableError, timetable
from camshaft.errors import InputError
from tests.ecu.systems import (
    POLICIES,
    ns,
    on_the_clock,
    random_system,
    stage,
    system,
    task,
    write_ecu,
)
from tests.ecu.test_analysis import responses

ROUTE = stage("cpu", 2), stage("npu", 5), stage("cpu", 1)


def cameras(folder, *offsets, rates=("30Hz",) * 4):
    stages = [{"engine": x.engine, "time": f"{x.time_ns / 1e6}ms"} for x in ROUTE]
    tasks = [
        {"name": str(n), "period": rate, "offset": offset, "stages": stages}
        for n, (offset, rate) in enumerate(zip(offsets, rates, strict=False))
    ]
    return plan_ecu(write_ecu(folder, engine=[{"name": "cpu"}, {"name": "npu"}], task=tasks))


def test_staggered_cameras_never_meet(tmp_path):
    result = schedule(cameras(tmp_path, 0, "8ms", "16ms", "24ms"))
    assert [(x.offset_ms, x.response_ms) for x in result.tasks] == [(8 * n, 8) for n in range(4)]


def test_rates_that_no_nanosecond_divides_keep_in_step(tmp_path):
    planned = cameras(tmp_path, 0, "8.2ms", "25ms", rates=("60Hz", "30Hz", "100ms"))
    assert responses(planned.system) == [8, 8, 8]
    drifting = cameras(tmp_path, 0, "8.2ms", "25ms", rates=("16.67ms", "33.3ms", "100ms"))
    assert min(responses(drifting.system)) > 8


def test_an_offset_is_under_the_period_and_has_no_table(tmp_path):
    with pytest.raises(InputError, match="'offset' under its period"):
        cameras(tmp_path, 0, "40ms")
    with pytest.raises(NoTableError, match="1 has an offset"):
        timetable(cameras(tmp_path, 0, "8ms").system)


@pytest.mark.parametrize("preemptive", [False, True])
@pytest.mark.parametrize("policy", POLICIES)
def test_a_job_reaches_into_the_next_hyperperiod(policy, preemptive):
    first = task("a", 10, stage("npu", 3), offset_ns=0, priority=2)
    last = task("b", 10, stage("npu", 4), offset_ns=ns(8))
    assert responses(system(first, last, policy=policy, preemptive=preemptive)) == [5, 4]


def test_jitter_lets_a_lower_priority_in_first():
    high = task("a", 10, stage("npu", 1), offset_ns=0)
    low = task("b", 10, stage("npu", 5), offset_ns=0, priority=2)
    assert responses(system(high, low)) == [1, 6]
    assert responses(system(replace(high, jitter_ns=1_000), low))[0] == pytest.approx(6, abs=1e-3)


def test_a_skipped_frame_lets_a_blocker_in_that_its_stages_would_keep_out():
    urgent = task("urgent", 100, stage("npu", 1), offset_ns=ns(1))
    leg = stage("npu", 5, best_ns=ns(5)), stage("npu", 1)
    skipped = task("skipped", 100, *leg, priority=2, offset_ns=0)
    long = task("long", 100, stage("npu", 20), priority=3, offset_ns=0)
    assert responses(system(urgent, skipped, long))[0] >= responses(system(urgent, long))[0] == 20


def test_exploring_the_orders_only_lowers_bounds():
    lowered = 0
    for seed in range(0, 90, 3):
        ecu = on_the_clock(random_system(seed), seed)
        free = analyse(replace(ecu, tasks=tuple(replace(x, offset_ns=None) for x in ecu.tasks)))
        quick, full = (clock.tightened(replace(free, system=ecu), hopeful=x) for x in (True, False))
        assert all(full.response_ns(x) <= quick.response_ns(x) for x in ecu.task), seed
        lowered += quick.schedulable and full.finish_ns not in (quick.finish_ns, free.finish_ns)
    assert lowered


def test_past_the_work_limit_the_free_bounds_stand(monkeypatch):
    tasks = [task(str(n), 40, *ROUTE, offset_ns=ns(10 * n)) for n in range(4)]
    assert responses(system(*tasks)) == [8] * 4
    monkeypatch.setattr(clock, "STEPS", 10)
    free = (replace(x, offset_ns=None) for x in tasks)
    assert responses(system(*tasks)) == responses(system(*free))


def test_only_stages_that_can_overlap_contend():
    def ecu(offset_ms):
        gpu = task("a", 40, stage("gpu", 10, dram_gb_s=15), offset_ns=0)
        dla = task("b", 40, stage("dla", 10, dram_gb_s=15), offset_ns=ns(offset_ms))
        return System((Engine("gpu"), Engine("dla")), (gpu, dla), dram_gb_s=20)

    assert [responses(ecu(x)) for x in (10, 30, 9, 31)] == [[10, 10]] * 2 + [[15, 15]] * 2


def test_a_stretched_task_leaves_the_clock():
    """A degraded mode may keep either of two frames."""
    tasks = (task(x, 10, stage("npu", 2), offset_ns=0) for x in "ab")
    assert [x.offset_ns for x in system(*tasks).stretched({"a": 1, "b": 2}).tasks] == [0, None]
