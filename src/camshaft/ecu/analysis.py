"""Safe bounds on every task's response, whatever the phases and however much shorter jobs run.

A stage arrives when the one before it ends, so that one's spread is its jitter, and the bounds are
raised together until none moves. A task is serial if each job ends within its period. Its stages
then never wait for each other, which gives two more bounds. One more takes all the engines for one.
The least of them all counts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from camshaft.ecu import one_engine, windows
from camshaft.ecu.bounds import Bounds
from camshaft.ecu.costs import Cost, costs
from camshaft.ecu.system import Engine, System, Task
from camshaft.ecu.windows import Load

EXACT_ROUNDS = 16
MOST_ROUNDS = 32
MOST_STEPS = 200
HOPELESS = 10  # deadlines


@dataclass(eq=False)
class _Visit:
    """One stage of one task, while its bound rises."""

    task: Task
    position: int
    engine: Engine
    cost: Cost
    earliest: int
    serial: bool
    ceiling: float  # on its finish, whatever the other bounds come to
    bound: float = 0  # on its finish
    finish: float = 0  # that bound as the others see it
    load: Load | None = None  # None if it can arrive arbitrarily late
    others: list["_Visit"] = field(default_factory=list)  # on its engine
    interfering: list["_Visit"] = field(default_factory=list)  # those of them that can go first
    blocking: int = 0  # by another task's segment that has begun
    endless: bool = False  # whether it, or a stage that it can wait for, has an unknown time

    def arrives_by(self, latest: float) -> None:
        self.load = None
        if latest < math.inf:
            jitter, due = max(0, int(latest) - self.earliest), self.task.deadline_ns - int(latest)
            due *= self.engine.policy == "edf"  # so that the others' results can be looked up
            self.load = Load(self.task.period_ns, jitter, *self.cost[:3], due)


def analyse(system: System, *, hopeful: bool = False) -> Bounds:
    """A `hopeful` analysis is for searching: each task's figure assumes that the others meet
    their deadlines. It is quicker, and its figures are bounds only if they all do."""
    return _analyse(system, hopeful, until_miss=False)


def fits(system: System) -> bool:
    """The verdict alone, which is quicker still."""
    return _analyse(system, hopeful=True, until_miss=True).schedulable


def _analyse(system: System, hopeful: bool, until_miss: bool) -> Bounds:
    serial, work = {task.name for task in system.tasks}, 0
    while True:
        routes = _visits(system, serial)
        work += _settle(routes, hopeful, until_miss) * sum(map(len, routes))
        last = (route[-1] for route in routes if route[-1].serial)
        if not (overlapping := {x.task.name for x in last if x.finish > x.task.period_ns}):
            break
        serial -= overlapping
    shares: dict[str, list[float]] = {engine.name: [] for engine in system.engines}
    for visit in (visit for route in routes for visit in route):
        shares[visit.engine.name].append(visit.cost.total / visit.task.period_ns)
    return Bounds(
        system,
        {route[0].task.name: tuple(visit.bound for visit in route) for route in routes},
        {route[0].task.name: tuple(visit.cost for visit in route) for route in routes},
        {name: math.fsum(parts) for name, parts in shares.items()},
        work,
    )


def _visits(system: System, serial: set[str]) -> list[list[_Visit]]:
    routes = []
    sharing: dict[str, list[_Visit]] = {engine.name: [] for engine in system.engines}
    all_costs = costs(system, serial)
    busy: Sequence[float] = one_engine.busy_windows(system, all_costs)
    if any(stage.unknown for task in system.tasks for stage in task.stages):
        busy = [math.inf] * len(busy)
    for task, stage_costs, window in zip(system.tasks, all_costs, busy, strict=True):
        route: list[_Visit] = []
        earliest, latest = 0, task.jitter_ns
        most_wait = window - sum(cost.total for cost in stage_costs)
        for stage, cost in zip(task.stages, stage_costs, strict=True):
            engine, ceiling = system.engine[stage.engine], latest + cost.total + most_wait
            visit = _Visit(task, len(route), engine, cost, earliest, task.name in serial, ceiling)
            visit.arrives_by(latest)
            earliest, latest = earliest + cost.best, latest + cost.total
            visit.bound = latest
            visit.finish = min(latest, task.deadline_ns)
            route.append(visit)
            sharing[stage.engine].append(visit)
        routes.append(route)
    for visit in (visit for route in routes for visit in route):
        policy, priority = visit.engine.policy, visit.task.priority
        visit.others = [x for x in sharing[visit.engine.name] if x is not visit]
        visit.interfering, blockers = visit.others, visit.others if policy == "edf" else []
        if policy == "fixed-priority":
            visit.interfering = [x for x in visit.others if x.task.priority <= priority]
            blockers = [x for x in visit.others if x.task.priority > priority]
        lengths = (x.cost.longest for x in blockers if x.task is not visit.task)
        visit.blocking = max(lengths, default=0)
        ahead = visit.interfering if visit.engine.preemptive else visit.others
        visit.endless = any(x.task.stages[x.position].unknown for x in (visit, *ahead))
    return routes


def _settle(routes: list[list[_Visit]], hopeful: bool, until_miss: bool) -> int:
    """Returns the number of rounds."""
    rounds, rising = 0, True
    while rising:
        rounds, rising = rounds + 1, False
        for route in sorted(routes, key=lambda route: route[0].task.priority):
            task = route[0].task
            latest: float = task.jitter_ns
            cap = task.deadline_ns if hopeful else math.inf
            for position, visit in enumerate(route):
                visit.arrives_by(min(latest, cap))
                latest = min(latest + _delay(visit), visit.ceiling)
                if visit.serial and position:
                    latest = min(latest, _as_a_whole(route[: position + 1], latest))
                if min(max(latest, visit.bound), cap) > visit.finish:
                    rising, latest = True, min(_hastened(latest, task, rounds), visit.ceiling)
                latest = visit.bound = max(latest, visit.bound)
                visit.finish = min(latest, cap)
            if until_miss and latest > task.deadline_ns:
                return rounds
    return rounds


def _hastened(bound: float, task: Task, rounds: int) -> float:
    """Bounds that feed each other can creep up for ever, and raising one too far is safe."""
    if bound == math.inf or rounds > MOST_ROUNDS:
        return math.inf
    if rounds > EXACT_ROUNDS // 2 and bound > HOPELESS * max(task.period_ns, task.deadline_ns):
        return bound * 2
    return bound * 11 // 10 if rounds > EXACT_ROUNDS else bound


def _loads(visits: list[_Visit]) -> tuple[Load, ...] | None:
    loads = tuple(visit.load for visit in visits if visit.load)
    return loads if len(loads) == len(visits) else None


def _delay(visit: _Visit) -> float:
    """From its latest arrival to its latest finish."""
    if visit.load is None or visit.endless:
        return math.inf
    policy, interfering = visit.engine.policy, _loads(visit.interfering)
    if policy == "fixed-priority":
        delay = _delay_by_priority(visit, visit.load, interfering)
        if interfering and all(x.task.priority == visit.task.priority for x in visit.interfering):
            return min(delay, visit.blocking + _delay_in_order(visit, visit.load, interfering))
        return delay
    if interfering is None:
        return math.inf
    if policy == "fifo":
        return _delay_in_order(visit, visit.load, interfering)
    # A later stage of its own task can be ahead of it only with an earlier job.
    ahead = (
        load._replace(due=load.due + load.period)
        if other.task is visit.task and other.position > visit.position
        else load
        for other, load in zip(visit.interfering, interfering, strict=True)
    )
    return windows.by_deadline(visit.load, tuple(ahead))


def _delay_in_order(visit: _Visit, load: Load, interfering: tuple[Load, ...]) -> float:
    """Under FIFO, or among equal priorities."""
    return min(_queued(visit), windows.in_order(tuple(sorted((load, *interfering)))))


def _queued(visit: _Visit) -> float:
    """The most work that a FIFO queue can hold as it joins: a job is in one stage at a time."""
    work: float = 0
    for name in {x.task.name for x in (visit, *visit.interfering)}:
        here = [x for x in (visit, *visit.interfering) if x.task.name == name]
        span = max(x.finish for x in here) - min(x.earliest for x in here)
        if span == math.inf:
            return math.inf
        jobs = max(1, -(-span // here[0].task.period_ns)) - (here[0] is visit)
        work += jobs * max(x.cost.total for x in here)
    return work + visit.cost.total


def _delay_by_priority(visit: _Visit, load: Load, interfering: tuple[Load, ...] | None) -> float:
    foreign = [x for x in visit.interfering if x.task is not visit.task]
    alone, higher = math.inf, _loads(foreign)
    if (
        visit.serial
        and higher is not None
        and len(foreign) < len(visit.interfering)
        and all(x.task.priority < visit.task.priority for x in foreign)
    ):
        once = load._replace(period=windows.ONCE, jitter=0)
        alone = windows.by_priority(once, higher, visit.blocking)
        # Its task's last segment here is over by now, but may have held up work that goes first.
        own = max(x.cost.longest for x in (visit, *visit.interfering) if x.task is visit.task)
        held_up = windows.by_priority(once, higher, own) - own if own > visit.blocking else 0
        if held_up <= alone:
            return alone
        alone = held_up
    if interfering is None:
        return alone
    return min(alone, windows.by_priority(load, interfering, visit.blocking))


def _as_a_whole(route: list[_Visit], limit: float) -> float:
    """A serial job waits only while another task runs on the engine that it needs. So over its
    whole route, each job of the others counts once, and not once for every stage."""
    if any(visit.endless for visit in route):
        return math.inf
    task = route[0].task
    demands = []
    for other in {x for visit in route for x in visit.interfering if x.task is not task}:
        if other.finish == math.inf:
            return math.inf
        period, most = other.task.period_ns, math.inf
        if other.engine.policy == "edf":
            most = max(0, -((other.task.deadline_ns - task.deadline_ns - other.finish) // period))
        demands.append((period, max(0, other.finish - other.earliest), other.cost.total, most))
    own = sum(visit.cost.total + visit.blocking for visit in route)
    length: float = own
    for _ in range(MOST_STEPS):
        if task.jitter_ns + length >= limit or length > task.period_ns:
            break
        work = own + sum([min(-(-(length + span) // t), most) * c for t, span, c, most in demands])
        if work <= length:
            return task.jitter_ns + length
        length = work
    return math.inf
