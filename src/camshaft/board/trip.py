"""A bundle's round trip: deploy it, check and time it on the board, and attach the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from camshaft.backends.ports import buffer_shape, encode
from camshaft.board.file import Board
from camshaft.board.flashed import Flashed
from camshaft.board.link import Link, connect
from camshaft.board.program import Program, Vectors, measurement
from camshaft.bundle import Bundle, attach, measured
from camshaft.bundle.bundle import Exchange
from camshaft.bundle.outputs import rule_of
from camshaft.bundle.vectors import expected_file, input_file
from camshaft.bundle.verify import read_check
from camshaft.deployment.build import PROCESSORS
from camshaft.deployment.project import deploy
from camshaft.errors import InputError
from camshaft.formats.onnx import custom
from camshaft.results.measurement import Trip

TIMED_MS, LEAST_RUNS, MOST_RUNS = 3000, 50, 1000


@contextmanager
def reach(board: Board) -> Iterator[Link | Flashed]:
    """Gives a board that programs can be built for."""
    if board.commands and board.commands.start:
        yield Flashed(board, board.commands)
        return
    with connect(board) as link:
        if link.machine not in PROCESSORS:
            raise InputError(
                f"The board of {board.name} is {link.machine}, and programs are built only for "
                f"{' and '.join(PROCESSORS)}."
            )
        link.temperatures()  # so that a mistake in their names shows now
        yield link


def round_trip(
    bundle: Bundle, board: Board, home: Path, runs: int | None, report: attach.Report | None
) -> Trip:
    """Attaches the run to the bundle in `home`. Of an emulator, only the outputs are checked."""
    manifest = bundle._record
    with (
        custom.using(bundle._libraries),
        reach(board) as link,
        TemporaryDirectory(prefix="camshaft-") as scratch,
    ):
        deployed = deploy(bundle._folder, Path(scratch, "run"), machine=link.machine, force=True)
        program = Program(link, deployed, vectors_of(bundle), whole=True)
        outputs = program.check()
        if program.emulator:
            return Trip(board=board.name, outputs=outputs, emulator=program.emulator)
        runs = program.runs_within(TIMED_MS, runs or LEAST_RUNS, runs or MOST_RUNS)
        temperatures = [link.temperatures()]
        timed = program.time(runs)
        temperatures.append(link.temperatures())
        if outputs.ok:  # a marginal board goes wrong only when it is warm
            outputs = program.check()
    one = measurement(board.name, [timed], temperatures, outputs)
    one = one.model_copy(update={"build": measured.build_digest(manifest)})
    attach.attach(home, manifest, [one], report)
    missed = tuple(x for x in attach.misses(one, manifest) if x not in outputs.problems)
    return Trip(
        board=board.name, outputs=outputs, measurement=one, parts=deployed.parts, missed=missed
    )


def vectors_of(bundle: Bundle) -> Vectors:
    manifest, graph, io = bundle._record, bundle._simulator.graph, bundle._record.io
    feeds, outputs = read_check(bundle, "input"), dict(read_check(bundle, "artifact"))
    if "vectors" not in manifest.files:  # its ports are the source's own tensors
        run = Exchange(encode(io.inputs, feeds, graph), outputs, outputs)
    else:
        given, wanted = (
            {
                port.name: np.fromfile(bundle._folder / file(number), port.dtype).reshape(
                    buffer_shape(port)
                )
                for number, port in enumerate(side)
            }
            for side, file in ((io.inputs, input_file), (io.outputs, expected_file))
        )
        run = Exchange(given, wanted, outputs)
    return Vectors(manifest, graph, feeds, run, rule_of(manifest))
