"""The records of a build. A bundle's manifest is made of them."""

from typing import Any, Literal, TypeAlias

from pydantic import computed_field

from camshaft.results.camera import CameraFeed
from camshaft.results.decoder import Decoder
from camshaft.results.evidence import Origin
from camshaft.results.figures import Latency, Record, Source
from camshaft.results.profile import Profile
from camshaft.results.saturation import Saturation
from camshaft.results.subscore import Subscore

BudgetName: TypeAlias = Literal["max_drop", "max_latency", "sram", "slice"]
Verdict: TypeAlias = Literal["met", "missed", "unproven"]


class Memory(Record):
    sram_bytes: int
    weight_bytes: int
    dram_bytes: int | None = None  # working memory off the chip, where the compiler says
    arena_bytes: int | None = None  # a microcontroller's tensor arena, in one of those two
    stack_bytes: int | None = None  # a bound, within sram_bytes
    flash_bytes: int | None = None  # the weights and the code
    lower_bound_bytes: int | None = None  # of sram_bytes, however the same buffers are placed
    method: str = ""


class Layout(Record):
    """How a port of the shape [N, C, H, W] lies in its buffer, counted in elements.

    (n, c, h, w) is at n strides[0] + (c // lanes) strides[1] + h strides[2] + w strides[3]
    + c % lanes. Every other element is padding.
    """

    format: str
    lanes: int
    strides: tuple[int, int, int, int]
    elements: int


class Port(Record):
    """One tensor of the artifact: stored = transpose(slice(source)) / scale + zero_point.

    A source with fewer axes than `shape` first gains trailing axes of size 1. One with more has
    its leading axes merged.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    source: str
    slice: tuple[int, int, int] | None = None
    transpose: tuple[int, ...] | None = None
    scale: float | tuple[float, ...] = 1.0
    zero_point: int | tuple[int, ...] = 0
    layout: Layout | None = None  # None: dense, in C order


class Io(Record):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class Fallback(Record):
    """A node that runs on the host. Its cost is our estimate, and includes the traffic."""

    node: str
    op: str
    reason: str
    cost_ms: float
    boundary_bytes: int
    macs: int
    island: int
    kind: str | None = None  # of its operator, as a target file names it


class PartTensor(Record):
    """A dense tensor that enters or leaves a part. With a scale it is quantized."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    scale: float | tuple[float, ...] | None
    zero_point: int | tuple[int, ...]


class BuiltPart(Record):
    """What one device runs in one turn. A tensor that is no port lies between two parts."""

    device: str
    on_host: bool
    nodes: tuple[str, ...]  # the source model's
    inputs: tuple[PartTensor, ...]
    outputs: tuple[PartTensor, ...]
    files: dict[str, str] = {}  # by role; none where only the build's artifact runs the part
    arena_bytes: int | None = None  # the working memory of its C, or of its own interpreter


class Compiler(Record):
    name: str
    version: str
    options: list[str] | dict[str, Any]
    runtime: str


class Firmware(Record):
    """What TFLite Micro and the Ethos-U driver must be given. Memories have Vela's names."""

    model_memory: str
    arena_memory: str
    fast_memory_bytes: int  # the SRAM for `ethosu_init`; 0 where the arena is in SRAM itself
    resolver: tuple[str, ...]  # the methods of MicroMutableOpResolver to call
    driver_defines: dict[str, int]


class Core(Record):
    """A CPU build once more, between integer ports as an NPU has them. It is what is deployed."""

    io: Io
    source: str  # the path of its C
    arena_bytes: int


class Loadable(Record):
    """What `load` needs to run a CPU build by its own library."""

    name: str  # with which its C names start
    arena_bytes: int
    progress_bytes: int
    masks: tuple[str, ...]  # the inputs that may hold -inf


class Build(Record):
    """What a back end made. `files` maps a role to a path inside the bundle."""

    latency: Latency
    memory: Memory
    io: Io
    plugin_io: Io | None = None  # further ports, which only a plugin and what follows it use
    fallback: tuple[Fallback, ...]
    compiler: Compiler
    files: dict[str, str]
    notes: tuple[str, ...] = ()
    firmware: Firmware | None = None
    parts: tuple[BuiltPart, ...] = ()  # in their order; none in an older bundle
    core: Core | None = None
    library: Loadable | None = None


class Deviation(Record):
    """How far one output, or one part of it, is from the source model's."""

    output: str
    slice: tuple[int, int, int] | None
    snr_db: float  # the part's variance over its error's; 200 stands for no error at all
    max_error: float  # as a share of the part's range
    agreement: float  # points: the variance that is kept, or for indices the share that is equal
    worst_snr_db: float | None = None  # the part's variance over the worst sample's error's
    subset: str | None = None  # as a subscript, if the part is only some of the slice's values

    @property
    def label(self) -> str:
        if self.subset:
            return self.output + self.subset
        if self.slice is None:
            return self.output
        axis, start, stop = self.slice
        return f"{self.output}[{':, ' * axis}{start}:{stop}]"


