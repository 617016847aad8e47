"""Tighter bounds for the tasks on the common clock, from each of their jobs in one hyperperiod.

Every job of every stage has an interval in which it can be on its engine. The intervals grow until
none does, and only stages whose intervals meet contend. Then they shrink, where the orders of an
engine's jobs can be explored. Work is counted in steps, and past its limit the free bounds stand.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import NamedTuple

from camshaft.ecu import exploration
from camshaft.ecu.bounds import Bounds
from camshaft.ecu.costs import Cost, Pair, contended, costs
from camshaft.ecu.exploration import AT_ONCE, Segment
from camshaft.ecu.system import Engine, Task
from camshaft.ecu.windows import overloaded

MOST_JOBS = 2_000  # of all stages in a hyperperiod
STEPS = 300_000  # times that one job is held against another stage or its job
EXPLORED_STEPS = 3_000_000  # times that a segment is looked at in a state
STEPS_A_BOUND = 100  # of the free analysis, in which a search counts its work
EXACT_ROUNDS = 12
PASSES = 3


class _GivenUpError(Exception):
    pass


@dataclass(eq=False)
class _Stage:
    """Its times count from the start of the period."""

    task: Task
    position: int
    engine: Engine
    cost: Cost
    earliest: int
    previous: "_Stage | None"  # at whose finish it arrives
    sibling: "_Stage | None"  # in a fork, the stage that it is beside
    free_finish: float  # its bound for any phases
    finishes: list[int]  # of each job in the hyperperiod; none if its phase is free
    sharing: list["_Stage"] = field(default_factory=list)  # its engine's stages

    @property
    def finish(self) -> float:
        return max(self.finishes, default=self.free_finish)

    @property
    def follows_at_once(self) -> bool:
        previous = self.previous
        return previous is not None and previous.engine is self.engine and not previous.sibling

    def joined(self, index: int) -> int:
        """The least that a job's bound can be, as it finishes no sooner than its sibling."""
        return self.sibling.finishes[index] if self.sibling else 0

    def job(self, number: int) -> "_Job":
        task, index = self.task, number % len(self.finishes)
        start = task.start_ns(number)
        latest = start + (self.previous.finishes[index] if self.previous else task.jitter_ns)
        ranks = {"fixed-priority": task.priority, "edf": start + task.deadline_ns, "fifo": 0}
        finish = start + self.finishes[index]
        return _Job(start + self.earliest, latest, finish, ranks[self.engine.policy], number, self)

    def jobs(self, since: int, until: int) -> Iterator["_Job"]:
        """Those that can be unfinished after `since`, and arrive by `until`."""
        first = self.task.jobs_before(since - max(self.finishes) + 1)
        numbers = range(first, self.task.jobs_before(until - self.earliest + 1))
        return (job for job in map(self.job, numbers) if job.finish > since)


class _Job(NamedTuple):
    """One stage of one job. Its times are the clock's."""

    earliest: int
    latest: int  # arrival
    finish: int
    rank: int
    number: int
    stage: _Stage

    def before(self, other: "_Job") -> bool:
        """Whether it must end before the other can start, as frames keep their order."""
        own, its = self.stage, other.stage
        earlier = self.number <= other.number and own.position <= its.position
        return own.task is its.task and earlier and self[4:] != other[4:]

    def lower(self, finish: int) -> None:
        index = self.number % len(self.stage.finishes)
        age = max(finish - self.stage.task.start_ns(self.number), self.stage.joined(index))
        self.stage.finishes[index] = min(age, self.stage.finishes[index])


