"""Timing the three stages of one frame."""

from collections.abc import Callable
from statistics import median
from time import perf_counter

import numpy as np
from PIL import Image

from camshaft.backends import ports
from camshaft.bundle.bundle import Bundle
from camshaft.bundle.verify import read_check
from camshaft.results import Latency, Record

CAMERA = (720, 1280)
LIMIT_S = 3.0


class Timings(Record):
    target: str
    preprocess: Latency
    inference: Latency
    postprocess: Latency
    total_ms: float


def measure(work: Callable[[], object], what: str, runs: int = 50) -> Latency:
    work()
    times_s: list[float] = []
    while len(times_s) < runs and sum(times_s) < LIMIT_S:
        start = perf_counter()
        work()
        times_s.append(perf_counter() - start)
    method = f"{what}; the median of {len(times_s)} runs on this host"
    return Latency(ms=1e3 * median(times_s), cycles=None, source="measured", method=method)


def bench(bundle: Bundle, runs: int, threads: int) -> Timings:
    """Inference is timed only where this host is the target: never the simulator's time."""
    manifest, graph = bundle._record, bundle._simulator.graph
    feeds = read_check(bundle, "input")
    samples = bundle._open_samples([feeds])
    camera = samples.image_input if manifest.from_images else None
    frame = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*CAMERA, 3), np.uint8))

    def preprocess() -> object:
        pictured = {camera.name: samples.preprocess.apply(frame, camera)[0]} if camera else {}
        return ports.encode(manifest.io.inputs, {**feeds, **pictured}, graph)

    resizing = f"resizing and normalising a {CAMERA[1]}x{CAMERA[0]} frame, then " if camera else ""
    stored = {port.name: np.ones(port.shape, port.dtype) for port in manifest.io.outputs}
    before = measure(preprocess, f"{resizing}filling the artifact's inputs", runs)
    after = measure(
        lambda: ports.decode(manifest.io.outputs, stored, graph),
        "turning the artifact's outputs into the model's, with no decoding of your own",
        runs,
    )
    inference = manifest.latency
    if inference.source == "measured" and manifest.float_latency:
        threading = "one thread" if threads == 1 else f"{threads} threads"
        inference = measure(lambda: bundle.run(feeds, threads=threads), threading, runs)
    return Timings(
        target=manifest.target,
        preprocess=before,
        inference=inference,
        postprocess=after,
        total_ms=before.ms + inference.ms + after.ms,
    )
