"""Jobs released by the clock, and served by each engine under its policy."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from random import Random
from threading import Condition, Event, Lock
from time import perf_counter_ns

from camshaft.ecu.bounds import Bounds
from camshaft.ecu.host.tally import Tally
from camshaft.ecu.host.work import Work
from camshaft.ecu.system import Engine, Task

SPARE_JOBS = 4  # a task may have this many waiting beyond its deadline's worth; the next is skipped


@dataclass(eq=False)
class Job:
    task: Task
    period_start_ns: int
    position: int = 0
    work: Iterator[None] | None = None
    worked_ns: int = 0


@dataclass(eq=False)
class Unit:
    engine: Engine
    woken: Condition
    queue: list[tuple[int, int, int, Job]] = field(default_factory=list)  # rank, arrival, turn
    releases: list[tuple[int, int, Job]] = field(default_factory=list)  # arrival, turn
    busy_ns: int = 0
    working_since_ns: int | None = None

    def utilisation(self, now_ns: int) -> float:
        since_ns = now_ns if self.working_since_ns is None else self.working_since_ns
        return min(1.0, (self.busy_ns + max(0, now_ns - since_ns)) / now_ns)


class Dispatcher:
    """One lock guards it all, and is let go while a stage works. Times count from its making."""

    def __init__(self, bounds: Bounds, works: Mapping[str, Sequence[Work]], stop: Event) -> None:
        tasks = bounds.system.tasks
        self.lock = Lock()
        self.units = {x.name: Unit(x, Condition(self.lock)) for x in bounds.system.engines}
        self.tallies = {x.name: Tally(x.deadline_ns, bounds.response_ns(x.name)) for x in tasks}
        self.unfinished: dict[str, set[Job]] = {task.name: set() for task in tasks}
        self._works, self._stop, self._turns, self._random = works, stop, count(), Random(0)
        for task in tasks:
            self._plan(Job(task, task.offset_ns or 0), 0)
        self._zero_ns = perf_counter_ns()

    @property
    def now_ns(self) -> int:
        return perf_counter_ns() - self._zero_ns

    def serve(self, unit: Unit) -> None:
        """An engine's thread."""
        while entry := self._next(unit):
            job = entry[-1]
            job.work = job.work or self._works[job.task.name][job.position].start()
            began_ns = unit.working_since_ns = self.now_ns
            ended = next(job.work, True)
            now_ns = self.now_ns
            with self.lock:
                if self._stop.is_set():  # which may have cut the work short
                    return
                unit.busy_ns, unit.working_since_ns = unit.busy_ns + now_ns - began_ns, None
                job.worked_ns += now_ns - began_ns
                if ended:
                    self._end_stage(job, now_ns)
                else:
                    heapq.heappush(unit.queue, entry)

    def stop(self) -> None:
        self._stop.set()
        with self.lock:
            for unit in self.units.values():
                unit.woken.notify()

    def release(self, unit: Unit, now_ns: int) -> None:
        """Each job that has arrived by now at its first engine."""
        while unit.releases and unit.releases[0][0] <= now_ns:
            arrival_ns, _, job = heapq.heappop(unit.releases)
            task, waiting = job.task, self.unfinished[job.task.name]
            self._plan(Job(task, job.period_start_ns + task.period_ns), arrival_ns)
            if len(waiting) >= math.ceil(task.deadline_ns / task.period_ns) + SPARE_JOBS:
                self.tallies[task.name].skipped += 1
            else:
                waiting.add(job)
                self._enqueue(job, arrival_ns)

    def _next(self, unit: Unit) -> tuple[int, int, int, Job] | None:
        with self.lock:
            while not self._stop.is_set():
                self.release(unit, self.now_ns)
                if unit.queue:
                    return heapq.heappop(unit.queue)
                unit.woken.wait(
                    (unit.releases[0][0] - self.now_ns) / 1e9 if unit.releases else None
                )
        return None

    def _plan(self, job: Job, not_before_ns: int) -> None:
        arrival_ns = job.period_start_ns + self._random.randint(0, job.task.jitter_ns)
        releases = self.units[job.task.stages[0].engine].releases
        heapq.heappush(releases, (max(arrival_ns, not_before_ns), next(self._turns), job))

    def _enqueue(self, job: Job, arrival_ns: int) -> None:
        unit = self.units[job.task.stages[job.position].engine]
        ranks = {
            "fixed-priority": job.task.priority,
            "edf": job.period_start_ns + job.task.deadline_ns,
        }
        rank = ranks.get(unit.engine.policy, 0)
        heapq.heappush(unit.queue, (rank, arrival_ns, next(self._turns), job))
        unit.woken.notify()

    def _end_stage(self, job: Job, now_ns: int) -> None:
        tally = self.tallies[job.task.name]
        tally.add_stage(job.position, job.worked_ns)
        job.position, job.work, job.worked_ns = job.position + 1, None, 0
        if job.position < len(job.task.stages):
            self._enqueue(job, now_ns)
        else:
            self.unfinished[job.task.name].remove(job)
            tally.add(now_ns - job.period_start_ns)
