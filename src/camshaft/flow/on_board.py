"""What `optimize --board` does there: a trial before the search, and deploying a candidate."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

from camshaft.backends import Backend, Tensors
from camshaft.backends.legal import legal
from camshaft.board import read_board
from camshaft.board.flashed import Flashed
from camshaft.board.link import Link
from camshaft.board.program import Program, Vectors
from camshaft.board.shell import LostError
from camshaft.board.trip import reach
from camshaft.bundle.bundle import run_artifact
from camshaft.bundle.outputs import Rule
from camshaft.deployment.pipeline import Signature
from camshaft.deployment.project import write_project
from camshaft.errors import InputError, ToolError
from camshaft.flow.progress import Progress
from camshaft.ir import Graph, build
from camshaft.quantize.draft import draft, draft_quantizer
from camshaft.quantize.quantizer import PrecisionPlan
from camshaft.results import Build, Manifest
from camshaft.runtime import Request
from camshaft.search.candidate import Candidate

TRIAL_SHAPE = (1, 4, 4, 16)


@contextmanager
def tried_board(
    path: Path | None, backends: Sequence[Backend], progress: Progress
) -> Iterator[Link | Flashed | None]:
    """Refuses, before the search spends its time, a board that cannot time these targets."""
    if path is None:
        yield None
        return
    with reach(read_board(path)) as link:
        _require_real(link.emulator)
        for backend in backends:
            with progress.doing(f"Trying {link.board.name}"), TemporaryDirectory() as scratch:
                _try_out(link, backend, Path(scratch))
        yield link


def program_for(
    link: Link | Flashed,
    backend: Backend,
    built: Build,
    graph: Graph,
    feeds: Tensors,
    rule: Rule,
    folder: Path,
) -> Program:
    """Deploys the build in `folder` beside it. The board must repeat its artifact's run here."""
    request = Request(folder, "candidate", link.machine)
    project = folder.with_name(f"{folder.name}-run")
    deployed = write_project(backend, built, Signature.of_graph(graph), request, project)
    (run,) = run_artifact(backend, folder, built, graph, [feeds])
    vectors = Vectors(built, graph, feeds, run, rule)
    return Program(link, deployed, vectors, whole=isinstance(built, Manifest))


def _try_out(link: Link | Flashed, backend: Backend, scratch: Path) -> None:
    """Runs one small layer. It gets a second chance, and then one in each variant."""
    x = build.placeholder("x", TRIAL_SHAPE)
    weights = np.eye(TRIAL_SHAPE[-1], dtype=np.float32)[:, None, None]
    floats = legal(Graph((x,), {"y": build.conv(x, weights)}), backend)
    quantizer = draft_quantizer(floats, backend.target.rules)
    graph = legal(draft(quantizer, PrecisionPlan()), backend)
    feeds, failures = {"x": np.ones(TRIAL_SHAPE, np.float32)}, []
    for options in ({}, {}, *backend.board_variants().values()):
        varied, folder = backend.varied(options), Path(mkdtemp(dir=scratch))
        candidate = Candidate(varied, graph, None)
        built = varied.export(graph, folder, candidate.build(folder), [feeds])
        built = candidate.with_core(folder, built)
        program = program_for(link, varied, built, graph, feeds, Rule(None), folder)
        _require_real(program.emulator)
        try:
            program.check()
        except ToolError as error:
            failures.append(error)
            if isinstance(error, LostError) and not link.recover():
                break
            continue
        _require_real(program.emulator)
        return
    raise ToolError(f"The board cannot run a small model for {backend.target.name}. {failures[0]}")


def _require_real(emulator: str | None) -> None:
    if emulator:
        raise InputError(
            f"--board picks by a real board's times, but {emulator}. Build without it, and "
            "check the bundle there with `camshaft verify --board`."
        )
