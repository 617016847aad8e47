"""Stages that start together, and the stage that joins them."""

from dataclasses import replace
from random import Random

import pytest

from camshaft.ecu import trials
from camshaft.ecu.analysis import analyse
from camshaft.ecu.simulator import Job, simulate
from camshaft.ecu.system import Chain
from camshaft.ecu.timetable import timetable
from camshaft.ecu.timetable_check import faults
from tests.ecu.systems import ns, on_the_clock, random_system, stage, system, task
from tests.ecu.test_soundness import seeds


def forked(ecu, seed):
    """Most stages start with those before them, where they have an engine to themselves."""
    random, tasks = Random(seed), []
    for own in ecu.tasks:
        stages, taken = [], set()
        for x in own.stages:
            beside = bool(taken) and x.engine not in taken and random.random() < 0.6
            taken = {x.engine, *(taken if beside else ())}
            stages.append(replace(x, beside=beside))
        tasks.append(replace(own, stages=tuple(stages)))
    return replace(ecu, tasks=tuple(tasks))


def cameras(left_ms, right_ms, **others):
    branches = stage("npu0", left_ms), stage("npu1", right_ms, beside=True)
    return task("bev", 20, stage("core", 1), *branches, stage("npu0", 2), **others)


@pytest.mark.parametrize("times_ms", [(4, 3), (3, 4)])
def test_a_fork_takes_as_long_as_its_slower_branch(times_ms):
    bounds = analyse(system(cameras(*times_ms)))
    assert bounds.response_ns("bev") == trials.checked(bounds, 50).finish_ns["bev"][-1] == ns(7)


def test_a_join_can_be_blocked_on_the_engine_that_its_quicker_branch_has_left():
    other = task("other", 20, stage("npu0", 5), priority=2)
    ecu = system(cameras(1, 8), other)
    jobs = [
        Job(x, 0, at_ns, at_ns, [y.segments_ns for y in x.stages])
        for x, at_ns in zip(ecu.tasks, (0, ns(9) - 1), strict=True)
    ]
    simulate(ecu, jobs)
    assert analyse(ecu).response_ns("bev") == jobs[0].response_ns + 1 == ns(1 + 8 + 5 + 2)


def test_branches_contend_with_each_other():
    branches = stage("npu0", 4, dram_gb_s=9), stage("npu1", 4, dram_gb_s=9, beside=True)
    bounds = analyse(system(task("bev", 20, *branches), dram_gb_s=12))
    assert bounds.response_ns("bev") == trials.checked(bounds, 50).finish_ns["bev"][-1] == ns(6)


def test_a_fork_reads_old_data_while_its_first_branch_waits_for_the_writer():
    reader = task("reader", 50, stage("npu0", 1), stage("npu1", 30, beside=True), priority=2)
    chain = Chain("c", ("writer", "reader"))
    bounds = analyse(system(task("writer", 100, stage("npu0", 10)), reader, chains=(chain,)))
    assert ns(100 + 30) < trials.observe(bounds, 2_000, 0).age_ns["c"] <= bounds.age_ns(chain)


def test_a_table_runs_the_branches_side_by_side_and_its_checker_sees_an_early_join():
    ecu = system(cameras(3, 4, deadline_ms=7))
    table = timetable(ecu)
    assert [x.start_us for x in table.slots if x.stage in (2, 3)] == [1_000, 5_000]
    early = [x.model_copy(update={"start_us": 4_999}) if x.stage == 3 else x for x in table.slots]
    assert "before its input" in faults(ecu, table.model_copy(update={"slots": early}))[0]


@pytest.mark.parametrize("clocked", [False, True])
def test_no_schedule_with_forks_exceeds_a_bound(clocked):
    for seed in (x for x in seeds(24) if x % 3):
        ecu = forked(random_system(seed), seed)
        bounds = analyse(on_the_clock(ecu, seed) if clocked else ecu)
        seen = trials.observe(bounds, 400, seed)
        for victim in bounds.system.tasks:
            trials.press(bounds, seen, victim, 10_000, seed)
        assert trials.violations(bounds, seen) == [], seed
