"""The records of the regression gate."""

from typing import Literal, TypeAlias

from camshaft.results.figures import Record

# noise: it is past the limit, but chance could explain that.
# unlike: the two figures do not mean the same, so they were not judged.
Outcome: TypeAlias = Literal["ok", "noise", "regressed", "unlike"]
Unit: TypeAlias = Literal["points", "ms", "bytes", "nodes", "faults"]


class Check(Record):
    """`change`, `interval` and `limit` are shares of `old` for ms and bytes, and else in `unit`."""

    name: str
    unit: Unit
    old: float
    new: float
    change: float | None  # None if it is a share of nothing
    interval: tuple[float, float] | None = None  # of the change, at 95%
    limit: float | None  # how much worse it may get
    outcome: Outcome
    basis: str  # where the figures came from, and how they were judged

    @property
    def failed(self) -> bool:
        return self.outcome in ("regressed", "unlike")


class Comparison(Record):
    old: str
    new: str
    ok: bool
    checks: tuple[Check, ...]
    notes: tuple[str, ...]
