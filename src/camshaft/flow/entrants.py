"""A search's builds, deployed as they would ship, to be timed on the board together."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from camshaft.backends import Tensors
from camshaft.board.program import Program
from camshaft.board.race import race
from camshaft.bundle.outputs import rule_for
from camshaft.bundle.store import file_hash
from camshaft.errors import InputError, ToolError
from camshaft.flow.choice import Fold
from camshaft.flow.context import Context
from camshaft.flow.deployed import as_manifest
from camshaft.flow.front import Entry
from camshaft.flow.on_board import program_for
from camshaft.flow.raced import Results


@dataclass(frozen=True)
class Entrant:
    entry: Entry
    feeds: Tensors  # with their frames, if it has a fold
    fold: Fold | None = None


def timed(context: Context, entrants: Iterable[Entrant], most: int) -> Results:
    """Races the first `most` that differ, and can be deployed."""
    link, progress = context.board, context.job.progress
    assert link
    programs: dict[Entry, Program] = {}
    undeployed: Results = {}
    seen: set[object] = set()
    with TemporaryDirectory(prefix="camshaft-") as scratch:
        with progress.doing("Deploying candidates"):
            for entrant in entrants:
                try:
                    if program := _deployed(context, entrant, Path(mkdtemp(dir=scratch)), seen):
                        programs[entrant.entry] = program
                except InputError as error:
                    undeployed[entrant.entry] = ToolError(str(error))
                if len(programs) == most:
                    break
        with progress.doing(f"Timing on {link.board.name}"):
            return dict(zip(programs, race(link, [*programs.values()]), strict=True)) | undeployed


def _deployed(
    context: Context, entrant: Entrant, folder: Path, seen: set[object]
) -> Program | None:
    """None if an earlier candidate came to the same files."""
    assert context.board
    candidate, quantized = entrant.entry.trial.candidate, entrant.entry.quantized
    if (key := candidate.key()) in seen:
        return None
    seen.add(key)
    backend, built = candidate.backend, context.compilers.build(candidate, folder)
    files = str(built.compiler.options), *(file_hash(folder / x) for x in built.files.values())
    if files in seen:
        return None
    seen.add(files)
    built = backend.export(quantized.graph, folder, built, context.model.probe.feeds[:1])
    built = candidate.with_core(folder, built)
    built = as_manifest(context, entrant.fold, built) if context.job.camera else built
    own_db = next(step for step in reversed(quantized.steps) if step.kept).worst.snr_db
    rule = rule_for(backend.exact and not built.fallback, own_db)
    return program_for(context.board, backend, built, quantized.graph, entrant.feeds, rule, folder)
