"""Every order in which an engine that is not preemptive can run a set of jobs.

This is the schedule-abstraction graph of Nasri and Brandenburg (2017), with precedence. A state is
the set of segments that have run, and the interval in which the engine is then free. Any segment
may take no time, so the states of one set are merged.
"""

from collections.abc import Sequence
from typing import NamedTuple

AT_ONCE = -(1 << 62)


class Segment(NamedTuple):
    """Sets of segments are bit masks of their places in the list."""

    earliest: int  # arrival
    latest: int  # arrival; both are AT_ONCE if it arrives as the last of `after` ends
    cost: int
    finish: int  # a bound that is already known
    after: int  # those that must have run
    yields_to: int  # those that go first for certain, if they have arrived


def explore(segments: Sequence[Segment], steps: int) -> tuple[list[int] | None, int]:
    """Each segment's latest finish, or None if that takes more steps; and the steps left."""
    first = min(x.earliest for x in segments)
    finishes, states = [first] * len(segments), {0: (first, first)}
    for _ in segments:
        following: dict[int, tuple[int, int]] = {}
        for done, (free_from, free_by) in states.items():
            ready = sorted(
                (x.latest, n)
                for n, x in enumerate(segments)
                if (x.after | 1 << n) & ~done == 1 << n
            )
            if (steps := steps - len(segments)) < 0:
                return None, 0
            busy_by = max(free_by, ready[0][0])  # it does not idle while a segment waits
            for _, n in ready:
                earliest, _, cost, known, _, yields_to = segments[n]
                start_from, start_by = max(free_from, earliest), min(busy_by, known)
                if start_from > start_by:
                    continue
                passed_at = next((at for at, other in ready if yields_to >> other & 1), None)
                if (
                    passed_at is not None
                    and (start_by := min(start_by, passed_at - 1)) < start_from
                ):
                    continue
                end = min(start_by + cost, known)
                finishes[n] = max(finishes[n], end)
                low, high = following.get(done | 1 << n, (start_from, end))
                following[done | 1 << n] = min(low, start_from), max(high, end)
        states = following
    assert states, "Some order must be possible."
    return finishes, steps
