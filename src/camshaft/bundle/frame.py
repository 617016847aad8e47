"""The stages of a whole frame, for a build with a camera: timed on this host, or estimated."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import median
from time import thread_time

import numpy as np

from camshaft.backends import Backend, Tensors, ports
from camshaft.codegen import Toolchain, host_isas
from camshaft.cost import Work, serial_ms
from camshaft.data import Preprocess
from camshaft.data.camera.feed import Framed, camera_of, frame_placement
from camshaft.ir import Array, Graph
from camshaft.results import Build, Port
from camshaft.results.camera import CameraFeed
from camshaft.results.decoder import Decoder
from camshaft.results.figures import DECODE, PREPROCESS, StageLatency
from camshaft.runtime import Buffer, Request
from camshaft.runtime.camera import CameraPass
from camshaft.runtime.convert import is_same, moving
from camshaft.runtime.decode import Decoding
from camshaft.runtime.hosted import Hosted
from camshaft.runtime.saturation import WATCHING

RUNS = 50
UNCACHED_BYTES = 64 << 20  # of frames that take turns, as a camera's next one is in no cache


@dataclass(frozen=True)
class Frame:
    """`graph` has the source's inputs and outputs, and `outputs` are those of a few samples."""

    backend: Backend
    folder: Path
    build: Build
    graph: Graph
    camera: CameraFeed
    preprocess: Preprocess
    decoder: Decoder | None
    outputs: Sequence[Tensors]
    state: Mapping[str, str]  # the output that feeds each such input

    def stages(self, runs: int = RUNS) -> tuple[StageLatency, ...]:
        decode = [self._decode(self.decoder, runs)] if self.decoder else []
        return (self._preprocess(runs), *_parts(self.build), *decode)

    @property
    def _toolchain(self) -> Toolchain | None:
        """That of the deployed program, if this host is the target."""
        if not self.backend.timed:
            return None
        deployment = self.backend.deployment(Request(self.folder, "timed"), self.build)
        toolchain = deployment.platform.toolchain
        return toolchain if toolchain.isa in host_isas() else None

    def _preprocess(self, runs: int) -> StageLatency:
        inputs = self.camera.inputs
        passes = host_passes(self.camera, self.preprocess, self.build, self.graph)
        count, camera = sum(fed.frames for fed in inputs), camera_of(self.camera)
        what = f"a frame of {camera}" if count == 1 else f"{count} frames of {camera}"
        what = what if passes else f"only a check of the range, as the NPU takes {what}"
        if not (passes and (toolchain := self._toolchain)):
            works = [*(x.work for x in passes), *(WATCHING for _ in inputs)]
            if others := self._conversions():
                what += ", with the other inputs and any state"
            return self._estimated(PREPROCESS, what, [*works, *others])
        random = np.random.default_rng(0)
        frames = [random.integers(0, 256, x.frames.shape, np.uint8) for x in passes]
        copies = min(runs + 1, -(-UNCACHED_BYTES // sum(x.nbytes for x in frames)))
        turns = cycle([[frame.copy() for frame in frames] for _ in range(copies)])
        chains = [[Hosted(stage, toolchain) for stage in x.stages("timed")] for x in passes]

        def run() -> None:
            for frame, chain in zip(next(turns), chains, strict=True):
                values = [frame]
                for stage in chain:
                    values = stage(*values)

        return self._timed(PREPROCESS, what, run, runs)

    def _conversions(self) -> list[Work]:
        """Of the other inputs, and of outputs into the state. A CPU's inference includes them."""
        if self.build.core:
            return []
        io, framed = self.build.io, {fed.name for fed in self.camera.inputs}
        tensors = {
            x.name: Buffer(x.name, x.element.dtype.name, x.shape)
            for x in self.graph.inputs
            if x.name not in framed
        }
        fed = ((tensors[x.source], x) for x in io.inputs if x.source in tensors)
        moves = [(tensor, port) for tensor, port in fed if not is_same(tensor, port)]
        for name, output in self.state.items():
            moves += [(tensors[name], y) for y in io.outputs if y.source == output]
        return [moving(*move) for move in moves]

    def _decode(self, decoder: Decoder, runs: int) -> StageLatency:
        given = [Buffer(k, x.element.dtype.name, x.shape) for k, x in self.graph.outputs.items()]
        io, place = ports.deployed_io(self.build), frame_placement(self.camera)
        decoding, what = Decoding(decoder, io.outputs, given, place), f"decoding as {decoder.kind}"
        if not (toolchain := self._toolchain):
            return self._estimated(DECODE, what, [decoding.work])
        stage = Hosted(decoding.stage("timed"), toolchain)
        samples = cycle([[self._stored(x, each) for x in decoding.ports] for each in self.outputs])
        return self._timed(DECODE, what, lambda: stage(*next(samples)), runs)

    def _stored(self, port: Port, outputs: Tensors) -> Array:
        value = outputs[port.source]
        if port.slice:
            value = value.take(range(*port.slice[1:]), port.slice[0])
        return ports.encode([port], {port.source: value}, self.graph)[port.name]

    def _estimated(self, name: str, what: str, works: Sequence[Work]) -> StageLatency:
        core = self.backend.target.core
        ms = sum(serial_ms(work, core) for work in works)
        method = f"{what}, on {core.name}"
        return StageLatency(name=name, ms=ms, source="model-estimate", method=method)

    def _timed(self, name: str, what: str, run: Callable[[], object], runs: int) -> StageLatency:
        """In CPU time, as a build's own longest run is."""
        run()
        times_ms = []
        for _ in range(runs):
            start = thread_time()
            run()
            times_ms.append(1e3 * (thread_time() - start))
        method = f"{what}; the median of {runs} runs of its C on this host"
        figures = {"ms": median(times_ms), "max_ms": max(times_ms)}
        return StageLatency(name=name, source="measured", method=method, **figures)


def host_passes(
    camera: CameraFeed, preprocess: Preprocess, build: Build, graph: Graph
) -> list[CameraPass]:
    """One for each input that has ports of its own, and so does not take the frames as they are."""
    every = ports.deployed_io(build).inputs
    found = ((fed, [x for x in every if x.source == fed.name]) for fed in camera.inputs)
    return [
        CameraPass(Framed(camera, x, preprocess), own, graph.rounding) for x, own in found if own
    ]


def _parts(build: Build) -> Iterator[StageLatency]:
    """A compiler or a clock gives one figure for all the parts that it sees."""
    latency, measured = build.latency, build.latency.source == "measured"
    hosted = [] if measured else [i for i, part in enumerate(build.parts) if part.on_host]
    costs = [sum(x.cost_ms for x in build.fallback if x.island == i) for i in range(len(hosted))]
    if others := [i for i in range(len(build.parts) or 1) if i not in hosted]:
        yield StageLatency(
            name=f"part {others[0]}"
            if len(others) == 1
            else f"parts {', '.join(map(str, others))}",
            ms=max(latency.ms - sum(costs), 0),
            max_ms=latency.max_ms,
            source=latency.source,
            method=latency.method,
        )
    for number, ms in zip(hosted, costs, strict=True):
        method = f"fallbacks, on {build.parts[number].device}"
        yield StageLatency(name=f"part {number}", ms=ms, source="model-estimate", method=method)
