"""Busy windows on one engine: how late in its period a stage's job can finish.

The window opens at time 0, when the engine last had nothing that can go before the job. Each place
of the job's period in it is tried, as in Lehoczky's analysis and Spuri's, with the policy deciding
which other jobs go first. docs/bounds.md has the argument.

A window can be endless at a load of exactly 1, and very long just under. Past a number of
jobs, a bound in closed form takes over, which holds at any load up to 1.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from typing import NamedTuple

BUSY_WINDOW = 3_000  # jobs
BACKLOG = 6  # of the longest period; with more jitter the closed form is near enough, and quicker
NEVER = 1 << 62

Job = tuple[int, int, int]  # the place from which it goes first, its earliest arrival, its cost


class Load(NamedTuple):
    """A stage on its engine. Its times count from the start of its period.

    A leg is a task's stages in a row on one engine. The engine stays busy from one to the next, so
    each of them enters a busy window when the leg's first does."""

    period: int
    cost: int
    earliest: int  # arrival
    entered: int  # the latest arrival of its leg
    gap: int = 0  # the least time between two of those
    longest: int = 0
    deadline: int = 0
    priority: int = 0
    task: int = 0
    position: int = 0
    finish: int = NEVER

    @property
    def burst(self) -> float:
        """In a window of length t, it brings at most burst + t x cost / period."""
        return self.cost * (1 + max(0, self.entered - self.earliest) / self.period)


class Subject(NamedTuple):
    """The stage that is bounded."""

    load: Load
    latest: int  # arrival
    last: int  # its last segment, which nothing interrupts
    blocking: int  # by a lower priority


def utilisation(loads: Sequence[Load]) -> float:
    return math.fsum(load.cost / load.period for load in loads)


def overloaded(share: float) -> bool:
    return share > 1 + 1e-15  # shares that make exactly 1 can sum to the next float


