"""The search among levels of pruning. It starts from the finished search of the whole model."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from math import inf
from pathlib import Path
from typing import TypeAlias

from camshaft.compress.order import Level
from camshaft.flow.compress import pruned
from camshaft.flow.explore.builds import Builds
from camshaft.flow.explore.cuts import Cuts
from camshaft.flow.front import Entry
from camshaft.flow.ledger import Checked
from camshaft.flow.quantized import Quantized
from camshaft.flow.simplify import legalize_for
from camshaft.flow.tuning import distilling_steps, fine_tuned
from camshaft.search.bisection import Bisection
from camshaft.search.config import WrongResultError

RESERVE = (0.1, 0.5)  # the least and the most of the accuracy budget that is left for quantizing
LEAST_TRIES = 3
MILDER = 0.5  # of the budget, for a second level where the first does not survive quantizing
BOLDER = 2.5  # times the noise, for a level that is distilled
MARGIN, LATE_TRIES = 0.98, 3  # of the latency budget; and the levels that are built to meet it

SearchFrom: TypeAlias = Callable[[Checked, Callable[[Builds], None]], Quantized]
"""Searches from another source, hands over its builds, and gives the first of them."""


class Pruning:
    """The whole model's builds stay apart from the pruned ones, so its own search is unchanged."""

    def __init__(self, whole: Builds, search_from: SearchFrom) -> None:
        self._whole, self._search_from = whole, search_from
        self._context, self._recipe = whole.context, whole.context.job.recipe
        self._most_drop = inf  # of a pruned build, once the artifact of one has disappointed
        self._scores: dict[Level, tuple[float, float]] = {}  # in float: the drop and its bound
        self._entries: list[Entry] = []
        self._cuts, self._distilled = Cuts(whole), False

    def explore(self, checkpoint: Path) -> None:
        """Enters pruned builds, unless the budgets leave nothing to gain or to judge them by."""
        whole, level = self._whole, None
        if self._recipe.max_latency:
            accurate = [x for x in whole.front.entries if x.bound <= whole.max_drop]
            fastest = min(accurate or whole.front.entries, key=lambda x: x.trial.own_ms)
            level = self._fit_in_time(fastest) if whole.is_late(fastest) else None
        elif self._most_drop > -inf and not self._context.evaluator.doubts:
            level = self._spend_accuracy()
        if level and not self._distilled:
            self._distilled = True
            self._distil(level, checkpoint)

    @property
    def builds(self) -> Builds:
        """The whole model's and the pruned ones, in one front."""
        joint = copy(self._whole)
        joint.front = self._whole.front.emptied()
        allowed = (entry for entry in self._entries if entry.bound <= self._most_drop)
        for entry in (*self._whole.front.entered, *allowed):
            joint.front.add(entry)
        return joint

    @property
    def best(self) -> Entry:
        """The fastest within the budgets or, with a latency budget, the most accurate that fits."""
        front = self.builds.front
        return (self._recipe.max_latency and front.most_accurate) or front.best

    def back_off(self, share: float) -> None:
        """Allows pruned builds only that share of the accuracy budget; the second time, none."""
        self._most_drop = share * self._whole.max_drop if self._most_drop == inf else -inf

    def _spend_accuracy(self) -> Level | None:
        """Builds the boldest level that is accurate enough. Gives one to distil."""
        budget = min(self._whole.max_drop, self._most_drop)
        least_drop = min(entry.drop for entry in self._whole.front.entries)
        budget -= min(max(least_drop, RESERVE[0] * budget), RESERVE[1] * budget)
        noise = 0.0
        for share in (1, MILDER):
            if not (level := self._boldest(share * budget)) or level.noise == noise:
                break
            noise = level.noise
            if self._whole.is_accurate(self._search(level)):
                break
        bolder = [x for x in self._cuts.levels if x.noise > noise]
        within = [x for x in bolder if x.noise <= BOLDER * noise]
        return within[-1] if within else next(iter(bolder), None)

    def _boldest(self, max_drop: float) -> Level | None:
        """Refits and scores levels in float, which is far quicker than building them."""
        if not (falling := self._cuts.levels[::-1]):
            return None
        tries = max(self._context.model.effort.precisions + 1, LEAST_TRIES)
        strategy = Bisection([x.noise + 1e-12 for x in falling], max_drop, tries)
        known = [index for index, level in enumerate(falling) if level in self._scores]
        for index in known or [len(falling) // 2]:
            strategy.tell(index, *self._score(falling[index]))
        while (proposed := strategy.propose()) is not None:
            strategy.tell(proposed, *self._score(falling[proposed]))
        return falling[strategy.passed] if strategy.passed < len(falling) else None

    def _score(self, level: Level) -> tuple[float, float]:
        if level not in self._scores:
            evaluation = self._context.evaluate(pruned(self._context.model, level.cuts).graph)
            self._scores[level] = evaluation.drop, evaluation.aim
        return self._scores[level]

    def _fit_in_time(self, late: Entry) -> Level | None:
        """Builds the mildest level that is in time, or else the fastest, and gives it."""
        levels, draft_ms = self._cuts.levels, self._cuts.draft_ms
        limit_ms = (self._recipe.max_latency or inf) - late.trial.build.latency.call_ms
        level, first = Level((), 0), 0
        for _ in range(LATE_TRIES):
            if first == len(levels) or not late.trial.own_ms:
                break
            # A level's draft is taken to gain over another's what its build will.
            most_ms = draft_ms(level.cuts) * MARGIN * limit_ms / late.trial.own_ms
            index = bisect_left(
                levels, -most_ms, first, len(levels) - 1, key=lambda x: -draft_ms(x.cuts)
            )
            before, level, first = len(self._entries), levels[index], index + 1
            self._search(level)
            late = min(self._entries[before:], key=lambda x: x.trial.own_ms, default=late)
            if not self._whole.is_late(late):
                break
        return level if level.cuts else None

    def _search(self, level: Level) -> Quantized:
        return self._search_from(self._source(level), self._take)

    def _distil(self, level: Level, checkpoint: Path) -> None:
        """Trains a level's first build against the source model, in the best configuration."""
        if not (steps := distilling_steps(self._context)):
            return
        context, trial = self._context.with_recipe(fine_tune=steps), self.best.trial
        builds = Builds(context, self._source(level), self._whole.max_drop)
        with suppress(WrongResultError):
            builds.enter(fine_tuned(context, builds.quantize(trial), checkpoint), trial, "distil")
        self._take(builds)

    def _take(self, builds: Builds) -> None:
        self._entries += builds.front.entered
        self._whole.tuner.compiled |= builds.tuner.compiled

    def _source(self, level: Level) -> Checked:
        model = self._context.model
        return legalize_for(model, self._context.backend, pruned(model, level.cuts))
