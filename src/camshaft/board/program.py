"""A deployed program on a board: copied there, checked on the test vectors, and timed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from camshaft.backends import Tensors, ports
from camshaft.board.flashed import Flashed
from camshaft.board.link import Link
from camshaft.bundle.bundle import Exchange
from camshaft.bundle.outputs import Rule, check_tensors
from camshaft.bundle.store import files_in
from camshaft.deployment.project import Deployed
from camshaft.errors import InputError, ToolError
from camshaft.ir import Graph
from camshaft.logs import program
from camshaft.logs.run import combined
from camshaft.results import Build, Manifest
from camshaft.results.figures import DECODE
from camshaft.results.measurement import Measurement, OutputCheck, StageTime

BUILD_SCRIPTS = "data/*/build.sh"  # for an engine that only its board can compile
GREY = b"\x80"
LEAST_MS = 1e-6  # for a clock too coarse to see a run
SHARE_OF_TIMEOUT = 0.25  # that timed runs may fill, as a warm board slows down
ADVICE = {
    r"shared (librar|object)|dlopen|\.so\b": (
        "Install that library on the board, and name its folder as LD_LIBRARY_PATH under "
        "[environment]."
    ),
    r"Exec format error|Syntax error|cannot execute binary": "Check `machine` and `launcher`.",
    r"run: Permission denied": "Name a `folder` from which programs may run.",
    r"run: (not found|No such file|cannot execute)|GLIBC_": (
        "The program needs glibc, which the board lacks or has too old."
    ),
}


class WrongOutputsError(ToolError):
    def __init__(self, check: OutputCheck) -> None:
        super().__init__(f"Its outputs on the board are wrong: {'; '.join(check.problems)}.")
        self.check = check


@dataclass(frozen=True)
class Vectors:
    """One run of a build's artifact here, which the board must repeat."""

    build: Build
    graph: Graph
    feeds: Tensors
    run: Exchange
    rule: Rule

    @property
    def inputs(self) -> list[bytes]:
        """The ports' bytes. A CPU's deployed ports lie within its artifact."""
        io, stored = ports.deployed_io(self.build), self.run.stored_inputs
        if io != self.build.io:
            stored = ports.encode(io.inputs, self.feeds, self.graph)
        return [np.asarray(stored[port.name], port.dtype).tobytes() for port in io.inputs]

    def given(self, name: str, size_bytes: int) -> bytes:
        """One of the program's own inputs: the sample's tensor, or for a camera a grey frame."""
        camera = self.build.camera if isinstance(self.build, Manifest) else None
        if camera and any(name in (x.name, x.port) for x in camera.inputs):
            return GREY * size_bytes
        sources = {port.name: port.source for port in ports.deployed_io(self.build).inputs}
        return self.feeds[name if name in self.feeds else sources[name]].tobytes()

    def judge(self, folder: Path) -> OutputCheck:
        io, found = ports.deployed_io(self.build), {}
        for number, port in enumerate(io.outputs):
            path, empty = (
                folder / f"output-{number}.raw",
                np.empty(ports.buffer_shape(port), port.dtype),
            )
            if not path.is_file() or path.stat().st_size != empty.nbytes:
                raise ToolError(f"The output '{port.name}' did not come back whole from the board.")
            found[port.name] = np.fromfile(path, port.dtype)
        if io != self.build.io:
            return check_tensors(
                self.run.outputs, ports.decode(io.outputs, found, self.graph), self.rule
            )
        wanted, given = (
            {port.name: ports.unpack(port, each[port.name]) for port in io.outputs}
            for each in (self.run.stored_outputs, found)
        )
        return check_tensors(wanted, given, self.rule)


