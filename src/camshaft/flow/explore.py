"""The search's stages: rewrites on drafts, then precision, then refinement of the best build."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf, isclose
from pathlib import Path
from typing import NamedTuple

from camshaft.backends.legal import legal
from camshaft.errors import InputError
from camshaft.flow import mixing
from camshaft.flow.choice import Choice
from camshaft.flow.context import Context
from camshaft.flow.effort import effort_for
from camshaft.flow.front import Entry, Front
from camshaft.flow.ledger import Checked
from camshaft.flow.quantized import Quantized, as_fp16, as_imported, drafted, quantize
from camshaft.flow.tuning import fine_tuned
from camshaft.flow.usable import usable
from camshaft.ir import Graph
from camshaft.passes.rewrites import Rewrite, everywhere
from camshaft.quantize.complete import left_in_float
from camshaft.quantize.draft import draft
from camshaft.quantize.precision import PrecisionLevel
from camshaft.quantize.quantizer import PrecisionPlan
from camshaft.report.tables import precision_in_words
from camshaft.search.bisection import Bisection
from camshaft.search.candidate import Candidate
from camshaft.search.config import Config, Rewriter
from camshaft.search.screen import Screen
from camshaft.search.trial import Trial
from camshaft.search.tuner import Tuner

REFINING_SHARE = 4  # one candidate for the real graph, to this many for the drafts
AS_DRAFTED = 0.03
WORTH_FITTING = 0.96  # of the latency, less its call
FP16_GAIN = 1.5  # the most by which FP16 is faster than 16-bit integers


@dataclass(frozen=True)
class Goal:
    max_drop: float
    rewrite: bool = True  # without it, only precision and tiling are searched


class _Tried(NamedTuple):
    entry: Entry | None  # None if the compiler did not take it
    drop: float
    bound: float


class Search:
    """One search for one target. `run` is its entry, and `_explore` gives its stages in order."""

    def __init__(self, context: Context, source: Checked, goal: Goal) -> None:
        model, backend, recipe = context.model, context.backend, context.job.recipe
        self._context, self._source, self._goal = context, source, goal
        self._recipe, self._progress = recipe, context.job.progress
        self._candidates = model.effort.candidates if goal.rewrite else 0
        limit_bytes = backend.target.sram if recipe.sram is None else recipe.sram
        self._rewriter = Rewriter(backend, model.steering.feeds[0], model.parts, limit_bytes)
        variants = backend.variants(source.graph, recipe.sram)
        screen = Screen(source.graph, backend.target, model.effort.exhaustive)
        self._tuner = Tuner(
            backend, context.compilers, self._rewriter, screen, variants, recipe.sram
        )
        self._draft = lru_cache(4)(lambda graph: drafted(context, graph))
        self._front = Front(recipe.limits(backend.target) | {"max_drop": goal.max_drop})
        self._drafted: Trial | None = None
        self._firsts: dict[tuple[Graph, str], Quantized] = {}  # by float graph and precision
        self._tried: dict[float, _Tried] = {}  # by the level's predicted noise

    def tighten(self, max_drop: float) -> None:
        """Lowers the accuracy budget. The next run goes on from the builds that are known."""
        self._goal = replace(self._goal, max_drop=max_drop)
        self._front.limit("max_drop", max_drop)

    def run(self, checkpoint: Path) -> Choice:
        """Chooses a build. On Ctrl-C it is the best so far, if the effort allows for one."""
        interrupted = False
        if not self._context.model.effort.precisions:
            found = self._at_once(self._context.backend.rewrites if self._goal.rewrite else ())
        else:
            try:
                found = self._explore()
            except KeyboardInterrupt:
                found, interrupted = self._best_so_far(), True
        if self._recipe.fine_tune and not interrupted:
            found = self._fine_tune(found, checkpoint)
        self._context.compilers.cancel()  # or a guess could disturb a later build's timing
        entry, result = _split(found)
        plain = Candidate(self._context.backend, result.graph, self._recipe.sram)
        return Choice(
            result,
            entry.trial.candidate if entry else plain,
            entry,
            self._front,
            len(self._tuner.compiled),
            tuple(self._tuner.rejections.values()),
            interrupted,
            not self._goal.rewrite,
        )

    def _explore(self) -> Entry | Quantized:
        """Gives a bare graph only if the compiler took none. Its last compile will say why."""
        drafts = not self._source.graph.quantized and self._recipe.precision != "fp16"
        if drafts and self._candidates and self._context.backend.rewrites and not self._drafted:
            self._climb_on_drafts()
        refining = self._candidates // (REFINING_SHARE if self._drafted else 1)
        first = self._try_precisions(self._drafted)
        if self._drafted and self._drafted.config.inexact:  # which may be what loses the accuracy
            if not self._accurate:
                first = self._try_precisions(None)
            elif not self._is_accurate(first):
                self._try_unrewritten(self._drafted, refining)
        if drafts and self._recipe.precision == "auto" and not self._is_accurate(first):
            self._try_uniform()
        elif self._source.graph.quantized and not self._accurate:
            self._try_wide_completion()
        if not self._front.entries:
            return first
        if self._is_settled(self._front.best) and not self._context.model.effort.exhaustive:
            refining = 0
        self._refine(self._front.best, refining)
        return self._front.numbered(self._recipe.pick) if self._recipe.pick else self._front.best

    def _is_settled(self, entry: Entry) -> bool:
        """Whether it is in time and costs what its draft did, so that the same moves would win."""
        if not self._drafted or entry.uncosted or self._is_late(entry):
            return False
        return isclose(entry.trial.own_ms, self._drafted.own_ms, rel_tol=AS_DRAFTED)

    def _climb_on_drafts(self) -> None:
        """Finds the configuration that compiles best. A draft costs about what its graph will."""
        with self._progress.doing("Compiling a candidate"):
            start = self._tuner.compile(self._drafted_as(Config()), Config(), "plain")
        if start:
            self._drafted = start = start.after((), "plain", draft=True)
            trials = self._tuner.climb(start, self._drafted_as, self._candidates, draft=True)
            with self._progress.doing("Compiling candidates"):
                for _, self._drafted in trials:
                    pass

    def _try_precisions(self, earlier: Trial | None) -> Quantized:
        """Enters the build at the precision that was asked for, and then `auto`'s. Gives the first.

        They are wider where it misses the accuracy budget, and narrower where it meets it.
        """
        context, first = self._context, self._quantize(earlier)
        entry = self._enter(first, earlier, "quantize")
        if not entry or not first.planned or self._recipe.precision != "auto":
            return first
        if entry.bound > self._goal.max_drop:
            self._bisect(entry, mixing.wider(context, first.planned), 0, entry.trial.own_ms)
        elif not context.evaluator.doubts:  # a budget that cannot be checked is not spent
            levels = mixing.narrower(context, first.planned)
            if len(levels) > 1:
                least_ms = self._rough_ms(first, levels[0].plan, entry.trial)
                self._bisect(entry, levels, len(levels) - 1, least_ms)
        return first

    def _rough_ms(self, first: Quantized, plan: PrecisionPlan, earlier: Trial) -> float:
        """Asks the compiler what a plan would cost, before any slow fitting."""
        assert first.planned
        with self._progress.doing("Compiling a candidate"):
            rough = legal(draft(first.planned.quantizer, plan), self._context.backend)
            trial = self._tuner.compile(rough, earlier.config, "mix precisions")
        return trial.own_ms if trial else inf

    def _bisect(
        self, first: Entry, levels: list[PrecisionLevel], own: int, least_ms: float
    ) -> None:
        """Fits and scores levels while one could win. None is faster than `least_ms`."""
        effort, best, share = self._context.model.effort, first, WORTH_FITTING
        known = [i for i, level in enumerate(levels) if level.noise in self._tried and i != own]
        strategy = Bisection([x.noise for x in levels], self._goal.max_drop, effort.precisions)
        strategy.tell(own, *self._drops(first.quantized))
        while least_ms < self._to_beat_ms(best, share):
            fresh = not known
            if (index := strategy.propose() if fresh else known.pop(0)) is None:
                break
            entry, drop, bound = self._try_level(first.quantized, levels[index], first.trial)
            strategy.tell(index, drop, bound)
            if entry and entry.bound > self._goal.max_drop:
                least_ms = entry.trial.own_ms
            elif entry and (fresh or self._to_beat_ms(entry, 1) < self._to_beat_ms(best, 1)):
                best = entry
            if fresh and not effort.exhaustive:  # each further fit of a larger model must gain more
                share *= WORTH_FITTING

    def _try_level(self, first: Quantized, level: PrecisionLevel, earlier: Trial) -> _Tried:
        if level.noise not in self._tried:
            result = mixing.mixed(self._context, first, level.plan)
            entry = self._enter(result, earlier, precision_in_words(result.precision))
            self._tried[level.noise] = _Tried(entry, *self._drops(result))
        return self._tried[level.noise]

    def _drops(self, result: Quantized) -> tuple[float, float]:
        evaluation = self._context.evaluate(result.graph)
        return evaluation.drop, evaluation.aim

    def _to_beat_ms(self, entry: Entry, share: float) -> float:
        """How fast a level must be to be worth fitting. Any gain may save a latency budget."""
        if entry.bound > self._goal.max_drop or entry.trial.excess_bytes or entry.uncosted:
            return inf
        return entry.trial.own_ms * (1 if self._is_late(entry) else share)

    def _is_late(self, entry: Entry) -> bool:
        return entry.trial.build.latency.ms > (self._recipe.max_latency or inf)

    def _try_unrewritten(self, earlier: Trial, refining: int) -> None:
        """A fixed `w8a8` would try this, and `auto` must not be the slower of the two."""
        exact = {x: places for x, places in earlier.config.rewrites.items() if x.exact}
        config = replace(earlier.config, rewrites=exact)
        trial = self._tuner.compile(self._drafted_as(config), config, "plain")
        if trial and trial.beats(self._front.best.trial):
            entry = self._enter(self._quantize(None), trial.after((), "plain", True), "quantize")
            if entry and entry.bound <= self._goal.max_drop:
                self._refine(entry, refining)

    def _try_uniform(self) -> None:
        """A fixed `w8a16` or `fp16` converts nothing, and `auto` must not be slower than either."""
        context, recipe, rules = self._context, self._recipe, self._context.backend.target.rules
        if context.evaluator.doubts:
            return
        wide_ms = 0.0
        if self._front.entries and 16 in rules.activation_bits:
            best = self._front.best
            first = self._quantize(best.trial)
            wide_ms = self._rough_ms(first, mixing.all_wide(context, first), best.trial)
            if wide_ms < self._to_beat_ms(best, 1):
                self._enter(self._quantize(best.trial, "w8a16"), best.trial, "w8a16")
        if not rules.fp16 or recipe.layers or recipe.sparsity or recipe.fine_tune:
            return
        to_beat_ms = self._to_beat_ms(self._front.best, 1) if self._front.entries else inf
        if wide_ms == inf or wide_ms < FP16_GAIN * to_beat_ms:
            with suppress(InputError):  # its values are too large for FP16
                result = as_fp16(context, self._source)
                with self._progress.doing("Compiling a candidate"):
                    trial = self._tuner.compile(result.graph, Config(), "fp16")
                if trial and trial.own_ms < to_beat_ms and self._is_accurate(result):
                    self._enter(result, None, "fp16")

    def _try_wide_completion(self) -> None:
        """What a quantized model leaves in float is all that `auto` is free to widen."""
        context, rules = self._context, self._context.backend.target.rules
        free = self._recipe.precision == "auto" and 16 in rules.activation_bits
        if free and context.job.calibrated and left_in_float(self._source.graph):
            self._enter(as_imported(context, self._source, wide=True), None, "mix precisions")

    def _refine(self, entry: Entry, candidates: int, usual: Sequence[Rewrite] = ()) -> Entry:
        """Climbs on the real graph. With no candidates to spend, it only tiles or tries `usual`."""
        graph = entry.quantized.graph
        trials = self._tuner.climb(
            entry.trial, lambda _: graph, candidates, draft=False, usual=usual
        )
        with self._progress.doing("Compiling candidates"):
            for trial, best in trials:
                self._front.add(replace(entry, trial=trial))
                entry = replace(entry, trial=best)
        return entry

    def _at_once(self, rewrites: Sequence[Rewrite] = ()) -> Entry | Quantized:
        """Makes one build. It is compiled ahead only if it may be rewritten or tiled."""
        result = usable(self._context, self._quantize(self._drafted))
        graph = result.graph
        usual = [x for x in rewrites if x.usual and x.apply(graph, everywhere) is not graph]
        ahead = usual or self._drafted or self._recipe.sram is not None
        if not ahead or not (entry := self._enter(result, self._drafted, "quantize")):
            return result
        if usual:
            self._refine(entry, 0, usual)
        return self._front.best

    def _best_so_far(self) -> Entry | Quantized:
        self._context.compilers.cancel()
        if self._front.entries:
            return self._front.best
        model = self._context.model
        hurried = replace(model, effort=effort_for(model.job.source.graph, "quick"))
        self._context = replace(self._context, model=hurried)
        with self._progress.doing("Interrupted: finishing the best so far"):
            return self._at_once()

    def _fine_tune(self, found: Entry | Quantized, checkpoint: Path) -> Entry | Quantized:
        entry, result = _split(found)
        tuned = fine_tuned(self._context, result, checkpoint)
        return (entry and self._enter(tuned, entry.trial, "fine-tune")) or tuned

    def _drafted_as(self, config: Config) -> Graph:
        return self._draft(self._rewriter.floats(self._source.graph, config))

    def _quantize(self, earlier: Trial | None, precision: str = "") -> Quantized:
        source, config = self._source, earlier.config if earlier else Config()
        graph = self._rewriter.floats(source.graph, config)
        if (graph, precision) not in self._firsts:
            if names := ", ".join(rewrite.label for rewrite in config.inexact):
                source = source.then(self._context.model.probe.step("rewrite", names, graph), graph)
            context = self._context.at(precision) if precision else self._context
            self._firsts[graph, precision] = quantize(context, source)
        return self._firsts[graph, precision]

    def _enter(self, result: Quantized, earlier: Trial | None, step: str) -> Entry | None:
        """Scores a build while it compiles, in the configuration of `earlier`, for the front."""
        config, gains = (earlier.config, earlier.gains) if earlier else (Config(), ())
        self._tuner.prefetch(result.graph, config)
        evaluation = self._context.evaluate(result.graph)
        with self._progress.doing("Compiling a candidate"):
            trial = self._tuner.compile(result.graph, config, step)
        if not trial:
            return None
        entry = Entry(result, evaluation.drop, evaluation.bound, trial.after(gains, step))
        self._front.add(entry)
        return self._refine(entry, 0) if trial.excess_bytes else entry

    @property
    def _accurate(self) -> bool:
        """Whether any build so far meets the accuracy budget."""
        return any(entry.bound <= self._goal.max_drop for entry in self._front.entries)

    def _is_accurate(self, result: Quantized) -> bool:
        return self._context.evaluate(result.graph).bound <= self._goal.max_drop


def _split(found: Entry | Quantized) -> tuple[Entry | None, Quantized]:
    return (found, found.quantized) if isinstance(found, Entry) else (None, found)
