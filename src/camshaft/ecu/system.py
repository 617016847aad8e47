"""An ECU with every choice made. Times are whole nanoseconds."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Self, get_args

from camshaft.results.schedule import Criticality, Origin, Policy

NS_PER_MS = 1_000_000
NS_PER_S = 1_000_000_000
RANKS = {name: rank for rank, name in enumerate(get_args(Criticality))}  # 0 is QM


def exact_ns(period_ns: int) -> Fraction:
    """The period that this one was rounded from, if that is a simple fraction of a second."""
    exact = Fraction(period_ns, NS_PER_S).limit_denominator(1_000) * NS_PER_S
    return exact if abs(exact - period_ns) < 1 else Fraction(period_ns)


@dataclass(frozen=True)
class Engine:
    name: str
    policy: Policy = "fixed-priority"
    preemptive: bool = False
    contention: float = 1.0  # how many times slower it runs while another engine is busy
    speed: float = 1.0  # its clock, as a share of the one at which the times hold


@dataclass(frozen=True)
class Stage:
    """An engine that is not preemptive can turn to another job only between segments.

    A stage `beside` the one before it starts with that one, on another engine, and counts as
    finished only when that one is too. So the stage after them joins the fork.
    """

    name: str
    engine: str
    segments_ns: tuple[int, ...]
    best_ns: int = 0
    switch_ns: int = 0  # to load it, after the engine ran something else
    dram_gb_s: float = 0.0  # what it draws while nothing slows it
    origin: Origin = field(default_factory=Origin, compare=False)
    unknown: str | None = None  # why its time has no bound, and its segments are only a guess
    beside: bool = False

    @property
    def time_ns(self) -> int:
        return sum(self.segments_ns)


@dataclass(frozen=True)
class Task:
    """A job arrives up to `jitter_ns` into its period. Its deadline counts from that period."""

    name: str
    period_ns: int
    deadline_ns: int
    stages: tuple[Stage, ...]
    priority: int = 1  # 1 is the highest
    jitter_ns: int = 0
    criticality: Criticality = "QM"
    offset_ns: int | None = None  # of its periods on the common clock; None if its phase is free

    @cached_property
    def rate(self) -> tuple[int, int]:
        """So many jobs in so many ns. On the common clock, 30 Hz is exactly 3 in 100 ms."""
        exact = self.period_ns if self.offset_ns is None else exact_ns(self.period_ns)
        span_ns, jobs = max(exact, self.period_ns).as_integer_ratio()
        return jobs, span_ns

    @cached_property
    def follows(self) -> tuple[int, ...]:
        """For each stage, the position of the one at whose finish it arrives; -1 for none."""
        found: list[int] = []
        for position, stage in enumerate(self.stages):
            found.append(found[-1] if stage.beside else position - 1)
        return tuple(found)

    @cached_property
    def forks(self) -> dict[int, list[int]]:
        """The positions of the stages that start together, by the first of them."""
        found: dict[int, list[int]] = {}
        for position, stage in enumerate(self.stages):
            if stage.beside:
                first = self.follows[position] + 1
                found.setdefault(first, [first]).append(position)
        return found

    def alone(self, times_ns: Iterable[int]) -> list[int]:
        """A job's arrival, 0, and each stage's finish if it takes such a time and never waits."""
        ends = [0]
        for follows, time_ns in zip(self.follows, times_ns, strict=True):
            ends.append(max(ends[-1], ends[follows + 1] + time_ns))
        return ends

    def start_ns(self, number: int) -> int:
        """The start of this job's period."""
        jobs, span_ns = self.rate
        return (self.offset_ns or 0) + number * span_ns // jobs

    def jobs_before(self, time_ns: int) -> int:
        """The number of the first job whose period starts at this time or later."""
        jobs, span_ns = self.rate
        return -(((self.offset_ns or 0) - time_ns) * jobs // span_ns)


@dataclass(frozen=True)
class Chain:
    """Each task reads, as it starts, the newest result of the one before it."""

    name: str
    tasks: tuple[str, ...]
    max_age_ns: int | None = None
    max_reaction_ns: int | None = None


@dataclass(frozen=True)
class System:
    engines: tuple[Engine, ...]
    tasks: tuple[Task, ...]
    chains: tuple[Chain, ...] = ()
    dram_gb_s: float | None = None

    @cached_property
    def engine(self) -> dict[str, Engine]:
        return {engine.name: engine for engine in self.engines}

    @cached_property
    def task(self) -> dict[str, Task]:
        return {task.name: task for task in self.tasks}

    @property
    def clocked(self) -> bool:
        """Whether some tasks' phases are fixed to each other."""
        return sum(task.offset_ns is not None for task in self.tasks) > 1

    def slowed(self, speeds: Mapping[str, float], dram: float = 1.0) -> Self:
        """With the clocks of these engines, and the DRAM's, multiplied by these shares."""
        engines = tuple(replace(x, speed=x.speed * speeds.get(x.name, 1.0)) for x in self.engines)
        return replace(self, engines=engines, dram_gb_s=self.dram_gb_s and self.dram_gb_s * dram)

    def without(self, names: Collection[str]) -> Self:
        """Less these tasks, and the chains that pass through them."""
        tasks = tuple(task for task in self.tasks if task.name not in names)
        chains = tuple(chain for chain in self.chains if set(chain.tasks).isdisjoint(names))
        return replace(self, tasks=tasks, chains=chains)

    def stretched(self, factors: Mapping[str, float]) -> Self:
        """With these tasks' periods and deadlines so many times longer, at any phase."""
        tasks = (
            replace(
                task,
                period_ns=round(task.period_ns * factors.get(task.name, 1)),
                deadline_ns=round(task.deadline_ns * factors.get(task.name, 1)),
                offset_ns=task.offset_ns if factors.get(task.name, 1) == 1 else None,
            )
            for task in self.tasks
        )
        return replace(self, tasks=tuple(tasks))

    def with_task(self, changed: Task) -> Self:
        tasks = tuple(changed if task.name == changed.name else task for task in self.tasks)
        return replace(self, tasks=tasks)
