"""The executive's decisions on a virtual clock, to the nanosecond."""

import shutil
import subprocess
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest

from camshaft.ecu.analysis import analyse
from camshaft.ecu.executive.modes import Mode
from camshaft.ecu.executive.project import EXECUTIVE
from camshaft.ecu.executive.routes import Route, Work
from camshaft.ecu.executive.tables import Plan
from camshaft.ecu.simulator import Job, simulate
from camshaft.ecu.system import Engine, System
from camshaft.ecu.timetable import timetable
from tests.ecu.systems import ns, on_the_clock, random_system, stage, system, task
from tests.needs import need

SYSTEMS = 60
UNTIL_NS = ns(400)
FLAGS = "-Wall -Wextra -Werror -fsanitize=undefined -fno-sanitize-recover=all"
TABLED = System(
    (Engine("cpu", preemptive=True), Engine("npu")),
    (
        task("quick", 5, stage("cpu", 1), stage("npu", 1), deadline_ms=2.5),
        task("slow", 20, stage("cpu", 6), stage("npu", 3, 3), priority=2, deadline_ms=30),
    ),
)
HOT = system(task("kept", 10, stage("npu", 2)), *(task(x, 10, stage("npu", 1)) for x in "ab"))
OVERLOADED = system(task("slow", 10, stage("npu", 60_000)))


def drawn(seed):
    """With no jitter, which the executive would draw itself. Some have forks, or one clock."""
    random, ecu = Random(seed), random_system(3 * seed + (seed % 4 > 0))

    def forked(stages):
        if len(stages) < 2 or stages[-1].engine == stages[-2].engine or random.random() < 0.7:
            return stages
        fork = (stages[-2], replace(stages[-1], beside=True))
        return random.choice(((*stages[:-2], *fork), (*fork, *stages[:-2])))

    tasks = (replace(x, jitter_ns=0, stages=forked(x.stages)) for x in ecu.tasks)
    ecu = replace(ecu, tasks=tuple(tasks))
    return on_the_clock(ecu, seed) if seed % 5 == 0 else ecu


def hot_modes():
    degraded = HOT.without(["b"]).stretched({"a": 3}).slowed({"npu": 0.25})
    return [Mode(analyse(HOT)), Mode(analyse(degraded), "hot", stretched={"a": 3})]


@pytest.fixture(scope="module")
def plans():
    bounds = [analyse(drawn(seed)) for seed in range(SYSTEMS)]
    # A job that outlasts its bound is held back, where the simulator lets it pile up.
    bounded = [x for x in bounds if all(slack is not None for slack in x.slack_ms.values())]
    found = {n: (x.system, [Mode(x)]) for n, x in enumerate(bounded)}
    found["tabled"] = TABLED, [Mode(analyse(TABLED), table=timetable(TABLED))]
    found["hot"] = HOT, hot_modes()
    found["overloaded"] = OVERLOADED, [Mode(analyse(OVERLOADED))]

    def plan(name, ecu, modes):
        routes = {x.name: Route(tuple(Work(y, "typed") for y in x.stages)) for x in ecu.tasks}
        return Plan(f"p{name}", str(name), ecu, routes, modes)

    return {name: plan(name, *x) for name, x in found.items()}


@pytest.fixture(scope="module")
def executed(plans, tmp_path_factory):
    """Gives each task's jobs, as the period's start, the response and the stages' starts; and
    its counters, as missed, skipped, over the bound and three percentiles."""
    need(shutil.which("gcc"), "needs gcc")
    folder, lines = tmp_path_factory.mktemp("virtual"), []
    for plan in plans.values():
        for path, text in plan.code.files.items():
            (folder / Path(path).name).write_text(text)
        lines.append(f'#include "{plan.name}_plan.c"')
    listed = ", ".join(f"&{plan.name}_plan" for plan in plans.values())
    lines.append(f"const camshaft_plan *const plans[] = {{{listed}}};")
    (folder / "plans.c").write_text("\n".join(lines))
    sources = [EXECUTIVE / f"{name}.c" for name in ("dispatch", "counters", "frames")]
    sources += [
        EXECUTIVE.parent / "camshaft.c",
        folder / "plans.c",
        Path(__file__).with_name("virtual.c"),
    ]
    includes = f"-I{EXECUTIVE}", f"-I{EXECUTIVE.parent}"
    subprocess.run(["gcc", *FLAGS.split(), *includes, *sources], cwd=folder, check=True)

    def execute(name, *switches):
        words = map(str, (folder / "a.out", list(plans).index(name), UNTIL_NS, *switches))
        jobs, counters, tasks = defaultdict(list), {}, plans[name].system.tasks
        for line in subprocess.check_output(list(words), text=True, timeout=60).splitlines():
            kind, number, *figures = line.split()
            if kind == "job":
                jobs[tasks[int(number)].name].append(tuple(map(int, figures)))
            else:
                counters[tasks[int(number)].name] = tuple(map(int, figures))
        return jobs, counters

    return execute


