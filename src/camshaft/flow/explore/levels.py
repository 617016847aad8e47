"""`auto`'s search among precision levels, for the fastest that meets the accuracy budget."""

from typing import NamedTuple

from camshaft.flow import mixing
from camshaft.flow.explore.builds import Builds
from camshaft.flow.front import Entry
from camshaft.flow.quantized import Quantized
from camshaft.quantize.precision import PrecisionLevel
from camshaft.report.tables import precision_in_words
from camshaft.search.bisection import Bisection

WORTH_FITTING = 0.96  # of the latency, less its call


class _Tried(NamedTuple):
    entry: Entry | None  # None if the compiler did not take it
    drop: float
    bound: float


class Levels:
    """It remembers the levels that it fitted, for a search that goes on with a smaller budget."""

    def __init__(self, builds: Builds) -> None:
        self._builds, self._context = builds, builds.context
        self._tried: dict[float, _Tried] = {}  # by the level's predicted noise

    def try_around(self, first: Entry) -> None:
        """Enters wider builds if the first misses the accuracy budget, and else narrower ones."""
        builds, context, planned = self._builds, self._context, first.quantized.planned
        assert planned
        if first.bound > builds.max_drop:
            levels = mixing.wider(context, planned)
            self._bisect(first, levels, 0, first.trial.own_ms)
            if levels[-1].noise in self._tried and not builds.any_accurate:
                levels += mixing.finer(context, planned, levels[-1].plan)
                self._bisect(first, levels, 0, first.trial.own_ms)
        elif not context.evaluator.doubts:  # a budget that cannot be checked is not spent
            levels = mixing.narrower(context, planned)
            if len(levels) > 1:
                least_ms = builds.rough_ms(first.quantized, levels[0].plan, first.trial)
                self._bisect(first, levels, len(levels) - 1, least_ms)

    def _bisect(
        self, first: Entry, levels: list[PrecisionLevel], own: int, least_ms: float
    ) -> None:
        """Fits and scores levels while one could win. None is faster than `least_ms`."""
        max_drop, to_beat_ms = self._builds.max_drop, self._builds.to_beat_ms
        effort, best, share = self._context.model.effort, first, WORTH_FITTING
        known = [i for i, level in enumerate(levels) if level.noise in self._tried and i != own]
        strategy = Bisection([x.noise for x in levels], max_drop, effort.precisions)
        strategy.tell(own, *self._drops(first.quantized))
        while least_ms < to_beat_ms(best, share):
            fresh = not known
            if (index := strategy.propose() if fresh else known.pop(0)) is None:
                break
            entry, drop, bound = self._try(first, levels[index])
            strategy.tell(index, drop, bound)
            if entry and entry.bound > max_drop:
                least_ms = entry.trial.own_ms
            elif entry and (fresh or to_beat_ms(entry) < to_beat_ms(best)):
                best = entry
            if fresh and not effort.exhaustive:  # each further fit of a larger model must gain more
                share *= WORTH_FITTING

    def _try(self, first: Entry, level: PrecisionLevel) -> _Tried:
        if level.noise not in self._tried:
            result = mixing.mixed(self._context, first.quantized, level.plan)
            entry = self._builds.enter(result, first.trial, precision_in_words(result.precision))
            self._tried[level.noise] = _Tried(entry, *self._drops(result))
        return self._tried[level.noise]

    def _drops(self, result: Quantized) -> tuple[float, float]:
        evaluation = self._context.evaluate(result.graph)
        return evaluation.drop, evaluation.aim
