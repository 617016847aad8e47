"""The search's last stage with a board: its best builds are timed there, and the fastest wins."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from camshaft.board.flashed import Flashed
from camshaft.board.link import Link
from camshaft.board.program import Program
from camshaft.board.race import race
from camshaft.bundle.outputs import rule_for
from camshaft.bundle.store import file_hash
from camshaft.errors import InputError, ToolError
from camshaft.flow.explore.builds import Builds
from camshaft.flow.front import Entry
from camshaft.flow.on_board import program_for
from camshaft.flow.quantized import Quantized
from camshaft.flow.raced import Raced
from camshaft.results import Build
from camshaft.results.measurement import Measurement
from camshaft.search import moves

TIMED = {"quick": 1, "normal": 6, "thorough": 12}


def fastest(
    builds: Builds, link: Link | Flashed, found: Entry | Quantized, candidates: int, stopped: bool
) -> Raced | None:
    """`found` is the estimate's choice, and `candidates` more may be compiled to rival it.

    None if the compiler does not take it. After Ctrl-C nothing is timed.
    """
    best = found if isinstance(found, Entry) else builds.enter(found, None, "quantize")
    if not best:
        return None
    if not stopped:
        with suppress(KeyboardInterrupt):
            return Raced.of(link.board.name, _results(builds, link, best, candidates))
    return Raced(link.board.name, {best: ToolError("Ctrl-C came first.")}, best, interrupted=True)


def _results(
    builds: Builds, link: Link | Flashed, best: Entry, candidates: int
) -> dict[Entry, Measurement | ToolError]:
    recipe, progress = builds.context.job.recipe, builds.context.job.progress
    most = 1 if recipe.pick else TIMED[recipe.effort]
    programs: dict[Entry, Program] = {}
    undeployed: dict[Entry, Measurement | ToolError] = {}
    seen: set[object] = set()
    with TemporaryDirectory(prefix="camshaft-") as scratch:
        with progress.doing("Deploying candidates"):
            for entry in _in_order(builds, best, candidates) if most > 1 else [best]:
                try:
                    if program := _deployed(builds, link, entry, Path(mkdtemp(dir=scratch)), seen):
                        programs[entry] = program
                except InputError as error:
                    undeployed[entry] = ToolError(str(error))
                if len(programs) == most:
                    break
        with progress.doing(f"Timing on {link.board.name}"):
            return dict(zip(programs, race(link, [*programs.values()]), strict=True)) | undeployed


def _in_order(builds: Builds, best: Entry, candidates: int) -> Iterator[Entry]:
    """Those within the accuracy and memory budgets, from each kind of rival in turn."""

    def fits(entry: Entry) -> bool:
        barred = builds.context.job.recipe.no_fallback and entry.trial.build.fallback
        return entry.bound <= builds.max_drop and not (entry.trial.excess_bytes or barred)

    def estimate_ms(entry: Entry) -> float:
        return entry.trial.build.latency.ms

    known = sorted(filter(fits, builds.front.entered), key=estimate_ms)
    if builds.context.job.recipe.fine_tune:  # the others were not trained
        known = [entry for entry in known if entry.quantized is best.quantized]
    first = best if fits(best) or not known else known[0]
    yield first
    if fits(first):
        # The fastest of each quantized graph, as the rest differ from it in little.
        others = {
            x.quantized.graph: x for x in reversed(known) if x.quantized is not first.quantized
        }
        near = chain(known, _neighbours(builds, first, candidates))
        kinds = (
            filter(fits, _variants(builds, first)),
            sorted(others.values(), key=estimate_ms),
            sorted(filter(fits, near), key=estimate_ms),
        )
        yield from filter(None, chain.from_iterable(zip_longest(*kinds)))


def _variants(builds: Builds, entry: Entry) -> Iterator[Entry]:
    trial, limit_bytes = entry.trial, builds.sram_bytes
    for label, options in trial.candidate.backend.board_variants().items():
        candidate = replace(trial.candidate, backend=trial.candidate.backend.varied(options))
        if isinstance(built := builds.context.compilers.submit(candidate).result(), Build):
            excess_bytes = (
                0 if limit_bytes is None else max(built.memory.sram_bytes - limit_bytes, 0)
            )
            varied = replace(trial, candidate=candidate, build=built, excess_bytes=excess_bytes)
            yield replace(entry, trial=varied.after(trial.gains, label))


def _neighbours(builds: Builds, entry: Entry, candidates: int) -> Iterator[Entry]:
    """The exact moves from it, which lost by the estimate. Most are compiled already."""
    backend, config, graph = builds.context.backend, entry.trial.config, entry.quantized.graph
    exact = [rewrite for rewrite in backend.rewrites if rewrite.exact]
    kinds = backend.movable.intersection(node.op.kind for node in graph.operations)
    most = len(builds.tuner.compiled) + candidates
    for move in chain(
        moves.removals(config, exact),
        moves.placements(config, kinds),
        moves.variants(backend.variants(builds.source.graph, builds.context.job.recipe.sram)),
        moves.additions(config, exact),
    ):
        if len(builds.tuner.compiled) < most and move.label not in builds.tuner.rejections:
            trial = builds.compile(graph, wanted := move.make(config), move.label)
            if trial and trial.config == wanted != config:
                yield replace(entry, trial=trial.after(entry.trial.gains, move.label))


def _deployed(
    builds: Builds, link: Link | Flashed, entry: Entry, folder: Path, seen: set[object]
) -> Program | None:
    """None if an earlier candidate came to the same files."""
    context, candidate, graph = builds.context, entry.trial.candidate, entry.quantized.graph
    if (key := candidate.key()) in seen:
        return None
    seen.add(key)
    backend, built = candidate.backend, context.compilers.build(candidate, folder)
    files = str(built.compiler.options), *(file_hash(folder / x) for x in built.files.values())
    if files in seen:
        return None
    seen.add(files)
    feeds = context.model.probe.feeds[:1]
    built = candidate.with_core(folder, backend.export(graph, folder, built, feeds))
    own_db = next(step for step in reversed(entry.quantized.steps) if step.kept).worst.snr_db
    rule = rule_for(backend.exact and not built.fallback, own_db)
    return program_for(link, backend, built, graph, feeds[0], rule, folder)
