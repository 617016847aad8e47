"""A discrete-event simulator. It shares the system's description with the analysis, and no code."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate, count
from typing import NamedTuple

from camshaft.ecu.system import Engine, Stage, System, Task


def work_ns(stage: Stage, share: float) -> tuple[float, ...]:
    """The times of its segments, from its best at a share of 0 to its longest at 1."""
    least = stage.best_ns / stage.time_ns
    return tuple(min(ns, math.ceil(ns * (least + (1 - least) * share))) for ns in stage.segments_ns)


@dataclass(eq=False, slots=True)
class Job:
    """`work_ns` is what each segment of each stage takes this time, at full speed and alone."""

    task: Task
    number: int
    period_start_ns: int
    arrival_ns: int
    work_ns: list[tuple[float, ...]]
    start_ns: int | None = None
    finish_ns: list[int] = field(default_factory=list)  # of each stage
    segment: int = 0
    left_ns: float | None = None  # of the segment, once it has begun
    whole: "Job | None" = None  # the job whose branch this is, for one stage of a fork

    @property
    def stage(self) -> Stage:
        return self.task.stages[len(self.finish_ns)]

    @property
    def response_ns(self) -> int:
        return self.finish_ns[-1] - self.period_start_ns


class Run(NamedTuple):
    """A stretch for which one job held an engine."""

    job: Job
    stage: Stage
    start_ns: int
    stop_ns: int


Entry = tuple[int, int, Job]  # in a queue: its rank under the policy, then its turn


@dataclass(eq=False, slots=True)
class _Unit:
    engine: Engine
    queue: list[Entry] = field(default_factory=list)
    running: Entry | None = None
    since_ns: int = 0
    loaded: tuple[str, int] | None = None
    loading_ns: float = 0.0
    rate: float = 1.0
    paced_ns: int = 0  # since when it has run at that rate
    ends_ns: float = math.inf


class _Simulation:
    def __init__(self, system: System) -> None:
        self.system, self.now = system, 0
        self.units = {engine.name: _Unit(engine, rate=engine.speed) for engine in system.engines}
        self.turns = count()
        self.runs: list[Run] = []
        self.branches: dict[Job, dict[Job, int | None]] = {}  # of each fork, with their ends
        self.contended = bool(system.dram_gb_s) or any(x.contention > 1 for x in system.engines)
        visits = [(x.name, *visit) for x in system.tasks for visit in enumerate(x.stages)]
        for name, unit in self.units.items():  # a stage with an engine to itself stays loaded
            if len(here := [visit for visit in visits if visit[2].engine == name]) == 1:
                unit.loaded = here[0][:2]

    def enqueue(self, job: Job) -> None:
        if not job.whole and (places := job.task.forks.get(len(job.finish_ns))):
            branches = [replace(job, finish_ns=[0] * place, whole=job) for place in places]
            self.branches[job] = dict.fromkeys(branches)
            for branch in branches:
                self.enqueue(branch)
            return
        unit = self.units[job.stage.engine]
        rank = 0
        if unit.engine.policy == "fixed-priority":
            rank = job.task.priority
        elif unit.engine.policy == "edf":
            rank = job.period_start_ns + job.task.deadline_ns
        heapq.heappush(unit.queue, (rank, next(self.turns), job))

    def release(self, unit: _Unit) -> Entry:
        entry, unit.running, unit.ends_ns = unit.running, None, math.inf
        assert entry
        self.runs.append(Run(entry[2].whole or entry[2], entry[2].stage, unit.since_ns, self.now))
        return entry

    def end_segment(self, unit: _Unit) -> None:
        job = (entry := self.release(unit))[2]
        job.segment, job.left_ns = job.segment + 1, None
        if job.segment < len(job.work_ns[len(job.finish_ns)]):
            heapq.heappush(unit.queue, entry)
            return
        job.segment = 0
        if job.whole:
            ends = self.branches[job.whole]
            ends[job], job = self.now, job.whole
            if None in ends.values():
                return
            job.finish_ns += accumulate((x or 0 for x in self.branches.pop(job).values()), max)
        else:
            job.finish_ns.append(self.now)
        if len(job.finish_ns) < len(job.work_ns):
            self.enqueue(job)

    def dispatch(self, unit: _Unit) -> None:
        if unit.running:
            self.advance(unit, unit.running[2])
            heapq.heappush(unit.queue, self.release(unit))
        job = (entry := heapq.heappop(unit.queue))[2]
        position = len(job.finish_ns)
        unit.running, unit.since_ns, unit.paced_ns = entry, self.now, self.now
        unit.loading_ns = 0 if unit.loaded == (job.task.name, position) else job.stage.switch_ns
        unit.loaded = (job.task.name, position)
        if job.left_ns is None:
            job.left_ns = job.work_ns[position][job.segment]
        if (whole := job.whole or job).start_ns is None:
            whole.start_ns = self.now
        self.plan_end(unit, job)

    def advance(self, unit: _Unit, job: Job) -> None:
        """Books the work that it has done since its rate last changed."""
        done, unit.paced_ns = (self.now - unit.paced_ns) * unit.rate, self.now
        job.left_ns = (job.left_ns or 0) - max(0.0, done - unit.loading_ns)
        unit.loading_ns = max(0.0, unit.loading_ns - done)

    def plan_end(self, unit: _Unit, job: Job) -> None:
        needs_ns = (unit.loading_ns + (job.left_ns or 0)) / unit.rate
        unit.ends_ns = self.now + (int(needs_ns + 1e-3) or 1)

    def pace(self, busy: list[tuple[_Unit, Job]]) -> None:
        """When the DRAM is asked for more than it has, all that draw on it slow down alike."""
        supply = self.system.dram_gb_s
        asked = sum([x.stage.dram_gb_s * unit.engine.speed for unit, x in busy]) if supply else 0
        for unit, job in busy:
            slowdown = unit.engine.contention if len(busy) > 1 else 1.0
            if supply and job.stage.dram_gb_s:
                slowdown = max(slowdown, asked / supply)
            if (rate := unit.engine.speed / slowdown) != unit.rate:
                self.advance(unit, job)
                unit.rate = rate
                self.plan_end(unit, job)

    def run(self, jobs: Iterable[Job]) -> list[Run]:
        arrivals = sorted(jobs, key=lambda job: job.arrival_ns)[::-1]
        units = list(self.units.values())
        soonest = arrivals[-1].arrival_ns if arrivals else math.inf
        while soonest < math.inf:
            now = self.now = int(soonest)
            for unit in units:
                if unit.ends_ns == now:
                    self.end_segment(unit)
            while arrivals and arrivals[-1].arrival_ns == now:
                self.enqueue(arrivals.pop())
            for unit in units:
                if unit.queue and (
                    not unit.running or (unit.engine.preemptive and unit.queue[0] < unit.running)
                ):
                    self.dispatch(unit)
            if self.contended:
                self.pace([(unit, unit.running[2]) for unit in units if unit.running])
            soonest = arrivals[-1].arrival_ns if arrivals else math.inf
            for unit in units:
                if unit.ends_ns < soonest:
                    soonest = unit.ends_ns
        return self.runs


def simulate(system: System, jobs: Iterable[Job]) -> list[Run]:
    """Runs every job to its end, and fills in its times. Equals are served as they arrive."""
    return _Simulation(system).run(jobs)
