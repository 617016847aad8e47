"""Bounds and simulated runs as the records that users see."""

from camshaft.ecu.bounds import Bounds, in_ms
from camshaft.ecu.system import NS_PER_MS, Task
from camshaft.ecu.trials import Scenario, Seen
from camshaft.results.schedule import (
    ChainTiming,
    EngineLoad,
    Frame,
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
    """A simulated run as a record. Time 0 is the start of the first period."""
    zero = min(job.period_start_ns for job in scenario.jobs)
    end = max(run.stop_ns for run in scenario.runs[:SLICES_SHOWN])

    def ms(time_ns: int) -> float:
        return (time_ns - zero) / NS_PER_MS

    slices = (
        Slice(
            engine=run.stage.engine,
            task=run.job.task.name,
            stage=run.stage.name,
            job=run.job.number,
            start_ms=ms(run.start_ns),
            stop_ms=ms(min(run.stop_ns, end)),
        )
        for run in sorted(scenario.runs, key=lambda run: run.start_ns)
        if run.start_ns < end
    )
    frames = (
        Frame(
            task=job.task.name,
            job=job.number,
            release_ms=ms(job.period_start_ns),
            deadline_ms=ms(job.period_start_ns + job.task.deadline_ns),
            finish_ms=ms(job.finish_ns[-1]),
            missed=job.response_ns > job.task.deadline_ns,
        )
        for job in sorted(scenario.jobs, key=lambda job: job.period_start_ns)
        if job.period_start_ns < end
    )
    return Timeline(
        scenario=scenario.name, duration_ms=ms(end), slices=tuple(slices), frames=tuple(frames)
    )
