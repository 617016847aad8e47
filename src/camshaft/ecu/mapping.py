"""A first mapping of stages to engines: the one that loads the busiest engine least."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from camshaft.ecu.choices import Choices, Way, deadline_ns

PARTS = 100_000  # of an engine's time
SOLVER_WORK = 0.5  # CP-SAT's deterministic seconds


@dataclass(frozen=True)
class Balance:
    ways: tuple[Way, ...]
    least_load: float  # no mapping leaves the busiest engine less


def _engines(way: Way) -> tuple[str, ...]:
    return tuple(engine.name for engine in way.across or [way.engine])


def balance(choices: Choices, ways: list[list[Way]]) -> Balance:
    """Of the ways on one engine it takes the quickest. Where it can, it keeps each task's own
    time within its deadline."""
    slowest_first = (sorted(x, key=lambda way: -way.work.time_ns) for x in ways)
    quickest = [list({_engines(way): way for way in x}.values()) for x in slowest_first]
    if all(len(options) == 1 for options in quickest):
        return Balance(tuple(options[0] for options in quickest), 0.0)
    from ortools.sat.python import cp_model

    model, file = cp_model.CpModel(), choices.file
    speeds = {engine.name: engine.speed for engine in file.engine}
    taken = [[model.new_bool_var("") for _ in options] for options in quickest]
    loads: dict[str, Any] = defaultdict(int)
    lengths: dict[int, Any] = defaultdict(int)
    for owner, options, flags in zip(choices.owners, quickest, taken, strict=True):
        model.add_exactly_one(flags)
        task = file.task[owner]
        for way, flag in zip(options, flags, strict=True):
            for stage in way.stages:
                parts = PARTS * stage.time_ns / speeds[stage.engine]
                loads[stage.engine] += flag * int(min(parts / task.period, 100 * PARTS))
                if not stage.beside:
                    lengths[owner] += flag * int(min(parts / deadline_ns(task), 100 * PARTS))
    busiest = model.new_int_var(0, 100 * PARTS * len(ways) * 4, "")
    for load in loads.values():
        model.add(load <= busiest)
    too_long = [model.new_bool_var("") for _ in lengths]
    for length, flag in zip(lengths.values(), too_long, strict=True):
        model.add(length <= PARTS).only_enforce_if(~flag)

    def solve(objective: Any) -> Any:
        model.minimize(objective)
        solver = cp_model.CpSolver()
        solver.parameters.num_workers = 1
        solver.parameters.max_deterministic_time = SOLVER_WORK
        solver.parameters.relative_gap_limit = 0.005
        found = solver.solve(model) in (cp_model.OPTIMAL, cp_model.FEASIBLE)
        return solver if found else None

    solver = solve(busiest + PARTS * sum(too_long))
    if solver is None:
        return Balance(tuple(options[-1] for options in quickest), 0.0)
    chosen = (
        next(way for way, flag in zip(options, flags, strict=True) if solver.value(flag))
        for options, flags in zip(quickest, taken, strict=True)
    )
    mapped = tuple(chosen)
    plain = solve(busiest) if solver.value(busiest) > PARTS else None
    return Balance(mapped, plain.best_objective_bound / PARTS if plain else 0.0)
