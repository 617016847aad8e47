"""A time-triggered table, by CP-SAT. Times are whole microseconds.

A table may leave an engine idle on purpose, so it can fit where no priorities do. The solver starts
from a simulated cycle, which also decides where the stages of a preemptive engine are cut.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from ortools.sat.python import cp_model

from camshaft.ecu.costs import slowdown
from camshaft.ecu.cycle import MOST_SLOTS, NS_PER_US, Cycle, cycles
from camshaft.ecu.simulator import Job, Run, simulate
from camshaft.ecu.system import NS_PER_MS, Stage, System, Task
from camshaft.ecu.timetable_check import faults
from camshaft.results.schedule import Slot, TableTask, Timetable

SOLVER_WORK = 1.0  # CP-SAT's deterministic seconds
PARTS = 200  # of a deadline, in which the slack is counted


class NoTableError(Exception):
    """Says why there is none."""


@dataclass(frozen=True)
class _Segment:
    stage: int
    work_ns: float
    duration_us: int
    simulated_us: int  # its start


Segments = dict[tuple[str, int], list[_Segment]]  # of each job of each task, in order
Starts = dict[tuple[str, int], list[Any]]  # of those: the solver's variables, or their values


def timetable(system: System) -> Timetable:
    """The table whose tightest deadline has the most slack that the solver finds."""
    if task := next((x for x in system.tasks if any(y.unknown for y in x.stages)), None):
        raise NoTableError(f"There is no time-triggered table: the time of {task.name} is unknown.")
    if task := next((x for x in system.tasks if x.offset_ns), None):
        raise NoTableError(
            f"There is no time-triggered table: it starts every task with its cycle, and "
            f"{task.name} has an offset."
        )
    reason = f"every cycle that is near to the periods has over {MOST_SLOTS:,} slots"
    for cycle in cycles(system):
        try:
            table = _solve(system, cycle, _segments(system, cycle))
        except NoTableError as error:
            shortened = " with shortened periods" if cycle.shortening else ""
            reason = f"in a cycle of {cycle.length_us / 1e3:g} ms{shortened}, {error}"
            continue
        if found := faults(system, table):
            raise AssertionError(f"The checker refutes the table: {found[0]}")
        return table
    raise NoTableError(f"There is no time-triggered table: {reason}.")


def _us(time_ns: float) -> int:
    return math.ceil(time_ns / NS_PER_US)


def _in_slots(system: System, cycle: Cycle) -> System:
    """The system in microseconds, with the slowest that each stage can run as its time."""
    serial = {task.name for task in system.tasks if task.deadline_ns <= task.period_ns}
    engines = [stage.engine for task in system.tasks for stage in task.stages]

    def stage_in_slots(task: Task, stage: Stage) -> Stage:
        engine = system.engine[stage.engine]
        scale = slowdown(system, task, stage, serial) / engine.speed
        load = stage.switch_ns * scale if engines.count(stage.engine) > 1 else 0
        if engine.preemptive:
            times, switch = [stage.time_ns * scale], _us(load)
        else:
            times, switch = [x * scale + load for x in stage.segments_ns], 0
        slots = tuple(map(_us, times))
        return Stage(stage.name, stage.engine, slots, 0, switch, beside=stage.beside)

    tasks = (
        replace(
            task,
            deadline_ns=cycle.deadline_us(task),
            jitter_ns=_us(task.jitter_ns),
            stages=tuple(stage_in_slots(task, stage) for stage in task.stages),
        )
        for task in system.tasks
    )
    return System(tuple(replace(x, speed=1, contention=1) for x in system.engines), tuple(tasks))


def _one_cycle(system: System, cycle: Cycle) -> list[Run]:
    jobs = [
        Job(task, number, at, at + task.jitter_ns, [stage.segments_ns for stage in task.stages])
        for task in system.tasks
        for number, at in enumerate(cycle.releases_us(task))
    ]
    return simulate(system, jobs)


def _segments(system: System, cycle: Cycle) -> Segments:
    slotted = _in_slots(system, cycle)
    runs = _one_cycle(slotted, cycle)
    if any(run.job.response_ns > run.job.task.deadline_ns for run in runs):
        by_deadline = tuple(replace(engine, policy="edf") for engine in slotted.engines)
        runs = _one_cycle(replace(slotted, engines=by_deadline), cycle)
    segments: Segments = defaultdict(list)
    loaded: dict[str, Stage] = {}
    for run in runs:
        task, load_us = run.job.task, run.stage.switch_ns
        position = next(n for n, stage in enumerate(task.stages) if stage is run.stage)
        stage, own = system.task[task.name].stages[position], segments[task.name, run.job.number]
        switch_us = 0 if loaded.get(stage.engine) is run.stage else load_us
        work_us = run.stop_ns - run.start_ns - switch_us
        loaded[stage.engine] = run.stage
        if system.engine[stage.engine].preemptive:
            work_ns = stage.time_ns * work_us / run.stage.time_ns
        else:
            work_ns = stage.segments_ns[sum(segment.stage == position for segment in own)]
        if work_us > 0:
            own.append(_Segment(position, work_ns, work_us + load_us, run.start_ns))
    return {job: sorted(own, key=lambda x: x.stage) for job, own in segments.items()}


def _solve(system: System, cycle: Cycle, segments: Segments) -> Timetable:
    model, length = cp_model.CpModel(), cycle.length_us
    tightest = model.new_int_var(0, PARTS, "")
    intervals: dict[str, list[Any]] = defaultdict(list)
    starts: Starts = {}
    responses, hinted = {}, 0
    for task in system.tasks:
        deadline = cycle.deadline_us(task)
        response = responses[task.name] = model.new_int_var(0, deadline, "")
        model.add(response * PARTS <= tightest * deadline)
        simulated = 0
        for job, release in enumerate(cycle.releases_us(task)):
            own, earliest = segments[task.name, job], release + _us(task.jitter_ns)
            by_stage = [[x for x in own if x.stage == n] for n in range(len(task.stages))]
            soonest = task.alone(sum(x.duration_us for x in stage) for stage in by_stage)
            if (spare := release + deadline - earliest - soonest[-1]) < 0:
                raise NoTableError(f"the slots of {task.name} alone outlast its deadline")
            starts[task.name, job] = []
            finishes: list[list[Any]] = [[]]  # of each stage: the ends that the next waits for
            for stage, follows, slots in zip(task.stages, task.follows, by_stage, strict=True):
                ends, first = finishes[follows + 1], earliest + soonest[follows + 1]
                for segment in slots:
                    duration = segment.duration_us
                    last = release + deadline - duration if task.forks else first + spare
                    start = model.new_int_var(first, last, "")
                    model.add_hint(start, segment.simulated_us)
                    for end in ends:
                        model.add(start >= end)
                    ends, first = [start + duration], first + duration
                    starts[task.name, job].append(start)
                    # What runs past the cycle's end also takes up the start of the next.
                    intervals[stage.engine] += [
                        model.new_fixed_size_interval_var(start - shift, duration, "")
                        for shift in range(0, last + duration, length)
                    ]
                finishes.append(ends + finishes[-1] if stage.beside else ends)
            for end in finishes[-1]:
                model.add(response + release >= end)
            simulated = max(simulated, *(x.simulated_us + x.duration_us - release for x in own))
        model.add_hint(response, simulated)
        hinted = max(hinted, -(-simulated * PARTS // max(deadline, 1)))
        _keep_order(model, task, cycle, segments, starts)
    model.add_hint(tightest, hinted)
    for engine_intervals in intervals.values():
        model.add_no_overlap(engine_intervals)
    for chain in system.chains:
        gaps = [-(-length // cycle.jobs[name]) for name in chain.tasks]
        busy = sum(responses[name] for name in chain.tasks)
        for limit_ns, waits in ((chain.max_age_ns, gaps[:-1]), (chain.max_reaction_ns, gaps)):
            if limit_ns is not None:
                model.add(busy + sum(waits) <= limit_ns // NS_PER_US)
    model.minimize(tightest)

    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_deterministic_time = SOLVER_WORK
    solver.parameters.linearization_level = 0
    solver.parameters.cp_model_probing_level = 0
    status = solver.solve(model)
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        proved = status == cp_model.INFEASIBLE
        raise NoTableError("no order of the slots fits" if proved else "the solver found none")
    return _table(
        system, cycle, segments, {job: list(map(solver.value, x)) for job, x in starts.items()}
    )


def _keep_order(model: Any, task: Task, cycle: Cycle, segments: Segments, starts: Starts) -> None:
    """Where jobs of one task overlap, each stage takes them one after another."""
    for position in range(len(task.stages)) if task.deadline_ns > task.period_ns else ():
        spans = []
        for job in range(cycle.jobs[task.name]):
            pairs = zip(starts[task.name, job], segments[task.name, job], strict=True)
            own = [(start, start + x.duration_us) for start, x in pairs if x.stage == position]
            spans.append((own[0][0], own[-1][1]))
        for (_, end), (start, _) in pairwise([*spans, (spans[0][0] + cycle.length_us, None)]):
            model.add(start >= end)


def _table(system: System, cycle: Cycle, segments: Segments, starts: Starts) -> Timetable:
    tasks, slots = [], []
    for task in system.tasks:
        releases, response_us = cycle.releases_us(task), 0
        for job, release in enumerate(releases):
            own = segments[task.name, job]
            for n, (segment, start) in enumerate(zip(own, starts[task.name, job], strict=True)):
                response_us = max(response_us, start + segment.duration_us - release)
                slots.append(
                    Slot(
                        engine=task.stages[segment.stage].engine,
                        task=task.name,
                        job=job,
                        stage=segment.stage,
                        segment=sum(other.stage == segment.stage for other in own[:n]),
                        start_us=start % cycle.length_us,
                        duration_us=segment.duration_us,
                        lap=start // cycle.length_us,
                        work_ms=segment.work_ns / NS_PER_MS,
                    )
                )
        tasks.append(
            TableTask(
                name=task.name,
                stages=tuple(stage.name for stage in task.stages),
                period_ms=cycle.length_us / len(releases) / 1e3,
                releases_us=tuple(releases),
                response_ms=response_us / 1e3,
            )
        )
    return Timetable(
        cycle_us=cycle.length_us,
        exact=not cycle.shortening,
        tasks=tuple(tasks),
        slots=tuple(sorted(slots, key=lambda slot: (slot.start_us, slot.engine))),
    )
