"""A search for the schedule in which one task responds latest.

It varies only what the file leaves open: free phases, jitter, and how much shorter a job runs. It
needs thousands of tries, so it runs in C. The simulator replays the jobs that it returns.
"""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_double, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from camshaft.cache import cached
from camshaft.ecu.simulator import Job, work_ns
from camshaft.ecu.system import System, Task

SOURCES = Path(__file__).parent / "c"
POLICIES = ("fixed-priority", "edf", "fifo")
WHOLE = 1 << 30
MOST_SEGMENTS = 20_000  # in one try


def _structure(*groups: tuple[Any, str]) -> Any:
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


# As in c/schedule.h.
_Engine = _structure((c_int64, "policy preemptive shared"), (c_double, "speed contention"))
_Stage = _structure(
    (c_int64, "engine switch_ns time_ns segment_count"),
    (POINTER(c_int64), "segments_ns"),
    (c_double, "least dram_gb_s"),
)
_Task = _structure(
    (c_int64, "period_ns period_divisor clocked offset_ns deadline_ns jitter_ns priority"),
    (c_int64, "stage_count slots first_gene"),
    (POINTER(_Stage), "stages"),
)
_Job = _structure(
    (c_int64, "task number start_ns arrival_ns first_gene position segment rank turn"),
    (c_double, "left_ns"),
    (c_void_p, "reached_ns begun_ns next"),
)
_Search = _structure(
    (c_int64, "engine_count task_count gene_count victim before_ns after_ns segments_left random"),
    (c_double, "dram_gb_s"),
    (POINTER(_Engine), "engines"),
    (POINTER(_Task), "tasks"),
    (POINTER(c_int64), "genes"),
    (POINTER(_Job), "jobs"),
    (POINTER(c_int64), "times"),
    (c_int64, "most_jobs most_times job_count"),
)


class Found(NamedTuple):
    response_ns: int
    jobs: list[Job]  # not yet simulated
    segments: int  # that the search ran


@cache
def _anneal() -> Callable[..., int]:
    from camshaft.codegen.isa import PORTABLE  # a plan that fits needs no NumPy
    from camshaft.codegen.toolchain import LINK_FLAGS, Toolchain

    toolchain, source = Toolchain(PORTABLE), SOURCES / "worst_case.c"
    texts = [path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]"))]
    library = cached(
        ".so",
        (toolchain.version, toolchain.flags, texts),
        lambda to: toolchain.run([*LINK_FLAGS, source, "-o", to], to.parent),
    )
    function = ctypes.CDLL(str(library)).camshaft_worst_case
    function.argtypes, function.restype = (POINTER(_Search), c_int64), c_int64
    return function


def _array(kind: Any, items: Any) -> Any:
    return (kind * len(items))(*items)


def _task(system: System, task: Task, slots: int, first_gene: int) -> Any:
    stages = [
        _Stage(
            *(list(system.engine).index(x.engine), x.switch_ns, x.time_ns, len(x.segments_ns)),
            *(_array(c_int64, x.segments_ns), x.best_ns / x.time_ns, x.dram_gb_s),
        )
        for x in task.stages
    ]
    return _Task(
        *(*task.rate[::-1], task.offset_ns is not None),
        *(task.offset_ns or 0, task.deadline_ns, task.jitter_ns, task.priority),
        *(len(stages), slots, first_gene, _array(_Stage, stages)),
    )


def search(
    system: System, victim: Task, before_ns: int, after_ns: int, segments: int, seed: int
) -> Found | None:
    """Stops at a miss, at a response of `after_ns`, or when it has run so many segments.

    Each try has the jobs whose periods start from `before_ns` ahead of the victim's job to
    `after_ns` behind it. None if that cannot be cut down to few enough."""
    per_ns = sum(len(x.segments_ns) / task.period_ns for task in system.tasks for x in task.stages)
    if (before_ns := min(before_ns, int(MOST_SEGMENTS / per_ns) - after_ns)) < 0:
        return None
    tasks, genes, jobs, times = [], 1, 0, 0
    for task in system.tasks:
        slots, stages = (before_ns + after_ns) // task.period_ns + 2, len(task.stages)
        tasks.append(_task(system, task, slots, genes))
        genes += 1 + slots * (1 + stages)
        jobs, times = jobs + slots, times + slots * (2 * stages + 1)
    used = [stage.engine for task in system.tasks for stage in task.stages]
    engines = [
        _Engine(
            POLICIES.index(x.policy), x.preemptive, used.count(x.name) > 1, x.speed, x.contention
        )
        for x in system.engines
    ]
    state = _Search(
        *(len(engines), len(tasks), genes, system.tasks.index(victim), before_ns, after_ns),
        *(segments, seed, system.dram_gb_s or 0, _array(_Engine, engines), _array(_Task, tasks)),
        *((c_int64 * (3 * genes))(), (_Job * (2 * jobs))(), (c_int64 * (2 * times))(), jobs, times),
    )
    response_ns = _anneal()(state, victim.deadline_ns)

    def job(found: Any) -> Job:
        task = system.tasks[found.task]
        shares = state.genes[found.first_gene + 1 : found.first_gene + 1 + len(task.stages)]
        work = [work_ns(x, share / WHOLE) for x, share in zip(task.stages, shares, strict=True)]
        return Job(task, found.number, found.start_ns, found.arrival_ns, work)

    found = list(map(job, state.jobs[: state.job_count]))
    return Found(response_ns, found, segments - state.segments_left)
