"""Bounds and simulated runs as the records that users see."""

import math
from bisect import bisect_right

from camshaft.ecu.bounds import Bounds, in_ms
from camshaft.ecu.simulator import Run
from camshaft.ecu.system import NS_PER_MS, Task
from camshaft.ecu.trials import Scenario, Seen
from camshaft.results.schedule import (
    ChainTiming,
    EngineLoad,
    Frame,
    Miss,
    Slice,
    StageTiming,
    TaskTiming,
    Timeline,
)

SLICES_SHOWN = 1_000


def task_timing(task: Task, bounds: Bounds, seen: Seen) -> TaskTiming:
    stages = []
    for stage, cost, finish in zip(
        task.stages, bounds.costs[task.name], bounds.finish_ns[task.name], strict=True
    ):
        ns_per_ms = NS_PER_MS * bounds.system.engine[stage.engine].speed
        stages.append(
            StageTiming(
                name=stage.name,
                engine=stage.engine,
                time_ms=stage.time_ns / ns_per_ms,
                cost_ms=cost.total / NS_PER_MS,
                segments_ms=tuple(segment / ns_per_ms for segment in stage.segments_ns),
                finish_ms=in_ms(finish),
                origin=stage.origin,
            )
        )
    return TaskTiming(
        name=task.name,
        period_ms=task.period_ns / NS_PER_MS,
        deadline_ms=task.deadline_ns / NS_PER_MS,
        jitter_ms=task.jitter_ns / NS_PER_MS,
        priority=task.priority,
        criticality=task.criticality,
        response_ms=in_ms(bounds.response_ns(task.name)),
        slack_ms=in_ms(task.deadline_ns - bounds.response_ns(task.name)),
        simulated_ms=seen.finish_ns[task.name][-1] / NS_PER_MS,
        met=bounds.meets(task),
        stages=tuple(stages),
        offset_ms=None if task.offset_ns is None else task.offset_ns / NS_PER_MS,
        miss=miss(task, seen),
    )


def _first_numbers(scenario: Scenario) -> dict[str, int]:
    """Of each task's jobs, which are shown as counted from 0."""
    return {job.task.name: job.number for job in reversed(scenario.jobs)}


def _slice(run: Run, firsts: dict[str, int], zero_ns: int) -> Slice:
    return Slice(
        engine=run.stage.engine,
        task=run.job.task.name,
        stage=run.stage.name,
        job=run.job.number - firsts[run.job.task.name],
        start_ms=(run.start_ns - zero_ns) / NS_PER_MS,
        stop_ms=(run.stop_ns - zero_ns) / NS_PER_MS,
    )


def miss(task: Task, seen: Seen, condition: str = "") -> Miss | None:
    """Its latest job, if that was late, with all that it waited for."""
    if not seen.late(task):
        return None
    scenario = seen.worst[task.name]
    job = max((x for x in scenario.jobs if x.task is task), key=lambda x: x.response_ns)
    firsts, arrivals = _first_numbers(scenario), [job.arrival_ns, *job.finish_ns]
    spans = [(arrivals[x + 1], end) for x, end in zip(task.follows, job.finish_ns, strict=True)]
    slices = (
        _slice(run._replace(start_ns=max(run.start_ns, since)), firsts, job.period_start_ns)
        for stage, (since, until) in zip(task.stages, spans, strict=True)
        for run in scenario.runs
        if run.stage.engine == stage.engine and since < run.stop_ns <= until
    )
    return Miss(
        scenario=scenario.name + condition,
        job=job.number - firsts[task.name],
        arrival_ms=(job.arrival_ns - job.period_start_ns) / NS_PER_MS,
        finish_ms=job.response_ns / NS_PER_MS,
        slices=tuple(slices),
    )


def engine_loads(bounds: Bounds) -> tuple[EngineLoad, ...]:
    return tuple(
        EngineLoad(
            name=engine.name,
            policy=engine.policy,
            preemptive=engine.preemptive,
            utilisation=bounds.utilisation[engine.name],
        )
        for engine in bounds.system.engines
    )


def chain_timings(bounds: Bounds, seen: Seen) -> tuple[ChainTiming, ...]:
    def optional_ms(time_ns: int | None) -> float | None:
        return None if time_ns is None else time_ns / NS_PER_MS

    return tuple(
        ChainTiming(
            name=chain.name,
            tasks=chain.tasks,
            age_ms=in_ms(bounds.age_ns(chain)),
            reaction_ms=in_ms(bounds.reaction_ns(chain)),
            simulated_age_ms=optional_ms(seen.age_ns.get(chain.name)),
            max_age_ms=optional_ms(chain.max_age_ns),
            max_reaction_ms=optional_ms(chain.max_reaction_ns),
            met=bounds.holds(chain),
        )
        for chain in bounds.system.chains
    )


def timeline(scenario: Scenario) -> Timeline:
    """A simulated run as a record, with its first miss. Time 0 is the start of the first period."""
    zero, firsts = min(job.period_start_ns for job in scenario.jobs), _first_numbers(scenario)
    missed = 0
    if scenario.first_miss_ns < math.inf:
        missed = bisect_right(scenario.runs, scenario.first_miss_ns, key=lambda run: run.stop_ns)
    shown = scenario.runs[max(0, missed - SLICES_SHOWN) :][:SLICES_SHOWN]
    begin, end = shown[0].stop_ns, shown[-1].stop_ns

    def ms(time_ns: int) -> float:
        return (time_ns - zero) / NS_PER_MS

    slices = (
        _slice(run._replace(stop_ns=min(run.stop_ns, end)), firsts, zero)
        for run in sorted(scenario.runs, key=lambda run: run.start_ns)
        if begin <= run.stop_ns and run.start_ns < end
    )
    frames = (
        Frame(
            task=job.task.name,
            job=job.number - firsts[job.task.name],
            release_ms=ms(job.period_start_ns),
            deadline_ms=ms(job.period_start_ns + job.task.deadline_ns),
            finish_ms=ms(job.finish_ns[-1]),
            missed=job.response_ns > job.task.deadline_ns,
        )
        for job in sorted(scenario.jobs, key=lambda job: job.period_start_ns)
        if begin <= job.finish_ns[-1] and job.period_start_ns < end
    )
    return Timeline(
        scenario=scenario.name, duration_ms=ms(end), slices=tuple(slices), frames=tuple(frames)
    )
