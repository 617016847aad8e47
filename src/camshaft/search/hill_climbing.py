"""Hill climbing: each move is tried on the best configuration so far, and stays if it wins."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from camshaft.search.config import Config
from camshaft.search.moves import Move
from camshaft.search.trial import Trial


class HillClimbing:
    """`moves` gives those of a round, from the best trial and the round's number.

    Gains do not add up, so a move that lost gets another try once others have won.
    """

    def __init__(self, start: Trial, moves: Callable[[Trial, int], Iterable[Move]]) -> None:
        self.best, self._moves = start, moves
        self._round, self._gained = 0, True  # so the second round, which has more moves, is sure
        self._waiting = deque(moves(start, 0))

    def propose(self) -> Move | None:
        if not self._waiting and self._gained:
            self._round, self._gained = self._round + 1, False
            self._waiting.extend(self._moves(self.best, self._round))
        return self._waiting.popleft() if self._waiting else None

    def tell(self, trial: Trial) -> None:
        if trial.beats(self.best):
            self.best, self._gained = trial, True

    def likely_next(self, proposed: Config, wanted: Callable[[Move], bool]) -> Iterator[Config]:
        """Guesses what it will propose next, whether or not the last proposal wins."""
        bases = proposed, self.best.config
        return (move.make(base) for move in filter(wanted, self._waiting) for base in bases)
