"""The longest that each stage can hold its engine: at its clock, switched in and contended."""

import math
from collections.abc import Collection
from typing import NamedTuple

from camshaft.ecu.system import Stage, System, Task


class Cost(NamedTuple):
    total: int
    longest: int  # the longest part that cannot be interrupted; 0 on a preemptive engine
    last: int  # likewise the last
    best: int


def slowdown(system: System, task: Task, stage: Stage, serial: Collection[str]) -> float:
    """A stage's slowdown with each other engine at its hungriest. `serial` ones skip their own."""
    engine = system.engine[stage.engine]
    if engine.contention == 1 and not (system.dram_gb_s and stage.dram_gb_s):
        return 1.0
    draws: dict[str, float] = {}
    for other in system.tasks:
        for interferer in () if other is task and task.name in serial else other.stages:
            if interferer.engine != stage.engine:
                draw = interferer.dram_gb_s * system.engine[interferer.engine].speed
                draws[interferer.engine] = max(draw, draws.get(interferer.engine, 0.0))
    factor = engine.contention if draws else 1.0
    if system.dram_gb_s and stage.dram_gb_s:
        drawn = stage.dram_gb_s * engine.speed + sum(draws.values())
        factor = max(factor, drawn / system.dram_gb_s)
    return factor


def costs(system: System, serial: Collection[str]) -> list[list[Cost]]:
    """The cost of each stage of each task."""
    sharing: dict[str, list[tuple[Task, Stage]]] = {engine.name: [] for engine in system.engines}
    for task in system.tasks:
        for stage in task.stages:
            sharing[stage.engine].append((task, stage))

    def cost(task: Task, stage: Stage) -> Cost:
        engine, sharers = system.engine[stage.engine], sharing[stage.engine]
        scale = slowdown(system, task, stage, serial) / engine.speed
        load = stage.switch_ns if len(sharers) > 1 else 0
        parts = [math.ceil((ns + load) * scale) for ns in stage.segments_ns]
        rounding = len(parts) if scale != 1 else 0  # each segment may end a nanosecond early
        best = max(0, math.floor(stage.best_ns / engine.speed) - rounding)
        if not engine.preemptive:
            return Cost(sum(parts), max(parts), parts[-1], best)
        # A job also pays for loading again the one that it interrupts.
        reloads = (
            victim.switch_ns * slowdown(system, owner, victim, serial) / engine.speed
            for owner, victim in sharers
            if victim.switch_ns and (owner is not task or victim is not stage)
        )
        own = math.ceil((stage.time_ns + load) * scale)
        return Cost(own + math.ceil(max(reloads, default=0)), 0, 0, best)

    return [[cost(task, stage) for stage in task.stages] for task in system.tasks]
