"""The binding constraints of a system that does not fit, in words."""

import math
from collections.abc import Iterator

from camshaft.ecu import words
from camshaft.ecu.bounds import Bounds
from camshaft.ecu.system import Task
from camshaft.ecu.trials import Seen
from camshaft.ecu.windows import overloaded
from camshaft.ecu.words import duration


def binding_constraints(bounds: Bounds, seen: Seen, least_load: float = 0.0) -> Iterator[str]:
    system = bounds.system
    unknown = dict.fromkeys(x.unknown for task in system.tasks for x in task.stages if x.unknown)
    yield from unknown
    if overloaded(least_load):
        yield f"Every mapping loads some engine to {least_load:.0%} or more."
    full = {name for name, share in bounds.utilisation.items() if overloaded(share)}
    for engine in (engine.name for engine in system.engines if engine.name in full):
        shares = {task.name: bounds.share(task, {engine}) for task in system.tasks}
        users = [
            f"{x} {shares[x]:.1%}" for x in sorted(shares, key=lambda x: -shares[x]) if shares[x]
        ]
        yield f"{engine} is loaded to {bounds.utilisation[engine]:.1%}: {words.listed(users)}."
    for task in (task for task in system.tasks if not bounds.meets(task)):
        if bounds.response_ns(task.name) < math.inf:
            yield _late(bounds, task, seen)
        elif unknown:
            yield f"{task.name} has no bound: it runs, or can wait for, a stage that has none."
        elif full.isdisjoint(stage.engine for stage in task.stages):
            yield f"{task.name} has no bound: it waits for stages whose arrival has none."
    for chain in (chain for chain in system.chains if not bounds.holds(chain)):
        if bounds.reaction_ns(chain) < math.inf:
            over = max(bound - limit for bound, limit in bounds.limits(chain))
            tasks = [system.task[name] for name in chain.tasks]
            most = max(tasks, key=lambda x: x.period_ns + bounds.response_ns(x.name))
            yield (
                f"The chain {chain.name} is {duration(over)} over its limit. {most.name} adds "
                f"most: a period of {duration(most.period_ns)}, and a response of "
                f"{duration(bounds.response_ns(most.name))}."
            )


def _late(bounds: Bounds, task: Task, seen: Seen) -> str:
    finishes, costs = bounds.finish_ns[task.name], bounds.costs[task.name]
    starts = [(task.jitter_ns, *finishes)[follows + 1] for follows in task.follows]
    waits = [end - start - x.total for start, end, x in zip(starts, finishes, costs, strict=True)]
    own = task.jitter_ns + task.alone(cost.total for cost in costs)[-1]
    late = duration(finishes[-1] - task.deadline_ns)
    text = f"{task.name} can be {late} late. By itself it needs {duration(own)}"
    if max(waits) > 0:
        engine = bounds.system.engine[task.stages[waits.index(max(waits))].engine]
        text += f", and it can wait {duration(max(waits))} for {engine.name}"
        segments = [
            (cost.longest, other.name)
            for other in bounds.system.tasks
            for stage, cost in zip(other.stages, bounds.costs[other.name], strict=True)
            if stage.engine == engine.name and other is not task and cost.longest
        ]
        if segments:
            text += f", which {max(segments)[1]} holds for {duration(max(segments)[0])} at a time"
    return f"{text}. The simulator {'shows the miss' if seen.late(task) else 'found no miss'}."
