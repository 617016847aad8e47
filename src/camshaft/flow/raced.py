"""What a board measured of a search's builds, and what follows from it for the bundle."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeAlias

from camshaft.board.program import WrongOutputsError
from camshaft.bundle import measured
from camshaft.bundle.store import read_manifest
from camshaft.errors import ToolError
from camshaft.flow.front import Entry
from camshaft.flow.shipped import Shipped
from camshaft.report.tables import precision_in_words
from camshaft.results import Budget, Build, Latency, Race, Timed
from camshaft.results.measurement import Measurement

MEASURED = ("ms", "max_ms", "source", "method", "band_ms", "uncosted")
Results: TypeAlias = dict[Entry, Measurement | ToolError]


@dataclass(frozen=True)
class Raced:
    board: str
    results: Results
    chosen: Entry
    interrupted: bool = False

    @classmethod
    def of(cls, board: str, results: Results, limit_ms: float | None = None) -> Self:
        """Chooses the most accurate within `limit_ms`, or else the fastest.

        If none was timed, it is the first that is not known to be wrong.
        """
        times_ms = {x: own.frame_ms for x, one in results.items() if (own := _latency(one))}
        if in_time := [x for x, ms in times_ms.items() if limit_ms and ms <= limit_ms]:
            return cls(board, results, min(in_time, key=lambda x: (x.bound, times_ms[x])))
        if times_ms:
            return cls(board, results, min(times_ms, key=times_ms.__getitem__))
        unrefuted = (x for x, why in results.items() if not isinstance(why, WrongOutputsError))
        return cls(board, results, next(unrefuted, next(iter(results))))

    @property
    def measurement(self) -> Measurement | None:
        return one if isinstance(one := self.results[self.chosen], Measurement) else None

    def timed(self, build: Build) -> Build:
        """The build with the board's latency in place of its own."""
        if not (latency := _latency(self.results[self.chosen])):
            return build
        changes = {key: getattr(latency, key) for key in MEASURED}
        changes["stages"] = build.latency.stages and latency.stages
        changes["fallback_ms"] = min(build.latency.fallback_ms, latency.ms)
        return build.model_copy(update={"latency": build.latency.model_copy(update=changes)})

    def checked(self, shipped: Shipped) -> Shipped:
        """An artifact that is wrong on its board has failed its check."""
        if not isinstance(error := self.results[self.chosen], WrongOutputsError):
            return shipped
        return replace(shipped, sound=False, notes=[*shipped.notes, f"{error} Do not deploy it."])

    def held(self, budgets: tuple[Budget, ...]) -> tuple[Budget, ...]:
        """Nothing proves the outputs or the time of a build that did not run there."""
        if isinstance(error := self.results[self.chosen], Measurement | WrongOutputsError):
            return budgets
        doubt = f"No build was timed on {self.board}. {error} Run it again when the board works."
        return tuple(
            x.model_copy(update={"met": False, "doubts": (doubt,)})
            if x.met and x.name in ("max_drop", "max_latency")
            else x
            for x in budgets
        )

    def record(self, build: Build) -> Race:
        """`build` has its own latency."""

        def row(entry: Entry, one: Measurement | ToolError) -> Timed:
            latency, own = _latency(one), entry.trial.build
            return Timed(
                precision=precision_in_words(entry.quantized.precision),
                last_step=entry.trial.gains[-1].step,
                estimate_ms=own.latency.ms,
                estimate_source=own.latency.source,
                ms=latency.ms if latency else None,
                max_ms=latency.max_ms if latency else None,
                frame_ms=latency.frame_ms if latency and build.latency.stages else None,
                drop_bound=entry.bound,
                sram_bytes=own.memory.sram_bytes,
                chosen=entry is self.chosen,
                failure=None if latency else str(one),
            )

        rows = tuple(row(entry, one) for entry, one in self.results.items())
        return Race(board=self.board, own_latency=build.latency, candidates=rows)

    def attach(self, folder: Path) -> None:
        """Stores the chosen build's run in its bundle."""
        if one := self.measurement:
            build = measured.build_digest(read_manifest(folder))
            measured.store(folder, one.model_copy(update={"build": build}))


def _latency(one: Measurement | ToolError) -> Latency | None:
    """With its stages, which are a whole frame's if it has a camera."""
    if isinstance(one, ToolError) or not one.latency:
        return None
    return one.latency.model_copy(update={"stages": tuple(one.frame_stages.values())})
