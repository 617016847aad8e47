"""The simulator's check of a set of bounds: hard cases, then seeded random ones."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from random import Random

from camshaft.ecu.bounds import Bounds
from camshaft.ecu.simulator import Job, Run, simulate
from camshaft.ecu.system import Chain, Stage, System, Task

SEGMENTS = 6_000  # how many to simulate, over all scenarios
RANDOM_SCENARIOS = 4
LONGEST_PERIODS = 4  # a scenario lasts no more than so many of the longest period


@dataclass(frozen=True)
class Scenario:
    name: str
    jobs: list[Job]
    runs: list[Run] = field(default_factory=list)

    @property
    def first_miss_ns(self) -> float:
        late = (job for job in self.jobs if job.response_ns > job.task.deadline_ns)
        return min((job.finish_ns[-1] for job in late), default=math.inf)


@dataclass(frozen=True)
class Seen:
    """The worst of all scenarios."""

    finish_ns: dict[str, list[int]]  # of each stage of each task
    age_ns: dict[str, int]
    jobs: int
    shown: Scenario  # the first with a miss, or else the first


def _jobs(
    system: System,
    span_ns: int,
    phase: Callable[[Task], int],
    delay: Callable[[Task, int], int],
    share: Callable[[Task, int, Stage], float],
) -> list[Job]:
    jobs = []
    for task in sorted(system.tasks, key=lambda task: -task.priority):
        first = arrival = phase(task)
        stop = max(first + 1, min(span_ns, first + 3 * span_ns))
        for number, start in enumerate(range(first, stop, task.period_ns)):
            arrival = max(arrival, start + delay(task, number))  # frames keep their order
            work = []
            for stage in task.stages:
                least = stage.best_ns / stage.time_ns
                part = least + (1 - least) * share(task, number, stage)
                work.append(tuple(math.ceil(ns * part) for ns in stage.segments_ns))
            jobs.append(Job(task, number, start, arrival, list(work)))
    return jobs


def _together(system: System, span_ns: int) -> Scenario:
    jobs = _jobs(system, span_ns, lambda _: 0, lambda *_: 0, lambda *_: 1)
    return Scenario("every task starts at once, and takes its longest", jobs)


def _against(
    system: System, victim: Task, position: int, span_ns: int, lag_ns: int = 0
) -> Scenario:
    """Every task reaches this stage's engine with it, as late as it can and then as early, just
    after the longest segment that can block it has begun. The victim may come `lag_ns` later."""
    engine = system.engine[victim.stages[position].engine]

    def target(task: Task) -> int:
        here = [n for n, stage in enumerate(task.stages) if stage.engine == engine.name]
        longest = max(here, key=lambda n: max(task.stages[n].segments_ns), default=0)
        return position if task is victim else longest

    def yields(task: Task) -> bool:
        if engine.policy == "edf":
            return task.deadline_ns > victim.deadline_ns
        return task.priority > victim.priority

    def longest_ns(task: Task) -> int:
        stage = task.stages[target(task)]
        return max(stage.segments_ns) if stage.engine == engine.name else 0

    blocker = max(filter(yields, system.tasks), key=longest_ns, default=None)

    def phase(task: Task) -> int:
        before = task.stages[: target(task)]
        lead = task.jitter_ns + sum(int(x.time_ns / system.engine[x.engine].speed) for x in before)
        if task is blocker and engine.policy != "fifo":
            segments = task.stages[target(task)].segments_ns
            return -lead - int(sum(segments[: segments.index(max(segments))]) / engine.speed) - 1
        return lag_ns - lead if task is victim else -lead

    def share(task: Task, number: int, stage: Stage) -> float:
        return float(task is victim or not number or stage not in task.stages[: target(task)])

    jobs = _jobs(system, span_ns, phase, lambda task, n: 0 if n else task.jitter_ns, share)
    jobs.sort(key=lambda job: job.task is victim)  # it loses every tie
    return Scenario(f"the other tasks arrive at the worst moment for {victim.name}", jobs)


def _at_random(system: System, random: Random, span_ns: int) -> Scenario:
    def often_extreme() -> float:
        return min(1.0, max(0.0, random.uniform(-0.5, 2.5)))

    spread = random.choice((0.0, 0.1, 1.0))
    jobs = _jobs(
        system,
        span_ns,
        lambda task: int(random.random() * spread * task.period_ns),
        lambda task, _: int(often_extreme() * task.jitter_ns),
        lambda *_: often_extreme(),
    )
    return Scenario("random phases and jitter, and some jobs shorter than their longest", jobs)


def _scenarios(bounds: Bounds, segments: int, seed: int) -> Iterator[Scenario]:
    system, random = bounds.system, Random(seed)
    per_ns = sum(len(x.segments_ns) / task.period_ns for task in system.tasks for x in task.stages)
    longest_ns = max(task.period_ns for task in system.tasks)
    span_ns = min(LONGEST_PERIODS * longest_ns, int(segments / per_ns / 8))

    def reach_ns(*tasks: Task) -> int:
        return int(min(span_ns, 3 * max(bounds.response_ns(task.name) for task in tasks)))

    yield _together(system, span_ns)
    for _ in range(RANDOM_SCENARIOS):
        yield _at_random(system, random, span_ns)
    for task in sorted(system.tasks, key=lambda x: -bounds.response_ns(x.name) / x.deadline_ns):
        finishes = bounds.finish_ns[task.name]
        waits = [b - a for a, b in zip((0, *finishes), finishes, strict=False) if a < math.inf]
        yield _against(system, task, waits.index(max(waits)), reach_ns(task))
    while True:
        for _ in range(4):  # its deadline on another's, which is the worst under EDF
            task, other = random.choice(system.tasks), random.choice(system.tasks)
            lag_ns = (other.deadline_ns - task.deadline_ns + 1) % task.period_ns
            position = random.randrange(len(task.stages))
            yield _against(system, task, position, reach_ns(task, other), lag_ns)
        yield _at_random(system, random, span_ns)


def _ages_ns(chain: Chain, jobs: list[Job]) -> Iterator[int]:
    """Of each output of the last task: since the period in which its sample was taken."""
    by_task = {name: [job for job in jobs if job.task.name == name] for name in chain.tasks}
    ends = {name: [job.finish_ns[-1] for job in own] for name, own in by_task.items()}
    for output in by_task[chain.tasks[-1]]:
        job = output
        for name in chain.tasks[-2::-1]:
            newest = bisect_right(ends[name], job.start_ns or 0) - 1
            if newest in (-1, len(ends[name]) - 1):  # the writer has not begun, or has stopped
                break
            job = by_task[name][newest]
        else:
            yield output.finish_ns[-1] - job.period_start_ns


def observe(bounds: Bounds, segments: int = SEGMENTS, seed: int = 0) -> Seen:
    """The bounds only say which tasks to press first."""
    system = bounds.system
    finishes = {task.name: [0] * len(task.stages) for task in system.tasks}
    ages: dict[str, int] = {}
    shown, jobs, left = None, 0, segments
    for scenario in _scenarios(bounds, segments, seed):
        scenario.runs.extend(simulate(system, scenario.jobs))
        for job in scenario.jobs:
            worst = finishes[job.task.name]
            for position, finish in enumerate(job.finish_ns):
                worst[position] = max(worst[position], finish - job.period_start_ns)
        for chain in system.chains:
            for age in _ages_ns(chain, scenario.jobs):
                ages[chain.name] = max(age, ages.get(chain.name, 0))
        if shown is None or scenario.first_miss_ns < shown.first_miss_ns == math.inf:
            shown = scenario
        jobs, left = jobs + len(scenario.jobs), left - len(scenario.runs)
        if left <= 0:
            break
    assert shown
    return Seen(finishes, ages, jobs, shown)


def violations(bounds: Bounds, seen: Seen) -> list[str]:
    """Each bound that the simulator exceeded. There must be none."""
    found = [
        f"{task.name}/{stage.name} ended after {finish} ns, past its bound of {bound} ns"
        for task in bounds.system.tasks
        for stage, finish, bound in zip(
            task.stages, seen.finish_ns[task.name], bounds.finish_ns[task.name], strict=True
        )
        if finish > bound
    ]
    return found + [
        f"{chain.name} had data {seen.age_ns[chain.name]} ns old, past its bound"
        for chain in bounds.system.chains
        if seen.age_ns.get(chain.name, 0) > bounds.age_ns(chain)
    ]


def checked(bounds: Bounds, segments: int = SEGMENTS) -> Seen:
    seen = observe(bounds, segments)
    if faults := violations(bounds, seen):
        raise AssertionError(f"The simulator refutes the analysis: {faults[0]}")
    return seen
