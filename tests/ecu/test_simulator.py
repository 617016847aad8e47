import csv
from collections import defaultdict
from itertools import product

import pytest

from camshaft.ecu.analysis import fits
from camshaft.ecu.simulator import Job, simulate
from camshaft.ecu.timetable import timetable
from tests.ecu.systems import ns, stage, system, task


def read_jobs(corpus, name):
    lines = (corpus / "data/nptest_jobsets" / f"{name}.csv").read_text().splitlines()
    return [list(map(int, row)) for row in csv.reader(lines[1:]) if row]


def finish_intervals(rows):
    """Over every whole cost of every job, which is exact for these sets."""
    rows = sorted(rows, key=lambda row: (row[7], row[:2]))
    tasks = [task(str(row[1]), 60, stage("cpu", row[5]), priority=n) for n, row in enumerate(rows)]
    ecu, finishes = system(*tasks), defaultdict(set)
    for costs in product(*(range(row[4], row[5] + 1) for row in rows)):
        parts = zip(tasks, rows, costs, strict=True)
        jobs = [Job(x, row[1], 0, ns(row[2]), [(ns(cost),)]) for x, row, cost in parts]
        simulate(ecu, jobs)
        for job in jobs:
            finishes[job.task.priority].add(job.finish_ns[0] / 1e6)
    return [(row, (min(finishes[n]), max(finishes[n]))) for n, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("name", "schedulable", "known"),
    [
        ("fig1a", False, {2: (11, 24), 4: (31, 32), 5: (41, 42), 6: (51, 52)}),
        ("fig1c", True, {2: (11, 19), 3: (21, 27), 7: (11, 25), 9: (4, 15)}),
        ("prm-fig1", False, {}),
        ("prm-fig2", False, {}),
        ("cw-fig2", False, {}),
    ],
)
def test_nptests_verdicts(corpus, name, schedulable, known):
    found = finish_intervals(read_jobs(corpus, name))
    assert all(latest <= row[6] for row, (_, latest) in found) == schedulable
    assert {row[1]: interval for row, interval in found if row[1] in known} == known


def test_nptests_miss_needs_a_short_job(corpus):
    longest = [[*row[:4], row[5], *row[5:]] for row in read_jobs(corpus, "fig1a")]
    assert all(latest <= row[6] for row, (_, latest) in finish_intervals(longest))


@pytest.mark.parametrize("name", ["fig1a", "prm-fig1", "cw-fig2"])
def test_a_table_finds_the_idle_time_that_these_need(corpus, name):
    firsts = [row for row in read_jobs(corpus, name) if row[2] == 0]
    ecu = system(*(task(str(x[0]), x[6], stage("cpu", x[5]), priority=x[0]) for x in firsts))
    assert not fits(ecu)
    assert timetable(ecu).cycle_us == 60_000


def run(ecu, *arrivals_ms):
    jobs = [
        Job(task, 0, ns(at), ns(at), [stage.segments_ns for stage in task.stages])
        for task, at in zip(ecu.tasks, arrivals_ms, strict=True)
    ]
    return [(x.job.task.name, x.start_ns / 1e6, x.stop_ns / 1e6) for x in simulate(ecu, jobs)]


@pytest.mark.parametrize(
    ("policy", "preemptive", "expected"),
    [
        ("fixed-priority", False, [("long", 0, 3), ("high", 3, 4), ("soon", 4, 5), ("long", 5, 8)]),
        ("edf", False, [("long", 0, 3), ("soon", 3, 4), ("high", 4, 5), ("long", 5, 8)]),
        ("fifo", True, [("long", 0, 3), ("long", 3, 6), ("soon", 6, 7), ("high", 7, 8)]),
        (
            "fixed-priority",
            True,
            [("long", 0, 1), ("soon", 1, 2), ("high", 2, 3), ("long", 3, 5), ("long", 5, 8)],
        ),
    ],
)
def test_each_policy_picks_its_job(policy, preemptive, expected):
    tasks = (
        task("long", 100, stage("e", 3, 3), priority=3),
        task("soon", 10, stage("e", 1), priority=2),
        task("high", 50, stage("e", 1), priority=1),
    )
    assert run(system(*tasks, policy=policy, preemptive=preemptive), 0, 1, 2) == expected


def test_a_job_that_is_interrupted_is_loaded_again():
    low = task("low", 100, stage("e", 4, switch_ns=ns(1)), priority=2)
    high = task("high", 100, stage("e", 1))
    runs = run(system(low, high, preemptive=True), 0, 3)
    assert runs == [("low", 0, 3), ("high", 3, 4), ("low", 4, 7)]
