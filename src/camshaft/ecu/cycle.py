"""The cycle of a time-triggered table, and the jobs in it. Times are whole microseconds."""

import math
from dataclasses import dataclass

from camshaft.ecu.system import System, Task

NS_PER_US = 1_000
MOST_SLOTS = 3_000
CLOSE_ENOUGH = 0.005  # of a period; a longer cycle would only make the table larger
MOST_SHORTENING = 0.25
SAME = 1e-6  # so that 30 Hz, which no microsecond divides, goes three times into 100 ms


@dataclass(frozen=True)
class Cycle:
    length_us: int
    jobs: dict[str, int]  # of each task
    shortening: float  # the most that any period loses, as a share of it

    def releases_us(self, task: Task) -> list[int]:
        jobs = self.jobs[task.name]
        return [job * self.length_us // jobs for job in range(jobs)]

    def deadline_us(self, task: Task) -> int:
        """A job that had to end within its period still has to."""
        deadline_us = task.deadline_ns // NS_PER_US
        if task.deadline_ns > task.period_ns:
            return deadline_us
        return min(deadline_us, self.length_us // self.jobs[task.name])


def cycles(system: System) -> list[Cycle]:
    """Those to try, in order; none if every cycle has too many slots.

    Periods of 33.3, 100 and 7 ms repeat only after 233 s. Where the hyperperiod is too long, each
    period is shortened to divide a cycle, so that no task runs less often than it asks."""
    found = {}
    for period_ns in {task.period_ns for task in system.tasks}:
        for multiple in range(1, MOST_SLOTS + 1):
            length_us = math.floor(multiple * period_ns * (1 + SAME / 10) / NS_PER_US)
            ratios = {x.name: length_us * NS_PER_US / x.period_ns for x in system.tasks}
            jobs = {name: math.ceil(ratio * (1 - SAME)) for name, ratio in ratios.items()}
            slots = (jobs[x.name] * len(y.segments_ns) for x in system.tasks for y in x.stages)
            if not length_us or sum(slots) > MOST_SLOTS:
                break
            shortening = max(1 - ratios[name] / jobs[name] for name in jobs)
            if shortening <= MOST_SHORTENING:
                found[length_us] = Cycle(length_us, jobs, shortening if shortening > SAME else 0.0)
    by_length = [found[length_us] for length_us in sorted(found)]
    nearest = min(by_length, key=lambda cycle: cycle.shortening, default=None)
    if nearest is None:
        return []
    short = next((cycle for cycle in by_length if cycle.shortening <= CLOSE_ENOUGH), nearest)
    return [nearest] if not nearest.shortening or short is nearest else [short, nearest]
