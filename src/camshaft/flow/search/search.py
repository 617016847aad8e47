"""The search's stages: spelling on drafts, precision, and spelling again on the real graph."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf

from camshaft.errors import InputError
from camshaft.flow import mixing, quantized
from camshaft.flow.effort import effort_for
from camshaft.flow.quantized import Quantized
from camshaft.flow.search.candidate import Candidate
from camshaft.flow.search.climb import Climber, Trial
from camshaft.flow.search.compilers import Compilers
from camshaft.flow.search.front import Entry, Front
from camshaft.flow.search.spelling import Spelling
from camshaft.flow.techniques import Techniques
from camshaft.ir import Graph
from camshaft.report.tables import precision_in_words
from camshaft.results import Budget, Searched

POLISH_SHARE = 4  # one candidate for the real graph, to this many for the drafts


@dataclass(frozen=True)
class Choice:
    """The candidate's graph gives the quantized one's bits."""

    quantized: Quantized
    candidate: Candidate
    entry: Entry | None = None

    @property
    def rewritten(self) -> bool:
        return bool(self.entry and self.entry.trial.spelling.rewrites)


class Search:
    """Without `rewrite`, only precision and tiling are searched."""

    def __init__(self, techniques: Techniques, compilers: Compilers, rewrite: bool) -> None:
        job, backend = techniques.job, techniques.backend
        self._techniques, self._job = techniques, job
        self._candidates = techniques.effort.candidates if rewrite else 0
        self._climber = Climber(job, backend, compilers, techniques.steering)
        self._front = Front(job.recipe.limits(backend.target))
        self._drafted: Trial | None = None
        self._plain, self.interrupted = not rewrite, False

    def run(self, graph: Graph) -> Choice:
        """On Ctrl-C, the best so far, unless the effort is too little to have one."""
        if not self._techniques.effort.finalists:
            return self._at_once(graph, self._techniques)
        try:
            return self._explore(graph)
        except KeyboardInterrupt:
            self.interrupted = True
            self._climber.compilers.cancel()
        if self._front.entries:
            return _choice(self._front.best)
        hurried = effort_for(self._job.source.graph, "quick")
        with self._job.progress.doing("Interrupted: finishing the best so far"):
            return self._at_once(graph, replace(self._techniques, effort=hurried))

    def with_graph(self, choice: Choice, result: Quantized, step: str) -> Choice:
        """The choice with other weights, in the same spelling."""
        if not choice.entry:
            return self._unsearched(result)
        entry = self._enter(result, choice.entry.trial, step)
        return _choice(entry) if entry else self._unsearched(result)

    def record(self, choice: Choice, *, met: bool) -> Searched | None:
        if not choice.entry:
            return None
        provable = not self._techniques.judge.doubts
        return Searched(
            candidates=self._climber.compiled,
            steps=choice.entry.trial.gains,
            front=self._front.points(choice.entry, met=met, provable=provable),
            rejected=tuple(self._climber.rejections.values()),
            interrupted=self.interrupted,
        )

    def notes(self, missed: list[Budget]) -> list[str]:
        stopped = "The search was interrupted, and this is its best so far. Run it again to go on."
        wrong = "The compiler got the rewritten graph wrong, so this build has no rewrites."
        return [stopped] * self.interrupted + [wrong] * self._plain + self._front.what_binds(missed)

    def _explore(self, graph: Graph) -> Choice:
        drafts = not graph.quantized and self._job.recipe.precision != "fp16"
        if drafts and self._candidates and self._techniques.backend.rewrites:
            self._spell_drafts(graph)
        first = self._finalists(graph, self._techniques, self._drafted)
        rewrites = self._drafted.spelling.rewrites if self._drafted else {}
        max_drop, judge = self._job.recipe.max_drop, self._techniques.judge
        polish = self._candidates // (POLISH_SHARE if self._drafted else 1)
        if not all(rewrite.exact for rewrite in rewrites):
            if not any(entry.bound <= max_drop for entry in self._front.entries):
                first = self._finalists(graph, self._techniques, None)
            elif judge.of(first.graph).bound > max_drop:
                # A fixed `w8a8` would try this, and `auto` must not be the slower of the two.
                plain = next(self._quantizations(graph, self._techniques, None))
                if (entry := self._enter(plain, None, "quantize")) and entry.bound <= max_drop:
                    self._polish(entry, polish)
        if drafts and not any(entry.bound <= max_drop for entry in self._front.entries):
            self._try_fp16(graph)
        if not self._front.entries:  # the build's own compile will say why
            return self._unsearched(first)
        self._polish(self._front.best, polish)
        pick = self._job.recipe.pick
        return _choice(self._front.numbered(pick) if pick else self._front.best)

    def _try_fp16(self, graph: Graph) -> None:
        """The last resort of `auto`, since even the widest plan rounds its weights to 8 bits."""
        recipe, judge = self._job.recipe, self._techniques.judge
        free = recipe.precision == "auto" and not (recipe.layers or recipe.sparsity)
        if recipe.fine_tune or judge.doubts or not (free and judge.backend.target.rules.fp16):
            return
        techniques = replace(self._techniques, ledger=self._techniques.ledger.copy())
        with suppress(InputError):  # its values are too large for FP16
            result = quantized.as_fp16(graph, techniques)
            if judge.of(result.graph).bound <= recipe.max_drop:
                self._enter(result, None, "fp16")

    def _at_once(self, graph: Graph, techniques: Techniques) -> Choice:
        """One build. It is compiled ahead only if there is a spelling, or may be a tiling."""
        result = next(self._quantizations(graph, techniques, self._drafted))
        if not self._drafted and self._job.recipe.sram is None:
            return self._unsearched(result)
        if not self._enter(result, self._drafted, "quantize"):
            return self._unsearched(result)
        return _choice(self._front.best)

    def _spell_drafts(self, graph: Graph) -> None:
        draft = lru_cache(4)(lambda each: quantized.draft(each, self._techniques))

        def drafted(spelling: Spelling) -> Graph:
            return draft(self._climber.speller.floats(graph, spelling))

        if start := self._climber.start(draft(graph), Spelling(), "plain"):
            self._drafted = start = start.after((), "plain", draft=True)
            for _, best in self._climber.climb(start, drafted, self._candidates, draft=True):
                self._drafted = best

    def _finalists(self, graph: Graph, techniques: Techniques, earlier: Trial | None) -> Quantized:
        """Enters each quantization that is worth scoring, and gives the first."""
        results = self._quantizations(graph, techniques, earlier)
        if entry := self._enter(first := next(results), earlier, "quantize"):
            for result in results:
                self._enter(result, entry.trial, precision_in_words(result.precision))
        return first

    def _quantizations(
        self, graph: Graph, techniques: Techniques, earlier: Trial | None
    ) -> Iterator[Quantized]:
        techniques, recipe = replace(techniques, ledger=techniques.ledger.copy()), self._job.recipe
        if graph.quantized:
            yield quantized.as_imported(graph, techniques)
        elif recipe.precision == "fp16":
            yield quantized.as_fp16(graph, techniques)
        else:
            spelling = earlier.spelling if earlier else Spelling()
            if names := [x.label for x in spelling.rewrites if not x.exact]:
                graph = self._climber.speller.floats(graph, spelling)
                techniques.ledger.enter(
                    techniques.ledger.measure("rewrite", ", ".join(names), graph)
                )
            quantizer, plan, result = techniques.quantize(graph)
            yield quantized.of_plan(techniques, quantizer, plan, result)
            if recipe.precision == "auto":
                yield from mixing.finalists(
                    techniques, quantizer, plan, result, self._cost(spelling)
                )

    def _cost(self, spelling: Spelling) -> Callable[[Graph], float]:
        def latency_ms(graph: Graph) -> float:
            trial = self._climber.start(graph, spelling, "mix precisions")
            return trial.build.latency.ms - trial.build.latency.call_ms if trial else inf

        return latency_ms

    def _enter(self, result: Quantized, earlier: Trial | None, step: str) -> Entry | None:
        spelling, gains = (earlier.spelling, earlier.gains) if earlier else (Spelling(), ())
        trial = self._climber.start(result.graph, spelling, step)
        if not trial:
            return None
        evaluation = self._techniques.judge.of(result.graph)
        entry = Entry(result, evaluation.drop, evaluation.bound, trial.after(gains, step))
        self._front.add(entry)
        return self._polish(entry, 0) if self._climber.excess(entry.trial) else entry

    def _polish(self, entry: Entry, candidates: int) -> Entry:
        """With no candidates to spend, only tiles."""
        graph = entry.quantized.graph
        for trial, best in self._climber.climb(
            entry.trial, lambda _: graph, candidates, draft=False
        ):
            if trial is best or trial.build.memory.sram_bytes < best.build.memory.sram_bytes:
                self._front.add(replace(entry, trial=trial))
            entry = replace(entry, trial=best)
        return entry

    def _unsearched(self, result: Quantized) -> Choice:
        backend = self._techniques.backend
        return Choice(result, Candidate(backend, result.graph, self._job.recipe.sram))


def _choice(entry: Entry) -> Choice:
    return Choice(entry.quantized, entry.trial.candidate, entry)
