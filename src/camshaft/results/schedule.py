"""The records of an ECU's timing. A bound is None where there is none."""

from typing import Literal, TypeAlias

from camshaft.results.figures import Record, Source
from camshaft.results.host import HostRun
from camshaft.results.thermal import Heat

Policy: TypeAlias = Literal["fixed-priority", "edf", "fifo"]
Criticality: TypeAlias = Literal["QM", "A", "B", "C", "D"]
ChangeKind: TypeAlias = Literal[
    "priorities", "split", "build", "speed", "time", "period", "deadline", "drop"
]


class Origin(Record):
    """Where a stage's time came from."""

    source: Source | Literal["typed"] = "typed"
    bundle: str | None = None  # the folder
    margin: float = 0.0  # the share that was added to the bundle's figure
    pick: int | None = None  # counted from 1 in the Pareto front, if not the bundle's own build
    drop: float = 0.0  # the bound on its loss of accuracy, in points
    split_after: tuple[str, ...] = ()  # the layers at which it was chosen to split
    parts: tuple[int, ...] = ()  # the compiled part that each segment runs, counted from 0


class StageTiming(Record):
    """A stage, or a copy that a DMA makes for one."""

    name: str
    engine: str
    time_ms: float  # by itself, with its margin and the copies that its own engine makes
    cost_ms: float  # with switching and contention
    segments_ms: tuple[float, ...]
    finish_ms: float | None  # the bound, from the start of the period
    origin: Origin


class Slice(Record):
    """A stretch for which one job holds an engine."""

    engine: str
    task: str
    stage: str
    job: int
    start_ms: float
    stop_ms: float


class Miss(Record):
    """A simulated job that ends late. Times count from the start of its period."""

    scenario: str
    job: int
    arrival_ms: float
    finish_ms: float
    slices: tuple[Slice, ...]  # what ran on the engine that it needed, from its arrival to its end


class TaskTiming(Record):
    name: str
    period_ms: float
    deadline_ms: float
    jitter_ms: float
    priority: int
    criticality: Criticality
    response_ms: float | None  # the bound, from the start of the period
    slack_ms: float | None
    simulated_ms: float  # the longest response that the simulator saw
    met: bool
    stages: tuple[StageTiming, ...]
    offset_ms: float | None = None  # on the common clock; None if its phase is free
    miss: Miss | None = None  # the latest that the simulator saw, if any was late


class EngineLoad(Record):
    name: str
    policy: Policy
    preemptive: bool
    utilisation: float  # with switching and contention; over 1 is an overload


class ChainTiming(Record):
    name: str
    tasks: tuple[str, ...]
    age_ms: float | None  # from a sample to the last output that rests on it
    reaction_ms: float | None  # from an event to the first output that shows it
    simulated_age_ms: float | None  # None if no sample got through
    max_age_ms: float | None
    max_reaction_ms: float | None
    met: bool


class Frame(Record):
    """One job of a task."""

    task: str
    job: int
    release_ms: float  # the start of its period
    deadline_ms: float
    finish_ms: float
    missed: bool


class Timeline(Record):
    """A stretch of one simulated run: one with a miss, if there was any."""

    scenario: str
    duration_ms: float
    slices: tuple[Slice, ...]
    frames: tuple[Frame, ...]


class Change(Record):
    """One change with which every deadline holds, by the same analysis."""

    kind: ChangeKind
    subject: str
    size: float  # the ratio of the longer time to the shorter, less 1; 0 if no time changes
    text: str


class Slot(Record):
    """`job`, `stage` and `segment` count from 0."""

    engine: str
    task: str
    job: int
    stage: int
    segment: int
    start_us: int  # within the cycle; the slot may run on into the next
    duration_us: int
    lap: int  # its job was released this many cycles ago
    work_ms: float  # the part of the stage's time that it is for


class TableTask(Record):
    name: str
    stages: tuple[str, ...]
    period_ms: float  # shorter than the file's, where the cycle would otherwise be too long
    releases_us: tuple[int, ...]
    response_ms: float


class Timetable(Record):
    cycle_us: int
    exact: bool  # whether every period is the file's
    tasks: tuple[TableTask, ...]
    slots: tuple[Slot, ...]


class Schedule(Record):
    ecu: str
    schedulable: bool  # with heat, where the file has it
    tasks: tuple[TaskTiming, ...]
    engines: tuple[EngineLoad, ...]
    chains: tuple[ChainTiming, ...]
    chosen: tuple[str, ...]  # in words, what the file left open
    binds: tuple[str, ...]  # in words, why it does not fit
    changes: tuple[Change, ...]  # the least first
    left_out: tuple[str, ...]
    notes: tuple[str, ...]
    simulated_jobs: int
    timeline: Timeline
    table: Timetable | None = None
    heat: Heat | None = None
    run: HostRun | None = None
    no_table: str | None = None  # why, if one was asked for

    @property
    def on_time(self) -> bool:
        """A table that was asked for decides, but cannot make up for heat."""
        return not self.no_table and (self.schedulable or bool(self.table and not self.heat))
