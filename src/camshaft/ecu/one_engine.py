"""A bound that takes all the engines for one, on which the tasks' stages run in turn.

Take a group of tasks that holds all that can go before any of them. While one of its jobs is
unfinished, some engine works for the group, or an outsider's segment blocks it, once a stage.
No jitter builds up from stage to stage, so this is tighter where one engine could do all the work.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from camshaft.ecu import windows
from camshaft.ecu.costs import Cost
from camshaft.ecu.system import System
from camshaft.ecu.windows import Load

HORIZON = 4  # periods or deadlines; a longer window is no use


def busy_windows(system: System, costs: Sequence[Sequence[Cost]]) -> list[float]:
    """For each task, the longest that a group with it can stay busy."""
    tasks, totals = system.tasks, [sum(cost.total for cost in own) for own in costs]
    longest: dict[str, dict[int, int]] = defaultdict(dict)  # each task's segment on each engine
    for n, task in enumerate(tasks):
        for stage, cost in zip(task.stages, costs[n], strict=True):
            longest[stage.engine][n] = max(cost.longest, longest[stage.engine].get(n, 0))

    def window(group: frozenset[int]) -> float:
        if windows.overloaded(math.fsum(totals[n] / tasks[n].period_ns for n in group)):
            return math.inf
        blocking = {
            engine: max((length for n, length in lengths.items() if n not in group), default=0)
            for engine, lengths in longest.items()
        }
        loads = tuple(
            Load(x.period_ns, totals[n] + sum(blocking[y.engine] for y in x.stages), 0, x.jitter_ns)
            for n, x in enumerate(tasks)
            if n in group
        )
        horizon = HORIZON * max(max(tasks[n].period_ns, tasks[n].deadline_ns) for n in group)
        return windows.busy_window(loads, 0, horizon) or math.inf

    interfering = [
        {
            n
            for engine in {system.engine[stage.engine] for stage in task.stages}
            for n in longest[engine.name]
            if tasks[n].priority <= task.priority or engine.policy != "fixed-priority"
        }
        for task in tasks
    ]
    found = [math.inf] * len(tasks)
    for group in {_closure(n, interfering) for n in range(len(tasks))}:
        length = window(group)
        for n in group:
            found[n] = min(found[n], length)
    return found


def _closure(task: int, interfering: Sequence[set[int]]) -> frozenset[int]:
    group, new = set[int](), {task}
    while new:
        group |= new
        new = set[int]().union(*(interfering[n] for n in new)) - group
    return frozenset(group)
