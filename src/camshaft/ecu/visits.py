"""The stages of a system as the analysis sees them, while their bounds rise."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from camshaft.ecu import one_engine
from camshaft.ecu.costs import Cost, costs
from camshaft.ecu.system import Engine, System, Task
from camshaft.ecu.windows import NEVER, Load, Subject


@dataclass(eq=False)
class Visit:
    """One stage of one task. Its times count from the start of the period."""

    task: Task
    number: int  # of its task
    position: int
    engine: Engine
    cost: Cost
    earliest: int  # arrival
    previous: "Visit | None"  # at whose finish it arrives
    sibling: "Visit | None"  # in a fork, the stage that it is beside, and cannot finish before
    ceiling: float  # on its finish, whatever the other bounds come to
    bound: float = 0  # on its finish
    finish: float = 0  # that bound as the others see it
    load: Load | None = None  # None if it can arrive arbitrarily late
    level: list["Visit"] = field(default_factory=list)  # it, and all that can go before it
    blocking: int = 0  # by a segment of a lower priority that has begun
    in_order: bool = False  # whether its level is served as it arrives
    endless: bool = False  # whether it, or a stage that it can wait for, has an unknown time

    @property
    def latest(self) -> float:
        """Its latest arrival."""
        return self.previous.finish if self.previous else self.task.jitter_ns

    @property
    def edf(self) -> bool:
        return self.engine.policy == "edf"

    @cached_property
    def leg(self) -> "Visit":
        """The first of the stages in a row that its task has on this engine."""
        before = self.path[-2:][0]
        return before.leg if before is not self and before.engine is self.engine else self

    @cached_property
    def path(self) -> list["Visit"]:
        """It and the stages that lead to it, since the last join. Each arrives as the last ends."""
        previous = self.previous
        return [*previous.path, self] if previous and not previous.sibling else [self]

    def ends_by(self, finish: float) -> None:
        """Its load leaves out what its policy ignores, so that results can be looked up."""
        self.finish, self.load = finish, None
        task, leg, policy = self.task, self.leg, self.engine.policy
        if leg.latest < math.inf:
            self.load = Load(
                period=task.period_ns,
                cost=self.cost.total,
                earliest=self.earliest,
                entered=int(leg.latest),
                gap=leg.path[-2].cost.best if len(leg.path) > 1 else 0,
                longest=self.cost.longest,
                deadline=task.deadline_ns if policy == "edf" else 0,
                priority=task.priority if policy == "fixed-priority" else 0,
                task=self.number,
                position=self.position,
                finish=int(min(finish, NEVER)) if self.in_order else NEVER,
            )

    def problem(self) -> tuple[Subject, tuple[Load, ...]] | None:
        """What its engine's analysis needs; None if some arrival has no bound."""
        loads = tuple([x.load for x in self.level if x.load])
        if not self.load or len(loads) < len(self.level) or self.latest == math.inf:
            return None
        return Subject(self.load, int(self.latest), self.cost.last, self.blocking), loads


def routes_of(system: System, serial: Collection[str]) -> list[list[Visit]]:
    """Each task's visits, with the bounds that they would have if nothing else ran."""
    routes = []
    sharing: dict[str, list[Visit]] = {engine.name: [] for engine in system.engines}
    all_costs = costs(system, serial)
    busy: Sequence[float] = one_engine.busy_windows(system, all_costs)
    if any(stage.unknown for task in system.tasks for stage in task.stages):
        busy = [math.inf] * len(busy)
    for number, (task, stage_costs) in enumerate(zip(system.tasks, all_costs, strict=True)):
        route: list[Visit] = []
        soonest = task.alone(cost.best for cost in stage_costs)
        ends = task.alone(cost.total for cost in stage_costs)
        for n, (stage, cost) in enumerate(zip(task.stages, stage_costs, strict=True)):
            follows, engine = task.follows[n], system.engine[stage.engine]
            left = 0 if task.forks else ends[-1] - ends[n + 1]  # a later branch may have run
            links = route[follows] if follows >= 0 else None, route[-1] if stage.beside else None
            ceiling = task.jitter_ns + busy[number] - left
            visit = Visit(task, number, n, engine, cost, soonest[follows + 1], *links, ceiling)
            visit.bound = task.jitter_ns + ends[n + 1]
            visit.finish = min(visit.bound, task.deadline_ns)
            route.append(visit)
            sharing[stage.engine].append(visit)
        routes.append(route)
    for visit in (visit for route in routes for visit in route):
        visit.level = here = sharing[visit.engine.name]
        if visit.engine.policy == "fixed-priority":
            visit.level = [x for x in here if x.task.priority <= visit.task.priority]
            lower = (x.cost.longest for x in here if x.task.priority > visit.task.priority)
            visit.blocking = max(lower, default=0)
        equals = all(x.task.priority == visit.task.priority for x in visit.level)
        visit.in_order = {"fifo": True, "fixed-priority": equals}.get(visit.engine.policy, False)
        visit.ends_by(visit.finish)
        ahead = visit.level if visit.engine.preemptive else here
        visit.endless = any(x.task.stages[x.position].unknown for x in ahead)
    return routes
