"""One target's levels of pruning. The cost model prices each cut, and the compiler each kind."""

from contextlib import suppress
from functools import cache, cached_property
from math import inf

from camshaft.compress.order import Level, find_cuts, levels, modelled_ms
from camshaft.compress.student import Cut, cut_down
from camshaft.flow.compress import survey
from camshaft.flow.explore.builds import Builds
from camshaft.flow.ledger import Checked
from camshaft.flow.simplify import lowered
from camshaft.ir.attention import decompose_attention
from camshaft.passes import simplify
from camshaft.search.config import WrongResultError

# Shares of the modelled time.
WORTH_PRUNING = 0.97
TYPICAL = 2 / 3  # the level at which the compiler is asked
LEAST_PRICED = 0.02  # a kind that saves less is taken at the model's word
LEAST_TIMED_WORTH = 0.1  # of what the model says, as a timing's noise may hide a gain


class Cuts:
    """Nothing is run until it is asked. Drafts have the configuration of the best whole build."""

    def __init__(self, whole: Builds) -> None:
        self._whole, self._context, self._config = (
            whole,
            whole.context,
            whole.front.best.trial.config,
        )
        self._model_ms, self.draft_ms = cache(self._modelled_ms), cache(self._drafted_ms)

    @cached_property
    def levels(self) -> list[Level]:
        """From the mildest that is worth a build."""
        context, whole_ms = self._context, self._model_ms(())
        cuts = find_cuts(survey(context.model), context.backend.target, context.job.progress.track)
        with context.job.progress.doing("Ordering the cuts"):
            for typical in levels(cuts, self._model_ms, {}):
                if typical.ms < TYPICAL * whole_ms:
                    break
            worth = {kind: self._worth(typical, kind) for kind in sorted({x.kind for x in cuts})}
            return [
                x for x in levels(cuts, self._model_ms, worth) if x.ms < WORTH_PRUNING * whole_ms
            ]

    def _worth(self, level: Level, kind: str) -> float:
        """The share of the time that the compiler saves by one kind, over that of the model."""
        cuts = tuple(cut for cut in level.cuts if cut.kind == kind)
        modelled = 1 - self._model_ms(cuts) / self._model_ms(()) if cuts else 0
        if modelled < LEAST_PRICED or not 0 < self.draft_ms(()) < inf:
            return 1
        compiled = 1 - self.draft_ms(cuts) / self.draft_ms(())
        return max(compiled / modelled, LEAST_TIMED_WORTH if self._context.backend.timed else 0)

    def _modelled_ms(self, cuts: tuple[Cut, ...]) -> float:
        return modelled_ms(survey(self._context.model).graph, cuts, self._context.backend.target)

    def _drafted_ms(self, cuts: tuple[Cut, ...]) -> float:
        """Asks the compiler what some cuts would leave, before any refitting."""
        context, whole = self._context, self._whole
        left = simplify(cut_down(survey(context.model).graph, cuts).graph)
        source = Checked(decompose_attention(lowered(context.model, context.backend, left)), ())
        scout, trial = Builds(context, source, whole.max_drop), None
        with suppress(WrongResultError):
            trial = scout.compile(scout.drafted_as(self._config), self._config, "prune")
        whole.tuner.compiled |= scout.tuner.compiled
        hides_work = not trial or trial.hidden_work(whole.front.best.trial)
        return trial.own_ms if trial and not hides_work else inf
