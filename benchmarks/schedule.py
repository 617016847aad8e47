"""The ECU analysis against its simulator, and its speed. Exits with 1 if a target is missed.

    python benchmarks/schedule.py [--systems N] [--parts bounds speed]

The times are CPU seconds of one core of this host.
"""

import math
import operator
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
from tests.ecu.systems import POLICIES, large_ecu, on_the_clock, random_system, write_ecu

KINDS = ("One engine", "Pipelines", "With switching and contention")
CLOCKED = "The same pipelines on a common clock"
SEGMENTS = 1_000  # simulated for each system
PRESSED = 50_000  # searched for each task that passes
HORIZON_NS = 10**9
MOST_ANALYSIS_S = 1
MOST_CLOCKED_S = 5
MOST_UNDECIDED = {KINDS[1]: 0.1, KINDS[2]: 0.2}
MOST_SYNTHESIS_S = 30


def systems(count):
    for seed in range(count):
        yield seed, KINDS[seed % 3], random_system(seed)
        if seed % 15 == 1:  # a fifth of the pipelines
            yield seed, CLOCKED, on_the_clock(random_system(seed), seed)


def bounds(count, misses):
    """A simulated response is one that can happen, so a bound is at most this much too high."""
    ratios, jobs = defaultdict(list), 0
    unbounded, seen_to_miss, verdicts = (defaultdict(int) for _ in range(3))
    for seed, kind, system in systems(count):
        found = analyse(system)
        seen = trials.observe(found, SEGMENTS, seed, trials.SEARCH)
        for task in filter(found.meets, system.tasks):  # a false pass would be the worst fault
            trials.press(found, seen, task, PRESSED, seed)
        misses += [f"System {seed}: {fault}" for fault in trials.violations(found, seen)]
        jobs += seen.jobs
        for task in system.tasks:
            bound, longest = found.response_ns(task.name), seen.finish_ns[task.name][-1]
            unbounded[kind] += bound == math.inf
            ratios[kind, found.meets(task)] += [bound / longest] if bound < math.inf else []
            seen_to_miss[kind] += longest > task.deadline_ns
            verdicts[kind] += 1
    common.record("simulation", (), systems=count, jobs=jobs, over_bound=len(misses))
    for kind in (*KINDS, CLOCKED):
        met, missed = ratios[kind, True], ratios[kind, False]
        found = {}
        for name, part in {"all": met + missed, "passing": met}.items():
            deciles = statistics.quantiles(part, n=10)
            found |= {f"{name}_median": deciles[4], f"{name}_90th": deciles[8]}
        counts = {
            "exact": sum(ratio < 1.001 for ratio in met + missed),
            "unbounded": unbounded[kind],
            "passing": len(met),
            "never_late": verdicts[kind] - seen_to_miss[kind],
            "undecided": verdicts[kind] - seen_to_miss[kind] - len(met),
        }
        found |= {name: n / verdicts[kind] for name, n in counts.items()}
        common.record("bounds", (kind,), tasks=verdicts[kind], **found)
        if found["undecided"] > MOST_UNDECIDED.get(kind, 1):
            misses.append(f"{kind}: {found['undecided']:.1%} of the tasks are undecided.")


def timed(work, *arguments):
    for solver in (windows.finish, windows.busy_window):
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
        found = {"passing": passed, "peer_passing": theirs, "ratio": their_s / our_s}
        common.record("schedule_peer", (f"{load:.0%}",), **found)


def table_in_words(system):
    try:
        return f"{len(timetable(system).slots)} slots"
    except NoTableError:
        return "none"


def analysed_and_searched(system):
    return trials.checked(analyse(system), search=trials.SEARCH)


def speed(folder, misses):
    for policy in POLICIES:
        for load in (0.3, 0.5, 0.8):
            given = plan_ecu(write_ecu(folder, **large_ecu(1, policy, load)))
            _, analysis_s = timed(analyse, given.system)
            _, checking_s = timed(schedule, given)
            _, clocked_s = timed(analysed_and_searched, on_the_clock(given.system, 1))
            opened = write_ecu(folder, **large_ecu(1, policy, load, open_choices=True))
            planned, synthesis_s = timed(plan_ecu, opened)
            limits = MOST_ANALYSIS_S, MOST_CLOCKED_S, MOST_SYNTHESIS_S
            if any(map(operator.gt, (analysis_s, clocked_s, synthesis_s), limits)):
                misses.append(f"{policy} at a load of {load} is too slow.")
            found = {"analysis_s": analysis_s, "checking_s": checking_s, "synthesis_s": synthesis_s}
            found["clocked_s"] = clocked_s
            found |= {"fits": given.bounds.schedulable, "chosen_fits": planned.bounds.schedulable}
            if policy == POLICIES[0]:
                found["timetable"], found["timetable_s"] = timed(table_in_words, given.system)
            common.record("schedule_speed", (policy, f"{load:.0%}"), **found)


def main():
    parser = common.parser(__doc__, keep=False)
    parser.add_argument("--systems", type=int, default=10_000)
    common.add_choices(parser, "--parts", ("bounds", "speed"), default=("bounds", "speed"))
    options, misses = parser.parse_args(), []
    if "bounds" in options.parts:
        bounds(options.systems, misses)
    if "speed" in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            speed(Path(folder), misses)
            peer(Path(folder))
    common.exit_with(misses)


if __name__ == "__main__":
    main()
