"""Where a model's work, traffic and time go."""

from typing import Literal

from camshaft.results.figures import Latency, Record, Source


class LayerProfile(Record):
    """One step of an inference."""

    name: str
    sources: tuple[str, ...]  # the source model's nodes that became part of it
    op: str
    shape: tuple[int, ...]
    macs: int
    bytes: int  # read and written, weights included
    intensity: float  # MACs a byte
    ms: float
    source: Source  # of `ms`
    utilisation: float  # of the MAC array, from 0 to 1
    bound: Literal["compute", "memory"]
    live_bytes: int  # of activations, while it runs
    placement: str  # the engine's name
    on_target: bool
    reason: str | None = None  # why it is not on the target
    sram_bytes: int = 0  # in use while it runs: the compiler's figure, or what fits of `live_bytes`
    handed_on_bytes: int = 0  # the activations that are still needed after it


class Advice(Record):
    """A hot spot, and what would help."""

    layers: tuple[str, ...]  # the slowest first
    share: float  # of the time
    finding: str
    remedy: str
    options: tuple[str, ...] = ()  # of `camshaft optimize`, each of which acts on it


class Profile(Record):
    """`layers` are in the order in which they run, and take all of the latency but its call."""

    model: str
    target: str
    macs: int  # of the source model; a target's own lowering of a layer may take more or fewer
    latency: Latency
    peak_macs_per_s: float  # with the bandwidth, the roofline's two roofs
    bandwidth_gb_s: float
    sram_bytes: int | None  # what the target has
    layers: tuple[LayerProfile, ...]
    advice: tuple[Advice, ...] = ()
    notes: tuple[str, ...] = ()
