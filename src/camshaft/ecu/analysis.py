"""Safe bounds on every task's response, whatever the phases and however much shorter jobs run.

A stage arrives when the one before it ends, so that one's spread is its jitter, and the bounds are
raised together until none moves. A stage's bound is the least of several: by its engine's busy
window, over a stretch of its route, and with all the engines taken for one.
"""

import math

from camshaft.ecu import clock, windows
from camshaft.ecu.bounds import Bounds
from camshaft.ecu.costs import contended
from camshaft.ecu.route import finish as finish_over
from camshaft.ecu.system import System, Task
from camshaft.ecu.visits import Visit, routes_of

EXACT_ROUNDS = 16
MOST_ROUNDS = 32
HOPELESS = 10  # deadlines


def analyse(system: System, *, hopeful: bool = False) -> Bounds:
    """A `hopeful` analysis is for searching: each task's figure assumes that the others meet
    their deadlines. It is quicker, and its figures are bounds only if they all do."""
    if not system.clocked:
        return _analyse(system, hopeful, until_miss=False)
    free = _analyse(system, hopeful=False, until_miss=False)
    return free if hopeful and free.schedulable else clock.tightened(free, hopeful=hopeful)


def fits(system: System) -> bool:
    """The verdict alone, which is quicker still. It explores no orders of jobs on the clock."""
    if system.clocked:
        return analyse(system, hopeful=True).schedulable
    return _analyse(system, hopeful=True, until_miss=True).schedulable


def _analyse(system: System, hopeful: bool, until_miss: bool) -> Bounds:
    serial, work = {task.name for task in system.tasks}, 0
    while True:
        routes = routes_of(system, serial)
        work += _settle(routes, hopeful, until_miss) * sum(map(len, routes))
        last = (x[-1] for x in routes if x[-1].task.name in serial) if contended(system) else ()
        if not (overlapping := {x.task.name for x in last if x.finish > x.task.period_ns}):
            break
        serial -= overlapping
    return Bounds(
        system,
        {route[0].task.name: tuple(visit.bound for visit in route) for route in routes},
        {route[0].task.name: tuple(visit.cost for visit in route) for route in routes},
        work,
    )


def _settle(routes: list[list[Visit]], hopeful: bool, until_miss: bool) -> int:
    """Returns the number of rounds."""
    rounds, rising = 0, True
    while rising:
        rounds, rising = rounds + 1, False
        for route in sorted(routes, key=lambda route: route[0].task.priority):
            task = route[0].task
            cap = task.deadline_ns if hopeful else math.inf
            for visit in route:
                visit.ends_by(visit.finish)  # its arrival may have moved
                latest = _finish(visit)
                if visit.previous and visit.previous.bound > cap:  # it took its arrival for the cap
                    latest = max(latest, cap) - cap + visit.previous.bound
                joined = visit.sibling.bound if visit.sibling else 0
                latest = max(min(latest, visit.ceiling), visit.bound, joined)
                if min(latest, cap) > visit.finish:
                    rising, latest = True, min(_hastened(latest, task, rounds), visit.ceiling)
                visit.bound = max(latest, visit.bound)
                visit.ends_by(min(visit.bound, cap))
            if until_miss and route[-1].bound > task.deadline_ns:
                return rounds
    return rounds


def _hastened(bound: float, task: Task, rounds: int) -> float:
    """Bounds that feed each other can creep up for ever, and raising one too far is safe."""
    if bound == math.inf or rounds > MOST_ROUNDS:
        return math.inf
    if rounds > EXACT_ROUNDS // 2 and bound > HOPELESS * max(task.period_ns, task.deadline_ns):
        return bound * 2
    return bound * 11 // 10 if rounds > EXACT_ROUNDS else bound


def _finish(visit: Visit) -> float:
    found = visit.ceiling
    if not visit.endless and (problem := visit.problem()):
        found = min(found, windows.finish(*problem, visit.edf))
    legs = [n for n, x in enumerate(visit.path) if x.engine is visit.engine and x is x.leg]
    for first in sorted({0, *legs[-2:]}, reverse=True):
        if found > visit.bound and first < len(visit.path) - 1:
            found = finish_over(visit.path[first:], found)
    return found
