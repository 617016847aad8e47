"""When nothing fits: what binds, and the least changes that would fit. Each is analysed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from camshaft.ecu import words
from camshaft.ecu.analysis import Bounds, fits
from camshaft.ecu.choices import Choices, Plan
from camshaft.ecu.synthesis import EFFORT, Outcome, synthesise
from camshaft.ecu.system import Stage, System, Task
from camshaft.ecu.trials import Seen
from camshaft.ecu.windows import overloaded
from camshaft.ecu.words import duration
from camshaft.results.schedule import Change

MOST_FACTOR = 16.0  # no time or clock is changed by more
STEPS = 10  # of bisection, which leave 0.3%
SUSPECTS = 6  # how many tasks and stages are tried, those that load the engines most


def binds(bounds: Bounds, seen: Seen, outcome: Outcome) -> Iterator[str]:
    system = bounds.system
    if overloaded(outcome.least_load):
        yield f"Every mapping loads some engine to {outcome.least_load:.0%} or more."
    full = {name for name, share in bounds.utilisation.items() if overloaded(share)}
    for engine in (engine.name for engine in system.engines if engine.name in full):
        shares = {task.name: _share(bounds, task, {engine}) for task in system.tasks}
        users = [
            f"{x} {shares[x]:.1%}" for x in sorted(shares, key=lambda x: -shares[x]) if shares[x]
        ]
        yield f"{engine} is loaded to {bounds.utilisation[engine]:.1%}: {words.listed(users)}."
    for task in (task for task in system.tasks if not bounds.meets(task)):
        if bounds.response_ns(task.name) < math.inf:
            yield _late(bounds, task, seen)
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


def _share(bounds: Bounds, task: Task, engines: set[str]) -> float:
    pairs = zip(task.stages, bounds.costs[task.name], strict=True)
    return sum(cost.total for stage, cost in pairs if stage.engine in engines) / task.period_ns


def _late(bounds: Bounds, task: Task, seen: Seen) -> str:
    finishes, costs = bounds.finish_ns[task.name], bounds.costs[task.name]
    starts = (task.jitter_ns, *finishes[:-1])
    waits = [end - start - x.total for start, end, x in zip(starts, finishes, costs, strict=True)]
    own = task.jitter_ns + sum(cost.total for cost in costs)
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
    shown = seen.finish_ns[task.name][-1] > task.deadline_ns
    return f"{text}. The simulator {'shows the miss' if shown else 'found no miss'}."


def _by_choosing(choices: Choices, plan: Plan, bounds: Bounds) -> Iterator[Change]:
    """What the file could have left open."""
    effort = EFFORT // 20
    full = any(map(overloaded, bounds.utilisation.values()))
    if not full and any(choices.given_priorities):
        freed = replace(choices, any_priority=True)
        if (outcome := synthesise(freed, effort)).fits:
            text = f"Use these priorities: {words.order_in_words(freed, outcome.plan)}"
            yield Change(
                kind="priorities", subject="", size=0, text=f"{text}{_and(freed, outcome, plan)}."
            )
    for kind, freed in (
        ("split", replace(choices, any_split=not full)),
        ("build", replace(choices, any_build=True)),
    ):
        if list(map(len, freed.ways)) != list(map(len, choices.ways)):
            outcome = synthesise(freed, effort)
            if outcome.fits and (steps := list(_steps(freed, outcome.plan, plan))):
                text = "; ".join(step for _, step in steps)
                if outcome.plan.priorities != plan.priorities:
                    text += f"; with the priorities {words.order_in_words(freed, outcome.plan)}"
                yield Change.model_validate(
                    {
                        "kind": kind,
                        "subject": steps[0][0],
                        "size": 0,
                        "text": f"{text[0].upper()}{text[1:]}.",
                    }
                )


def _and(choices: Choices, outcome: Outcome, old: Plan) -> str:
    return "".join(f"; {step}" for _, step in _steps(choices, outcome.plan, old))


def _steps(choices: Choices, new: Plan, old: Plan) -> Iterator[tuple[str, str]]:
    for position, (way, before) in enumerate(zip(new.ways, old.ways, strict=True)):
        name = words.label(choices, position, way)
        if way.engine is not before.engine:
            yield name, f"run {name} on {way.engine.name}"
        if way.timing.origin.pick != before.timing.origin.pick:
            build = (
                words.build_in_words(way) if way.timing.origin.pick else "its bundle's own build"
            )
            yield name, f"give {name} {build}"
        if way.pieces != before.pieces:
            split = f"split {name} {words.split_in_words(way)}"
            yield name, split if way.pieces > 1 else f"keep {name} whole"


@dataclass(frozen=True)
class _Lever:
    """Something that can be made `factor` times easier."""

    subject: str
    pulled: Callable[[float], System]
    advice: Callable[[float], str]


def _least(levers: list[_Lever]) -> tuple[_Lever, float] | None:
    """Each lever is first tried at the best factor so far, so most cost one analysis."""
    best, high = None, MOST_FACTOR
    for lever in levers:
        if fits(lever.pulled(high)):
            best, low = best or lever, 1.0
            while high / low > MOST_FACTOR ** (0.5**STEPS):
                middle = math.sqrt(low * high)
                if fits(lever.pulled(middle)):
                    best, high = lever, middle
                else:
                    low = middle
    return (best, high) if best else None


def _shown_ns(time_ns: float, towards: Callable[[float], int]) -> int:
    """To three digits, so that the figure that is printed is the one that was analysed."""
    unit: int = 10 ** max(0, math.floor(math.log10(max(time_ns, 1))) - 2)
    return max(1, towards(time_ns / unit) * unit)


def _faster(system: System, engines: list[str]) -> _Lever:
    def percent(factor: float) -> float:
        return math.ceil(1000 * (factor - 1)) / 10

    name = words.listed(engines)
    return _Lever(
        name,
        lambda factor: system.slowed(dict.fromkeys(engines, 1 + percent(factor) / 100)),
        lambda factor: f"Run {name} {percent(factor):g}% faster.",
    )


def _shorter(system: System, task: Task, stage: Stage) -> _Lever:
    name = task.name if len(task.stages) == 1 else f"{task.name}/{stage.name}"

    def time_ns(factor: float) -> int:
        return _shown_ns(stage.time_ns / factor, math.floor)

    def pulled(factor: float) -> System:
        segments = tuple(max(1, ns * time_ns(factor) // stage.time_ns) for ns in stage.segments_ns)
        short = replace(
            stage,
            segments_ns=segments,
            best_ns=min(stage.best_ns, sum(segments)),
            dram_gb_s=stage.dram_gb_s * stage.time_ns / sum(segments),
        )
        stages = tuple(short if other is stage else other for other in task.stages)
        return system.with_task(replace(task, stages=stages))

    was = duration(stage.time_ns)
    return _Lever(name, pulled, lambda x: f"Shorten {name} from {was} to {duration(time_ns(x))}.")


def _rarer(system: System, task: Task) -> _Lever:
    follows = task.deadline_ns == task.period_ns

    def period_ns(factor: float) -> int:
        return _shown_ns(task.period_ns * factor, math.ceil)

    def pulled(factor: float) -> System:
        deadline_ns = period_ns(factor) if follows else task.deadline_ns
        return system.with_task(replace(task, period_ns=period_ns(factor), deadline_ns=deadline_ns))

    what = f"{task.name}'s period{' and deadline' * follows} from {duration(task.period_ns)}"
    return _Lever(task.name, pulled, lambda x: f"Lengthen {what} to {duration(period_ns(x))}.")


def _later(bounds: Bounds) -> Iterator[Change]:
    system = bounds.system
    missed = [task for task in system.tasks if not bounds.meets(task)]
    if not missed or any(bounds.response_ns(task.name) == math.inf for task in missed):
        return
    new = {task.name: _shown_ns(bounds.response_ns(task.name), math.ceil) for task in missed}
    for task in missed:
        system = system.with_task(replace(task, deadline_ns=new[task.name]))
    if fits(system):
        pairs = ", ".join(f"{name} {duration(time_ns)}" for name, time_ns in new.items())
        yield Change(
            kind="deadline",
            subject=", ".join(new),
            size=sum(new[task.name] / task.deadline_ns - 1 for task in missed),
            text=f"Allow a later deadline: {pairs}.",
        )


def changes(choices: Choices, plan: Plan, bounds: Bounds) -> list[Change]:
    """The least of each kind, and of those the least first."""
    system = bounds.system
    chained = {name for chain in system.chains if not bounds.holds(chain) for name in chain.tasks}
    troubled = [task for task in system.tasks if not bounds.meets(task) or task.name in chained]
    engines = {stage.engine for task in troubled for stage in task.stages}
    by_load = sorted(system.tasks, key=lambda task: -_share(bounds, task, engines))
    suspects = list({x.name: x for x in (*by_load[:SUSPECTS], *troubled[:SUSPECTS])}.values())
    stages = [
        (task, stage) for task in system.tasks for stage in task.stages if stage.engine in engines
    ]
    heavy = sorted(stages, key=lambda pair: -pair[1].time_ns / pair[0].period_ns)[:SUSPECTS]
    long = sorted(stages, key=lambda pair: -pair[1].time_ns)[:SUSPECTS]
    used = [name for name, share in bounds.utilisation.items() if share]

    found = [*_by_choosing(choices, plan, bounds), *_later(bounds)]
    faster = partial(_faster, system)
    least = {
        "speed": _least([faster([name]) for name in used if name in engines])
        or _least([faster(used)]),
        "time": _least([_shorter(system, *pair) for pair in dict.fromkeys(heavy + long)]),
        "period": _least([_rarer(system, task) for task in suspects]),
    }
    for kind, (lever, factor) in ((kind, x) for kind, x in least.items() if x):
        change = {"subject": lever.subject, "size": factor - 1, "text": lever.advice(factor)}
        found.append(Change.model_validate({"kind": kind, **change}))
    found.sort(key=lambda change: change.size)
    needed = {name for chain in system.chains for name in chain.tasks}
    for task in reversed(suspects) if len(system.tasks) > 1 else ():
        spare = task.criticality == "QM" and task.name not in needed
        if spare and fits(system.without({task.name})):
            text = f"Move {task.name} to another ECU."
            return [*found, Change(kind="drop", subject=task.name, size=1, text=text)]
    return found