@lru_cache(maxsize=1 << 12)
def busy_window(loads: tuple[Load, ...], blocking: int = 0, horizon: int = NEVER) -> int | None:
    """The length of the busy window. None if it outlasts the horizon, or holds too many jobs."""
    terms = [(x.period, max(0, x.entered - x.earliest), x.cost) for x in loads]
    length = 1
    while length <= horizon:
        counts = [-(-(length + jitter) // period) for period, jitter, _ in terms]
        if sum(counts) > BUSY_WINDOW:
            break
        work = blocking + sum([n * term[2] for n, term in zip(counts, terms, strict=True)])
        if work <= length:
            return length
        length = work
    return None


@lru_cache(maxsize=1 << 15)
def finish(subject: Subject, loads: tuple[Load, ...], edf: bool) -> float:
    """`loads` has the subject and all that can go before it. FIFO is one priority for all."""
    own = subject.load
    if overloaded(utilisation(loads)):
        return math.inf
    steps = _blocking_by_deadline(subject, loads) if edf else [(NEVER, subject.blocking)]
    in_order = not edf and all(x.priority == own.priority for x in loads)
    backlog = max([x.entered - x.earliest for x in loads]) > BACKLOG * max(loads).period
    if backlog or (window := busy_window(loads, subject.blocking)) is None:
        return subject.latest + _linear(subject, loads, edf, steps[0][1])

    # A place is when the subject's leg would enter the window if it came at its latest.
    lag, worst, first = subject.latest - own.entered, 0, 0
    jobs = sorted(job for x in loads for job in _jobs(subject, x, edf, window))
    for reach, blocking in steps:
        # A job that arrives just as the last segment could start goes first. A blocker began an
        # instant before the window, so it leaves that start an instant earlier.
        edge, start = int(subject.last > 0 and not blocking), blocking - subject.last
        waiting: list[tuple[int, int]] = []
        for n, (place, arrival, cost) in enumerate(jobs):
            if place >= reach or window - place <= worst:
                break
            heappush(waiting, (arrival, cost))
            following = jobs[n + 1][0] if n + 1 < len(jobs) else NEVER
            if following <= max(place, first):
                continue
            while waiting and waiting[0][0] < start + edge:
                start += heappop(waiting)[1]
            delay = min(start + subject.last, window) - max(place, first)
            if delay > worst and in_order:
                delay = min(delay, lag + blocking + queued(subject, loads, following - 1 + lag))
            worst = max(worst, delay)
        first = reach
    return own.entered + worst


def _jobs(subject: Subject, load: Load, edf: bool, window: int) -> Iterator[Job]:
    """The load's jobs that can arrive in the window."""
    own, period, cost = subject.load, load.period, load.cost
    lag, jitter = subject.latest - own.entered, max(0, load.entered - load.earliest)
    kin, equal = load.task == own.task, not edf and load.priority == own.priority
    if kin:  # frames keep their order, so of its own task only some jobs can be ahead
        later = 0 if edf else _later_jobs(subject, load)
        place = own.entered - load.entered + period * ((load.position > own.position) - later)
    else:
        later, place = 0, load.deadline - load.entered - own.deadline + own.entered
    for n in range(-(-(window + jitter) // period)):
        arrival = max(n * period - jitter, n * load.gap)
        ahead = place + n * period if edf or (kin and n >= later) else 0
        if kin and load.position == own.position:
            yield ahead, -NEVER, cost
        else:
            yield max(0, ahead, arrival - lag if equal else 0), arrival, cost


def _later_jobs(subject: Subject, load: Load) -> int:
    """How many later jobs of its own task can reach this earlier stage before it arrives."""
    if load.position >= subject.load.position:
        return 0
    return max(0, subject.latest - load.earliest) // load.period


def queued(subject: Subject, loads: Sequence[Load], open_for: int = NEVER) -> int:
    """The most work in a FIFO queue once the subject has joined: a job is in one stage at a time.

    Only jobs that entered since the window opened can be there."""
    own, work = subject.load, 0
    earliest: dict[int, int] = {}
    for x in loads:
        earliest[x.task] = min(x.earliest, earliest.get(x.task, NEVER))
    counted: dict[int | None, int] = {}  # each task's jobs, at a stage that costs no less
    for x in sorted(loads, key=lambda x: -x.cost):
        group: int | None = x.task
        if (oldest := min(x.finish - 1, x.entered + open_for)) >= NEVER - 1:
            return NEVER
        if x.task != own.task:
            jobs = (oldest - earliest[x.task]) // x.period + 1
        elif x.position < own.position:
            group, jobs = None, _later_jobs(subject, x)
        else:
            ages = x.finish - 1 - own.earliest, x.entered + open_for - subject.latest
            jobs = min(ages) // x.period
        if jobs > (before := counted.get(group, 0)):
            work, counted[group] = work + (jobs - before) * x.cost, jobs
    return work + own.cost


def _blocking_by_deadline(subject: Subject, loads: Sequence[Load]) -> list[tuple[int, int]]:
    """Steps of (up to which place, how long). A blocker is due after the subject, and then no
    job of its stage goes first. So it counts only up to the place from which one of those does."""
    own, reaches = subject.load, []
    for x in loads:
        if x.task != own.task:
            reaches.append((x.deadline - x.entered - own.deadline + own.entered, x.longest))
        elif x.position < own.position:
            reaches.append((own.entered - x.period - x.earliest, x.longest))
    steps = [(NEVER, 0)]
    for reach, longest in sorted(reaches, reverse=True):
        if reach > 0 and longest > steps[-1][1]:
            steps.append((reach, longest))
    return steps[::-1]


def _linear(subject: Subject, loads: Sequence[Load], edf: bool, blocking: int) -> float:
    """From its latest arrival to its finish, with each load's work as a straight line."""
    own = subject.load
    if edf:  # the work that is due by d is at most d x the load, and this much more
        late = sum(x.cost * max(0, 1 - (x.deadline - x.entered) / x.period) for x in loads)
        return max(own.deadline - subject.latest, 0) + blocking + math.ceil(late)
    if (taken := utilisation([x for x in loads if x.priority < own.priority])) >= 1:
        return math.inf
    bursts = sum(x.burst for x in loads if x != own) + own.cost
    return math.ceil((blocking + bursts) / (1 - taken))
