"""The build that a search chose, and the search's account of itself."""

from dataclasses import dataclass

from camshaft.flow.front import Entry, Front
from camshaft.flow.quantized import Quantized
from camshaft.flow.raced import Raced
from camshaft.results import Budget, Rejection, Searched
from camshaft.search.candidate import Candidate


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

    @property
    def rewritten(self) -> bool:
        return bool(self.entry and self.entry.trial.config.rewrites)

    def record(self, *, met: bool, provable: bool) -> Searched | None:
        if not self.entry:
            return None
        return Searched(
            candidates=self.compiled,
            steps=self.entry.trial.gains,
            front=self.front.points(self.entry, met=met, provable=provable),
            rejected=self.rejections,
            interrupted=self.interrupted,
        )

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
        return notes + self.front.binding_constraints(missed)
