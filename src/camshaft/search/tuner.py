"""Compiling what a strategy proposes. The result does not depend on how many run at once."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from camshaft.backends import Backend
from camshaft.cost import cost_fallbacks
from camshaft.ir import Graph, Node, ops
from camshaft.partition.policy import SEARCHED
from camshaft.passes.rewrites import Rewrite
from camshaft.results import Rejection
from camshaft.search import moves
from camshaft.search.candidate import Candidate, Outcome
from camshaft.search.compilers import Compilers
from camshaft.search.config import Config, Rewriter
from camshaft.search.hill_climbing import HillClimbing
from camshaft.search.moves import Move
from camshaft.search.screen import Screen
from camshaft.search.trial import Trial
from camshaft.tool import TOO_SLOW

LOG = logging.getLogger("camshaft.search")
REASON_LENGTH = 300
CANDIDATE_NODES = 500
OVERRUN = 6  # times the candidates, at which even promising moves end

Quantize: TypeAlias = Callable[[Config], Graph]
"""Gives the quantized graph that has a configuration's float rewrites."""


class Tuner:
    def __init__(
        self,
        backend: Backend,
        compilers: Compilers,
        rewriter: Rewriter,
        screen: Screen,
        variants: Mapping[str, Mapping[str, Any]],
        sram_bytes: int | None,
        *,
        may_use_host: bool,
    ) -> None:
        self._backend, self._compilers, self.sram_bytes = backend, compilers, sram_bytes
        self._rewriter, self._screen, self._variants = rewriter, screen, variants
        self._may_use_host = may_use_host
        self._work = 0.0  # in candidates, of which a large one counts as several
        self._too_slow: set[str] = set()  # the subjects of moves that met the time limit
        self.rejections: dict[str, Rejection] = {}
        self.compiled: set[Future[Outcome]] = set()

    def compile(self, graph: Graph, config: Config, step: str) -> Trial | None:
        """Compiles a quantized graph in this configuration if it can take it, and else as it is."""
        for each in self._attempts(config):
            trial = self._trial(lambda _: graph, each, step)
            if trial and self._is_right(graph, trial, step):
                return trial
        return None

    def prefetch(self, graph: Graph, config: Config) -> None:
        """Starts what `compile` will ask for, so that the caller can work meanwhile."""
        self._prefetch(lambda _: graph, self._attempts(config)[0])

    def climb(
        self,
        start: Trial,
        quantize: Quantize,
        candidates: int,
        *,
        draft: bool,
        usual: Sequence[Rewrite] = (),
    ) -> Iterator[tuple[Trial, Trial]]:
        """Gives each trial that is faster or smaller, with the best so far.

        Only a draft can take float rewrites. With no `candidates` it only tiles, and tries the
        `usual` rewrites.
        """
        strategy = HillClimbing(start, partial(self._moves, quantize, draft, candidates, usual))
        most_work = self._work + candidates

        def wanted(move: Move) -> bool:
            """Moves that pass the screen mostly run out by themselves, but for those by place."""
            if move.subject in self._too_slow:
                return False
            if self._screen.is_promising(move, strategy.best):
                overrun = 0 if move.place else (OVERRUN - 1) * candidates
                return not candidates or self._work < most_work + overrun
            return self._screen.lenient and self._work < most_work

        for move in filter(wanted, iter(strategy.propose, None)):
            best, config = strategy.best, move.make(strategy.best.config)
            if spare := self._compilers.spare:
                for guess in (config, *islice(strategy.likely_next(config, wanted), spare)):
                    self._prefetch(quantize, guess)
            if not (trial := self._trial(quantize, config, move.label)):
                if TOO_SLOW in self.rejections[move.label].reason:
                    self._too_slow.add(move.subject)
                continue
            if reason := trial.hidden_work(best):
                self._reject(move.label, reason)
                continue
            self._screen.tell(move, trial, best)
            smaller = not draft and trial.build.memory.sram_bytes < best.build.memory.sram_bytes
            if (smaller or trial.beats(best)) and self._is_right(
                quantize(config), trial, move.label
            ):
                strategy.tell(trial := trial.after(best.gains, move.label, draft))
                yield trial, strategy.best

    def _attempts(self, config: Config) -> list[Config]:
        floats = {rewrite: config.rewrites[rewrite] for rewrite in config.inexact}
        plain = [Config(floats, variant=variant) for variant in self._variants or [None]]
        return [replace(config, variant=config.variant or plain[0].variant), *plain]

    def _moves(
        self,
        quantize: Quantize,
        draft: bool,
        candidates: int,
        usual: Sequence[Rewrite],
        best: Trial,
        number: int,
    ) -> Iterator[Move]:
        config, graph = best.config, quantize(best.config)
        if best.excess_bytes or (config.tiling is not None and not draft and not number):
            proposals = self._rewriter.tilings(self._rewriter.untiled(graph, config))
            yield from moves.tilings(label for label, _ in proposals)
        if usual:
            yield from moves.additions(config, usual)
            yield from moves.variants(self._variants)
        if not candidates:
            return
        rewrites = [x for x in self._backend.rewrites if (graph.quantized if x.exact else draft)]
        rewrites = [x for x in rewrites if self._may_use_host or not x.uses_host]
        yield from moves.additions(config, rewrites)
        if self._may_use_host:
            yield from moves.placements(config, self._worth_moving(best))
        yield from moves.variants(self._variants)
        if number or not draft:
            yield from moves.removals(config, rewrites)
        if number:
            yield from moves.by_place(config, {x: self._rewriter.places[x] for x in rewrites})

    def _worth_moving(self, best: Trial) -> Iterator[str]:
        """The kinds that the host may take: not if it alone would need all of the best's time."""
        backend, graph, latency = self._backend, best.candidate.graph, best.build.latency
        for kind in backend.movable.intersection(x.op.kind for x in graph.operations):
            placed = backend.predicted_placement(
                replace(graph, host_kinds=graph.host_kinds | {kind})
            )
            host_ms = sum(x.cost_ms for x in cost_fallbacks(placed, backend.target))
            moved = SEARCHED in (why for x, why in placed.on_host.items() if x.op.kind == kind)
            if moved and (latency.uncosted or host_ms < best.own_ms):
                yield kind

    def _candidate(self, quantize: Quantize, config: Config) -> Candidate:
        graph = self._rewriter.integers(quantize(config), config)
        backend = self._backend.varied(self._variants.get(config.variant or "", {}))
        return Candidate(backend, graph, self.sram_bytes)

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
        future = self._compilers.submit(candidate)
        if new := future not in self.compiled:
            self.compiled.add(future)
            nodes = sum(map(_compiled_nodes, candidate.graph.operations))
            self._work += max(nodes / CANDIDATE_NODES, 1)
        if isinstance(build := future.result(), str):
            self._reject(label, build)
            return None
        if new:
            LOG.info("%s: %.4f ms (%s)", label, build.latency.ms, build.latency.source)
        limit = self._rewriter.limit_bytes
        excess_bytes = 0 if limit is None else max(build.memory.sram_bytes - limit, 0)
        return Trial(config, candidate, build, excess_bytes)

    def _is_right(self, graph: Graph, trial: Trial, label: str) -> bool:
        """Checking a large graph costs as much as compiling it, so only what may be used is."""
        try:
            self._rewriter.check(graph, trial.candidate.graph)
        except Exception as error:
            self._reject(label, str(error) or type(error).__name__)
            return False
        return True

    def _reject(self, label: str, reason: str) -> None:
        LOG.info("%s: turned down, as %s", label, reason)
        self.rejections[label] = Rejection(step=label, reason=reason[:REASON_LENGTH])


def _compiled_nodes(node: Node) -> int:
    """A compiler makes several steps of each image that is sampled or multiplied apart."""
    steps = {ops.GridSample: 4, ops.MatMul: 2}.get(type(node.op), 0)
    return 1 + steps * (node.shape[0] - 1) if node.rank == 4 else 1
