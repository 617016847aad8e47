"""The checker of time-triggered tables. It sees only the system and what is exported."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from camshaft.ecu.simulator import Job, simulate
from camshaft.ecu.system import System, Task
from camshaft.results.schedule import Slot, TableTask, Timetable


def faults(system: System, table: Timetable) -> list[str]:
    slots: dict[tuple[str, int], list[Slot]] = defaultdict(list)
    for slot in sorted(table.slots, key=lambda slot: (slot.stage, slot.segment)):
        slots[slot.task, slot.job].append(slot)
    found = list(_overlaps(system, table))
    for task, row in zip(system.tasks, table.tasks, strict=True):
        if table.cycle_us * 1e3 / len(row.releases_us) > task.period_ns * (1 + 1e-6):
            found.append(f"{task.name} runs too seldom")
        for job in range(len(row.releases_us)):
            wrong = _of_job(system, task, row, job, slots[task.name, job], table.cycle_us)
            found += (f"job {job} of {task.name} {fault}" for fault in wrong)
    return found or list(_overruns(system, table))


def _overlaps(system: System, table: Timetable) -> Iterator[str]:
    for engine in system.engines:
        spans = sorted((x.start_us, x.duration_us) for x in table.slots if x.engine == engine.name)
        again = [(start + table.cycle_us, duration) for start, duration in spans[:1]]
        for (start, duration), (following, _) in pairwise(spans + again):
            if start + duration > following:
                yield f"two slots of {engine.name} overlap at {following} us"


def _of_job(
    system: System, task: Task, row: TableTask, job: int, slots: list[Slot], cycle_us: int
) -> Iterator[str]:
    release_ns = 1000 * row.releases_us[job]
    done_ns = entered_ns = release_ns + task.jitter_ns
    for position, stage in enumerate(task.stages):
        ready_ns = entered_ns = entered_ns if stage.beside else done_ns
        for slot in (x for x in slots if x.stage == position):
            start_ns = 1000 * (slot.start_us + slot.lap * cycle_us)
            if start_ns < ready_ns:
                yield "starts before its input is ready"
            ready_ns = start_ns + 1000 * slot.duration_us
        done_ns = max(done_ns, ready_ns)
    if done_ns - release_ns > min(task.deadline_ns, round(row.response_ms * 1e6)):
        yield "ends late"
    for position, stage in enumerate(task.stages):
        work = [x.work_ms * 1e6 for x in slots if (x.stage, x.engine) == (position, stage.engine)]
        whole = (
            tuple(map(round, work)) == stage.segments_ns or system.engine[stage.engine].preemptive
        )
        if not whole or not math.isclose(sum(work), stage.time_ns):
            yield f"does not do the work of {stage.name}"


def _overruns(system: System, table: Timetable) -> Iterator[str]:
    """Two cycles in the simulator, with its switching and contention; then two with every other
    job short, which changes who meets whom in the DRAM."""
    alone = {
        (task.name, position): replace(
            task, name=f"{task.name} {position}", stages=(replace(stage, beside=False),)
        )
        for task in system.tasks
        for position, stage in enumerate(task.stages)
    }
    jobs = []
    for lap in range(4):
        for n, slot in enumerate(table.slots):
            start_ns = 1000 * (lap * table.cycle_us + slot.start_us)
            work_ns = slot.work_ms * 1e6 * (0.3 if lap > 1 and (n + lap) % 2 else 1)
            jobs.append(Job(alone[slot.task, slot.stage], n, start_ns, start_ns, [(work_ns,)]))
    simulate(replace(system, tasks=tuple(alone.values()), chains=()), jobs)
    for job in jobs:
        if job.response_ns > 1000 * (slot := table.slots[job.number]).duration_us:
            yield f"{slot.task} overruns its slot at {slot.start_us} us"
