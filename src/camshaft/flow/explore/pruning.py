"""The search among levels of pruning. It starts from the finished search of the whole model."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from copy import copy
from functools import cache
from math import inf
from typing import TypeAlias

from camshaft.compress.order import Level
from camshaft.flow.compress import distilling_samples
from camshaft.flow.explore.builds import Builds
from camshaft.flow.explore.cuts import Cuts
from camshaft.flow.front import Entry
from camshaft.flow.ledger import Checked
from camshaft.flow.quantized import Quantized
from camshaft.flow.simplify import legalize_for
from camshaft.search.bisection import Bisection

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
        self._scored: defaultdict[int, list[Level]] = defaultdict(list)  # by the samples distilled
        self._entries: list[Entry] = []
        self._cuts, self._distilled = Cuts(whole), distilling_samples(whole.context.model)
        self._hopeful = cache(self._find_hopeful)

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
        allowed, best = min(self._whole.max_drop, self._most_drop), self._whole.front.best
        least_drop = min(entry.drop for entry in self._whole.front.entries)
        budget = allowed - min(max(least_drop, RESERVE[0] * allowed), RESERVE[1] * allowed)
        if not (hopeful := self._hopeful(budget)):
            return
        if best.bound <= allowed and self._cuts.draft_ms(hopeful) > best.trial.own_ms:
            # Narrower weights buy more time for the budget, so pruning gets what they leave.
            budget = min(budget, allowed - best.bound)
            if budget < RESERVE[0] * allowed:
                return
        last = None
        for share in (1, MILDER):
            if not (level := self._boldest(share * budget)) or level == last:
                break
            if self._whole.is_accurate(self._search(last := level)):
                break

    def _boldest(self, max_drop: float) -> Level | None:
        """Scores levels in float, which is far quicker than building them."""
        start = self._hopeful(max_drop)
        if not (start and self._distilled):
            return start
        return self._bisect(self._distilled, max_drop, start, DISTILLED_TRIES)

    def _find_hopeful(self, max_drop: float) -> Level | None:
        """Distilling is slower again, so levels that are only refitted say where it may end."""
        if not (levels := self._cuts.levels):
            return None
        max_drop *= RECOVERED if self._distilled else 1
        most_noise = max_drop * self._cuts.noise_per_point
        start = next((x for x in reversed(levels) if x.noise <= most_noise), levels[0])
        tries = max(self._context.model.effort.precisions + 1, LEAST_TRIES)
        return self._bisect(0, max_drop, start, tries)

    def _bisect(self, distilled: int, max_drop: float, start: Level, tries: int) -> Level | None:
        falling, scored = self._cuts.levels[::-1], self._scored[distilled]
        strategy = Bisection([x.noise + 1e-12 for x in falling], max_drop, tries)
        if not scored:
            scored.append(start)
        for level in scored:
            strategy.tell(falling.index(level), *self._cuts.score(level, distilled))

        def is_near() -> bool:
            """Whether a further level could gain too little for its fitting."""
            if strategy.passed == len(falling) or self._context.model.effort.exhaustive:
                return False
            level, bolder = falling[strategy.passed], falling[: strategy.passed]
            failed_ms = max((x.ms for x in bolder if x in scored), default=0)
            lost = max(self._cuts.score(level, distilled))
            return lost > NEAR_DROP * max_drop or failed_ms > NEAR_MS * level.ms

        while not is_near() and (proposed := strategy.propose()) is not None:
            scored.append(falling[proposed])
            strategy.tell(proposed, *self._cuts.score(falling[proposed], distilled))
        return falling[strategy.passed] if strategy.passed < len(falling) else None

    def _fit_in_time(self, late: Entry) -> None:
        """Builds the mildest level that is in time, or else the fastest."""
        levels, draft_ms = self._cuts.levels, self._cuts.draft_ms
        limit_ms = (self._recipe.max_latency or inf) - late.trial.build.latency.call_ms
        level, first = Level((), 1), 0
        for _ in range(LATE_TRIES):
            if first == len(levels) or not late.trial.own_ms:
                break
            # A level's draft is taken to gain over another's what its build will.
            most_ms = draft_ms(level) * MARGIN * limit_ms / late.trial.own_ms
            index = bisect_left(
                levels, -most_ms, first, len(levels) - 1, key=lambda x: -draft_ms(x)
            )
            before, level, first = len(self._entries), levels[index], index + 1
            self._search(level)
            late = min(self._entries[before:], key=lambda x: x.trial.own_ms, default=late)
            if not self._whole.is_late(late):
                break

    def _search(self, level: Level) -> Quantized:
        model, left = self._context.model, self._cuts.pruned(level, self._distilled)
        return self._search_from(legalize_for(model, self._context.backend, left), self._take)

    def _take(self, builds: Builds) -> None:
        self._entries += builds.front.entered
        self._whole.tuner.compiled |= builds.tuner.compiled
