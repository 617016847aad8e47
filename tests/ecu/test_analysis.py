import math
import os
from dataclasses import replace
from random import Random

import pytest
from response_time_analysis import edf, fifo, fp
from response_time_analysis import model as rta

from camshaft.ecu import trials, windows, worst_case
from camshaft.ecu.analysis import analyse, fits
from camshaft.ecu.records import timeline
from camshaft.ecu.system import Chain, Engine, Stage, System, Task
from tests.ecu.systems import POLICIES, ns, random_system, stage, system, task


def responses(ecu):
    """The bounds in ms, once the simulator has failed to exceed them."""
    bounds = analyse(ecu)
    assert trials.violations(bounds, trials.observe(bounds, 500)) == []
    return [bounds.response_ns(task.name) / 1e6 for task in ecu.tasks]


def simulated(ecu):
    seen = trials.observe(analyse(ecu), 500)
    return [seen.finish_ns[task.name][-1] / 1e6 for task in ecu.tasks]


def test_the_second_job_is_the_one_that_misses():
    """Davis, Burns, Bril and Lukkien, 2007. The first job alone would give 3."""
    ecu = system(
        task("A", 2.5, stage("bus", 1), priority=1),
        task("B", 3.5, stage("bus", 1), deadline_ms=3.25, priority=2),
        task("C", 3.5, stage("bus", 1), deadline_ms=3.25, priority=3),
    )
    assert responses(ecu) == [2, 3, 3.5]
    assert simulated(ecu) == pytest.approx([2, 3, 3.5], abs=1e-5)
    assert not fits(ecu)


@pytest.mark.parametrize("cameras", [2, 3])
@pytest.mark.parametrize("preemptive", [False, True])
@pytest.mark.parametrize("policy", POLICIES)
def test_identical_tasks_delay_each_other(policy, preemptive, cameras):
    tasks = (task(f"camera {n}", 10, stage("npu", 3)) for n in range(cameras))
    assert (
        responses(system(*tasks, policy=policy, preemptive=preemptive)) == [3 * cameras] * cameras
    )


@pytest.mark.parametrize(
    ("segments", "expected"), [((116,), [123.9, 123.9]), ((*[10] * 11, 6), [17.9, 155.5])]
)
def test_segments_shorten_blocking(segments, expected):
    short, long = stage("gpu", 7.9), stage("gpu", *segments)
    assert responses(system(task("a", 33, short), task("b", 200, long, priority=2))) == expected


def test_preemption_with_jitter_and_a_deadline_past_the_period():
    """The second is Lehoczky's, where the fifth job is the latest."""
    first = task("a", 10, stage("cpu", 3), jitter_ns=ns(4))
    second = task("b", 20, stage("cpu", 4), priority=2)
    assert responses(system(first, second, preemptive=True)) == [7, 10]
    first = task("a", 70, stage("cpu", 26))
    second = task("b", 100, stage("cpu", 62), deadline_ms=120, priority=2)
    assert responses(system(first, second, preemptive=True)) == [26, 118]


@pytest.mark.parametrize("preemptive", [False, True])
@pytest.mark.parametrize("policy", POLICIES)
def test_a_task_does_not_wait_for_itself(policy, preemptive):
    alone = task("lanes", 8, stage("cpu", 2), stage("npu", 4), stage("cpu", 1))
    assert responses(system(alone, policy=policy, preemptive=preemptive)) == [7]


@pytest.mark.parametrize("ranked", [False, True])
@pytest.mark.parametrize("policy", POLICIES)
def test_cameras_whose_whole_work_fits_in_a_period_meet_it(policy, ranked):
    route = stage("cpu", 2), stage("npu", 5), stage("cpu", 1)
    cameras = (task(str(n), 33.3, *route, priority=1 + n * ranked) for n in range(4))
    assert max(responses(system(*cameras, policy=policy))) <= 4 * 8


def test_equal_priorities_are_bounded_as_fifo():
    route = stage("cpu", 2), stage("npu", 6), stage("cpu", 1)
    cameras = [task(str(n), 33.3, *route) for n in range(4)]
    assert responses(system(*cameras)) == responses(system(*cameras, policy="fifo"))


