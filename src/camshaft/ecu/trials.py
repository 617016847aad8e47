"""The simulator's check of a set of bounds: hard cases, random ones, and then a search."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain as chained
from random import Random

from camshaft.ecu import worst_case
from camshaft.ecu.bounds import Bounds
from camshaft.ecu.simulator import Job, Run, simulate, work_ns
from camshaft.ecu.system import Chain, Stage, System, Task

SEGMENTS = 6_000  # how many to simulate, over all scenarios
SEARCH = 30_000_000  # and at most how many more, in search of the misses that the bounds allow
TURN = 400_000  # of those, for one task at a time
SLACKS = (1, 0.4, 0.25, 0.15, 0.09, 0.05)  # the most that a task may have left, in each round
HISTORIES = (0.5, 1, 1, 2.5)  # how long a backlog may build up, in longest responses
RANDOM_SCENARIOS = 4
LONGEST_PERIODS = 4  # a scenario lasts no more than so many of the longest period


@dataclass(frozen=True)
class Scenario:
    name: str
    jobs: list[Job]
    runs: list[Run] = field(default_factory=list)

    @cached_property
    def first_miss_ns(self) -> float:
        late = (job for job in self.jobs if job.response_ns > job.task.deadline_ns)
        return min((job.finish_ns[-1] for job in late), default=math.inf)


@dataclass
class Seen:
    """The worst of all scenarios."""

    finish_ns: dict[str, list[int]]  # of each stage of each task
    shown: Scenario  # the first with a miss, or else the first
    age_ns: dict[str, int] = field(default_factory=dict)
    worst: dict[str, Scenario] = field(default_factory=dict)  # with each task's longest response
    jobs: int = 0

    def late(self, task: Task) -> bool:
        return self.finish_ns[task.name][-1] > task.deadline_ns

    def add(self, scenario: Scenario) -> None:
        for job in scenario.jobs:
            worst, start_ns = self.finish_ns[job.task.name], job.period_start_ns
            if job.finish_ns[-1] - start_ns > worst[-1]:
                self.worst[job.task.name] = scenario
            for position, finish in enumerate(job.finish_ns):
                if finish - start_ns > worst[position]:
                    worst[position] = finish - start_ns
        if scenario.first_miss_ns < self.shown.first_miss_ns == math.inf:
            self.shown = scenario
        self.jobs += len(scenario.jobs)


def _jobs(
    system: System,
    span_ns: int,
    phase: Callable[[Task], int],
    delay: Callable[[Task, int], int],
    share: Callable[[Task, int, Stage], float],
    clock_ns: int = 0,
) -> list[Job]:
    """The common clock reads `clock_ns` at time 0. `delay` and `share` count jobs from 0."""
    jobs = []
    for task in sorted(system.tasks, key=lambda task: -task.priority):
        phase_ns, first = phase(task), 0
        if task.offset_ns is not None:
            phase_ns, first = -clock_ns, task.jobs_before(clock_ns)
        arrival = phase_ns + task.start_ns(first)
        stop = task.jobs_before(min(span_ns, arrival + 3 * span_ns) - phase_ns)
        for index, number in enumerate(range(first, max(first + 1, stop))):
            start = phase_ns + task.start_ns(number)
            arrival = max(arrival, start + delay(task, index))  # frames keep their order
            work = [work_ns(stage, share(task, index, stage)) for stage in task.stages]
            jobs.append(Job(task, number, start, arrival, work))
    return jobs


def _together(system: System, span_ns: int) -> Scenario:
    jobs = _jobs(system, span_ns, lambda _: 0, lambda *_: 0, lambda *_: 1)
    return Scenario("every task starts at once, or at its offset, and takes its longest", jobs)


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
        random.randrange(100 * span_ns + 1),
    )
    return Scenario("random jitter and free phases, and some jobs shorter than their longest", jobs)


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


def press(bounds: Bounds, seen: Seen, task: Task, segments: int, seed: int, past: int = 1) -> int:
    """Adds the worst case that a search finds for this task. Returns the segments that it took.

    The schedules start `past` times as early as usual."""
    system = bounds.system
    longest_ns = max(own[-1] for own in seen.finish_ns.values())
    before_ns = min(longest_ns, LONGEST_PERIODS * max(x.period_ns for x in system.tasks))
    before_ns = int(before_ns * past * Random(seed).choice(HISTORIES))
    after_ns = int(min(bounds.response_ns(task.name) + 1, 2 * task.deadline_ns))
    if not (found := worst_case.search(system, task, before_ns, after_ns, segments, seed)):
        return segments
    name = f"the worst case that a search found for {task.name}"
    seen.add(Scenario(name, found.jobs, simulate(system, found.jobs)))
    return found.segments


def _search(bounds: Bounds, seen: Seen, left: int, random: Random) -> None:
    """Presses each task that neither passes nor has been late, the nearest to a miss first.

    A response soon stops growing, so each round is longer, and is for those that are nearer."""

    def slack(task: Task) -> float:
        return 1 - seen.finish_ns[task.name][-1] / task.deadline_ns

    tasks = [task for task in bounds.system.tasks if not bounds.meets(task)]
    for number, most_slack in enumerate(SLACKS):
        for task in sorted(tasks, key=slack):
            pasts = [1] * 2**number if slack(task) <= most_slack else []
            if number and bounds.response_ns(task.name) == math.inf:  # a backlog grows slowly
                pasts.insert(0, 3**number)
            for past in pasts:
                if left > 0 and not seen.late(task):
                    left -= press(bounds, seen, task, TURN, random.getrandbits(63), past)


def observe(bounds: Bounds, segments: int = SEGMENTS, seed: int = 0, search: int = 0) -> Seen:
    """The bounds only say which tasks to press."""
    system, scenarios = bounds.system, _scenarios(bounds, segments, seed)
    seen = Seen({task.name: [0] * len(task.stages) for task in system.tasks}, next(scenarios))
    for scenario in chained([seen.shown], scenarios):
        scenario.runs.extend(simulate(system, scenario.jobs))
        seen.add(scenario)
        for chain in system.chains:
            for age in _ages_ns(chain, scenario.jobs):
                seen.age_ns[chain.name] = max(age, seen.age_ns.get(chain.name, 0))
        if (segments := segments - len(scenario.runs)) <= 0:
            break
    _search(bounds, seen, search, Random(seed))
    return seen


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


def checked(bounds: Bounds, segments: int = SEGMENTS, search: int = 0) -> Seen:
    seen = observe(bounds, segments, search=search)
    if faults := violations(bounds, seen):
        raise AssertionError(f"The simulator refutes the analysis: {faults[0]}")
    return seen
