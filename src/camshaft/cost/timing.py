"""From counts of work to time. Every estimate and every planner comes here with its engine."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from camshaft.targets import Engine


@dataclass(frozen=True)
class Work:
    """MACs and elements are in units of dense 8-bit ones, idle cells and lanes included."""

    array_macs: float = 0
    depthwise_macs: float = 0
    elements: float = 0
    traffic_bytes: float = 0  # to and from DRAM
    launches: float = 0
    groups: float = 0  # beyond the first
    scalar_cycles: float = 0  # of a CPU, which nothing overlaps


class Times(NamedTuple):
    """How long each unit of an engine is busy, in ms. Arrays of counts give arrays."""

    start: Any
    array: Any
    vector: Any
    memory: Any

    @property
    def compute(self) -> Any:
        """A product's results leave through the vector unit as they are made."""
        return np.maximum(self.array, self.vector)


def unit_times(work: Work, engine: Engine) -> Times:
    cycles_per_ms = engine.clock_mhz * 1e3
    start = work.launches * engine.layer_cycles + work.groups * engine.group_cycles
    start += work.scalar_cycles
    array = work.array_macs / engine.macs_per_cycle
    array += work.depthwise_macs / (engine.depthwise_macs_per_cycle or 1)
    return Times(
        start / cycles_per_ms,
        array / cycles_per_ms,
        work.elements / engine.elements_per_cycle / cycles_per_ms,
        work.traffic_bytes / (engine.bandwidth_gb_s * 1e6),
    )


def time_ms(work: Work, engine: Engine) -> Any:
    """A layer's time, in which the units overlap as far as the engine lets them."""
    times = unit_times(work, engine)
    both = np.maximum if engine.double_buffering else np.add
    return times.start + both(times.compute, times.memory)


def serial_ms(work: Work, engine: Engine) -> Any:
    """The time with no overlap. It ranks small changes, most of which overlap would call free."""
    return sum(unit_times(work, engine))
