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
    previous: "Visit | None"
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
        return self.previous.leg if self.previous and self.previous.engine is self.engine else self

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
                gap=leg.previous.cost.best if leg.previous else 0,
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
        earliest, latest, visit = 0, task.jitter_ns, None
        most_wait = busy[number] - sum(cost.total for cost in stage_costs)
        for stage, cost in zip(task.stages, stage_costs, strict=True):
            engine, ceiling = system.engine[stage.engine], latest + cost.total + most_wait
            visit = Visit(task, number, len(route), engine, cost, earliest, visit, ceiling)
            earliest, latest = earliest + cost.best, latest + cost.total
            visit.bound = latest
            visit.finish = min(latest, task.deadline_ns)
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