def simulated(ecu):
    jobs = [
        Job(x, n, x.start_ns(n), x.start_ns(n), [y.segments_ns for y in x.stages])
        for x in ecu.tasks
        for n in range(x.jobs_before(UNTIL_NS + 1))
    ]
    simulate(ecu, jobs)
    return [job for job in jobs if job.finish_ns[-1] <= UNTIL_NS]


def test_every_job_ends_just_when_the_simulator_says(plans, executed):
    compared, kinds = 0, set()
    for name in (name for name in plans if isinstance(name, int)):
        (jobs, counters), ecu = executed(name), plans[name].system
        if any(skipped for _, skipped, *_ in counters.values()):
            continue
        wanted = simulated(ecu)
        for each in ecu.tasks:
            own = [(x.period_start_ns, x.response_ns) for x in wanted if x.task is each]
            assert [x[:2] for x in jobs[each.name]] == own, (name, each.name)
            missed, _, over_bound, *percentiles = counters[each.name]
            responses = [response_ns for _, response_ns in own]
            exact = np.percentile(responses, (50, 90, 99), method="inverted_cdf")
            assert np.all(exact <= percentiles) and np.all(percentiles <= exact * 1.001)
            assert missed >= sum(x > each.deadline_ns for x in responses) and not over_bound
            kinds |= {"fork" for x in each.stages if x.beside}
        kinds |= {(x.policy, x.preemptive) for x in ecu.engines}
        compared += 1
    assert compared > SYSTEMS // 2 and len(kinds) == 7


def test_a_table_starts_each_stage_at_its_slot_and_never_earlier(plans, executed):
    (jobs, counters), table = executed("tabled"), plans["tabled"].modes[0].table
    assert any(x.segment and x.engine == "cpu" for x in table.slots)  # so one is paused
    for row in table.tasks:
        assert len(jobs[row.name]) >= UNTIL_NS // ns(row.period_ms) - 1
        for number, (start_ns, response_ns, *starts) in enumerate(jobs[row.name]):
            cycle, job = divmod(number, len(row.releases_us))
            own = [x for x in table.slots if (x.task, x.job) == (row.name, job)]
            at = {x: 1000 * ((cycle + x.lap) * table.cycle_us + x.start_us) for x in own}
            assert starts == sorted(at[x] for x in own if not x.segment)
            assert start_ns + response_ns == max(at[x] + 1000 * x.duration_us for x in own)
        assert counters[row.name][:3] == (0, 0, 0)


def test_a_throttle_level_drops_and_stretches_tasks_until_it_lets_go(executed):
    jobs, counters = executed("hot", ns(100), 1, ns(200), 0)
    starts_ms = {name: [x[0] // ns(1) for x in own] for name, own in jobs.items()}
    assert starts_ms["kept"] == list(range(0, 400, 10))
    assert starts_ms["a"] == [*range(0, 100, 10), 120, 150, 180, *range(210, 400, 10)]
    assert starts_ms["b"] == [*range(0, 100, 10), *range(200, 400, 10)]
    assert [jobs["kept"][n][1] for n in (9, 10, 30)] == [ns(2), ns(8), ns(2)]
    assert not any(over_bound for _, _, over_bound, *_ in counters.values())


def test_an_overload_is_missed_and_its_backlog_stays_short(executed):
    jobs, counters = executed("overloaded")
    assert not jobs and counters["slow"][:2] == (41, 36)
