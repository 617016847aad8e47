"""The longest that each stage can hold its engine: at its clock, switched in and contended."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from camshaft.ecu.system import Engine, Stage, System, Task

Place = tuple[str, int]  # a task's name, and a stage's position in it
Pair = tuple[Place, Place]


class Cost(NamedTuple):
    total: int
    longest: int  # the longest part that cannot be interrupted; 0 on a preemptive engine
    last: int  # likewise the last
    best: int
    segments: tuple[int, ...] = ()  # all those parts
    reload: int = 0  # the part of the total that the job which it interrupts pays later


def contended(system: System) -> bool:
    return bool(system.dram_gb_s) or any(engine.contention > 1 for engine in system.engines)


def slowdown(
    system: System,
    task: Task,
    stage: Stage,
    serial: Collection[str],
    beside: Callable[[Place], bool] = lambda _: True,
) -> float:
    """A stage's slowdown with each other engine at the hungriest stage that can run `beside` it.

    A `serial` task's job ends before its next begins, so it runs on one engine at a time,
    unless it forks."""
    engine = system.engine[stage.engine]
    if engine.contention == 1 and not (system.dram_gb_s and stage.dram_gb_s):
        return 1.0
    by_engine: dict[str, float] = {}
    by_task: dict[tuple[str, str], float] = {}
    for other in system.tasks:
        in_turn = other.name in serial and not other.forks
        for n, interferer in enumerate(() if other is task and in_turn else other.stages):
            if (name := interferer.engine) != stage.engine and beside((other.name, n)):
                draw = interferer.dram_gb_s * system.engine[name].speed
                by_engine[name] = max(draw, by_engine.get(name, 0.0))
                key = other.name, "" if in_turn else name
                by_task[key] = max(draw, by_task.get(key, 0.0))
    factor = engine.contention if by_engine else 1.0
    if system.dram_gb_s and stage.dram_gb_s:
        drawn = stage.dram_gb_s * engine.speed + min(sum(by_engine.values()), sum(by_task.values()))
        factor = max(factor, drawn / system.dram_gb_s)
    return factor


def _interrupts(engine: Engine, task: Task, other: Task) -> bool:
    if engine.policy == "fixed-priority":
        return task.priority < other.priority
    return engine.policy == "edf"


def costs(
    system: System, serial: Collection[str], together: Collection[Pair] | None = None
) -> list[list[Cost]]:
    """The cost of each stage of each task. Only the pairs in `together` contend, if it is given."""
    sharing: dict[str, list[tuple[Task, int]]] = {engine.name: [] for engine in system.engines}
    for task in system.tasks:
        for position, stage in enumerate(task.stages):
            sharing[stage.engine].append((task, position))

    def scale_of(task: Task, position: int) -> float:
        def beside(other: Place) -> bool:
            return together is None or ((task.name, position), other) in together

        stage = task.stages[position]
        return slowdown(system, task, stage, serial, beside) / system.engine[stage.engine].speed

    scales = {(x.name, n): scale_of(x, n) for x in system.tasks for n in range(len(x.stages))}

    def cost(task: Task, position: int) -> Cost:
        stage, scale = task.stages[position], scales[task.name, position]
        engine, sharers = system.engine[stage.engine], sharing[stage.engine]
        load = stage.switch_ns if len(sharers) > 1 else 0
        again = 0 if engine.policy == "fifo" else load  # nothing comes between its segments
        first, *others = stage.segments_ns
        parts = tuple(math.ceil(ns * scale) for ns in (first + load, *(x + again for x in others)))
        rounding = len(parts) if scale != 1 or engine.speed != 1 else 0  # each may end 1 ns early
        best = max(0, math.floor(stage.best_ns / engine.speed) - rounding)
        if not engine.preemptive:
            return Cost(sum(parts), max(parts), parts[-1], best, parts)
        # A job also pays for loading again the one that it interrupts.
        reloads = (
            owner.stages[n].switch_ns * scales[owner.name, n]
            for owner, n in sharers
            if (owner is not task or n != position) and _interrupts(engine, task, owner)
        )
        own = math.ceil((stage.time_ns + load) * scale)
        reload = math.ceil(max(reloads, default=0))
        return Cost(own + reload, 0, 0, best, reload=reload)

    return [[cost(task, n) for n in range(len(task.stages))] for task in system.tasks]
