"""Timing the three stages of one frame."""

from collections.abc import Callable, Sequence
from statistics import median
from time import perf_counter

import numpy as np
from PIL import Image
from pydantic import Field

from camshaft.backends import Tensors, ports
from camshaft.bundle.bundle import Bundle
from camshaft.bundle.frame import Frame
from camshaft.bundle.verify import read_check
from camshaft.results import Latency, Record
from camshaft.results.figures import DECODE, PREPROCESS
from camshaft.results.measurement import StageTime, Trip

CAMERA = (720, 1280)
LIMIT_S = 3.0
PERCENTILES = (50, 90, 99)


class Stage(Latency):
    """`ms` is the median. A figure that was not timed here has no percentiles."""

    percentiles_ms: dict[str, float] = Field(default_factory=dict)


class Timings(Record):
    target: str
    preprocess: Stage
    inference: Stage
    postprocess: Stage
    total_ms: float


def measure(work: Callable[[], object], what: str, runs: int = 50) -> Latency:
    return Latency(**_timed(work, what, runs).model_dump(exclude={"percentiles_ms"}))


def _timed(work: Callable[[], object], what: str, runs: int) -> Stage:
    work()
    times_ms: list[float] = []
    while len(times_ms) < runs and sum(times_ms) < 1e3 * LIMIT_S:
        start = perf_counter()
        work()
        times_ms.append(1e3 * (perf_counter() - start))
    return Stage(
        ms=median(times_ms),
        cycles=None,
        source="measured",
        method=f"{what}; the median of {len(times_ms)} runs on this host",
        percentiles_ms={f"p{rank}": float(np.percentile(times_ms, rank)) for rank in PERCENTILES},
    )


def bench(bundle: Bundle, runs: int, threads: int) -> Timings:
    """Times a bundle's stages. Inference is timed only on the target, never in the simulator."""
    manifest, feeds = bundle._record, read_check(bundle, "input")
    before, after = (_as_deployed if manifest.camera else _in_numpy)(bundle, feeds, runs)
    parts = [x for x in manifest.latency.stages if x not in manifest.latency.around]
    inference = Stage(**manifest.latency.model_dump(exclude={"stages"}), stages=tuple(parts))
    if inference.source == "measured" and manifest.float_latency:
        threading = "one thread" if threads == 1 else f"{threads} threads"
        inference = _timed(lambda: bundle.run(feeds, threads=threads), threading, runs)
    return Timings(
        target=manifest.target,
        preprocess=before,
        inference=inference,
        postprocess=after,
        total_ms=before.ms + inference.ms + after.ms,
    )


def _as_deployed(bundle: Bundle, feeds: Tensors, runs: int) -> tuple[Stage, Stage]:
    """A camera's pass and the decoder, which are timed only where this host is the target."""
    manifest, graph = bundle._record, bundle._simulator.graph
    assert manifest.camera
    preprocess, outputs = bundle._open_samples([feeds]).preprocess, [bundle.run(feeds)]
    given = manifest.camera, preprocess, manifest.postprocess, outputs, manifest.state or {}
    stages = Frame(bundle._backend, bundle._folder, manifest, graph, *given).stages(runs)
    found = {x.name: Stage(cycles=None, **x.model_dump(exclude={"name"})) for x in stages}
    none = Stage(ms=0, cycles=None, source=found[PREPROCESS].source, method="there is no decoder")
    return found[PREPROCESS], found.get(DECODE, none)


def _in_numpy(bundle: Bundle, feeds: Tensors, runs: int) -> tuple[Stage, Stage]:
    manifest, graph = bundle._record, bundle._simulator.graph
    samples = bundle._open_samples([feeds])
    counts = samples.image_counts if manifest.from_images else {}
    frame = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*CAMERA, 3), np.uint8))

    def preprocess() -> object:
        from_cameras = {name: samples.from_images(name, [frame] * n) for name, n in counts.items()}
        return ports.encode(manifest.io.inputs, {**feeds, **from_cameras}, graph)

    size, total = f"{CAMERA[1]}x{CAMERA[0]}", sum(counts.values())
    frames = f"{total} frames of {size}" if total > 1 else f"a {size} frame"
    resizing = f"resizing and normalising {frames}, then " if total else ""
    stored = {
        port.name: np.ones(ports.buffer_shape(port), port.dtype) for port in manifest.io.outputs
    }
    before = _timed(preprocess, f"{resizing}filling the artifact's inputs", runs)
    after = _timed(
        lambda: ports.decode(manifest.io.outputs, stored, graph),
        "turning the artifact's outputs into the model's, with no decoding of your own",
        runs,
    )
    return before, after


def on_board(target: str, trip: Trip) -> Timings:
    """A round trip's stages, summed into the same three."""
    one = trip.measurement
    assert one and one.latency and one.p99_latency_ms is not None
    places = [number for number, x in enumerate(one.stages) if x.name in trip.parts]

    def summed(stages: Sequence[StageTime]) -> Stage:
        names = ", ".join(x.name for x in stages) or "no stage"
        ms, max_ms = sum(x.ms for x in stages), sum(x.max_ms for x in stages)
        method = f"{names}, on {trip.board}"
        return Stage(ms=ms, max_ms=max_ms, cycles=None, source="measured", method=method)

    before, after = summed(one.stages[: places[0]]), summed(one.stages[places[-1] + 1 :])
    percentiles_ms = {"p50": one.latency.ms, "p99": one.p99_latency_ms}
    return Timings(
        target=target,
        preprocess=before,
        inference=Stage(**one.latency.model_dump(), percentiles_ms=percentiles_ms),
        postprocess=after,
        total_ms=before.ms + one.latency.ms + after.ms,
    )
