"""A plan's run, from loading its bundles to a clean stop."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event

from camshaft.ecu.bounds import Bounds, in_ms
from camshaft.ecu.host.dispatch import Dispatcher
from camshaft.ecu.host.work import Work, Workshop
from camshaft.ecu.system import NS_PER_MS, Task
from camshaft.errors import InputError
from camshaft.results.host import EngineRun, HostRun, StageRun, TaskRun

REFRESH_S = 1.0
SWITCH_S = 1e-4  # Python's own 5 ms would hold up an engine while the display is drawn
SHORTEST_PERIOD_MS = 0.1

Works = Mapping[str, Sequence[Work]]


def run(bounds: Bounds, duration_s: float, watch: Callable[[HostRun], None]) -> HostRun:
    """Runs a plan here. `watch` gets its figures each second. Ctrl-C ends it, and keeps them."""
    system, stop = bounds.system, Event()
    quickest = min(system.tasks, key=lambda task: task.period_ns)
    if quickest.period_ns < SHORTEST_PERIOD_MS * NS_PER_MS:
        raise InputError(
            f"--run cannot keep up with the task '{quickest.name}'. It needs periods of "
            f"{SHORTEST_PERIOD_MS} ms or more."
        )
    workshop = Workshop(stop)
    works = {
        task.name: [workshop.work(stage, system.engine[stage.engine]) for stage in task.stages]
        for task in system.tasks
    }
    interrupted = False
    with _responsive(), ThreadPoolExecutor(len(system.engines)) as pool:
        dispatcher = Dispatcher(bounds, works, stop)
        try:
            threads = [pool.submit(dispatcher.serve, unit) for unit in dispatcher.units.values()]
            while not wait(threads, _until_refresh_s(dispatcher, duration_s), FIRST_EXCEPTION).done:
                if not _until_refresh_s(dispatcher, duration_s):
                    break
                watch(_so_far(dispatcher, bounds, works, dispatcher.now_ns))
        except KeyboardInterrupt:
            interrupted = True
        finally:
            dispatcher.stop()
            ended_ns = dispatcher.now_ns
    for thread in () if interrupted else threads:
        thread.result()
    result = _so_far(dispatcher, bounds, works, ended_ns)
    notes = tuple(_notes(result))
    return result.model_copy(update={"interrupted": interrupted, "notes": notes})


def _until_refresh_s(dispatcher: Dispatcher, duration_s: float) -> float:
    return min(REFRESH_S, max(0, duration_s - dispatcher.now_ns / 1e9))


@contextmanager
def _responsive() -> Iterator[None]:
    before_s = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_S)
    gc.freeze()  # a full collection of the loaded graphs takes longer than a frame
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(before_s)


def _so_far(dispatcher: Dispatcher, bounds: Bounds, works: Works, now_ns: int) -> HostRun:
    def of(task: Task) -> TaskRun:
        tally = dispatcher.tallies[task.name]
        waits_ns = [now_ns - job.period_start_ns for job in dispatcher.unfinished[task.name]]
        stages = [
            StageRun(
                name=stage.name,
                engine=stage.engine,
                stand_in=works[task.name][position].stand_in,
                planned_ms=bounds.costs[task.name][position].total / NS_PER_MS,
                longest_ms=in_ms(tally.longest_stage_ns.get(position, float("inf"))),
            )
            for position, stage in enumerate(task.stages)
        ]
        return TaskRun(
            name=task.name,
            deadline_ms=task.deadline_ns / NS_PER_MS,
            bound_ms=in_ms(tally.bound_ns),
            finished=tally.finished,
            missed=tally.late + tally.skipped + sum(ns > task.deadline_ns for ns in waits_ns),
            skipped=tally.skipped,
            over_bound=tally.over_bound + sum(ns > tally.bound_ns for ns in waits_ns),
            percentiles_ms=tally.percentiles_ms,
            longest_ms=tally.longest_ns / NS_PER_MS if tally.finished else None,
            stages=tuple(stages),
        )

    with dispatcher.lock:
        for unit in dispatcher.units.values():  # one that is busy has not looked at the clock
            dispatcher.release(unit, now_ns)
        tasks = tuple(map(of, bounds.system.tasks))
        engines = tuple(
            EngineRun(
                name=name,
                utilisation=unit.utilisation(now_ns),
                planned=bounds.utilisation[name],
            )
            for name, unit in dispatcher.units.items()
        )
    met = not any(task.missed for task in tasks)
    return HostRun(duration_s=now_ns / 1e9, met=met, tasks=tasks, engines=engines, notes=())


def _notes(result: HostRun) -> Iterator[str]:
    stages = [(task.name, stage) for task in result.tasks for stage in task.stages]
    working = {stage.engine for _, stage in stages if not stage.stand_in}
    if not working:
        yield "No stage has a cpu bundle, so no model ran: only the dispatching was measured."
    elif any(stage.stand_in for _, stage in stages):
        yield "A stand-in holds its engine for the planned time, so its time is not a measurement."
    if len(working) > (cores := len(os.sched_getaffinity(0))):
        yield f"{len(working)} engines run bundles, and this host lends them only {cores} cores."
    if any(task.over_bound for task in result.tasks):
        yield (
            "A response passed its bound. The bounds assume the planned times and an engine that "
            "starts at once, and this host promises neither. Its load average is "
            f"{os.getloadavg()[0]:.1f}, on {cores} cores."
        )
    if idle := [task.name for task in result.tasks if not (task.finished or task.missed)]:
        yield f"No job of {', '.join(idle)} ended. Run for longer."
