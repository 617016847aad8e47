"""What a stage does on this host: it runs its bundle, or else holds its engine for as long."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from time import perf_counter_ns

import numpy as np

from camshaft.bundle import Bundle, load, store
from camshaft.bundle.verify import read_check
from camshaft.ecu.system import NS_PER_MS, Engine, Stage

QUANTUM_NS = 500_000  # about how long a job keeps a preemptive engine from a more urgent one


@dataclass(frozen=True)
class Work:
    """`start` gives a job's work, which yields wherever its engine may turn to another job."""

    start: Callable[[], Iterator[None]]
    stand_in: str | None = None


class Workshop:
    def __init__(self, stop: Event) -> None:
        self._stop = stop
        self._bundles: dict[str, Bundle] = {}

    def work(self, stage: Stage, engine: Engine) -> Work:
        folder = stage.origin.bundle
        if not folder:
            reason = "it has no bundle"
        elif not (manifest := store.read_manifest(Path(folder))).float_latency:
            reason = f"its bundle is for {manifest.target}"
        elif stage.origin.pick:
            reason = f"build {stage.origin.pick} of its bundle is not made"
        else:
            if folder not in self._bundles:
                self._bundles[folder] = load(folder)
            work = Work(partial(_in_turn, _segments(self._bundles[folder], stage, engine)))
            list(work.start())  # a first run faults its pages in
            return work
        return Work(partial(self._hold, stage, engine), reason)

    def _hold(self, stage: Stage, engine: Engine) -> Iterator[None]:
        left_ns = 0.0  # a sleep that overran shortens the next
        for number, segment_ns in enumerate(stage.segments_ns):
            left_ns += segment_ns / engine.speed
            if number:
                yield
            while left_ns > 0:
                began_ns = perf_counter_ns()
                self._stop.wait((min(left_ns, QUANTUM_NS) if engine.preemptive else left_ns) / 1e9)
                left_ns -= perf_counter_ns() - began_ns
                if left_ns > 0:
                    yield


def _in_turn(segments: Sequence[Callable[[], object]]) -> Iterator[None]:
    for number, segment in enumerate(segments):
        if number:
            yield
        segment()


def _segments(bundle: Bundle, stage: Stage, engine: Engine) -> Sequence[Callable[[], object]]:
    """On the bundle's stored input, cut at the kernels that lie nearest to the plan's splits."""
    feeds, native = read_check(bundle, "input"), bundle._simulator.native
    if not native or not (engine.preemptive or len(stage.segments_ns) > 1):
        return [partial(bundle.run, feeds)]
    ends_ns = np.cumsum(native.time_steps(feeds, runs=3)) * NS_PER_MS
    lengths = [1] * math.ceil(ends_ns[-1] / QUANTUM_NS) if engine.preemptive else stage.segments_ns
    wanted_ns = np.cumsum(lengths)[:-1] / sum(lengths) * ends_ns[-1]
    cuts = {int(np.abs(ends_ns - end_ns).argmin()) + 1 for end_ns in wanted_ns}
    return native.segmented(feeds, sorted(cuts - {len(ends_ns)}))
