"""The planner: a heuristic, then as much exact search as is asked for, then the checker."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from camshaft.memory.check import find_fault
from camshaft.memory.first_fit import first_fit
from camshaft.memory.problem import Ints, Problem
from camshaft.memory.records import Arena, Lifetime
from camshaft.memory.search import Search

# Each round aims at the goal, and then at easier heights, this far from it towards the best plan.
AIMS = (0, 1 / 2, 7 / 8)
FIRST_PASSES = 4  # an attempt's work in the first round, in passes over the buffers


def plan_arena(
    buffers: Sequence[Lifetime],
    alignment: int = 1,
    *,
    capacity_bytes: int | None = None,
    work: int = 0,
) -> Arena:
    """Searches until the arena fits `capacity_bytes`, is proved smallest, or `work` is spent.

    A unit of work is a step of the search, about 0.1 ms; a step among many buffers counts for
    more. The same arguments always give the same plan. It may be over the capacity.
    """
    sizes = np.array([-(-x.size_bytes // alignment) * alignment for x in buffers], np.int64)
    offsets, size_bytes, bound_bytes = np.zeros_like(sizes), 0, 0
    if len(real := np.flatnonzero(sizes)):
        unit = int(np.gcd.reduce(sizes))  # every offset is a sum of sizes
        starts, stops = np.array([(x.start, x.stop) for x in buffers], np.int64).T
        problem = Problem(starts, stops, sizes // unit).only(real)
        found, bound = _plan(problem, (capacity_bytes or 0) // unit, work)
        offsets[real] = found * unit
        size_bytes, bound_bytes = problem.height(found) * unit, bound * unit
    arena = Arena(tuple(offsets.tolist()), size_bytes, bound_bytes)
    if fault := find_fault(buffers, arena, alignment):
        raise AssertionError(f"The arena's plan is wrong: {fault}.")
    return arena


def _plan(problem: Problem, capacity: int, work: int) -> tuple[Ints, int]:
    """The offsets, and a lower bound of their height."""
    quick, bound = first_fit(problem), int(problem.loads().max())
    if work <= 0 or problem.height(quick) <= max(capacity, bound):
        return quick, bound
    parts = [(chosen, base, Search(problem.only(chosen))) for chosen, base in problem.parts()]
    bound = _shrink([(base, search) for _, base, search in parts], capacity, work)
    offsets = np.zeros_like(quick)
    for chosen, base, search in parts:
        offsets[chosen] = base + search.offsets
    return min(offsets, quick, key=problem.height), bound


def _shrink(parts: Sequence[tuple[int, Search]], capacity: int, work: float) -> int:
    """Works on whichever part reaches highest. Returns the lower bound."""
    bound = max(base + search.bound for base, search in parts)
    attempts = {search: count() for _, search in parts}
    while True:
        base, search = max(parts, key=lambda part: part[0] + part[1].height)
        goal = max(capacity, bound) - base
        if search.height <= goal or work < search.least_work:
            return bound
        rounds, turn = divmod(next(attempts[search]), len(AIMS))
        aim = goal + int(AIMS[turn] * (search.height - goal))
        work -= search.fit(aim, min(work, FIRST_PASSES * (1 + rounds) * search.least_work))
        bound = max(bound, base + search.bound)
