"""The search's stages: rewrites on drafts, precision, refinement, and then single precisions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isclose
from pathlib import Path

from camshaft.errors import InputError
from camshaft.flow.choice import Choice
from camshaft.flow.context import Context
from camshaft.flow.effort import effort_for
from camshaft.flow.explore import measuring, room, uniform
from camshaft.flow.explore.builds import Builds
from camshaft.flow.explore.levels import Levels
from camshaft.flow.explore.pruning import Pruning
from camshaft.flow.front import Entry, Overhead
from camshaft.flow.ledger import Checked
from camshaft.flow.quantized import Quantized, as_imported
from camshaft.flow.tuning import fine_tuned, undone
from camshaft.flow.usable import usable
from camshaft.passes.rewrites import Rewrite, everywhere
from camshaft.quantize.complete import left_in_float
from camshaft.search.candidate import Candidate
from camshaft.search.config import Config
from camshaft.search.trial import Trial

REFINING_SHARE = 4  # one candidate for the real graph, to this many for the drafts
AS_DRAFTED = 0.03
NARROWINGS = 3  # further searches at most, each for what a build's overhead left of the budgets


@dataclass(frozen=True)
class Goal:
    max_drop: float
    rewrite: bool = True  # without it, only precision and tiling are searched


class Search:
    """One search for one target. `run` is its entry, and `_explore` gives its stages in order."""

    def __init__(self, context: Context, source: Checked, goal: Goal) -> None:
        self._builds = Builds(context, source, goal.max_drop)
        self._levels = Levels(self._builds)
        self._recipe, self._rewrite = context.job.recipe, goal.rewrite
        self._candidates = context.model.effort.candidates if goal.rewrite else 0
        self._drafted: Trial | None = None
        self._pruning: Pruning | None = None
        self._whole, self._narrowings = context, NARROWINGS
        self._overhead: Overhead = {}

    @property
    def context(self) -> Context:
        """Its budgets are what is left for the inference."""
        return room.less(self._whole, self._overhead)

    def leave_room(self, choice: Choice, overhead: Overhead) -> bool:
        """Takes an overhead out of the budgets. Says whether the choice now misses one by that."""
        builds, entry = self._builds, choice.entry
        if not (entry and overhead) or choice.interrupted:
            return False
        in_time, used_bytes = not builds.is_late(entry), entry.trial.build.memory.sram_bytes
        for name, taken in overhead.items():
            self._overhead[name] = max(taken, self._overhead.get(name, 0))
        builds.narrow(self.context)
        room_bytes = builds.context.job.recipe.sram
        crowded = room_bytes is not None and room_bytes < used_bytes <= (builds.sram_bytes or 0)
        if not (self._narrowings and (crowded or (in_time and builds.is_late(entry)))):
            return False
        if crowded:
            builds.restart()
            self._levels = Levels(builds)
        self._narrowings, self._pruning = self._narrowings - 1, None
        return True

    def tighten(self, max_drop: float) -> None:
        """Lowers the accuracy budget. The next run goes on from the builds that are known."""
        self._builds.tighten(max_drop)

    def prune_less(self, share: float) -> None:
        """Leaves pruned builds that share of the accuracy budget in the next run."""
        assert self._pruning
        self._pruning.back_off(share)

    def run(self, checkpoint: Path) -> Choice:
        """Chooses a build. On Ctrl-C it is the best so far, if the effort allows for one."""
        builds, context, interrupted = self._builds, self._builds.context, False
        if not context.model.effort.precisions:
            rewrites = context.backend.rewrites if self._rewrite else ()
            found = self._with_room(lambda: self._at_once(rewrites))
        else:
            try:
                found = self._with_room(self._explore)
            except KeyboardInterrupt:
                found, interrupted = self._best_so_far(), True
        if self._recipe.prune and not interrupted:
            interrupted = self._prune(found)
        if self._pruning:
            builds, found = self._pruning.builds, self._pruning.best
        if self._recipe.pick and builds.front.entries and not interrupted:
            found = builds.front.numbered(self._recipe.pick)
        if self._recipe.fine_tune and not interrupted:
            found = _fine_tuned(builds, found, checkpoint)
        context.compilers.cancel()  # or a guess could disturb a later build's timing
        limit_ms = self._whole.job.recipe.max_latency if self._pruning else None
        if raced := measuring.fastest(builds, found, self._candidates, interrupted, limit_ms):
            found, interrupted = raced.chosen, raced.interrupted
        return replace(self._choice(builds, found), interrupted=interrupted, raced=raced)

    def _choice(self, builds: Builds, found: Entry | Quantized) -> Choice:
        (entry, result), context = _split(found), builds.context
        plain = Candidate(context.backend, result.graph, context.job.recipe.sram)
        return Choice(
            result,
            entry.trial.candidate if entry else plain,
            entry,
            builds.front,
            len(builds.tuner.compiled),
            tuple(builds.tuner.rejections.values()),
            interrupted=False,
            rewrites_barred=not self._rewrite,
            unpruned=self._builds.front if self._pruning else None,
        )

    def _with_room(self, search: Callable[[], Entry | Quantized]) -> Entry | Quantized:
        """Searches again for as long as the best build would miss a budget only once deployed."""
        while isinstance(found := search(), Entry):
            choice = self._choice(self._builds, found)
            if not self.leave_room(choice, room.overhead_of(self._whole, choice)):
                break
        return found

    def _explore(self) -> Entry | Quantized:
        """Gives a bare graph only if the compiler took none. Its last compile will say why."""
        front = self._builds.front
        self._climb_on_drafts()
        first = self._fill_front()
        if first.planned and self._recipe.precision == "auto":
            self._try_rivals(first)
        return front.best if front.entries else first

    def _prune(self, found: Entry | Quantized) -> bool:
        """Searches among pruned models too. Says whether Ctrl-C cut that short."""
        try:
            if isinstance(found, Entry) or self._builds.enter(found, None, "quantize"):
                self._pruning = self._pruning or Pruning(self._builds, self._search_from)
                self._pruning.explore()
        except KeyboardInterrupt:
            return True
        return False

    def _search_from(self, source: Checked, into: Callable[[Builds], None]) -> Quantized:
        """Searches a pruned model, and gives its first build. Even on Ctrl-C, `into` gets all."""
        context = self._builds.context
        other = Search(context, source, Goal(self._builds.max_drop, self._rewrite))
        try:
            if context.model.effort.precisions:
                other._climb_on_drafts(replace(self._builds.front.best.trial.config, tiling=None))
                return other._fill_front()
            entry, first = _split(other._at_once(context.backend.rewrites if self._rewrite else ()))
            if not entry:
                other._builds.enter(first, None, "quantize")
            return first
        finally:
            into(other._builds)

    def _climb_on_drafts(self, known: Config | None = None) -> None:
        builds = self._builds
        drafts = not builds.source.graph.quantized and self._recipe.precision != "fp16"
        if drafts and self._candidates and builds.context.backend.rewrites and not self._drafted:
            for best in builds.climb_on_drafts(self._candidates, known=known):
                self._drafted = best  # at once, for Ctrl-C

    def _fill_front(self) -> Quantized:
        """Fits and scores builds, and refines the best. Gives the first."""
        builds, front = self._builds, self._builds.front
        refining = self._candidates // (REFINING_SHARE if self._drafted else 1)
        first = self._try_precisions(self._drafted)
        if self._drafted and self._drafted.config.inexact:  # which may be what loses the accuracy
            if not builds.any_accurate:
                first = self._try_precisions(None)
            elif not builds.is_accurate(first):
                uniform.try_unrewritten(builds, self._drafted, refining)
        if builds.source.graph.quantized and not builds.any_accurate:
            self._try_wide_completion()
        if front.entries:
            settled = self._is_settled(front.best) and not builds.context.model.effort.exhaustive
            builds.refine(front.best, 0 if settled else refining)
        return first

    def _try_rivals(self, first: Quantized) -> None:
        """Runs the very search that a fixed precision would, for as long as it could win."""
        builds, context = self._builds, self._builds.context
        # Our own kernels are never faster at 16 bits, though the noise of a timing may say so.
        if context.evaluator.doubts or (context.backend.timed and builds.is_accurate(first)):
            return
        for start in uniform.rivals(builds, self._drafted):
            rival = Search(*start, Goal(builds.max_drop, self._rewrite))
            draft = rival._best_draft()
            if draft and uniform.could_win(builds, draft, AS_DRAFTED):
                with suppress(InputError):  # its values are too large for FP16
                    rival._fill_front()
            builds.adopt(rival._builds)

    def _best_draft(self) -> Trial | None:
        self._climb_on_drafts()
        if self._drafted:
            return self._drafted
        return [None, *self._builds.climb_on_drafts(self._candidates, floats=False)][-1]

    def _try_precisions(self, earlier: Trial | None) -> Quantized:
        """Enters the build at the precision that was asked for, then `auto`'s. Gives the first."""
        first = self._builds.quantize(earlier)
        entry = self._builds.enter(first, earlier, "quantize")
        if entry and first.planned and self._recipe.precision == "auto":
            self._levels.try_around(entry)
        return first

    def _try_wide_completion(self) -> None:
        """What a quantized model leaves in float is all that `auto` is free to widen."""
        context, source = self._builds.context, self._builds.source
        rules = context.backend.target.rules
        free = self._recipe.precision == "auto" and 16 in rules.activation_bits
        if free and context.job.calibrated and left_in_float(source.graph):
            self._builds.enter(as_imported(context, source, wide=True), None, "mix precisions")

    def _is_settled(self, entry: Entry) -> bool:
        """Whether it is in time and costs what its draft did, so that the same moves would win."""
        if not self._drafted or entry.uncosted or self._builds.is_late(entry):
            return False
        return isclose(entry.trial.own_ms, self._drafted.own_ms, rel_tol=AS_DRAFTED)

    def _at_once(self, rewrites: Sequence[Rewrite] = ()) -> Entry | Quantized:
        """Makes one build. It is compiled ahead only if it may be rewritten or tiled."""
        builds = self._builds
        result = usable(builds.context, builds.quantize(self._drafted))
        graph = result.graph
        usual = [x for x in rewrites if x.usual and x.apply(graph, everywhere) is not graph]
        ahead = usual or self._drafted or self._recipe.sram is not None or self._recipe.prune
        if not ahead or not (entry := builds.enter(result, self._drafted, "quantize")):
            return result
        if usual:
            builds.refine(entry, 0, usual)
        return builds.front.best

    def _best_so_far(self) -> Entry | Quantized:
        builds, context = self._builds, self._builds.context
        context.compilers.cancel()
        if builds.front.entries:
            return builds.front.best
        hurried = replace(context.model, effort=effort_for(context.job.source.graph, "quick"))
        builds.context = replace(context, model=hurried)
        with context.job.progress.doing("Interrupted: finishing the best so far"):
            return self._at_once()


def _fine_tuned(builds: Builds, found: Entry | Quantized, checkpoint: Path) -> Entry | Quantized:
    """Less noise on a few held-out samples does not always keep the budgets that were met."""
    entry, result = _split(found)
    tuned = fine_tuned(builds.context, result, checkpoint)
    trained = builds.enter(tuned, entry.trial, "fine-tune") if entry else tuned
    if trained and (not (missed := _missed(builds, trained)) or missed <= _missed(builds, found)):
        return trained
    result = undone(tuned, result)
    return replace(entry, quantized=result) if entry else result


def _missed(builds: Builds, found: Entry | Quantized) -> int:
    """How many budgets. Our own kernels' times differ by chance, and not by their weights."""
    entry, result = _split(found)
    late = entry and builds.is_late(entry) and not builds.context.backend.timed
    crowded = entry and entry.trial.excess_bytes
    return sum(map(bool, (not builds.is_accurate(result), late, crowded)))


def _split(found: Entry | Quantized) -> tuple[Entry | None, Quantized]:
    return (found, found.quantized) if isinstance(found, Entry) else (None, found)
