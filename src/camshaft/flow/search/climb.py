"""Finding the spelling that compiles best.

Gains do not add up, so each round compiles every move by itself, and then takes the winners one
after another for as long as each still wins. The result does not depend on how many run at once.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import chain, count

from camshaft.backends import Backend
from camshaft.flow.job import Job
from camshaft.flow.ledger import Probe
from camshaft.flow.search import moves
from camshaft.flow.search.candidate import Candidate, Outcome
from camshaft.flow.search.compilers import Compilers
from camshaft.flow.search.moves import Move
from camshaft.flow.search.spelling import Speller, Spelling
from camshaft.ir import Graph
from camshaft.results import Build, Gain, Rejection

WORTHWHILE = 0.995  # of the latency, less its call
REASON_LENGTH = 300


@dataclass(frozen=True)
class Trial:
    spelling: Spelling
    candidate: Candidate
    build: Build
    gains: tuple[Gain, ...]

    def after(self, earlier: Iterable[Gain], step: str, draft: bool = False) -> "Trial":
        latency, sram_bytes = self.build.latency, self.build.memory.sram_bytes
        gain = Gain(
            step=step, ms=latency.ms, cycles=latency.cycles, sram_bytes=sram_bytes, draft=draft
        )
        return replace(self, gains=(*earlier, gain))


class Climber:
    def __init__(self, job: Job, backend: Backend, compilers: Compilers, probe: Probe) -> None:
        self.job, self.backend, self.compilers = job, backend, compilers
        self.limit_bytes = backend.target.sram if job.recipe.sram is None else job.recipe.sram
        self.speller = Speller(backend, probe, self.limit_bytes)
        self.variants = backend.variants(job.source.graph, job.recipe.sram)
        self.rejections: dict[str, Rejection] = {}
        self._earlier = len(compilers.asked)

    @property
    def compiled(self) -> int:
        return len(self.compilers.asked) - self._earlier

    def start(self, graph: Graph, spelling: Spelling, step: str) -> Trial | None:
        """A quantized graph, in this spelling if it can take it, and else as it is."""
        floats = {x: places for x, places in spelling.rewrites.items() if not x.exact}
        plain = [Spelling(floats, variant=variant) for variant in self.variants or [None]]
        with self.job.progress.doing("Compiling a candidate"):
            for each in (replace(spelling, variant=spelling.variant or plain[0].variant), *plain):
                if trial := self._submit(lambda _: graph, each, step)(None):
                    return trial
        return None

    def climb(
        self,
        best: Trial,
        quantized: Callable[[Spelling], Graph],
        candidates: int,
        *,
        draft: bool,
    ) -> Iterator[tuple[Trial, Trial]]:
        """Each trial, with the best so far. Only a draft can take float rewrites."""
        last = self.compiled + candidates
        for number in count():
            start, waiting = best, []
            offered = self._moves(best, quantized(best.spelling), number, draft)
            for move in self.job.progress.track(offered, "Writing candidates", len(offered)):
                if self.compiled < last or move.tiles:  # no other may meet the budget
                    pending = self._submit(quantized, move.make(start.spelling), move.label)
                    waiting.append((move, pending))
            winners = []
            for move, pending in self.job.progress.track(waiting, "Compiling them", len(waiting)):
                if trial := pending(start):
                    trial = trial.after(start.gains, move.label, draft)
                    winners += [(move, trial)] if self._beats(trial, start) else []
                    best = min(best, trial, key=self._rank) if self._beats(trial, start) else best
                    yield trial, best
            winners.sort(key=lambda winner: self._rank(winner[1]))
            for move, _ in self.job.progress.track(winners[1:], "Combining", len(winners[1:])):
                if trial := self._submit(quantized, move.make(best.spelling), move.label)(best):
                    trial = trial.after(best.gains, move.label, draft)
                    best = trial if self._beats(trial, best) else best
                    yield trial, best
            if self.compiled >= last or (number and best is start):
                return

    def _moves(self, best: Trial, graph: Graph, number: int, draft: bool) -> list[Move]:
        spelling, found = best.spelling, list[Move]()
        if self.excess(best) or (spelling.tiling is not None and not draft and not number):
            proposals = self.speller.tilings(self.speller.untiled(graph, spelling))
            found += moves.tilings(label for label, _ in proposals)
        rewrites = [x for x in self.backend.rewrites if (graph.quantized if x.exact else draft)]
        places = {x: self.speller.places[x] for x in rewrites}
        return list(
            chain(
                found,
                moves.additions(spelling, rewrites),
                moves.variants(self.variants),
                moves.removals(spelling, rewrites if number > 1 or not draft else ()),
                moves.by_place(spelling, places if number else {}),
            )
        )

    def _submit(
        self, quantized: Callable[[Spelling], Graph], spelling: Spelling, label: str
    ) -> Callable[[Trial | None], Trial | None]:
        """A function that waits for the trial, and turns it down if it only looks like a gain."""
        try:
            graph = self.speller.integers(quantized(spelling), spelling)
        except Exception as error:  # a faulty rewrite, too, costs only its candidate
            self._reject(label, str(error) or type(error).__name__)
            return lambda _: None
        backend = self.backend.varied(self.variants.get(spelling.variant or "", {}))
        candidate = Candidate(backend, graph, self.job.recipe.sram)
        future: Future[Outcome] = self.compilers.submit(candidate)

        def wait(rival: Trial | None) -> Trial | None:
            outcome = future.result()
            if isinstance(outcome, str):
                self._reject(label, outcome)
            elif rival and (reason := _hidden_work(outcome, rival.build)):
                self._reject(label, reason)
            else:
                return Trial(spelling, candidate, outcome, ())
            return None

        return wait

    def _reject(self, label: str, reason: str) -> None:
        self.rejections[label] = Rejection(step=label, reason=reason[:REASON_LENGTH])

    def excess(self, trial: Trial) -> int:
        limit = self.limit_bytes
        return 0 if limit is None else max(trial.build.memory.sram_bytes - limit, 0)

    def _rank(self, trial: Trial) -> tuple[int, int, float]:
        """An uncosted kernel may take any time, so no figure makes up for one."""
        return self.excess(trial), trial.build.latency.uncosted, trial.build.latency.ms

    def _beats(self, trial: Trial, rival: Trial) -> bool:
        latency = rival.build.latency
        to_beat_ms = latency.call_ms + WORTHWHILE * (latency.ms - latency.call_ms)
        return self._rank(trial) < (self.excess(rival), latency.uncosted, to_beat_ms)


def _hidden_work(build: Build, rival: Build) -> str | None:
    """Work that the compiler does not count, and whose cost is only our guess."""
    host_ms, rival_host_ms = (sum(x.cost_ms for x in each.fallback) for each in (build, rival))
    if len(build.fallback) > len(rival.fallback) or host_ms * WORTHWHILE > rival_host_ms:
        return "it moves work to the host"
    if build.latency.uncosted > rival.latency.uncosted:
        return "it adds kernels that the compiler has no cost for"
    return None
