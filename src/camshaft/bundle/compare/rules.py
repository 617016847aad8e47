"""What every check has: the two sides, the limits, and the rule for a figure that grows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from camshaft.results import Manifest
from camshaft.results.comparison import Check, Outcome, Unit

ROUNDING = 1e-9


@dataclass(frozen=True)
class Limits:
    slowdown: float = 0.05
    growth: float = 0.05
    drop: float | None = None  # in points. The default depends on whether chance can be tested.
    allow_fallbacks: bool = False
    allow_unlike: bool = False


@dataclass(frozen=True)
class Side:
    folder: Path
    manifest: Manifest


def outcome(worse_by: float, limit: float, sure: bool = True) -> Outcome:
    if worse_by <= ROUNDING or worse_by < limit - ROUNDING:
        return "ok"
    return "regressed" if sure else "noise"


def growth(
    name: str, unit: Unit, old: float, new: float, limit: float, basis: str, sure: bool = True
) -> Check:
    change = new / old - 1 if old else None if new else 0.0
    return Check(
        name=name,
        unit=unit,
        old=old,
        new=new,
        change=change,
        limit=limit,
        outcome="regressed" if change is None else outcome(change, limit, sure),
        basis=basis,
    )


def faults(name: str, old: Sequence[str], new: Sequence[str], otherwise: str) -> Check:
    """A check that fails on any fault of the new bundle, whatever the old one has."""
    return Check(
        name=name,
        unit="faults",
        old=len(old),
        new=len(new),
        change=len(new) - len(old),
        limit=0,
        outcome="regressed" if new else "ok",
        basis=" ".join(new) or otherwise,
    )


def differs(old: Manifest, new: Manifest, what: str) -> bool:
    """Whether the two were built from another model, other samples or other labels."""
    before, after = (each.origin.sha256.get(what) for each in (old, new))
    return bool(before and after and before != after)


def both(old: str, new: str) -> str:
    """How the two figures were got."""
    return new if old == new else f"the old ({old}) and the new ({new})"


def unlike(check: Check, why: str, limits: Limits) -> Check:
    if limits.allow_unlike:
        return check.model_copy(update={"basis": f"UNLIKE, and judged as asked: {why}."})
    basis = f"Not judged: {why}. --allow-unlike judges them anyway."
    return check.model_copy(update={"outcome": "unlike", "basis": basis})
