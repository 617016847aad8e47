"""The search among levels of pruning. It starts from the finished search of the whole model."""

import logging
from bisect import bisect_left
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
LEAST_TRIES, DISTILLED_TRIES = 3, 3  # levels
NEAR_DROP, NEAR_MS = 0.75, 0.97  # of its budget, or of a bolder level's time: no better is sought
MILDER = 0.5  # of the budget, for a second level where the first does not survive quantizing
RECOVERED = 3  # the factor by which distilling is first taken to lessen a drop
AIM = 0.9  # of the budget, once that factor has been measured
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
        self._distilled_drops: dict[Level, float] = {}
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
            find = self._boldest_distilled if self._distilled else self._boldest
            if not (level := find(share * budget)) or level == last:
                break
            if self._whole.is_accurate(self._search(last := level)):
                break

    def _boldest_distilled(self, max_drop: float) -> Level | None:
        """Distilling is slow, so it goes by refitted levels, and by what it last won back."""
        allowed, drops = RECOVERED * max_drop, self._distilled_drops
        for _ in range(DISTILLED_TRIES):
            if not (level := self._boldest(allowed)):
                break
            if level not in drops:
                drops[level] = self._context.evaluate(self._trained(level).graph).bound
                LOG.info("prune: distilled, they lose at most %.2f", drops[level])
            if NEAR_DROP * max_drop < drops[level] <= max_drop:
                break
            allowed = max(self._scores[level]) * AIM * max_drop / max(drops[level], max_drop / 3)
        within = (level for level, drop in drops.items() if drop <= max_drop)
        return min(within, key=lambda x: x.ms, default=None)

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
            if self._is_near(falling, strategy.passed, max_drop):
                break
            strategy.tell(proposed, *self._score(falling[proposed]))
        return falling[strategy.passed] if strategy.passed < len(falling) else None

    def _is_near(self, falling: list[Level], passed: int, max_drop: float) -> bool:
        """Whether a further level could gain too little for its refitting."""
        if passed == len(falling) or self._context.model.effort.exhaustive:
            return False
        level, bolder = falling[passed], falling[:passed]
        failed_ms = max((x.ms for x in bolder if x in self._scores), default=0)
        return max(self._scores[level]) > NEAR_DROP * max_drop or failed_ms > NEAR_MS * level.ms

    def _score(self, level: Level) -> tuple[float, float]:
        if level not in self._scores:
            evaluation = self._context.evaluate(pruned(self._context.model, level.cuts, 0).graph)
            self._scores[level] = evaluation.drop, evaluation.aim
            found = len(level.cuts), level.ms, level.noise, evaluation.bound
            LOG.info("prune: %d cuts leave %.3g ms; noise %.2g; they lose at most %.2f", *found)
        return self._scores[level]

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
        source = legalize_for(self._context.model, self._context.backend, self._trained(level))
        return self._search_from(source, self._take)

    def _trained(self, level: Level) -> Checked:
        """With no samples to distil on, it is the very graph that was scored."""
        return pruned(self._context.model, level.cuts, self._distilled)

    def _take(self, builds: Builds) -> None:
        self._entries += builds.front.entered
        self._whole.tuner.compiled |= builds.tuner.compiled
