"""One target's levels of pruning. The cost model prices each cut, and the compiler each kind."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import count
from math import inf, log

from camshaft.compress.order import Level, block_of, find_cuts, levels, modelled_ms, pareto
from camshaft.compress.resolution import periods, shrunk
from camshaft.compress.student import Cut, cut_down
from camshaft.flow.compress import in_words, measured_noise, pruned, survey
from camshaft.flow.explore.builds import Builds
from camshaft.flow.ledger import Checked
from camshaft.flow.simplify import lowered
from camshaft.ir.attention import decompose_attention
from camshaft.passes import simplify
from camshaft.search.config import WrongResultError

LOG = logging.getLogger("camshaft.search")
# Shares of the modelled time.
WORTH_PRUNING = 0.97
TYPICAL = 2 / 3  # the level at which the compiler is asked
LEAST_PRICED = 0.02  # a kind that saves less is taken at the model's word
LEAST_WORTH = 0.1  # of what the model says, where one timing or one draft may hide a gain
TYPICAL_NOISE = 0.01  # of the level whose score says what noise costs
HOPELESS = 3  # times the accuracy budget


class Cuts:
    """Nothing is run until it is asked. Drafts have the configuration of the best whole build."""

    def __init__(self, whole: Builds) -> None:
        self._whole, self._context = whole, whole.context
        self._config = whole.front.best.trial.config
        self._block = block_of(whole.context.backend.target)
        self._model_ms, self._draft_ms = cache(self._modelled_ms), cache(self._drafted_ms)
        self._score, self._tried = cache(self._scored), count(1)

    @cached_property
    def levels(self) -> list[Level]:
        """From the mildest that is worth a build. Their times are shares of the whole model's."""
        found = [replace(x, ms=x.ms / (self._ordered[0].ms or 1)) for x in self._ordered]
        if resolutions := self._resolutions():
            power = self._compiled_power()
            found = pareto(
                Level(x.cuts, x.ms**power * y.ms, x.noise + y.noise, y.period)
                for x in found
                for y in (found[0], *resolutions)
            )
        return [x for x in found if x.ms < WORTH_PRUNING]

    @cached_property
    def noise_per_point(self) -> float:
        """Of the bound on the drop, before any distilling."""
        if not self._typical.cuts:
            return TYPICAL_NOISE
        return (self._typical.noise or TYPICAL_NOISE) / max(*self.score(self._typical), 1e-3)

    def pruned(self, level: Level, distilled: int) -> Checked:
        return pruned(self._context.model, level.cuts, level.period, self._block, distilled)

    def score(self, level: Level, distilled: int = 0) -> tuple[float, float]:
        """The drop and its bound, in float."""
        return self._score(Level(level.cuts, 0, 0, level.period), distilled)

    def draft_ms(self, level: Level) -> float:
        """What the compiler says that a level would leave, before any refitting."""
        return self._draft_ms(level.cuts, level.period)

    @cached_property
    def _ordered(self) -> list[Level]:
        """At the whole resolution, from the level that has no cuts."""
        context, whole_ms = self._context, self._model_ms(())
        cuts = find_cuts(survey(context.model), context.backend.target, context.job.progress.track)
        with context.job.progress.doing("Ordering the cuts"):
            for typical in levels(cuts, self._model_ms, {}):
                if typical.ms < TYPICAL * whole_ms:
                    break
            worth = {kind: self._worth(typical, kind) for kind in sorted({x.kind for x in cuts})}
            return list(levels(cuts, self._model_ms, worth, self._measure))

    @property
    def _typical(self) -> Level:
        return next((x for x in self._ordered if x.noise > TYPICAL_NOISE), self._ordered[-1])

    def _resolutions(self) -> list[Level]:
        """Each is scored, and given the noise of cuts that score alike.

        Its own would mislead: much of it is only what a shift of the image would also change.
        """
        found, whole_ms = [], self._draft_ms((), None)
        most_drop = inf if self._context.job.recipe.max_latency else HOPELESS * self._whole.max_drop
        for period in periods(survey(self._context.model).graph) if 0 < whole_ms < inf else ():
            level = Level((), self._draft_ms((), period) / whole_ms, period=period)
            if level.ms < WORTH_PRUNING:
                if (bound := max(*self.score(level), 0)) > most_drop:
                    break
                found.append(replace(level, noise=bound * self.noise_per_point))
        return found

    def _compiled_power(self) -> float:
        """The power of a level's share of the modelled time that is its share of the compiled."""
        modelled = self._typical.ms / self._ordered[0].ms
        if modelled > 1 - LEAST_PRICED:
            return 1
        compiled = self.draft_ms(self._typical) / self._draft_ms((), None)
        return max(log(compiled) / log(modelled), LEAST_WORTH) if compiled else 1

    def _worth(self, level: Level, kind: str) -> float:
        """The share of the time that the compiler saves by one kind, over that of the model."""
        cuts = tuple(cut for cut in level.cuts if cut.kind == kind)
        modelled = 1 - self._model_ms(cuts) / self._model_ms(()) if cuts else 0
        if modelled < LEAST_PRICED or not 0 < self._draft_ms((), None) < inf:
            return 1
        compiled = 1 - self._draft_ms(cuts, None) / self._draft_ms((), None)
        return max(compiled / modelled, LEAST_WORTH if self._context.backend.timed else 0)

    def _measure(self, cut: Cut) -> float:
        with self._context.job.progress.doing(f"Measuring cut {next(self._tried)}"):
            return measured_noise(self._context.model, cut)

    def _scored(self, level: Level, distilled: int) -> tuple[float, float]:
        found = self._context.evaluate(self.pruned(level, distilled).graph)
        text = "prune: %s; distilled on %d; loses %.2f points, and at most %.2f"
        LOG.info(text, in_words(level.cuts, level.period), distilled, found.drop, found.bound)
        return found.drop, found.aim

    def _modelled_ms(self, cuts: tuple[Cut, ...]) -> float:
        return modelled_ms(survey(self._context.model).graph, cuts, self._context.backend.target)

    def _drafted_ms(self, cuts: tuple[Cut, ...], period: int | None) -> float:
        context, whole = self._context, self._whole
        left = cut_down(survey(context.model).graph, cuts).graph
        left = simplify(shrunk(left, period, self._block) if period else left)
        source = Checked(decompose_attention(lowered(context.model, context.backend, left)), ())
        scout, trial = Builds(context, source, whole.max_drop), None
        with suppress(WrongResultError):
            trial = scout.compile(scout.drafted_as(self._config), self._config, "prune")
        whole.tuner.compiled |= scout.tuner.compiled
        hides_work = not trial or trial.hidden_work(whole.front.best.trial)
        return trial.own_ms if trial and not hides_work else inf