@pytest.mark.parametrize("policy", POLICIES)
def test_a_pipeline_may_fill_its_engine(policy):
    piped = task("a", 10, stage("cpu", 2), stage("npu", 10), deadline_ms=30)
    (response,) = responses(system(piped, policy=policy))
    assert 12 <= response <= 30


def test_edf_fills_an_engine_whose_periods_hardly_repeat():
    shares = {33.3: 0.5, 100: 0.25, 7: 0.25}
    tasks = (task(str(period), period, stage("cpu", period * x)) for period, x in shares.items())
    assert fits(system(*tasks, policy="edf", preemptive=True))


def test_an_overload_leaves_the_tasks_above_it_their_bounds():
    tasks = (task(str(n), 10, stage("npu", 4), priority=n) for n in (1, 2, 3))
    assert responses(system(*tasks)) == [8, 12, math.inf]


def test_no_bound_on_one_engine_leaves_none_behind_it_on_the_next():
    first = task("a", 10, stage("npu", 11), stage("cpu", 1))
    second = task("b", 10, stage("cpu", 1), priority=2)
    apart = task("c", 10, stage("dsp", 1))
    assert responses(system(first, second, apart)) == [math.inf, math.inf, 1]


def test_a_switch_is_paid_only_on_a_shared_engine():
    first, second = (task(x, 20, stage("npu", 3, switch_ns=ns(1))) for x in "ab")
    assert responses(system(first)) == [3]
    assert responses(system(first, second)) == simulated(system(first, second)) == [8, 8]
    preempted = system(first, replace(second, priority=2), preemptive=True)
    assert responses(preempted)[1] >= 9  # loaded, interrupted, and loaded again


def test_two_hungry_engines_share_the_dram():
    tasks = [task(x, 100, stage(x, 10, dram_gb_s=15)) for x in ("gpu", "dla")]
    assert responses(system(*tasks)) == responses(system(*tasks, dram_gb_s=30)) == [10, 10]
    starved = system(*tasks, dram_gb_s=20)
    assert responses(starved) == simulated(starved) == [15, 15]
    measured = System((Engine("gpu", contention=1.3), Engine("dla")), tuple(tasks))
    assert responses(measured) == [13, 10]
    assert simulated(measured)[0] == pytest.approx(10 + 10 * 0.3 / 1.3)  # until the DLA is done


def test_a_slower_clock_stretches_only_its_engine():
    ecu = system(task("a", 20, stage("cpu", 2), stage("npu", 4)))
    assert responses(ecu.slowed({"npu": 0.5})) == [10]


def test_data_age_and_reaction():
    times = {"a": (33, 10), "b": (33, 20), "c": (10, 2)}
    chain = Chain("c", tuple(times), max_age_ns=ns(98))
    tasks = [task(name, period, stage(name, time)) for name, (period, time) in times.items()]
    bounds = analyse(system(*tasks, chains=(chain,)))
    assert (bounds.age_ns(chain), bounds.reaction_ns(chain)) == (ns(98), ns(108))
    assert bounds.schedulable
    assert ns(60) < trials.observe(bounds).age_ns["c"] <= ns(98)
    assert not fits(system(*tasks, chains=(replace(chain, max_age_ns=ns(97)),)))


