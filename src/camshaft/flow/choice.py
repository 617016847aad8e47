"""The build that a search chose, and the search's account of itself."""

from dataclasses import dataclass, replace

from camshaft.backends.framing import Framing
from camshaft.flow.front import Entry, Front, Overhead
from camshaft.flow.quantized import Quantized
from camshaft.flow.raced import Raced
from camshaft.results import Budget, BudgetName, Build, Point, Rejection, Searched
from camshaft.search.candidate import Candidate
from camshaft.search.trial import Trial
from camshaft.units import format_ms


@dataclass(frozen=True)
class Fold:
    """The chosen entry's trial once more, with the camera's pass in its graph."""

    framing: Framing
    trial: Trial


@dataclass(frozen=True)
class Choice:
    """The candidate's graph gives the quantized one's bits."""

    quantized: Quantized
    candidate: Candidate
    entry: Entry | None  # None if nothing was compiled ahead
    front: Front
    compiled: int
    rejections: tuple[Rejection, ...]
    interrupted: bool
    rewrites_barred: bool
    raced: Raced | None = None
    unpruned: Front | None = None  # the whole model's builds, where pruning was asked for
    fold: Fold | None = None

    @property
    def rewritten(self) -> bool:
        return bool(self.entry and self.entry.trial.config.rewrites)

    def overhead(self, shipped: Build) -> Overhead:
        """What its fold, its frame's other stages and its deployed program add to its entry."""
        if not self.entry:
            return {}
        own = self.entry.trial.build
        fold_ms = self.fold.trial.build.latency.ms - own.latency.ms if self.fold else 0
        return {
            "max_latency": fold_ms + sum(stage.ms for stage in shipped.latency.around),
            "sram": shipped.memory.sram_bytes - own.memory.sram_bytes,
        }

    def shipped(self, limits: dict[BudgetName, float], overhead: Overhead) -> "Choice":
        """With fronts in which every build has the chosen one's overhead."""
        unpruned = self.unpruned and self.unpruned.shipped(limits, overhead)
        return replace(self, front=self.front.shipped(limits, overhead), unpruned=unpruned)

    def record(self, *, met: bool, provable: bool) -> Searched | None:
        if not self.entry:
            return None
        trial = self.fold.trial if self.fold else self.entry.trial
        ours, plain = trial.build.latency, self.entry.trial.build.latency

        def whole(point: Point) -> Point:
            """Any build would pay what the chosen one does for its camera."""
            ms, cycles = point.ms + (ours.ms - plain.ms), point.cycles
            cycles = cycles and cycles + (ours.cycles or 0) - (plain.cycles or 0)
            return point.model_copy(update={"ms": ms, "cycles": cycles})

        return Searched(
            candidates=self.compiled,
            steps=trial.gains,
            front=tuple(map(whole, self.front.points(self.entry, met=met, provable=provable))),
            rejected=self.rejections,
            interrupted=self.interrupted,
            unpruned=self._unpruned_point(met=met, provable=provable),
        )

    def _unpruned_point(self, *, met: bool, provable: bool) -> Point | None:
        if not self.unpruned:
            return None
        chosen = self.unpruned.best is self.entry
        return self.unpruned.point(self.unpruned.best, chosen, met=met, provable=provable)

    def notes(self, missed: list[Budget]) -> list[str]:
        notes = []
        if self.interrupted:
            notes.append(
                "The search was interrupted, and this is its best so far. Run it again to go on."
            )
        if self.rewrites_barred:
            notes.append(
                "The compiler got the rewritten graph wrong, so this build has no rewrites."
            )
        if self.unpruned and self.quantized.pruned:
            whole = self.unpruned.best
            notes.append(
                f"This build is pruned. The best that is not takes "
                f"{format_ms(whole.trial.build.latency.ms)}, and loses {whole.drop:z.2f} points."
            )
        elif self.unpruned and not self.interrupted:
            notes.append("Nothing is pruned, as no pruned build served the budgets better.")
        if self.raced:  # the front knows only estimates of the latency
            missed = [budget for budget in missed if budget.name != "max_latency"]
        return notes + self.front.binding_constraints(missed)
