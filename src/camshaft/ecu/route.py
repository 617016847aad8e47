"""A bound over several stages at once, in which each job of the others counts only once.

A job waits only while another runs on the engine that it needs. So its time on an engine is at most
its own work there and that of the jobs that are present between its first visit and its last.
"""

import math
from collections.abc import Sequence
from itertools import groupby

from camshaft.ecu import windows
from camshaft.ecu.visits import Visit

MOST_STEPS = 200


def finish(route: Sequence[Visit], limit: float) -> float:
    """Of the last of these stages, counted on from the first's latest arrival. At most `limit`."""
    if any(x.endless or x.latest == math.inf for x in route):
        return limit
    start, names = int(route[0].latest), [x.engine.name for x in route]
    stays, between = {}, {}
    for name in dict.fromkeys(names):
        places = [n for n, other in enumerate(names) if other == name]
        stays[name] = _Stay([route[n] for n in places], start, limit - start)
        between[name] = set(names[places[0] : places[-1] + 1])
    return start + _length(stays, between, limit - start)


def _length(stays: dict[str, "_Stay"], between: dict[str, set[str]], limit: float) -> float:
    """The least times on all the engines that allow no more, added up. At most `limit`."""
    times = {name: stay.own for name, stay in stays.items()}
    for _ in range(MOST_STEPS):
        length = sum(times.values())
        for name, stay in stays.items():
            times[name] = max(times[name], stay.longest(sum([times[x] for x in between[name]])))
            if sum(times.values()) >= limit:
                return limit
        if sum(times.values()) == length:
            return length
    return limit


class _Stay:
    """A job's time on one engine, over these visits, from `start` in its period on."""

    def __init__(self, visits: list[Visit], start: int, limit: float) -> None:
        last, legs = visits[-1], [list(leg) for _, leg in groupby(visits, lambda x: x.leg)]
        self.uninterrupted = max(0, last.cost.last - 1)
        self.queues = sum(map(_queue, visits)) if last.in_order else math.inf
        self.endless = any(x.finish == math.inf for x in last.level)
        most = {} if self.endless else {x: _most_jobs(x, visits, start) for x in last.level}
        # A job that blocks the first leg leaves none of its stage to go first later.
        covered = {x for x, jobs in most.items() if jobs > 0 and x.task is not last.task}
        blocking = sum(_blocking(x[0], covered if x is legs[0] else set()) for x in legs)
        self.own: float = blocking + sum(x.cost.total for x in visits)
        lengths = []
        if len(legs) > 1:  # a quick task's jobs between the legs delay neither
            alone = ({"": _Stay(leg, start, limit)} for leg in legs)
            lengths = [_length(stay, {"": {""}}, limit) for stay in alone]
        self.present = []
        for other, jobs in most.items():
            # The jobs at the two ends of a span do no more work than they have time for in it.
            period, cost = other.task.period_ns, other.cost
            stay = max(0, other.finish - other.earliest - (cost.total - cost.reload))
            if lengths and max(lengths) < limit:
                jobs = min(jobs, sum(-(-(length + stay) // period) for length in lengths))
            if jobs > 0:
                self.present.append((period, stay, cost.total, jobs))

    def longest(self, span: float) -> float:
        """If its first visit and its last lie within this span."""
        if self.endless:
            return self.queues
        reach = span - self.uninterrupted
        work = sum([min(-(-(reach + stay) // t), jobs) * c for t, stay, c, jobs in self.present])
        return min(self.own + work, self.queues)


def _most_jobs(other: Visit, visits: list[Visit], start: int) -> float:
    """Of the other stage, that the policy can put ahead of these visits."""
    last, period = visits[-1], other.task.period_ns
    if other.task is last.task:  # earlier jobs that are still there, and later ones behind it
        earlier = max(0, -((start - other.finish) // period) - 1)
        if other.position < last.position and not last.edf:
            return earlier + max(0, last.latest - other.earliest) // period
        return earlier
    if last.edf:
        return -((other.task.deadline_ns - other.finish - last.task.deadline_ns + start) // period)
    if last.engine.policy == "fifo" or other.task.priority == last.task.priority:
        stay = max(0, other.finish - other.earliest)
        arrived = -(-(max(0, last.latest - start) + stay) // period)
        return min(arrived, len(visits) * -(-stay // period))
    return math.inf


def _blocking(visit: Visit, covered: set[Visit]) -> int:
    """Under EDF, by a job that can be due later, which may be its own task's next."""
    if not visit.edf:
        return visit.blocking
    task, latest, lengths = visit.task, visit.latest, [0]
    for other in visit.level:
        if other.task is not task:
            later = other.task.deadline_ns - other.earliest > task.deadline_ns - latest
        else:
            later = other.position < visit.position and other.earliest + task.period_ns < latest
        if later and other not in covered:
            lengths.append(other.cost.longest)
    return max(lengths)


def _queue(visit: Visit) -> float:
    problem = visit.problem()
    work = windows.queued(*problem) if problem else windows.NEVER
    return visit.blocking + work if work < windows.NEVER else math.inf