@pytest.mark.parametrize("seed", range(60))
def test_edf_without_jitter_agrees_with_the_library(seed):
    random, preemptive = Random(seed), seed % 2
    loads, theirs = [], []
    for n in range(random.randint(2, 5)):
        period = random.randint(20, 100)
        cost, deadline = random.randint(1, period // 5), random.randint(period // 2, 2 * period)
        longest = 0 if preemptive else cost
        loads.append(windows.Load(period, cost, 0, 0, longest=longest, deadline=deadline, task=n))
        run = (rta.FullyPreemptive if preemptive else rta.FullyNonPreemptive)(rta.WCET(2 * cost))
        theirs.append(
            rta.Task(rta.Periodic(2 * period), run, rta.Deadline(2 * deadline), rta.Priority(n))
        )
    expected = edf.rta(rta.taskset(theirs), theirs[0], rta.IdealProcessor()).response_time_bound
    subject = windows.Subject(loads[0], 0, loads[0].longest, 0)
    assert windows.finish(subject, tuple(loads), edf=True) == math.ceil(expected / 2)


@pytest.mark.parametrize("seed", range(40))
def test_fixed_priority_and_fifo_agree_with_the_library(seed):
    random, preemptive, in_order = Random(seed), seed % 2 == 1, seed % 4 > 1
    ours, theirs = [], []
    for n in range(random.randint(2, 5)):
        period = random.randint(20, 100)
        cost = random.randint(1, period // 5)
        ours.append(Task(str(n), period, period, (Stage("s", "e", (cost,)),), n))
        run = (rta.FullyPreemptive if preemptive else rta.FullyNonPreemptive)(rta.WCET(2 * cost))
        theirs.append(rta.Task(rta.Periodic(2 * period), run, priority=rta.Priority(9 - n)))
    policy = "fifo" if in_order else "fixed-priority"
    bounds = analyse(system(*ours, policy=policy, preemptive=preemptive))
    tasks, engine = rta.taskset(theirs), rta.IdealProcessor()
    for n, own in enumerate(theirs):
        found = fifo.rta(tasks, engine) if in_order else fp.rta(tasks, own, engine)
        assert bounds.response_ns(str(n)) == math.ceil(found.response_time_bound / 2)


@pytest.mark.parametrize("policy", ["fixed-priority", "edf"])
def test_stages_in_a_row_on_one_engine_are_blocked_once(policy):
    short = task("a", 10, *[stage("npu", 1)] * 3)
    assert (
        responses(system(short, task("b", 50, stage("npu", 5), priority=2), policy=policy))[0] == 8
    )


def test_a_task_that_ends_within_its_period_draws_on_one_engine_at_a_time():
    moving = task("a", 100, stage("gpu", 5, dram_gb_s=10), stage("cpu", 5, dram_gb_s=10))
    other = task("b", 100, stage("dla", 10, dram_gb_s=10))
    assert responses(system(moving, other, dram_gb_s=20)) == [10, 10]


def test_the_search_finds_a_miss_that_needs_a_backlog_over_several_periods():
    ecu = random_system(118)
    bounds, task = analyse(ecu), ecu.tasks[1]
    assert not trials.observe(bounds).late(task)
    seen = trials.checked(bounds, search=trials.SEARCH)
    assert seen.late(task)
    assert any(x.missed and x.task == task.name for x in timeline(seen.worst[task.name]).frames)


def test_the_search_turns_a_slowly_growing_backlog_elsewhere_into_a_miss():
    flood = task("flood", 10, stage("cpu", 10.5), stage("npu", 4))
    ecu = system(flood, task("victim", 50, stage("npu", 1), priority=2))
    bounds, victim = analyse(ecu), ecu.tasks[1]
    assert not trials.observe(bounds).late(victim)
    assert trials.checked(bounds, search=trials.SEARCH).late(victim)


def test_a_search_counts_the_jobs_that_it_releases_and_never_runs():
    ecu = system(task("a", 1, stage("npu", 0.1)))
    assert worst_case.search(ecu, ecu.tasks[0], 0, ns(5_000), 100, 0).segments >= 5_000


def test_no_simulated_response_exceeds_its_bound():
    for seed in range(int(os.environ.get("CAMSHAFT_SEEDS", 240))):
        ecu = random_system(seed)
        bounds = analyse(ecu)
        assert trials.violations(bounds, trials.observe(bounds, 800, seed)) == [], seed
        assert fits(ecu) == analyse(ecu, hopeful=True).schedulable == bounds.schedulable, seed


def test_the_simulator_catches_an_analysis_that_forgets_blocking(monkeypatch):
    correct = windows.finish
    monkeypatch.setattr(windows, "finish", lambda x, *rest: correct(x._replace(blocking=0), *rest))
    bounds = analyse(system(task("a", 10, stage("e", 1)), task("b", 10, stage("e", 5), priority=2)))
    (fault,) = trials.violations(bounds, trials.observe(bounds))
    assert fault.startswith("a/e ended after 5999999 ns")
