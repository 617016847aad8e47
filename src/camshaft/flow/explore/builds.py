"""Making a search's builds: each is quantized, scored, compiled and entered in the front."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from math import inf

from camshaft.backends.legal import legal
from camshaft.flow.context import Context
from camshaft.flow.front import Entry, Front
from camshaft.flow.ledger import Checked
from camshaft.flow.quantized import Quantized, drafted, quantize
from camshaft.ir import Graph
from camshaft.passes.rewrites import Rewrite
from camshaft.quantize.draft import draft
from camshaft.quantize.quantizer import PrecisionPlan
from camshaft.search.config import Config, Rewriter
from camshaft.search.screen import Screen
from camshaft.search.trial import Trial
from camshaft.search.tuner import Tuner


class Builds:
    """What the stages of one search share. It decides nothing about which build to try next."""

    def __init__(self, context: Context, source: Checked, max_drop: float) -> None:
        model, backend, recipe = context.model, context.backend, context.job.recipe
        self.context, self.source, self.max_drop = context, source, max_drop
        self._progress = context.job.progress
        self.sram_bytes = backend.target.sram if recipe.sram is None else recipe.sram
        self._rewriter = Rewriter(backend, model.steering.feeds[0], model.parts, self.sram_bytes)
        variants = backend.variants(source.graph, recipe.sram)
        screen = Screen(source.graph, backend.target, model.effort.exhaustive)
        self.tuner = Tuner(
            backend,
            context.compilers,
            self._rewriter,
            screen,
            variants,
            recipe.sram,
            may_use_host=not recipe.no_fallback,
        )
        self.front = Front(recipe.limits(backend.target) | {"max_drop": max_drop})
        self._draft = lru_cache(4)(lambda graph: drafted(context, graph))
        self._firsts: dict[Graph, Quantized] = {}  # by their float graph

    def tighten(self, max_drop: float) -> None:
        self.max_drop = max_drop
        self.front.limit("max_drop", max_drop)

    def narrow(self, context: Context) -> None:
        """Takes the lower budgets of another context. Only `restart` makes builds for its SRAM."""
        self.context = context
        for name, limit in context.job.recipe.limits(context.backend.target).items():
            self.front.limit(name, self.max_drop if name == "max_drop" else limit)

    def restart(self) -> None:
        """Drops the builds that were tiled and compiled for more SRAM, but not what was fitted."""
        self.sram_bytes = self.tuner.sram_bytes = self.context.job.recipe.sram
        self._rewriter.limit_bytes = self.sram_bytes
        self.front = self.front.emptied()

    def compile(self, graph: Graph, config: Config, step: str) -> Trial | None:
        with self._progress.doing("Compiling a candidate"):
            return self.tuner.compile(graph, config, step)

    def drafted_as(self, config: Config) -> Graph:
        return self._draft(self._rewriter.floats(self.source.graph, config))

    def climb_on_drafts(
        self, candidates: int, *, floats: bool = True, known: Config | None = None
    ) -> Iterator[Trial]:
        """Gives each best configuration so far. A draft costs about what its graph will.

        Without `floats`, it makes only the moves that `refine` could. `known` is the whole model's
        best, for a pruned one: single moves may end in a worse local optimum.
        """
        if start := self.compile(self.drafted_as(Config()), Config(), "plain"):
            yield (start := start.after((), "plain", draft=True))
            step = "the whole model's rewrites"
            trial = known and self.compile(self.drafted_as(known), known, step)
            if trial and trial.beats(start) and not trial.hidden_work(start):
                yield (start := trial.after(start.gains, step, draft=True))
            with self._progress.doing("Compiling candidates"):
                for _, best in self.tuner.climb(start, self.drafted_as, candidates, draft=floats):
                    yield best

    def rough_ms(self, first: Quantized, plan: PrecisionPlan, earlier: Trial) -> float:
        """Asks the compiler what a plan would cost, before any slow fitting."""
        assert first.planned
        rough = legal(draft(first.planned.quantizer, plan), self.context.backend)
        trial = self.compile(rough, earlier.config, "mix precisions")
        return trial.own_ms if trial else inf

    def quantize(self, earlier: Trial | None) -> Quantized:
        """Quantizes the source with the float rewrites of `earlier`."""
        source, config = self.source, earlier.config if earlier else Config()
        graph = self._rewriter.floats(source.graph, config)
        if graph not in self._firsts:
            if names := ", ".join(rewrite.label for rewrite in config.inexact):
                source = source.then(self.context.model.probe.step("rewrite", names, graph), graph)
            self._firsts[graph] = quantize(self.context, source)
        return self._firsts[graph]

    def enter(self, result: Quantized, earlier: Trial | None, step: str) -> Entry | None:
        """Scores a build while it compiles, in the configuration of `earlier`, for the front."""
        config, gains = (earlier.config, earlier.gains) if earlier else (Config(), ())
        self.tuner.prefetch(result.graph, config)
        evaluation = self.context.evaluate(result.graph)
        if not (trial := self.compile(result.graph, config, step)):
            return None
        entry = Entry(result, evaluation.drop, evaluation.bound, trial.after(gains, step))
        self.front.add(entry)
        return self.refine(entry, 0) if trial.excess_bytes else entry

    def refine(self, entry: Entry, candidates: int, usual: Sequence[Rewrite] = ()) -> Entry:
        """Climbs on the real graph. With no candidates to spend, it only tiles or tries `usual`."""
        graph = entry.quantized.graph
        trials = self.tuner.climb(
            entry.trial, lambda _: graph, candidates, draft=False, usual=usual
        )
        with self._progress.doing("Compiling candidates"):
            for trial, best in trials:
                self.front.add(replace(entry, trial=trial))
                entry = replace(entry, trial=best)
        return entry

    def adopt(self, other: "Builds") -> None:
        """Takes in what another search for the same target has built."""
        self.tuner.compiled |= other.tuner.compiled
        for entry in other.front.entered:
            self.front.add(entry)

    def to_beat_ms(self, entry: Entry, share: float = 1) -> float:
        """How fast a build must be to be worth fitting. Any gain may save a latency budget."""
        if entry.bound > self.max_drop or entry.trial.excess_bytes or entry.uncosted:
            return inf
        return entry.trial.own_ms * (1 if self.is_late(entry) else share)

    def is_late(self, entry: Entry) -> bool:
        return entry.trial.build.latency.ms > (self.context.job.recipe.max_latency or inf)

    def is_accurate(self, result: Quantized) -> bool:
        return self.context.evaluate(result.graph).bound <= self.max_drop

    @property
    def any_accurate(self) -> bool:
        return any(entry.bound <= self.max_drop for entry in self.front.entries)
