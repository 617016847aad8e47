"""What a stage takes: as it was typed in, or by a bundle's figures."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from camshaft.ecu.file import Margins, Placement
from camshaft.ecu.system import NS_PER_MS
from camshaft.results import Build, Manifest, Port
from camshaft.results.schedule import Origin
from camshaft.units import format_ms

if TYPE_CHECKING:
    from camshaft.ecu.around import Around
    from camshaft.ecu.parts.built import Parts


@dataclass(frozen=True)
class LayerTime:
    name: str
    time_ns: int
    spill_ns: int = 0  # to put what it hands on in DRAM and fetch them back, at a split after it


@dataclass(frozen=True)
class HostTime:
    """What a bundle runs on the host before its inference, or after it."""

    name: str
    time_ns: int
    traffic_bytes: float
    origin: Origin
    note: str


@dataclass(frozen=True)
class Timing:
    time_ns: int
    layers: tuple[LayerTime, ...] = ()
    call_ns: int = 0  # what one more call of the engine costs
    traffic_bytes: int = 0
    input_bytes: int = 0
    output_bytes: int = 0
    fallback_ns: int = 0  # the part of its time that is the host's work
    origin: Origin = field(default_factory=Origin)
    notes: tuple[str, ...] = ()
    unknown: str | None = None  # why no deadline can rest on it
    before: HostTime | None = None
    after: HostTime | None = None
    around: "Around | None" = None  # gives those two again, for its parts
    framed: bool = False  # whether it has a camera
    fed_back: bool = False  # whether each frame needs a state from the last
    splits: Mapping[int, "Timing"] = field(default_factory=dict)  # as compiled, by their count
    compiled: bool = False  # whether it is one of those, even if the compiler could not be run
    parts: "Parts | None" = None
    each: tuple["Timing", ...] = ()  # of those parts


def timings(placement: Placement, folder: Path, margins: Margins, followed: bool) -> list[Timing]:
    """The timing that the file names, and then those of the other builds of its bundle's front.

    `followed` says whether a later stage of its task has a bundle, which may read its outputs."""
    if placement.bundle:
        return _of_bundle(folder / placement.bundle.expanduser(), placement, margins, followed)
    margin = placement.margin or 0.0
    times = placement.segments or placement.layers or (placement.time or 0,)
    grown = [round(time_ns * (1 + margin)) for time_ns in times]
    layers = tuple(LayerTime(f"layer {n}", time_ns) for n, time_ns in enumerate(grown, 1))
    return [Timing(sum(grown), layers if len(layers) > 1 else (), origin=Origin(margin=margin))]


def _bytes(ports: tuple[Port, ...]) -> int:
    import numpy as np

    return sum(math.prod(port.shape) * np.dtype(port.dtype).itemsize for port in ports)


def traffic(build: Build) -> dict[str, Any]:
    """The fields of a Timing that count bytes."""
    inputs, outputs, memory = _bytes(build.io.inputs), _bytes(build.io.outputs), build.memory
    moved = inputs + outputs + memory.weight_bytes + 2 * (memory.dram_bytes or 0)
    return {"traffic_bytes": moved, "input_bytes": inputs, "output_bytes": outputs}


def _layers(manifest: Manifest, work_ns: int) -> tuple[LayerTime, ...]:
    """The profile gives the shares, and the best latency the whole."""
    profile = manifest.profile
    if not (profiled_ms := sum(layer.ms for layer in profile.layers)):
        return ()
    return tuple(
        LayerTime(
            layer.name,
            math.ceil(work_ns * layer.ms / profiled_ms),
            math.ceil(2 * layer.handed_on_bytes / profile.bandwidth_gb_s),
        )
        for layer in profile.layers
    )


def _of_bundle(
    folder: Path, placement: Placement, margins: Margins, followed: bool
) -> list[Timing]:
    # A file of typed times should not wait for NumPy and the runtimes to load.
    from camshaft.bundle import measured, store
    from camshaft.deployment.pipeline import fed_back
    from camshaft.ecu import wcet
    from camshaft.ecu.around import Around

    manifest = store.read_manifest(folder)
    store.require_intact(folder, manifest, measured.deployed_files(manifest))
    runs = measured.measurements(folder, manifest)
    worst = wcet.worst_known(manifest, runs, placement, margins)
    figure_ms, figure, name = worst.ms, worst.what, placement.bundle
    remarks = wcet.remarks(manifest, runs, measured.orphans(folder, manifest), worst)
    notes = [f"{name}: {format_ms(figure_ms)} ({figure}), plus {worst.margin:.0%} ({worst.whose})."]
    notes += (f"{name}: {remark}" for remark in remarks)
    unknown = wcet.why_unknown(manifest, runs)
    around = Around(folder, manifest, runs, placement, margins, followed=followed)
    before, after = around.times()

    call_ms = manifest.target_definition.get("engine", {}).get("call_ms", 0.0)

    def timing(time_ms: float, origin: Origin) -> Timing:
        time_ns = max(1, math.ceil(time_ms * (1 + origin.margin) * NS_PER_MS))
        return Timing(
            time_ns,
            _layers(manifest, time_ns),
            math.ceil((manifest.latency.call_ms or call_ms) * (1 + origin.margin) * NS_PER_MS),
            fallback_ns=math.ceil(manifest.latency.fallback_ms * (1 + origin.margin) * NS_PER_MS),
            origin=origin,
            notes=tuple(notes),
            unknown=unknown and f"{name}: {unknown}",
            before=before,
            after=after,
            around=around,
            framed=bool(manifest.camera),
            fed_back=bool(fed_back(manifest)),
            **traffic(manifest),
        )

    accuracy = manifest.accuracy
    drop = max(accuracy.drop, accuracy.expected.high) if accuracy.expected else accuracy.drop
    origin = Origin(source=worst.source, bundle=str(folder), margin=worst.margin, drop=drop)
    builds = [timing(figure_ms, origin)]
    # Another build is as much slower on the board as this one, and has the margin of an estimate.
    built = manifest.own_latency
    own = wcet.as_built(manifest, placement, margins)
    other_margin, whose = own.margin, own.whose
    for pick, point in enumerate(manifest.search.front if manifest.search else (), 1):
        if not point.chosen and not point.uncosted and built.ms:
            changes = {"source": built.source, "margin": other_margin, "pick": pick}
            drop = point.drop if point.drop_bound is None else point.drop_bound
            other = origin.model_copy(update=changes | {"drop": drop})
            note = (
                f"{placement.bundle}: build {pick} takes {point.ms / built.ms:.2f} times the "
                f"bundle's {format_ms(figure_ms)} ({figure}), plus {other_margin:.0%} ({whose})."
            )
            scaled = timing(figure_ms * point.ms / built.ms, other)
            builds.append(replace(scaled, notes=(note, *notes[1:])))
    return builds
