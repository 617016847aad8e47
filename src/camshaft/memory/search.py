"""Exact search for a lower plan, with restarts that learn which buffers and sections are hard.

Bounding each section by its floor and its unplaced load is from MiniMalloc (Moffitt, ASPLOS 2023).
Weighing failures, keeping earlier choices and Luby's restarts are from SAT and constraint solvers.
"""

from functools import cached_property
from random import Random

import numpy as np

from camshaft.memory.first_fit import first_fit
from camshaft.memory.problem import FAR, Floats, Ints, Mask, Problem
from camshaft.memory.stack import Layout, Stack

ENTRIES_PER_WORK = 20_000  # reading so many takes NumPy as long as a small step's calls do
LEAST_FAILURES = 10  # before a restart
BUFFERS_PER_FAILURE = 32
BUFFER_MEMORY, SECTION_MEMORY = 0.98, 0.8  # the share of blame that outlasts a restart
SNUG_BONUS = 3.0
HABIT_BONUS = 10.0
NOISE = 1.0
SEED = 0


class Search:
    """Holds the best plan so far, and a height that no plan is under."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.offsets = first_fit(problem)
        self.height = problem.height(self.offsets)
        sections = problem.in_sections()
        loads, self.lengths = sections.loads(), sections.stops - sections.starts
        self.bound = int(loads.max())
        self.step_work = 1 + int((self.lengths + 2).sum()) / ENTRIES_PER_WORK
        self.random = Random(SEED)  # Python keeps its stream the same in every version
        self.runs = 0
        self.buffer_blame, self.section_blame = np.zeros(len(problem)), np.zeros(len(loads))
        self.habits = np.full(len(problem), -1)  # where each was put last

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.problem)

    @property
    def least_work(self) -> float:
        """What it takes to place every buffer once."""
        return len(self.problem) * self.step_work

    def fit(self, capacity: int, work: float) -> float:
        """Brings `height` down to `capacity` or `bound` above it, if it can. Returns work done."""
        done = 0.0
        while self.bound <= capacity < self.height and done + self.least_work <= work:
            done += self._run(capacity, work - done)
        return done

    def _run(self, capacity: int, work: float) -> float:
        self.runs += 1
        self.buffer_blame *= BUFFER_MEMORY
        self.section_blame *= SECTION_MEMORY
        layout, stack, steps = self.layout, Stack(self.layout, capacity), 0
        failures = _luby(self.runs) * max(LEAST_FAILURES, stack.unplaced // BUFFERS_PER_FAILURE)
        merits = self.lengths * (1 + self.buffer_blame) * self._noise(stack.unplaced)
        ties = self._noise(len(layout.loads))
        while (done := steps * self.step_work + stack.entries_read / ENTRIES_PER_WORK) < work:
            steps += 1
            lows = stack.lowest_offsets()
            floors = layout.least(lows)
            if (stuck := self._stuck(stack, lows, floors)) is None:
                buffer = self._choose(stack, floors, merits, ties)
                self.habits[buffer] = stack.rests[buffer]
                stack.drop(buffer)
                if not stack.unplaced:
                    self.offsets, self.height = stack.offsets, self.problem.height(stack.offsets)
                    break
            else:
                failures -= 1
                self.buffer_blame += stuck
                if not stack.back_out(stack.culprits(stuck)):
                    self.bound = capacity + 1
                    break
                if not failures:
                    break
        return max(done, self.step_work)

    def _stuck(self, stack: Stack, lows: Ints, floors: Ints) -> Mask | None:
        """Unplaced buffers that no longer fit."""
        excess = np.where(stack.ceilings < stack.capacity, floors - stack.ceilings, 0)
        section = int(excess.argmax())
        if excess[section] > 0:
            self.section_blame += excess > 0
            return self.layout.within(section) & (stack.rests < FAR)
        if lows is not stack.rests:
            too_high: Mask = stack.waits & (lows + self.layout.sizes > stack.capacity)
            if too_high.any():
                too_high[too_high.argmax() + 1 :] = False  # one culprit backs out further
                return too_high
        return None

    def _choose(self, stack: Stack, floors: Ints, merits: Floats, ties: Floats) -> int:
        """A buffer that would lie flat in a valley, in the lowest section or the most pressed."""
        layout = self.layout
        rests = np.where(stack.waits, FAR, stack.rests)
        by_section = rests[layout.members]
        levels = np.minimum.reduceat(by_section, layout.firsts)
        lowest = np.minimum.reduceat(np.append(levels, FAR), layout.edges)[::2]
        (flat,) = ((lowest == rests) & (rests < FAR)).nonzero()
        starts, stops, count = layout.starts[flat], layout.stops[flat], len(floors) + 1
        covered = (np.bincount(starts, None, count) - np.bincount(stops, None, count)).cumsum()
        if self.runs % 2:
            scores = floors + ties
        else:
            could_lead = by_section <= stack.ceilings.repeat(layout.counts)
            scores = np.add.reduceat(could_lead, layout.firsts) * ties / (1 + self.section_blame)
        section = np.where(covered[:-1], scores, np.inf).argmin()
        flat = flat[(starts <= section) & (stops > section)]
        if len(flat) == 1:
            return int(flat[0])
        walls = np.concatenate(([FAR], floors, [FAR]))
        left, right, rest = (
            walls[layout.starts[flat]],
            walls[layout.stops[flat] + 1],
            rests[flat[0]],
        )
        tops = rest + layout.sizes[flat]
        snug = (left > rest).astype(int) + (right > rest) + (left == tops) + (right == tops)
        habit = np.where(self.habits[flat] == rest, HABIT_BONUS, 1)
        return int(flat[(merits[flat] * SNUG_BONUS**snug * habit).argmax()])

    def _noise(self, count: int) -> Floats:
        return np.array([1 + NOISE * self.random.random() for _ in range(count)])


def _luby(run: int) -> int:
    """1, 1, 2, 1, 1, 2, 4, 1, ...: it grows without bound, so the search is still exact."""
    half = 1 << (run.bit_length() - 1)
    return half if run == 2 * half - 1 else _luby(run - half + 1)
