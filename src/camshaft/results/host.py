"""The records of a plan's run on this host."""

from camshaft.results.figures import Record, Source


class StageRun(Record):
    name: str
    engine: str
    stand_in: str | None  # why it only held its engine for the planned time; None if it ran
    segments: int
    planned_ms: float
    longest_ms: float | None  # on its engine, without its waits


class TaskRun(Record):
    """Responses count from the start of the period. They are None until a job has ended."""

    name: str
    deadline_ms: float
    bound_ms: float | None
    finished: int
    missed: int  # jobs that ended late, were skipped, or are still running past their deadline
    skipped: int  # jobs that were never started, as too many were waiting
    over_bound: int
    percentiles_ms: dict[str, float]  # rounded up by at most 0.1%
    longest_ms: float | None
    stages: tuple[StageRun, ...]


class EngineRun(Record):
    name: str
    utilisation: float
    planned: float


class HostRun(Record):
    source: Source = "measured"
    duration_s: float
    interrupted: bool = False
    met: bool
    tasks: tuple[TaskRun, ...]
    engines: tuple[EngineRun, ...]
    notes: tuple[str, ...]
