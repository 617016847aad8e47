"""Compiling what a strategy proposes. The result does not depend on how many run at once."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from camshaft.backends import Backend
from camshaft.ir import Graph
from camshaft.results import Rejection
from camshaft.search import moves
from camshaft.search.candidate import Candidate, Outcome
from camshaft.search.compilers import Compilers
from camshaft.search.config import Config, Rewriter
from camshaft.search.hill_climbing import HillClimbing
from camshaft.search.moves import Move
from camshaft.search.trial import Trial

REASON_LENGTH = 300

Quantize: TypeAlias = Callable[[Config], Graph]
"""Gives the quantized graph that has a configuration's float rewrites."""


class Tuner:
    def __init__(
        self,
        backend: Backend,
        compilers: Compilers,
        rewriter: Rewriter,
        source: Graph,
        sram_bytes: int | None,
    ) -> None:
        self._backend, self._compilers, self._sram_bytes = backend, compilers, sram_bytes
        self._rewriter, self._variants = rewriter, backend.variants(source, sram_bytes)
        self.rejections: dict[str, Rejection] = {}
        self.compiled: set[Future[Outcome]] = set()

    def compile(self, graph: Graph, config: Config, step: str) -> Trial | None:
        """Compiles a quantized graph in this configuration if it can take it, and else as it is."""
        trials = (self._trial(lambda _: graph, each, step) for each in self._attempts(config))
        return next(filter(None, trials), None)

    def prefetch(self, graph: Graph, config: Config) -> None:
        """Starts what `compile` will ask for, so that the caller can work meanwhile."""
        self._prefetch(lambda _: graph, self._attempts(config)[0])

    def climb(
        self, start: Trial, quantize: Quantize, candidates: int, *, draft: bool
    ) -> Iterator[tuple[Trial, Trial]]:
        """Gives each trial, with the best so far. Only a draft can take float rewrites."""
        strategy = HillClimbing(start, partial(self._moves, quantize, draft))
        last = len(self.compiled) + candidates
        while move := strategy.propose(spent=len(self.compiled) >= last):
            best, config = strategy.best, move.make(strategy.best.config)
            if self._compilers.spare:
                for guess in (config, *strategy.likely_next(config, self._compilers.spare)):
                    self._prefetch(quantize, guess)
            if not (trial := self._trial(quantize, config, move.label)):
                continue
            if reason := trial.hidden_work(best):
                self._reject(move.label, reason)
                continue
            strategy.tell(trial := trial.after(best.gains, move.label, draft))
            yield trial, strategy.best

    def _attempts(self, config: Config) -> list[Config]:
        floats = {rewrite: config.rewrites[rewrite] for rewrite in config.inexact}
        plain = [Config(floats, variant=variant) for variant in self._variants or [None]]
        return [replace(config, variant=config.variant or plain[0].variant), *plain]

    def _moves(self, quantize: Quantize, draft: bool, best: Trial, number: int) -> Iterator[Move]:
        config, graph = best.config, quantize(best.config)
        if best.excess_bytes or (config.tiling is not None and not draft and not number):
            proposals = self._rewriter.tilings(self._rewriter.untiled(graph, config))
            yield from moves.tilings(label for label, _ in proposals)
        rewrites = [x for x in self._backend.rewrites if (graph.quantized if x.exact else draft)]
        yield from moves.additions(config, rewrites)
        yield from moves.variants(self._variants)
        if number > 1 or not draft:
            yield from moves.removals(config, rewrites)
        if number:
            yield from moves.by_place(config, {x: self._rewriter.places[x] for x in rewrites})

    def _candidate(self, quantize: Quantize, config: Config) -> Candidate:
        graph = self._rewriter.integers(quantize(config), config)
        backend = self._backend.varied(self._variants.get(config.variant or "", {}))
        return Candidate(backend, graph, self._sram_bytes)

    def _prefetch(self, quantize: Quantize, config: Config) -> None:
        if not self._backend.timed:
            with suppress(Exception):  # it is reported if the candidate is asked for
                self._compilers.submit(self._candidate(quantize, config))

    def _trial(self, quantize: Quantize, config: Config, label: str) -> Trial | None:
        try:
            candidate = self._candidate(quantize, config)
        except Exception as error:  # a faulty rewrite, too, costs only its candidate
            self._reject(label, str(error) or type(error).__name__)
            return None
        self.compiled.add(future := self._compilers.submit(candidate))
        if isinstance(build := future.result(), str):
            self._reject(label, build)
            return None
        limit = self._rewriter.limit_bytes
        excess_bytes = 0 if limit is None else max(build.memory.sram_bytes - limit, 0)
        return Trial(config, candidate, build, excess_bytes)

    def _reject(self, label: str, reason: str) -> None:
        self.rejections[label] = Rejection(step=label, reason=reason[:REASON_LENGTH])