class Program:
    """It is copied when it is first run, and again after the board has dropped off.

    A `whole` one is also timed from its caller's inputs, for the stages that the vectors skip.
    """

    def __init__(
        self, link: Link | Flashed, deployed: Deployed, vectors: Vectors, *, whole: bool = False
    ) -> None:
        self._link, self._deployed, self._vectors = link, deployed, vectors
        self._inputs = {"port": vectors.inputs}
        if whole:
            self._inputs["input"] = [vectors.given(name, size) for name, _, size in deployed.inputs]
        self._copies: dict[int, str] = {}  # by the link's session
        self._checks, self._first_ms = 0, LEAST_MS
        self.emulator = link.emulator
        if isinstance(link, Link):  # a flashed board runs the user's own build of the project
            self.emulator = self.emulator or _standing_in(deployed.emulated)

    def check(self) -> OutputCheck:
        """Runs the vectors once, as a second run would see fed-back state."""
        self._checks += 1
        outputs = f"{self._remote()}/outputs-{self._checks}"
        self._first_ms = max(self._run("port", ["-o", outputs]).inference.ms, LEAST_MS)
        with TemporaryDirectory(prefix="camshaft-") as folder:
            self._link.fetch(outputs, Path(folder))
            return self._vectors.judge(Path(folder))

    def runs_within(self, wanted_ms: float, least: int, most: int) -> int:
        """How many runs take about that long, by the checked one's time."""
        affordable = int(SHARE_OF_TIMEOUT * self._link.board.timeout / self._first_ms)
        return max(1, min(max(int(wanted_ms / self._first_ms), least), most, affordable))

    def time(self, runs: int) -> program.Printed:
        """A camera's frame is made up, so the parts and the decoder are timed on the vectors."""
        printed = self._run("port", options := ["--repeat", str(runs)])
        if "input" not in self._inputs:
            return printed
        real = {x.name: x for x in printed.stages if x.name in (*self._deployed.parts, DECODE)}
        stages = tuple(real.get(x.name, x) for x in self._run("input", options).stages)
        return printed.model_copy(update={"stages": stages})

    def _run(self, kind: str, options: list[str]) -> program.Printed:
        remote = self._remote()
        files = [f"{remote}/{kind}-{number}.raw" for number in range(len(self._inputs[kind]))]
        options = [*files, *options, "--json", *(["--ports"] if kind == "port" else [])]
        try:
            printed = self._link.start(remote, options)
        except ToolError as error:
            if advice := next((x for sign, x in ADVICE.items() if re.search(sign, str(error))), ""):
                raise type(error)(f"{error} {advice}") from error
            raise
        try:
            result = program.parse(Path(self._link.board.name), printed)
        except InputError as error:
            raise ToolError(str(error)) from error
        self.emulator = self.emulator or _standing_in(result.emulated)
        return result

    def _remote(self) -> str:
        if self._link.session not in self._copies:
            link, root = self._link, self._deployed.path
            names = self._deployed.files if self._deployed.program else files_in(root)
            paths = [root / name for name in names]
            for kind, contents in self._inputs.items():
                for number, content in enumerate(contents):
                    paths.append(root / f"{kind}-{number}.raw")
                    paths[-1].write_bytes(content)
            remote = link.send(root, dict.fromkeys(paths))
            if isinstance(link, Link) and not self._deployed.program:
                link.build(remote, [name for name in names if fnmatch(name, BUILD_SCRIPTS)])
            self._copies[link.session] = remote
        return self._copies[self._link.session]


def _standing_in(said: str | None) -> str | None:
    return said and f"the program runs on a stand-in ({said.removesuffix('.')})"


def measurement(
    board: str,
    rounds: Sequence[program.Printed],
    temperatures: Sequence[Mapping[str, float]],
    outputs: OutputCheck,
) -> Measurement:
    """The median of the rounds' medians, with the worst of their tails and of the sensors."""

    def pooled(times: Sequence[StageTime]) -> StageTime:
        tails = {"p99_ms": max(x.p99_ms for x in times), "max_ms": max(x.max_ms for x in times)}
        return times[0].model_copy(
            update={"ms": max(median(x.ms for x in times), LEAST_MS), **tails}
        )

    runs, inference = sum(x.runs for x in rounds), pooled([x.inference for x in rounds])
    stages = tuple(map(pooled, zip(*(x.stages for x in rounds), strict=True)))
    changes = {"runs": runs, "inference": inference, "stages": stages}
    log = rounds[0].model_copy(update=changes).as_log(board)
    peaks = {
        name: max(x[name] for x in temperatures if name in x)
        for each in temperatures
        for name in each
    }
    if peaks:
        hottest = {"max_temperatures_c": peaks, "max_temperature_c": max(peaks.values())}
        log = log.model_copy(update=hottest)
    one = combined([(Path(board), log)], None, None)
    assert one.latency
    latency = one.latency.model_copy(
        update={"method": f"the median of {runs} runs on {board}", "max_ms": inference.max_ms}
    )
    return one.model_copy(update={"latency": latency, "outputs": outputs})
