"""Several programs timed on one board in turns, so that its drift favours none."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from camshaft.board.flashed import Flashed
from camshaft.board.link import Link
from camshaft.board.program import Program, WrongOutputsError, measurement
from camshaft.board.shell import LostError
from camshaft.errors import ToolError
from camshaft.logs.program import Printed
from camshaft.results.measurement import Measurement, OutputCheck

ROUNDS = 5
ROUND_MS, LEAST_RUNS, MOST_RUNS = 400, 10, 200


@dataclass
class _Lane:
    program: Program
    outputs: OutputCheck | None = None
    rounds: list[Printed] = field(default_factory=list)
    failure: ToolError | None = None

    def check(self) -> None:
        self.outputs = self.program.check()
        if self.program.emulator:
            raise ToolError(f"Its time is not a board's: {self.program.emulator}.")
        if not self.outputs.ok:
            raise WrongOutputsError(self.outputs)

    def time(self) -> None:
        runs = self.program.runs_within(ROUND_MS, LEAST_RUNS, MOST_RUNS)
        self.rounds.append(self.program.time(runs))


def race(link: Link | Flashed, programs: Sequence[Program]) -> list[Measurement | ToolError]:
    """Gives each one's measurement, or why it has none.

    One that fails is out. If the board then stays away, the others count by their rounds so far.
    """
    lanes, temperatures = [_Lane(program) for program in programs], []
    turns: list[tuple[_Lane, Callable[[], None]]] = [
        (lane, step) for lane in lanes for step in (lane.check, lane.time)
    ]
    for number in range(1, ROUNDS):
        turns += [(lane, lane.time) for lane in (lanes[::-1] if number % 2 else lanes)]
    gone = ToolError("The board had dropped off before its turn.")
    for lane, step in turns:
        try:
            if not lane.failure:
                step()
        except ToolError as error:
            lane.failure = error
            if isinstance(error, LostError) and not link.recover():
                break
    else:
        with suppress(ToolError):
            temperatures.append(link.temperatures())
    return [
        measurement(link.board.name, lane.rounds, temperatures, lane.outputs)
        if lane.rounds and lane.outputs and not lane.failure
        else lane.failure or gone
        for lane in lanes
    ]
