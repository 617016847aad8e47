"""A partial plan, built from the bottom up, that notices a dead end and backs out of it.

Any plan can be made by dropping the buffers one by one. So there are two cases for a buffer: it
drops before all the unplaced ones that it conflicts with, or waits for one. Trying both is exact.

A dead end comes with its culprits: unplaced buffers that cannot fit even without the others. A
decision that did not touch them is undone without trying its other case.
"""

from typing import NamedTuple

import numpy as np

from camshaft.memory.problem import FAR, Ints, Mask, Problem


class Layout:
    """Which buffers are in which section."""

    def __init__(self, problem: Problem) -> None:
        sections = problem.in_sections()
        self.starts, self.stops, self.sizes = sections.starts, sections.stops, sections.sizes
        self.loads = sections.loads()
        members = [np.flatnonzero(self.within(section)) for section in range(len(self.loads))]
        self.members = np.concatenate(members)
        self.counts = np.array([len(each) for each in members])
        self.firsts = self.counts.cumsum() - self.counts
        self.edges = np.stack([self.starts, self.stops], axis=1).ravel()

    def within(self, section: int) -> Mask:
        return (self.starts <= section) & (self.stops > section)

    def conflicts(self, buffers: Ints | int) -> Mask:
        """A row for each of `buffers`: those that are live with it, itself included."""
        return (self.starts < self.stops[buffers, None]) & (self.stops > self.starts[buffers, None])

    def least(self, values: Ints) -> Ints:
        """For each section, from a value for each buffer."""
        return np.minimum.reduceat(values[self.members], self.firsts)


class Dropped(NamedTuple):
    buffer: int
    raised: Ints
    old_rests: Ints
    woken: Ints


class Waiting(NamedTuple):
    buffer: int
    culprits: Ints  # of its failure to go first


class Stack:
    def __init__(self, layout: Layout, capacity: int) -> None:
        self.layout = layout
        self.offsets = np.zeros_like(layout.sizes)
        self.rests = np.zeros_like(layout.sizes)  # where each would land now; FAR once placed
        self.waits = np.zeros(len(layout.sizes), bool)
        self.unplaced = len(layout.sizes)
        self.capacity = capacity
        self.ceilings = capacity - layout.loads  # the highest floor that leaves a section room
        self.trail: list[Dropped | Waiting] = []
        self.entries_read = 0

    def drop(self, buffer: int) -> None:
        layout, offset = self.layout, self.rests[buffer]
        start, stop, size = layout.starts[buffer], layout.stops[buffer], layout.sizes[buffer]
        conflicts = layout.conflicts(buffer)
        (raised,) = (conflicts & (self.rests < offset + size)).nonzero()
        (woken,) = (conflicts & self.waits).nonzero()
        if len(woken):  # One of the same lifetime waits on: the two could swap places.
            woken = woken[(layout.starts[woken] != start) | (layout.stops[woken] != stop)]
        self.trail.append(Dropped(buffer, raised, self.rests[raised], woken))
        self.rests[raised] = offset + size
        self.rests[buffer], self.offsets[buffer] = FAR, offset
        self.waits[woken] = False
        self.ceilings[start:stop] += size
        self.unplaced -= 1

    def lowest_offsets(self) -> Ints:
        """A bound for each unplaced buffer. One that waits must lie above a conflicting one."""
        (waiting,) = self.waits.nonzero()
        if not len(waiting):
            return self.rests
        lows, conflicts = np.where(self.waits, FAR, self.rests), self.layout.conflicts(waiting)
        rests, tops, found = self.rests[waiting], lows + self.layout.sizes, lows[waiting]
        among = conflicts[:, waiting]
        while True:
            self.entries_read += conflicts.size
            lower = np.minimum(found, np.maximum(rests, np.where(conflicts, tops, FAR).min(axis=1)))
            if (lower == found).all():
                lows[waiting] = found
                return lows
            conflicts, tops, found = among, lower + self.layout.sizes[waiting], lower

    def culprits(self, stuck: Mask) -> Mask:
        """The unplaced buffers among `stuck`, and all that any of those waits for."""
        unplaced = self.rests < FAR
        culprits, seen = stuck & unplaced, ~self.waits
        while len(fresh := np.flatnonzero(culprits & ~seen)):
            seen[fresh] = True
            culprits |= self.layout.conflicts(fresh).any(axis=0) & unplaced
        return culprits

    def back_out(self, culprits: Mask) -> bool:
        """Makes the last buffer that raised a culprit wait instead. False if there is none."""
        while self.trail:
            decision = self.trail.pop()
            buffer = decision.buffer
            if isinstance(decision, Waiting):
                self.waits[buffer] = False
                if culprits[buffer]:
                    culprits[decision.culprits] = True
                continue
            self._lift(decision)
            if culprits[decision.raised].any():
                culprits[buffer] = self.waits[buffer] = True
                self.trail.append(Waiting(buffer, np.flatnonzero(culprits)))
                return True
        return False

    def _lift(self, dropped: Dropped) -> None:
        layout, buffer = self.layout, dropped.buffer
        self.rests[dropped.raised] = dropped.old_rests
        self.waits[dropped.woken] = True
        self.ceilings[layout.starts[buffer] : layout.stops[buffer]] -= layout.sizes[buffer]
        self.unplaced += 1
