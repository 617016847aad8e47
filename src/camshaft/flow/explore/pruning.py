"""The search among levels of pruning. It starts from the finished search of the whole model."""

import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from copy import copy
from math import inf
from typing import TypeAlias

from camshaft.compress.order import Level
from camshaft.flow.compress import distilling_samples, pruned
from camshaft.flow.explore.builds import Builds
from camshaft.flow.explore.cuts import Cuts
from camshaft.flow.front import Entry
from camshaft.flow.ledger import Checked
from camshaft.flow.quantized import Quantized
from camshaft.flow.simplify import legalize_for
from camshaft.search.bisection import Bisection

LOG = logging.getLogger("camshaft.search")
RESERVE = (0.1, 0.5)  # the least and the most of the accuracy budget that is left for quantizing
LEAST_TRIES, DISTILLED_TRIES = 3, 4  # levels
NEAR_DROP, NEAR_MS = 0.75, 0.97  # of its budget, or of a bolder level's time: no better is sought
MILDER = 0.5  # of the budget, for a second level where the first does not survive quantizing
RECOVERED = 2.5  # the factor by which distilling is taken to lessen a drop
MARGIN, LATE_TRIES = 0.98, 3  # of the latency budget; and the levels that are built to meet it

SearchFrom: TypeAlias = Callable[[Checked, Callable[[Builds], None]], Quantized]
"""Searches from another source, hands over its builds, and gives the first of them."""


class Pruning:
    """The whole model's builds stay apart from the pruned ones, so its own search is unchanged."""

    def __init__(self, whole: Builds, search_from: SearchFrom) -> None:
        self._whole, self._search_from = whole, search_from
        self._context, self._recipe = whole.context, whole.context.job.recipe
        self._most_drop = inf  # of a pruned build, once the artifact of one has disappointed
        # In float, by the samples distilled on: the drop and its bound.
        self._scores: defaultdict[int, dict[Level, tuple[float, float]]] = defaultdict(dict)
        self._entries: list[Entry] = []
        self._cuts, self._distilled = Cuts(whole), distilling_samples(whole.context.model)

    def explore(self) -> None:
        """Enters pruned builds, unless the budgets leave nothing to gain or to judge them by."""
        whole = self._whole
        if self._recipe.max_latency:
            accurate = [x for x in whole.front.entries if x.bound <= whole.max_drop]
            fastest = min(accurate or whole.front.entries, key=lambda x: x.trial.own_ms)
            if whole.is_late(fastest):
                self._fit_in_time(fastest)
        elif self._most_drop > -inf and not self._context.evaluator.doubts:
            self._spend_accuracy()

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

    def _spend_accuracy(self) -> None:
        """Builds the boldest level that is accurate enough."""
        budget = min(self._whole.max_drop, self._most_drop)
        least_drop = min(entry.drop for entry in self._whole.front.entries)
        budget -= min(max(least_drop, RESERVE[0] * budget), RESERVE[1] * budget)
        last = None
        for share in (1, MILDER):
            if not (level := self._boldest(share * budget)) or level == last:
                break
            if self._whole.is_accurate(self._search(last := level)):
                break

    def _boldest(self, max_drop: float) -> Level | None:
        """Scores levels in float, which is far quicker than building them."""
        if not (levels := self._cuts.levels):
            return None
        tries = max(self._context.model.effort.precisions + 1, LEAST_TRIES)
        middle = levels[(len(levels) - 1) // 2]
        if not self._distilled:
            return self._bisect(0, max_drop, middle, tries)
        # Distilling is slower again, so levels that are only refitted say where it should start.
        start = self._bisect(0, RECOVERED * max_drop, middle, tries)
        return start and self._bisect(self._distilled, max_drop, start, DISTILLED_TRIES)

    def _bisect(self, distilled: int, max_drop: float, start: Level, tries: int) -> Level | None:
        falling, scores = self._cuts.levels[::-1], self._scores[distilled]
        strategy = Bisection([x.noise + 1e-12 for x in falling], max_drop, tries)
        for level in [*scores] or [start]:
            strategy.tell(falling.index(level), *self._score(level, distilled))

        def is_near() -> bool:
            """Whether a further level could gain too little for its fitting."""
            if strategy.passed == len(falling) or self._context.model.effort.exhaustive:
                return False
            level, bolder = falling[strategy.passed], falling[: strategy.passed]
            failed_ms = max((x.ms for x in bolder if x in scores), default=0)
            return max(scores[level]) > NEAR_DROP * max_drop or failed_ms > NEAR_MS * level.ms

        while not is_near() and (proposed := strategy.propose()) is not None:
            strategy.tell(proposed, *self._score(falling[proposed], distilled))
        return falling[strategy.passed] if strategy.passed < len(falling) else None

    def _score(self, level: Level, distilled: int) -> tuple[float, float]:
        if level not in (scores := self._scores[distilled]):
            found = self._context.evaluate(pruned(self._context.model, level.cuts, distilled).graph)
            scores[level] = found.drop, found.aim
            text = "prune: %d cuts, for %.3g ms and noise of %.2g, distilled on %d, lose up to %.2f"
            LOG.info(text, len(level.cuts), level.ms, level.noise, distilled, found.bound)
        return scores[level]

    def _fit_in_time(self, late: Entry) -> None:
        """Builds the mildest level that is in time, or else the fastest."""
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

    def _search(self, level: Level) -> Quantized:
        model = self._context.model
        left = pruned(model, level.cuts, self._distilled)
        return self._search_from(legalize_for(model, self._context.backend, left), self._take)

    def _take(self, builds: Builds) -> None:
        self._entries += builds.front.entered
        self._whole.tuner.compiled |= builds.tuner.compiled
