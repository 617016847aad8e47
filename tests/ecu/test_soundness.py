"""No schedule exceeds a bound. CAMSHAFT_SEEDS sets how many systems are tried."""

import os
from dataclasses import replace

import pytest

from camshaft.ecu import trials, worst_case
from camshaft.ecu.analysis import analyse, fits
from camshaft.ecu.simulator import simulate
from tests.ecu.exhaustive import tiny_system, worst_finishes
from tests.ecu.systems import ns, on_the_clock, random_system


def seeds(default):
    return range(int(os.environ.get("CAMSHAFT_SEEDS", default)))


@pytest.mark.parametrize("clocked", [False, True])
def test_no_schedule_of_a_tiny_system_exceeds_a_bound(clocked):
    whole = exact = 0
    for seed in seeds(30):
        ecu = tiny_system(seed, clocked)
        bounds, (worst, complete) = analyse(ecu), worst_finishes(ecu, 1_500)
        for name, finishes in worst.items():
            assert all(x <= y for x, y in zip(finishes, bounds.finish_ns[name], strict=True)), seed
            exact += finishes[-1] == bounds.response_ns(name)
        whole += complete
    assert min(whole, exact) > len(seeds(30)) / 2


@pytest.mark.parametrize("clocked", [False, True])
def test_no_search_finds_a_response_over_a_bound(clocked):
    for seed in seeds(45):
        ecu = on_the_clock(random_system(seed), seed) if clocked else random_system(seed)
        bounds = analyse(ecu)
        seen = trials.observe(bounds, 300, seed)
        for task in ecu.tasks:
            trials.press(bounds, seen, task, 60_000, seed)
        assert trials.violations(bounds, seen) == [], seed
        if clocked:
            free = analyse(replace(ecu, tasks=tuple(replace(x, offset_ns=None) for x in ecu.tasks)))
            assert all(bounds.response_ns(x) <= free.response_ns(x) for x in ecu.task), seed
            assert bounds.schedulable or not fits(ecu), seed


@pytest.mark.parametrize("clocked", [False, True])
def test_the_search_returns_jobs_that_the_file_allows_and_the_simulator_repeats(clocked):
    for seed in seeds(45):
        ecu = on_the_clock(random_system(seed), seed) if clocked else random_system(seed)
        victim = ecu.tasks[-1]
        found = worst_case.search(ecu, victim, ns(60), ns(100), 20_000, seed)
        phases = set()
        for job in found.jobs:
            task = job.task
            assert 0 <= job.arrival_ns - job.period_start_ns <= task.jitter_ns
            for work, stage in zip(job.work_ns, task.stages, strict=True):
                assert sum(work) >= stage.best_ns
                assert all(x <= y for x, y in zip(work, stage.segments_ns, strict=True))
            clock = task.name if task.offset_ns is None else None
            phases.add((clock, job.period_start_ns - task.start_ns(job.number)))
        assert len(phases) == len(dict(phases)), seed
        simulate(ecu, found.jobs)
        assert found.response_ns in [x.response_ns for x in found.jobs if x.task is victim], seed
