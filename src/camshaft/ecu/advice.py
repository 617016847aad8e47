"""When nothing fits: the least changes that would. Each is confirmed by the analysis."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from camshaft.ecu import parameters, words
from camshaft.ecu.analysis import analyse
from camshaft.ecu.bounds import Bounds
from camshaft.ecu.choices import Choices, EcuPlan
from camshaft.ecu.parameters import Judge, Parameter, shown_ns
from camshaft.ecu.parts.planning import plan_with_parts
from camshaft.ecu.synthesis import EFFORT, Outcome
from camshaft.ecu.system import Task
from camshaft.ecu.thermal.replan import slowed
from camshaft.ecu.windows import overloaded
from camshaft.results.schedule import Change, ChangeKind

SUSPECTS = 6  # how many tasks and stages are tried, of those that load the engines most


def changes(
    choices: Choices, outcome: Outcome, bounds: Bounds, fits: Judge, speeds: Mapping[str, float]
) -> list[Change]:
    """The least of each kind that `fits`, and of those the least first.

    `bounds` are those at `speeds`, the slowest clocks that heat brings, of the system as it is."""
    found = [*_by_choosing(choices, outcome.plan, bounds, fits, speeds), *_later(bounds, fits)]
    # The plan that misses least may have given one task up, so the search's first is tried too.
    starts = [bounds]
    if outcome.first != outcome.plan:
        starts.append(analyse(choices.system(outcome.first), hopeful=True))
    by_kind: dict[ChangeKind, list[Parameter]] = defaultdict(list)
    for kind, parameter in (pair for start in starts for pair in _parameters(start, fits)):
        by_kind[kind].append(parameter)
    for kind, candidates in by_kind.items():
        if least := parameters.least(candidates, fits):
            parameter, factor = least
            text = parameter.advice(factor)
            found.append(Change(kind=kind, subject=parameter.subject, size=factor - 1, text=text))
    return [*sorted(found, key=lambda change: change.size), *_dropped(bounds, fits)]


def _by_choosing(
    choices: Choices, plan: EcuPlan, bounds: Bounds, fits: Judge, speeds: Mapping[str, float]
) -> Iterator[Change]:
    """What the file could have left open: one thing, or failing that, two."""
    freedoms: list[tuple[ChangeKind, Choices]] = [("build", replace(choices, any_build=True))]
    if not any(map(overloaded, bounds.utilisation.values())):
        freedoms[:0] = [
            ("priorities", replace(choices, any_priority=True)),
            ("split", replace(choices, any_split=True)),
            ("split", replace(choices, any_priority=True, any_split=True)),
        ]
    tried, helped = {choices.breadth}, False
    for kind, freed in freedoms:
        if freed.breadth in tried or (helped and freed.any_priority):
            continue
        tried.add(freed.breadth)
        outcome = plan_with_parts(slowed(freed, speeds) if speeds else freed, EFFORT // 15)
        steps = list(_steps(freed, outcome.plan, plan)) if outcome.fits else []
        if steps and fits(choices.system(outcome.plan)):
            text, helped = "; ".join(step for _, step in steps), True
            text = f"{text[0].upper()}{text[1:]}."
            yield Change(kind=kind, subject=steps[0][0], size=0, text=text)


def _steps(choices: Choices, new: EcuPlan, old: EcuPlan) -> Iterator[tuple[str, str]]:
    for position, (way, before) in enumerate(zip(new.ways, old.ways, strict=True)):
        name = words.label(choices, position, way)
        if not way.placed_as(before):
            yield name, f"run {name} {words.place_in_words(way)}"
        if way.timing.origin.pick != before.timing.origin.pick:
            build = (
                words.build_in_words(way) if way.timing.origin.pick else "its bundle's own build"
            )
            yield name, f"give {name} {build}"
        if way.segment_count != before.segment_count:
            split = f"split {name} {words.split_in_words(way)}"
            yield name, split if way.segment_count > 1 else f"keep {name} whole"
    if new.priorities != old.priorities:
        yield "", f"use the priorities {words.order_in_words(choices, new)}"


def _later(bounds: Bounds, fits: Judge) -> Iterator[Change]:
    system = bounds.system
    missed = [task for task in system.tasks if not bounds.meets(task)]
    broken = [chain for chain in system.chains if not bounds.holds(chain)]
    limits = [(task.name, bounds.response_ns(task.name), task.deadline_ns) for task in missed]
    limits += [(x.name, bound, at) for x in broken for bound, at in bounds.limits(x) if bound > at]
    if not limits or any(bound == math.inf for _, bound, _ in limits):
        return
    # Under EDF a later deadline also changes who goes first.
    for task in missed:
        deadline_ns = shown_ns(bounds.response_ns(task.name), math.ceil)
        system = system.with_task(replace(task, deadline_ns=deadline_ns))
    eased = (
        replace(
            chain,
            max_age_ns=shown_ns(max(bounds.age_ns(chain), chain.max_age_ns or 0), math.ceil),
            max_reaction_ns=shown_ns(
                max(bounds.reaction_ns(chain), chain.max_reaction_ns or 0), math.ceil
            ),
        )
        if chain in broken
        else chain
        for chain in system.chains
    )
    if fits(replace(system, chains=tuple(eased))):
        allowed = (f"{x} {words.duration(shown_ns(bound, math.ceil))}" for x, bound, _ in limits)
        yield Change(
            kind="deadline",
            subject=", ".join(name for name, _, _ in limits),
            size=sum(bound / limit - 1 for _, bound, limit in limits),
            text=f"Allow a later deadline: {', '.join(allowed)}.",
        )


def _suspects(bounds: Bounds) -> tuple[set[str], list[Task]]:
    """The engines of the tasks in trouble, and those tasks with the ones that load them most."""
    system = bounds.system
    chained = {name for chain in system.chains if not bounds.holds(chain) for name in chain.tasks}
    troubled = [task for task in system.tasks if not bounds.meets(task) or task.name in chained]
    troubled = troubled or list(system.tasks)  # it is only too hot
    engines = {stage.engine for task in troubled for stage in task.stages}
    by_load = sorted(system.tasks, key=lambda task: -bounds.share(task, engines))
    return engines, list(dict.fromkeys(by_load[:SUSPECTS] + troubled[:SUSPECTS]))


def _parameters(bounds: Bounds, fits: Judge) -> Iterator[tuple[ChangeKind, Parameter]]:
    system = bounds.system
    engines, tasks = _suspects(bounds)
    used = [name for name, share in bounds.utilisation.items() if share]
    alone = [parameters.faster(system, [name]) for name in used if name in engines]
    if not any(fits(parameter.relaxed(2)) for parameter in alone):
        alone.insert(0, parameters.faster(system, used))
    yield from (("speed", parameter) for parameter in alone)
    stages = [(task, x) for task in system.tasks for x in task.stages if x.engine in engines]
    heavy = sorted(stages, key=lambda pair: -pair[1].time_ns / pair[0].period_ns)[:SUSPECTS]
    long = sorted(stages, key=lambda pair: -pair[1].time_ns)[:SUSPECTS]
    yield from (("time", parameters.shorter(system, *pair)) for pair in dict.fromkeys(heavy + long))
    yield from (("period", parameters.rarer(system, task)) for task in tasks)


def _dropped(bounds: Bounds, fits: Judge) -> list[Change]:
    """The lightest task that would do, of those that are not critical and feed no chain."""
    system = bounds.system
    engines, tasks = _suspects(bounds)
    needed = {name for chain in system.chains for name in chain.tasks}
    for task in sorted(tasks, key=lambda task: bounds.share(task, engines)):
        spare = task.criticality == "QM" and task.name not in needed and len(system.tasks) > 1
        if spare and fits(system.without({task.name})):
            text = f"Move {task.name} to another ECU."
            return [Change(kind="drop", subject=task.name, size=1, text=text)]
    return []