def tightened(free: Bounds, *, hopeful: bool) -> Bounds:
    """`free` holds for any phases. A `hopeful` analysis explores nothing, and stops at a miss."""
    system = free.system
    if any(x.unknown for task in system.tasks for x in task.stages):
        return free
    clocked = [x for x in system.tasks if x.offset_ns is not None]
    cycle = math.lcm(*(x.rate[1] for x in clocked))
    if sum(len(x.stages) * x.rate[0] * cycle // x.rate[1] for x in clocked) > MOST_JOBS:
        return free
    analysis = _Analysis(free, cycle, hopeful)
    try:
        analysis.grow()
    except _GivenUpError:
        return replace(free, work=free.work + (STEPS - analysis.steps) // STEPS_A_BOUND)
    work = free.work + (STEPS - analysis.steps) // STEPS_A_BOUND
    if not hopeful:
        analysis.shrink()
    return Bounds(
        system,
        {name: tuple(x.finish for x in route) for name, route in analysis.routes.items()},
        {name: tuple(x.cost for x in route) for name, route in analysis.routes.items()},
        work,
    )


class _Analysis:
    def __init__(self, free: Bounds, cycle: int, hopeful: bool) -> None:
        self.free, self.cycle, self.hopeful, self.steps = free, cycle, hopeful, STEPS
        self.routes: dict[str, list[_Stage]] = {}
        self.sharing: dict[str, list[_Stage]] = {name: [] for name in free.system.engine}
        for task in free.system.tasks:
            route = self.routes[task.name] = []
            soonest = task.alone(cost.best for cost in free.costs[task.name])
            jobs = 0 if task.offset_ns is None else task.rate[0] * cycle // task.rate[1]
            for n, cost in enumerate(free.costs[task.name]):
                engine, bound = (
                    free.system.engine[task.stages[n].engine],
                    free.finish_ns[task.name][n],
                )
                sharing, follows = self.sharing[engine.name], task.follows[n]
                previous, earliest = route[follows] if follows >= 0 else None, soonest[follows + 1]
                links = previous, route[-1] if task.stages[n].beside else None
                route.append(_Stage(task, n, engine, cost, earliest, *links, bound, [0] * jobs))
                route[-1].sharing = sharing
                sharing.append(route[-1])
        self.stages = [stage for route in self.routes.values() for stage in route]
        self.clocked = sorted((x for x in self.stages if x.finishes), key=lambda x: x.task.priority)

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise _GivenUpError

    def grow(self) -> None:
        system, together = self.free.system, set[Pair]()
        serial = {x.name for x in system.tasks if self.free.response_ns(x.name) <= x.period_ns}
        while True:
            if contended(system):
                found = (cost for own in costs(system, serial, together) for cost in own)
                for stage, cost in zip(self.stages, found, strict=True):
                    stage.cost = cost
            for here in self.sharing.values():
                if overloaded(math.fsum(x.cost.total / x.task.period_ns for x in here)):
                    raise _GivenUpError
            rounds = 0
            while sum([self.raised(stage, rounds) for stage in self.clocked]):
                rounds += 1
            if not contended(system) or together >= (pairs := set(self.overlaps())):
                return
            together |= pairs

    def raised(self, stage: _Stage, rounds: int) -> bool:
        rose = False
        for number, known in enumerate(stage.finishes):
            if known < stage.free_finish:
                job = stage.job(number)
                finish = self.finish(job, job.finish - job.latest) - stage.task.start_ns(number)
                finish = max(finish, stage.joined(number))
                if finish > known and rounds > EXACT_ROUNDS:  # raising one too far is safe
                    finish = int(min(finish * rounds // EXACT_ROUNDS, stage.free_finish))
                stage.finishes[number] = max(known, finish)
                rose |= finish > known
        if self.hopeful and stage.finish > stage.task.deadline_ns:
            raise _GivenUpError
        return rose

    def overlaps(self) -> Iterator[Pair]:
        """The stages that can run at the same time."""
        for one, other in combinations(self.stages, 2):
            if one.engine is not other.engine and self.meet(one, other):
                pair = [(x.task.name, x.position) for x in (one, other)]
                yield from ((pair[0], pair[1]), (pair[1], pair[0]))

    def meet(self, one: _Stage, other: _Stage) -> bool:
        """`one` comes first in its route, if they share a task."""
        if one.task is other.task:  # outside a fork, only a later job of it can run beside it
            forked = one.previous is other.previous
            return forked or other.finish > one.task.period_ns + one.earliest
        if not (one.finishes and other.finishes):
            return True
        self.spend(len(one.finishes))
        jobs = map(one.job, range(len(one.finishes)))
        return any(any(other.jobs(job.earliest, job.finish - 1)) for job in jobs)

    def finish(self, job: _Job, at_least: int = 0) -> int:
        """From its latest arrival on, its engine runs it, a blocker, or jobs that go first."""
        stage, length = job.stage, max(at_least, job.stage.cost.total)
        limit = stage.task.start_ns(job.number) + stage.free_finish
        while (needed := self.work(job, length)) > length:
            if needed == limit == math.inf:
                raise _GivenUpError
            if job.latest + needed >= limit:
                return int(limit)
            length = int(needed)
        return int(min(job.latest + length, limit))

    def work(self, job: _Job, length: int) -> float:
        own, engine = job.stage, job.stage.engine
        reach, ahead, blocking, unplaced = length - max(1, own.cost.last), [], 0, 0.0
        for stage in own.sharing:
            if stage.finishes:
                for other in stage.jobs(job.latest, job.latest + reach):
                    if (stage.task is own.task and other.number == job.number) or job.before(other):
                        continue
                    if (other.rank, other.earliest) <= (job.rank, job.latest):
                        ahead.append((other.finish - job.latest, stage.cost))
                    elif other.earliest < job.latest:
                        blocking = max(blocking, min(stage.cost.longest, other.finish - job.latest))
            elif engine.policy == "fixed-priority" and stage.task.priority > job.rank:
                blocking = max(blocking, stage.cost.longest)
            elif stage.free_finish == math.inf:
                return math.inf
            else:
                stay = stage.free_finish - stage.earliest
                unplaced += ((reach + stay) // stage.task.period_ns + 1) * stage.cost.total
        self.spend(len(own.sharing) + len(ahead))
        work = 0 if own.follows_at_once else blocking
        for left, cost in sorted(ahead):  # a job does no work past its own bound
            work = max(work, min(work + cost.total - cost.reload, left))
        return own.cost.total + work + sum([cost.reload for _, cost in ahead]) + unplaced

    def shrink(self) -> None:
        """Each step starts from bounds that hold, so it can stop at any one."""
        steps, self.steps = EXPLORED_STEPS, STEPS
        for _ in range(PASSES):
            before = [list(stage.finishes) for stage in self.clocked]
            for here in self.sharing.values():
                if here and not here[0].engine.preemptive and all(x.finishes for x in here):
                    for jobs in self.clusters(here):
                        steps -= _explored(jobs, steps // 3)
            with suppress(_GivenUpError):
                for stage in self.clocked:
                    for job in map(stage.job, range(len(stage.finishes))):
                        job.lower(self.finish(job))
            if before == [stage.finishes for stage in self.clocked]:
                return

    def clusters(self, stages: list[_Stage]) -> Iterator[list[_Job]]:
        """An engine's jobs in one hyperperiod, parted where it is idle for certain."""
        jobs = (job for stage in stages for job in stage.jobs(-1, 2 * self.cycle))
        cluster: list[_Job] = []
        end = AT_ONCE
        for job in sorted(jobs, key=lambda job: job.earliest):
            if job.earliest >= end:
                if cluster and 0 <= cluster[0].earliest < self.cycle:
                    yield cluster
                cluster = []
            cluster.append(job)
            end = max(end, job.finish)
        if cluster and 0 <= cluster[0].earliest < self.cycle and end <= 2 * self.cycle:
            yield cluster


def _explored(jobs: list[_Job], steps: int) -> int:
    """Lowers the bounds of a cluster's jobs, and returns the steps that it took."""
    nodes = [(job, n, ns) for job in jobs for n, ns in enumerate(job.stage.cost.segments)]
    if len(nodes) ** 2 > steps // 4:
        return 0
    segments = []
    for job, index, cost in nodes:
        after = yields_to = 0
        at_once = index > 0
        for place, (other, its_index, _) in enumerate(nodes):
            if other is job:
                after |= (its_index < index) << place
            elif other.before(job):
                after |= 1 << place
                follows = other.number == job.number and other.stage is job.stage.previous
                at_once |= follows and job.stage.follows_at_once
            elif other.rank == job.rank:  # equals are served as they arrive, and keep their turn
                first = not index and (its_index > 0 or other.latest < job.earliest)
                yields_to |= first << place
            else:
                yields_to |= (other.rank < job.rank) << place
        # A skipped frame takes no time, so what follows at once cannot wait for its `earliest`.
        arrival = (AT_ONCE, AT_ONCE) if at_once else (job.earliest, max(job.latest, job.earliest))
        segments.append(Segment(*arrival, cost, job.finish, after, yields_to))
    finishes, left = exploration.explore(segments, steps)
    for (job, index, _), finish in zip(nodes, finishes or (), strict=False):
        if index == len(job.stage.cost.segments) - 1:
            job.lower(finish)
    return steps - left + len(nodes) ** 2
