"""Finding the cheapest precision that meets the accuracy budget, in a few tries.

Predicted noise orders the levels and says which to try. The bound on each one's drop, and not the
luck of the validation set, says whether it will do.
"""

from collections.abc import Sequence

import numpy as np

# Of the budget, by the tries that would be left: with several in hand, a cheap level goes first.
AIMS = (0, 0.3, 0.6, 0.9, 1.2)
AIM_BETWEEN = 0.9  # of the budget, once a level on each side of it is known
LEAST_STRIDE = 0.2  # of the way between those two, so that a misleading one costs few tries
LEAST_POWER = 0.5  # a drop grows like the noise, or more slowly: like the errors' size


class Bisection:
    """Levels go by their index in `noises`, which falls. Tell it of one before it proposes any."""

    def __init__(self, noises: Sequence[float], max_drop: float, tries: int) -> None:
        self._noises, self._max_drop, self._left = np.array(noises), max_drop, tries
        self._drops: dict[int, float] = {}
        self._bounds: dict[int, float] = {}

    @property
    def passed(self) -> int:
        """The noisiest level that is known to meet the budget, or else one past the last."""
        within = (level for level, drop in self._drops.items() if drop <= self._max_drop)
        return min(within, default=len(self._noises))

    def tell(self, level: int, measured: float, bound: float) -> None:
        """Takes the drop on the validation set, and the bound on that for fresh samples."""
        self._drops[level], self._bounds[level] = max(measured, bound), bound

    def propose(self) -> int | None:
        noises, bounds, budget, passed = self._noises, self._bounds, self._max_drop, self.passed
        failed = max((level for level in bounds if level < passed), default=-1)
        if passed - failed < 2 or not self._left:
            return None
        unlucky = failed >= 0 and bounds[failed] <= budget
        if unlucky and (passed < len(noises) or self._left > 1):
            aim = noises[failed]  # the next level is as good, and draws its luck afresh
        elif passed == len(noises):
            share = (
                AIMS[min(self._left, len(AIMS)) - 1] * budget / max(bounds[failed], budget, 1e-9)
            )
            # Past the size of the signal, more noise loses no more.
            aim = min(noises[failed], 1) * share ** (1 / self._power(failed))
        elif failed < 0:
            aim = noises[passed] * max(budget / max(bounds[passed], budget / 8, 1e-9), 2)
        else:
            aim = self._between(failed, passed)
        self._left -= 1
        return int(np.clip(np.sum(noises > aim), failed + 1, passed - 1))

    def _power(self, failed: int) -> float:
        """Of the noise, by which the bound has fallen between the last two levels that failed."""
        before = max((level for level in self._bounds if level < failed), default=failed)
        noises, bounds = self._noises[[before, failed]], [self._bounds[x] for x in (before, failed)]
        if not 1 > noises[0] > noises[1] > 0 or min(bounds) <= 0:
            return 1
        power = np.log(bounds[0] / bounds[1]) / np.log(noises[0] / noises[1])
        return float(np.clip(power, LEAST_POWER, 1))

    def _between(self, failed: int, passed: int) -> float:
        """The noise at which a power law through both levels' bounds comes near the budget."""
        budget = max(self._max_drop, 1e-9)
        over, under = self._bounds[failed] / budget, max(self._bounds[passed] / budget, 1 / 8)
        way = np.log(over / AIM_BETWEEN) / np.log(over / under) if over > under else 0.5
        way = np.clip(way, LEAST_STRIDE, 1 - LEAST_STRIDE)
        return float(min(self._noises[failed], 1) ** (1 - way) * self._noises[passed] ** way)
