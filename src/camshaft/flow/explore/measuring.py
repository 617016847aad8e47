"""The search's last stage with a board: its best builds are timed there, and the fastest wins."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest

from camshaft.errors import ToolError
from camshaft.flow.entrants import Entrant, timed
from camshaft.flow.explore.builds import Builds
from camshaft.flow.front import Entry
from camshaft.flow.quantized import Quantized
from camshaft.flow.raced import Raced
from camshaft.results import Build
from camshaft.search import moves

TIMED = {"quick": 1, "normal": 6, "thorough": 12}


def fastest(
    builds: Builds, found: Entry | Quantized, candidates: int, stopped: bool, limit_ms: float | None
) -> Raced | None:
    """`found` is the estimate's choice, and `candidates` more may be compiled to rival it.

    With `limit_ms`, the most accurate build that takes no longer wins in place of the fastest.
    None with no board, or if the compiler does not take it. After Ctrl-C nothing is timed.
    """
    context, recipe = builds.context, builds.context.job.recipe
    if not context.board:
        return None
    if not (best := found if isinstance(found, Entry) else builds.enter(found, None, "quantize")):
        return None
    name, most = context.board.board.name, 1 if recipe.pick else TIMED[recipe.effort]
    if not stopped:
        with suppress(KeyboardInterrupt):
            entries: Iterable[Entry] = [best]
            if most > 1:
                entries = _in_order(builds, best, candidates)
                if limit_ms:
                    entries = chain(_nearest(builds, best), entries)
            entrants = (Entrant(entry, context.model.probe.feeds[0]) for entry in entries)
            return Raced.of(name, timed(context, entrants, most), limit_ms)
    return Raced(name, {best: ToolError("Ctrl-C came first.")}, best, interrupted=True)


def _nearest(builds: Builds, best: Entry) -> list[Entry]:
    """The Pareto front from `best` outwards, as the board may be faster or slower."""
    if builds.context.job.recipe.fine_tune:  # the others were not trained
        return [best]
    ms = best.trial.build.latency.ms
    others = (x for x in builds.front.entries if _is_allowed(builds, x))
    return [best, *sorted(others, key=lambda x: abs(x.trial.build.latency.ms - ms))]


def _is_allowed(builds: Builds, entry: Entry) -> bool:
    barred = builds.context.job.recipe.no_fallback and entry.trial.build.fallback
    return not (entry.trial.excess_bytes or barred)


def _in_order(builds: Builds, best: Entry, candidates: int) -> Iterator[Entry]:
    """Those within the accuracy and memory budgets, from each kind of rival in turn."""

    def fits(entry: Entry) -> bool:
        return entry.bound <= builds.max_drop and _is_allowed(builds, entry)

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