class Step(Record):
    """One line of the accuracy ledger: the state after a step, against the source model."""

    step: str
    detail: str
    executor: str
    samples: int
    outputs: tuple[Deviation, ...]
    score: float | None = None
    kept: bool = True

    @property
    def worst(self) -> Deviation:
        return min(self.outputs, key=lambda deviation: deviation.snr_db)


class Sensitive(Record):
    """The noise that one tensor, or one layer's weights, leaves on the outputs at 8 bits."""

    node: str
    merged: tuple[str, ...] = ()  # the other source nodes that became part of it
    op: str
    kind: Literal["activation", "weights"]
    share: float
    snr_db: float
    range_method: str | None = None


class Estimate(Record):
    """The drop to expect on fresh samples, in points, between one-sided 90% confidence bounds."""

    drop: float
    low: float
    high: float
    method: str


class Figure(Record):
    """A usual measure of error, beside the score."""

    name: str
    reference: float
    result: float


class Accuracy(Record):
    metric: str
    rule: str
    reference: float
    result: float
    drop: float
    interval: tuple[float, float] | None  # of the drop: 95%, by a paired bootstrap
    conclusive: bool | None  # whether the evidence settles the accuracy budget
    samples: int | None
    executor: str
    exact: bool
    steps: tuple[Step, ...]
    sensitivity: tuple[Sensitive, ...] = ()
    expected: Estimate | None = None
    outputs: tuple[Deviation, ...] = ()  # on all the scored samples
    labelled: bool = True  # False where a metric took the source model's predictions as labels
    figures: tuple[Figure, ...] = ()
    classes: tuple[Subscore, ...] = ()
    slices: tuple[Subscore, ...] = ()


class Precision(Record):
    """Where the build departs from 8 bits, by the source's node names."""

    name: str
    wide_tensors: tuple[str, ...] = ()
    wide_nodes: tuple[str, ...] = ()  # those that make or read them, and so work at 16 bits
    fp16_nodes: tuple[str, ...] = ()  # of those, the ones in FP16 with unquantized weights
    doubled: tuple[str, ...] = ()  # layers that are a sum of two, for weights finer than 8 bits
    weight_bits: dict[str, int] = {}
    sparse: tuple[str, ...] = ()


class Budget(Record):
    name: BudgetName
    limit: float  # points, ms or bytes
    value: float
    met: bool
    doubts: tuple[str, ...] = ()  # why the evidence cannot settle it, each with its remedy
    slice: str | None = None  # the name of the slice, or of the worst of those that one entry names

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        return "met" if self.met else "unproven" if self.doubts else "missed"


class Gain(Record):
    """A step that the search took, and what the build cost after it."""

    step: str
    ms: float
    cycles: int | None
    sram_bytes: int
    draft: bool  # whether the graph was only roughly quantized


class Point(Record):
    """A build that no other betters in latency, accuracy and memory at once."""

    precision: str
    last_step: str
    ms: float
    cycles: int | None
    drop: float
    sram_bytes: int
    met: bool
    chosen: bool
    drop_bound: float | None = None  # what the budget is held against
    uncosted: int = 0
    pruned: bool = False


class Rejection(Record):
    step: str
    reason: str


class Searched(Record):
    """Its latencies have the same source as the build's own."""

    candidates: int
    steps: tuple[Gain, ...]
    front: tuple[Point, ...]
    rejected: tuple[Rejection, ...]
    interrupted: bool
    unpruned: Point | None = None  # what the search would have chosen without pruning


class Timed(Record):
    """A candidate that was run on a board. One that has no time there has a `failure`."""

    precision: str
    last_step: str
    estimate_ms: float
    estimate_source: Source
    ms: float | None
    max_ms: float | None
    frame_ms: float | None  # with a camera, which is then what the choice goes by
    drop_bound: float
    sram_bytes: int
    chosen: bool
    failure: str | None = None


class Race(Record):
    """What a search timed on a board."""

    board: str
    own_latency: Latency  # the chosen build's, which the board's replaces in `latency`
    candidates: tuple[Timed, ...]


class Manifest(Build):
    format_version: int
    camshaft_version: str
    model: str
    target: str
    met: bool
    sound: bool = True  # whether the artifact passed its own check
    budgets: tuple[Budget, ...]
    macs: int
    float_latency: Latency | None = None  # the source model on this host, for a host build
    precision: Precision
    accuracy: Accuracy
    search: Searched | None = None
    race: Race | None = None
    profile: Profile
    origin: Origin
    camera: CameraFeed | None = None
    preprocess: dict[str, Any]
    postprocess: Decoder | None = None
    state: dict[str, str] | None = None  # the output that feeds each input; None in an older bundle
    inputs_described: str
    from_images: bool
    saturation: tuple[Saturation, ...] | None = None  # None with no calibration, or if older
    target_definition: dict[str, Any]
    hashes: dict[str, str] = {}
    seal: str = ""  # its own hash, so that a rebuild keeps an edited manifest

    @property
    def own_latency(self) -> Latency:
        """The figure of the build itself, as the search's and the profile's are."""
        return self.race.own_latency if self.race else self.latency

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        """A failed check or a missed budget outweighs an unproven one."""
        unmet = {budget.verdict for budget in self.budgets if not budget.met}
        return (
            "met" if self.met else "unproven" if self.sound and unmet == {"unproven"} else "missed"
        )
