"""Counts of work that no rate has entered, so that an engine's figures can be fitted to them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, TypeAlias

from camshaft.cost.timing import Work
from camshaft.targets import Engine

Term: TypeAlias = tuple[str, ...]
"""A field of `Work`, and then the keys in `[engine]` of the factors on its count."""
Counts: TypeAlias = dict[Term, float]


@dataclass(frozen=True)
class Demand:
    """What a node asks of an engine."""

    counts: Mapping[Term, float] = field(default_factory=dict)
    traffic_bytes: float = 0  # to and from DRAM
    touched_bytes: float = 0  # its operands and its result, wherever they lie
    tile: tuple[int, int, int] | None = None


def factors(engine: Engine) -> dict[str, float]:
    """The factors, by their keys."""
    passes = engine.passes
    return {
        "conversion_passes": engine.conversion_passes,
        **{f"speed.{key}": 1 / value for key, value in engine.speed},
        **{f"passes.{key}": passes.reduce if value is None else value for key, value in passes},
        **{f"transfers.{key}": value for key, value in engine.transfers},
    }


def weighed(counts: Mapping[Term, Any], by: Mapping[str, float]) -> Work:
    """Arrays of counts give arrays."""
    sums: defaultdict[str, Any] = defaultdict(float)
    for (unit, *keys), count in counts.items():
        sums[unit] += count * prod(by[key] for key in keys)
    return Work(**sums)
