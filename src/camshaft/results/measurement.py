"""What came back from a board. Every figure here is measured, unless its name says otherwise."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from camshaft.results.figures import FEEDING, PREPROCESS, Latency, Record, StageLatency

# What a log's latency spans: the caller's whole wait, the accelerator's part of it, or a sum of
# layers that were timed one by one. The first is the most telling.
Span: TypeAlias = Literal["call", "accelerator", "layers"]
Duration: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class MeasuredLayer(Record):
    """A step of one inference, as the runtime names it."""

    name: str
    op: str | None = None
    placement: str | None = None
    ms: float | None = None
    cycles: int | None = None
    sources: tuple[str, ...] = ()  # the source model's nodes, where names allow
    estimate_ms: float | None = None  # of those nodes, from the bundle's profile


class StageTime(Record):
    """A stage of the deployed program. `ms` is its median."""

    name: str
    engine: str | None = None
    ms: Duration
    p99_ms: Duration
    max_ms: Duration


class Log(Record):
    """One file. None stands for what it does not hold."""

    file: str
    format: str
    samples: int | None = None  # readings of a sensor log, or inferences that were timed
    duration_s: float | None = None

    latency_ms: float | None = None  # the median, unless `method` says otherwise
    p99_latency_ms: float | None = None
    max_latency_ms: float | None = None
    of_means: bool | None = None  # whether that is only the longest of several means
    span: Span | None = None
    method: str | None = None
    cycles: int | None = None
    max_cycles: int | None = None
    inferences_per_s: float | None = None
    layers: tuple[MeasuredLayer, ...] | None = None
    stages: tuple[StageTime, ...] | None = None
    period: tuple[float, float] | None = None  # of the timed runs, in the board's seconds

    max_temperature_c: float | None = None
    mean_power_w: float | None = None
    max_power_w: float | None = None
    energy_mj: float | None = None  # of one inference
    power_from: tuple[str, ...] | None = None  # the rails that make the total
    max_temperatures_c: dict[str, float] | None = None
    mean_rails_w: dict[str, float] | None = None
    mean_clocks_mhz: dict[str, float] | None = None

    details: dict[str, float | str] = {}  # the tool's other figures and settings
    notes: tuple[str, ...] = ()


class TensorCheck(Record):
    """A tensor that the board gave, against the test vector's."""

    name: str
    sources: tuple[str, ...] = ()
    is_output: bool = False
    values: int
    differing: int
    max_error: float  # in quantization steps, or in the tensor's own unit if it is float
    snr_db: float  # 200 stands for no error at all
    departs: bool  # whether it is further off than the target may be


class OutputCheck(Record):
    """`tensors` are in the order in which they are computed."""

    ok: bool
    equal: bool  # bit for bit
    rule: str
    tensors: tuple[TensorCheck, ...]
    first_departure: str | None
    digest: str  # of the outputs, so that runs can be compared with each other
    problems: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # dumps that have no tensor's name


class Measurement(Record):
    """One run of a bundle on a board, from all the logs that were taken of it."""

    build: str  # a digest of what was deployed
    logs: tuple[Log, ...]
    temperature_c: float | None = None
    clock_mhz: float | None = None
    latency: Latency | None = None  # with the estimate of any fallbacks that the log cannot see
    samples: int | None = None  # the inferences that were timed
    p99_latency_ms: float | None = None
    max_latency_ms: float | None = None
    span: Span | None = None
    mean_power_w: float | None = None
    energy_mj: float | None = None  # of one inference, idle power included
    layers: tuple[MeasuredLayer, ...] = ()
    stages: tuple[StageTime, ...] = ()  # of a whole frame, in their order
    outputs: OutputCheck | None = None
    notes: tuple[str, ...] = ()

    @property
    def frame_stages(self) -> dict[str, StageLatency]:
        """Its stages, summed under the names that a build gives them."""
        groups: dict[str, list[StageTime]] = {}
        for stage in self.stages:
            name = PREPROCESS if stage.name.startswith(FEEDING) else stage.name
            groups.setdefault(name, []).append(stage)
        return {
            name: StageLatency(
                name=name,
                ms=sum(x.ms for x in own),
                max_ms=sum(x.max_ms for x in own),
                source="measured",
                method="on the board",
            )
            for name, own in groups.items()
        }

    def of_frame(self, built: Latency) -> Latency | None:
        """Its latency, with the build's stages around it. Those that it timed have its figures."""
        stages = tuple(self.frame_stages.get(stage.name, stage) for stage in built.around)
        return self.latency and self.latency.model_copy(update={"stages": stages})


class Trip(Record):
    """A bundle's run on the board that a file names."""

    board: str
    outputs: OutputCheck
    measurement: Measurement | None = None  # as it was attached
    parts: tuple[str, ...] = ()  # which of its stages are the inference
    emulator: str | None = None  # why there is none
    missed: tuple[str, ...] = ()
