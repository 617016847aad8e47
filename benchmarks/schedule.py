"""The ECU analysis against its simulator, and its speed. Exits with 1 if a target is missed.

    python benchmarks/schedule.py [--systems N] [--parts bounds speed]

The times are CPU seconds of one core of this host.
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import common
from response_time_analysis import fp
from response_time_analysis import model as rta

from camshaft.ecu import trials, windows
from camshaft.ecu.analysis import analyse
from camshaft.ecu.schedule import plan_ecu, schedule
from camshaft.ecu.timetable import NoTableError, timetable

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.ecu.systems import POLICIES, large_ecu, random_system, write_ecu

KINDS = ("One engine", "Pipelines", "Pipelines, switching and contention")
SEGMENTS = 1_000  # simulated for each system
HORIZON_NS = 10**9
MOST_ANALYSIS_S = 1
MOST_SYNTHESIS_S = 30


def bounds(count, misses):
    """A simulated response is one that can happen, so a bound is at most this much too high."""
    ratios, jobs = defaultdict(list), 0
    unbounded, seen_to_miss, verdicts = (defaultdict(int) for _ in range(3))
    for seed in range(count):
        system, kind = random_system(seed), KINDS[seed % 3]
        found = analyse(system)
        seen = trials.observe(found, SEGMENTS, seed)
        misses += [f"System {seed}: {fault}" for fault in trials.violations(found, seen)]
        jobs += seen.jobs
        for task in system.tasks:
            bound, longest = found.response_ns(task.name), seen.finish_ns[task.name][-1]
            unbounded[kind] += bound == math.inf
            ratios[kind, found.meets(task)] += [bound / longest] * (bound < math.inf)
            seen_to_miss[kind] += longest > task.deadline_ns
            verdicts[kind] += 1
    rows = []
    for kind in KINDS:
        met, missed = ratios[kind, True], ratios[kind, False]
        cells = [f"{verdicts[kind]:,}"]
        for part in (met, met + missed):
            deciles = statistics.quantiles(part, n=10)
            cells.append(f"{deciles[4]:.2f} / {deciles[8]:.2f}")
        exact = sum(ratio < 1.001 for ratio in met + missed)
        counts = exact, unbounded[kind], len(met), verdicts[kind] - seen_to_miss[kind]
        rows.append((kind, *cells, *(f"{n / verdicts[kind]:.0%}" for n in counts)))
    print(f"{count:,} systems, {jobs:,} simulated jobs, {len(misses)} over their bound.")
    print("Bound over longest simulated response: median / 90th percentile.")
    heads = ("Tasks that pass", "All with a bound", "Exact", "No bound", "Pass", "Never seen late")
    common.print_table(("Systems", "Tasks", *heads), rows)


def timed(work, *arguments):
    for solver in (windows.by_priority, windows.by_deadline, windows.in_order):
        solver.cache_clear()
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def by_the_library(system):
    """The peer: response-time-analysis on each engine, with each stage's bound as the next one's
    jitter. Returns how many tasks pass."""
    stages = [(task, n) for task in system.tasks for n in range(len(task.stages))]
    latest, before = defaultdict(int), None
    while latest != before:
        before = latest.copy()
        for engine in system.engines:
            run = rta.FullyPreemptive if engine.preemptive else rta.FullyNonPreemptive
            here = {
                (task, n): rta.Task(
                    rta.PeriodicWithJitter(task.period_ns, latest[task, n]),
                    run(rta.WCET(task.stages[n].time_ns)),
                    rta.Deadline(index + 1),  # unused, but it keeps equal stages apart
                    rta.Priority(10**6 - task.priority),
                )
                for index, (task, n) in enumerate(stages)
                if task.stages[n].engine == engine.name
            }
            for (task, n), own in here.items():
                found = fp.rta(rta.taskset(here.values()), own, rta.IdealProcessor(), HORIZON_NS)
                delay = found.response_time_bound or HORIZON_NS
                latest[task, n + 1] = min(latest[task, n] + delay, HORIZON_NS)
    return sum(latest[task, len(task.stages)] <= task.deadline_ns for task in system.tasks)


def peer(folder):
    for load in (0.3, 0.5, 0.65):
        systems = [
            plan_ecu(write_ecu(folder, **large_ecu(seed, load=load))).system for seed in range(5)
        ]
        ours, our_s = timed(list, map(analyse, systems))
        theirs, their_s = timed(sum, map(by_the_library, systems))
        passed = sum(found.meets(task) for found in ours for task in found.system.tasks)
        yield f"{load:.0%}", passed, theirs, f"{their_s / our_s:.1f}x"


def table_in_words(system):
    try:
        return f"{len(timetable(system).slots)} slots"
    except NoTableError:
        return "none"


def speed(folder, misses):
    for policy in POLICIES:
        for load in (0.3, 0.5, 0.8):
            given = plan_ecu(write_ecu(folder, **large_ecu(1, policy, load)))
            _, analysis_s = timed(analyse, given.system)
            _, checking_s = timed(schedule, given)
            opened = write_ecu(folder, **large_ecu(1, policy, load, open_choices=True))
            planned, synthesis_s = timed(plan_ecu, opened)
            if analysis_s > MOST_ANALYSIS_S or synthesis_s > MOST_SYNTHESIS_S:
                misses.append(f"{policy} at a load of {load} is too slow.")
            fits = ("yes" if x.bounds.schedulable else "no" for x in (given, planned))
            times = (f"{x:.2f}" for x in (analysis_s, checking_s, synthesis_s))
            tabled = timed(table_in_words, given.system) if policy == POLICIES[0] else None
            table = ["{}, {:.1f} s".format(*tabled)] if tabled else []
            yield policy, f"{load:.0%}", *times, " / ".join(fits), *table


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--systems", type=int, default=10_000)
    common.add_choices(parser, "--parts", ("bounds", "speed"), default=("bounds", "speed"))
    options, misses = parser.parse_args(), []
    if "bounds" in options.parts:
        bounds(options.systems, misses)
    if "speed" in options.parts:
        heads = ("Analysis, s", "Simulation and advice, s", "Synthesis, s", "Fits: given / chosen")
        with tempfile.TemporaryDirectory() as folder:
            common.print_table(("Policy", "Load", *heads, "Table"), speed(Path(folder), misses))
            heads = ("Load", "Of 100 tasks, pass", "By the library alone", "Its time over ours")
            common.print_table(heads, peer(Path(folder)))
    common.finish(misses)


if __name__ == "__main__":
    main()
