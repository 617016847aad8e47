"""What a deployed program logs of each frame, and what those frames add up to."""

from typing import Annotated

from pydantic import Field

from camshaft.results.figures import Record

Ms = Annotated[float, Field(ge=0, lt=1e15)]


class StageRun(Record):
    name: str
    engine: str
    start_ms: Ms
    ms: Ms


class FrameRun(Record):
    """One line of `run --stream`. Times count from the program's start."""

    model: str
    frame: int
    start_ms: Ms
    latency_ms: Ms
    deadline_ms: Ms | None = None
    late: bool
    out_of_range: bool
    stages: tuple[StageRun, ...]


class Timed(Record):
    """The percentiles are of the latest frames, and the other figures of all."""

    count: int
    total_ms: float
    max_ms: float
    p50_ms: float
    p99_ms: float


class StageTimes(Timed):
    name: str
    engine: str


class EngineLoad(Record):
    name: str
    busy_ms: float
    utilisation: float  # over 1 where stages overlap on several of its cores


class ModelCounters(Record):
    model: str
    frames: int
    elapsed_ms: float
    deadline_ms: float | None
    missed_deadlines: int
    out_of_range: int
    last_missed: int | None  # the number of that frame
    last_out_of_range: int | None
    latency: Timed
    stages: tuple[StageTimes, ...]
    engines: tuple[EngineLoad, ...]


class Counters(Record):
    models: tuple[ModelCounters, ...]
    damaged_lines: int
