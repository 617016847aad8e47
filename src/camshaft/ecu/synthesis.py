"""Making the choices that a file leaves open. The analysis judges every candidate.

Effort is counted in bounds and the walk is seeded, so a result repeats.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from random import Random

from camshaft.ecu import priorities
from camshaft.ecu.analysis import analyse, fits
from camshaft.ecu.bounds import Bounds
from camshaft.ecu.choices import Choices, EcuPlan, Way, deadline_ns
from camshaft.ecu.mapping import balance
from camshaft.ecu.system import RANKS
from camshaft.ecu.windows import overloaded

EFFORT = 50_000  # times that a stage is bounded
FEW_WAYS = 64  # so many combinations are all tried
STEP_COST = 10  # of making a plan, in the same unit
WARMTH = 0.05  # the walk takes a step that is worse by this share about one time in three


@dataclass(frozen=True)
class Outcome:
    plan: EcuPlan
    fits: bool
    first: EcuPlan  # where the search began
    least_load: float = 0.0  # on the busiest engine, whatever the mapping; 0 if not known


def badness(bounds: Bounds) -> float:
    """0 if it fits. A miss weighs more the more critical its task, and an overload most."""

    def miss(bound: float, limit: int) -> float:
        return 0.1 + min(math.log(bound / limit), 3) if bound > limit else 0.0

    system = bounds.system
    return (
        sum(
            4 ** RANKS[task.criticality] * miss(bounds.response_ns(task.name), task.deadline_ns)
            for task in system.tasks
        )
        + sum(miss(*limit) for chain in system.chains for limit in bounds.limits(chain))
        + sum(30 * (share - 1) for share in bounds.utilisation.values() if overloaded(share))
    )


class _Search:
    def __init__(self, choices: Choices, effort: int) -> None:
        self.choices, self.left = choices, effort
        self.given = choices.given_priorities
        self.deadlines = [deadline_ns(task) for task in choices.file.task]
        keys = [(-RANKS[x.criticality], deadline_ns(x)) for x in choices.file.task]
        self.by_criticality = priorities.in_order_of(self.given, keys)
        self.by_deadline = priorities.in_order_of(self.given, [key[1:] for key in keys])
        self.free = [n for n, given in enumerate(self.given) if given is None and choices.ranked]
        self.random = Random(0)
        self.seen: dict[EcuPlan, Bounds] = {}
        self.scores: dict[EcuPlan, float] = {}  # of the plans that could be the result

    def bounds(self, plan: EcuPlan) -> Bounds:
        self.left -= STEP_COST
        if plan not in self.seen:
            self.seen[plan] = analyse(self.choices.system(plan), hopeful=True)
            self.left -= self.seen[plan].work
        return self.seen[plan]

    def score(self, plan: EcuPlan) -> float:
        self.scores[plan] = badness(self.bounds(plan))
        return self.scores[plan]

    @property
    def best(self) -> EcuPlan:
        return min(self.scores, key=self.scores.__getitem__)

    def prioritise(self, ways: tuple[Way, ...]) -> EcuPlan | None:
        """These ways with priorities that make them fit."""
        for plan in (EcuPlan(ways, self.by_deadline), EcuPlan(ways, self.by_criticality)):
            if not self.score(plan):
                return plan
        if not self.free or any(map(overloaded, self.bounds(plan).utilisation.values())):
            return None

        def meets(trial: tuple[int, ...], task: int) -> bool:
            if self.left <= 0:
                return False
            bounds = self.bounds(EcuPlan(ways, trial))
            return bounds.meets(bounds.system.tasks[task])

        order = priorities.lowest_first(self.given, self.deadlines, meets)
        return EcuPlan(ways, order) if order and not self.score(EcuPlan(ways, order)) else None

    def step(self, plan: EcuPlan, ways: list[list[Way]]) -> EcuPlan:
        """Changes something about a task that misses, or one that shares an engine with it."""
        random, bounds = self.random, self.bounds(plan)
        tasks = bounds.system.tasks
        missed = random.choice([x for x in tasks if not bounds.meets(x)] or tasks)
        engines = {stage.engine for stage in missed.stages}
        near = [n for n, x in enumerate(tasks) if any(y.engine in engines for y in x.stages)]
        if random.random() < 0.4:
            near = [tasks.index(missed)]
        elif random.random() < 0.2:
            near = list(range(len(tasks)))
        movable = [n for n in near if n in self.free]
        stages = [n for n, x in enumerate(self.choices.owners) if x in near and len(ways[n]) > 1]
        if stages and (not movable or random.random() < 0.6):
            position = random.choice(stages)
            old, new = plan.ways[position], random.choice(ways[position])
            plan = plan.taking(position, new)
            back = [
                (n, way)
                for n, options in enumerate(ways)
                for way in options
                if plan.ways[n].engine is new.engine and way.engine is old.engine and n != position
            ]
            if back and old.engine is not new.engine and random.random() < 0.5:  # an exchange
                plan = plan.taking(*random.choice(back))
        elif movable:
            place = random.randrange(len(priorities.unused(self.given)))
            order = priorities.moved(self.given, plan.priorities, random.choice(movable), place)
            plan = replace(plan, priorities=order)
        return plan

    def walk(self, ways: list[list[Way]], reserve: int) -> None:
        plan = self.best
        score = self.score(plan)
        while score and self.left > reserve:
            trial = self.step(plan, ways)
            if self.score(trial) <= score * (1 + self.random.expovariate(1 / WARMTH)):
                plan, score = trial, self.scores[trial]

    def search(self, ways: list[list[Way]], reserve: int) -> float:
        """Returns the least load that the busiest engine can have."""
        first = balance(self.choices, ways)
        if self.prioritise(first.ways) or overloaded(first.least_load):
            return first.least_load
        combinations = math.prod(map(len, ways))
        for trial in product(*ways) if combinations <= FEW_WAYS else ():
            if self.left <= reserve or self.prioritise(trial):
                break
        bounds = self.bounds(self.best)
        system = bounds.system
        coupled = system.chains or any(len(task.stages) > 1 for task in system.tasks)
        hopeless = combinations == 1 and any(map(overloaded, bounds.utilisation.values()))
        if combinations > FEW_WAYS or (self.free and coupled and not hopeless):
            self.walk(ways, reserve)
        return first.least_load

    def tidy(self, plan: EcuPlan) -> EcuPlan:
        """Takes back each loss of accuracy and each split that is not needed."""
        for position, options in enumerate(self.choices.ways):
            for way in options:
                if way.preference() >= plan.ways[position].preference():
                    break
                if fits(self.choices.system(plan.taking(position, way))):
                    plan = plan.taking(position, way)
        return plan


def synthesise(choices: Choices, effort: int = EFFORT) -> Outcome:
    """A plan that fits, or else the one that came nearest."""
    search = _Search(choices, effort)
    accurate = [_most_accurate(options) for options in choices.ways]
    least_load = 0.0
    if accurate != choices.ways:
        search.search(accurate, effort // 2)
    if not search.scores or search.scores[search.best]:
        least_load = search.search(choices.ways, 0)
    found = not search.scores[search.best]
    plan = search.tidy(search.best) if found else search.best
    return Outcome(plan, found, next(iter(search.scores)), least_load)


def _most_accurate(options: list[Way]) -> list[Way]:
    """Of each placement, its most accurate build."""
    least = {id(way.placement): way.timing.origin.drop for way in reversed(options)}
    return [way for way in options if way.timing.origin.drop == least[id(way.placement)]]
