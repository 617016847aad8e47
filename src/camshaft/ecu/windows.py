"""Busy windows on one engine: how long after its latest arrival a stage's job can finish.

Fixed priority and FIFO are solved by response-time-analysis. Its EDF counts a deadline from a job's
arrival, where ours counts from the period, whenever the stages before it end; so EDF is Spuri's
analysis with jitter (1996), with blocking and a last segment added.

A window can be endless at a load of exactly 1, and very long just under. Past a number of
jobs, a bound in closed form takes over, which holds at any load up to 1.
"""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from heapq import heappop, heappush
from typing import NamedTuple

from response_time_analysis import fifo, fp
from response_time_analysis import model as rta

OWN_WINDOW = 400  # jobs of one stage, under fixed priority
FIFO_WINDOW = 300  # jobs of all stages
BUSY_WINDOW = 3_000
BACKLOG = 10  # periods; with bursts too, the closed form is near enough and far quicker
# The library's blocking is a tick short of a segment. With two ticks a nanosecond, and rounding
# up, its bounds are those of continuous time.
TICKS = 2
ONCE = 1 << 62  # a period that never comes round
_ENGINE = rta.IdealProcessor()


class Load(NamedTuple):
    period: int
    jitter: int
    cost: int
    longest: int = 0
    last: int = 0
    due: int = 0  # from its latest arrival to its deadline

    @property
    def burst(self) -> float:
        """In a window of length t, it brings at most burst + t x cost / period."""
        return self.cost * (1 + self.jitter / self.period)


class _Distinct(rta.Task):
    """The library compares tasks by value, so that two alike would not delay each other."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @cached_property
    def rbf(self) -> rta.RequestBoundFunction:
        return super().rbf


def _task(load: Load, priority: int = 1) -> rta.Task:
    cost = rta.WCET(TICKS * load.cost)
    return _Distinct(
        rta.PeriodicWithJitter(TICKS * load.period, TICKS * load.jitter),
        rta.LimitedPreemptive(cost, TICKS * load.longest or 1, TICKS * load.last or 1),
        priority=rta.Priority(priority),
    )


_interferer = lru_cache(maxsize=1 << 12)(_task)  # one may stand in a set twice, but never as `own`


def _ns(ticks: int) -> int:
    return -(-ticks // TICKS)


def utilisation(loads: Sequence[Load]) -> float:
    return math.fsum(load.cost / load.period for load in loads)


def _bursty(loads: Sequence[Load]) -> bool:
    return any(load.jitter > 2 * load.period for load in loads)


def overloaded(share: float) -> bool:
    return share > 1 + 1e-15  # shares that make exactly 1 can sum to the next float


@lru_cache(maxsize=1 << 15)
def by_priority(own: Load, higher: tuple[Load, ...], blocking: int) -> float:
    """`higher` has those of equal priority too."""
    taken = utilisation(higher)
    if taken >= 1 or overloaded(utilisation((own, *higher))):
        return math.inf
    linear = math.ceil((blocking + own.cost + sum(load.burst for load in higher)) / (1 - taken))
    if not higher or (linear > BACKLOG * own.period and _bursty((own, *higher))):
        return linear
    task = _task(own)
    blockers = [_interferer(Load(ONCE, 0, blocking, blocking), 0)] if blocking else []
    tasks = rta.TaskSet((task, *map(_interferer, higher), *blockers))
    horizon = OWN_WINDOW * (own.period if own.period < ONCE else max(higher).period)
    jobs = fp.rta(tasks, task, _ENGINE, TICKS * horizon).search_space
    worst = 0
    for arrival, _, response in jobs or [(0, None, None)]:
        if response is None:
            return linear
        # Each job before it in the window puts its period later. Of those that arrive together
        # at the start, the first has waited longest.
        before = task.arrivals(arrival + 1) - 1
        worst = max(worst, _ns(arrival + response) - before * (own.period if arrival else own.cost))
    return worst


@lru_cache(maxsize=1 << 12)
def in_order(loads: tuple[Load, ...]) -> float:
    """The same for each of `loads`."""
    if overloaded(utilisation(loads)):
        return math.inf
    linear = math.ceil(sum(load.burst for load in loads))
    if linear > BACKLOG * min(loads).period and _bursty(loads):
        return linear
    tasks = rta.TaskSet(tuple(map(_interferer, loads)))
    bound = fifo.rta(tasks, _ENGINE, TICKS * _horizon(loads, FIFO_WINDOW)).response_time_bound
    return linear if bound is None else _ns(bound)


def _horizon(loads: Sequence[Load], jobs: int) -> int:
    return math.ceil(jobs / sum(1 / load.period for load in loads))


def busy_window(loads: Sequence[Load], horizon: int) -> int | None:
    """The length of the busy window. None if it outlasts the horizon, or holds too many jobs."""
    length, horizon = 1, min(horizon, _horizon(loads, BUSY_WINDOW))
    while length <= horizon:
        work = sum([-(-(length + jitter) // period) * cost for period, jitter, cost, *_ in loads])
        if work <= length:
            return length
        length = work
    return None


@lru_cache(maxsize=1 << 15)
def by_deadline(own: Load, others: tuple[Load, ...]) -> float:
    """Tries its job at each deadline at which one more job gets ahead of it."""
    loads = (own, *others)
    if overloaded(utilisation(loads)):
        return math.inf
    # A job can block only if it arrived before the window and is due later. So the blocking falls
    # as the deadline rises; each step is (up to which deadline, how long).
    steps = [(ONCE, 0)]
    for reach, longest in sorted(((x.due + x.jitter, x.longest) for x in others), reverse=True):
        if reach > own.due and longest > steps[-1][1]:
            steps.append((reach, longest))
    if (window := busy_window(loads, ONCE)) is None:
        # The work that is due by d is at most d x the load, and this much more.
        late = sum(x.cost * max(0, 1 - x.due / x.period) for x in loads)
        return max(own.due, 0) + steps[-1][1] + math.ceil(late)

    jobs = sorted(
        (x.due + offset, offset - x.jitter if n else -ONCE, x.cost)
        for n, x in enumerate(loads)
        for offset in range(0, window + x.jitter, x.period)
    )
    worst, first = own.cost, own.due
    for reach, blocking in reversed(steps):
        # A job that arrives just as the last segment could start goes first. A blocker began an
        # instant before the window, so it leaves that start an instant earlier.
        edge = int(own.last > 0 and not blocking)
        start = blocking - own.last
        waiting: list[tuple[int, int]] = []
        for deadline, arrival, cost in jobs:
            if deadline >= reach or window - (deadline - own.due) <= worst:
                break
            heappush(waiting, (arrival, cost))
            if deadline >= first:
                while waiting and waiting[0][0] < start + edge:
                    start += heappop(waiting)[1]
                worst = max(worst, min(start + own.last, window) - (deadline - own.due))
        first = reach
    return worst
