"""A plan's run on this host, in words."""

from camshaft.report.table import Table
from camshaft.report.tables import counted
from camshaft.results.host import HostRun, TaskRun
from camshaft.units import format_ms

RANKS = ("p50", "p90", "p99")


def _ms(time_ms: float | None, otherwise: str = "") -> str:
    return otherwise if time_ms is None else format_ms(time_ms).removesuffix(" ms")


def headline(run: HostRun) -> str:
    span = f"On this host, {'until Ctrl-C at' if run.interrupted else 'in'} {run.duration_s:.1f} s"
    if run.met:
        return f"{span}: {sum(task.finished for task in run.tasks):,} jobs, and none was late"
    return f"{span}: {counted(sum(task.missed for task in run.tasks), 'deadline')} MISSED"


def progress(run: HostRun) -> str:
    loads = [f"{engine.name} {engine.utilisation:.0%}" for engine in run.engines]
    tasks = [
        f"{x.name} p99 {_ms(x.percentiles_ms.get('p99'), '?')} ms of {_ms(x.bound_ms, 'no bound')}"
        + f", {x.missed} missed"
        for x in run.tasks
    ]
    return f"{run.duration_s:.0f} s: {', '.join(loads)}; {'; '.join(tasks)}"


def what_runs(stand_in: str | None, segments: int) -> str:
    if stand_in:
        return f"a stand-in: {stand_in}"
    return "its bundle" if segments == 1 else f"its bundle, in {segments} parts"


def _task(task: TaskRun) -> tuple[str, ...]:
    return (
        task.name,
        f"{task.finished:,}",
        *(_ms(task.percentiles_ms.get(rank)) for rank in RANKS),
        _ms(task.longest_ms),
        _ms(task.bound_ms, "none"),
        _ms(task.deadline_ms),
        f"{task.missed:,} MISSED" if task.missed else "0",
    )


def live(run: HostRun) -> list[Table]:
    header = ("Task", "Jobs", *RANKS, "Longest", "Bound", "Deadline", "Misses")
    title = f"Responses in ms, measured on this host over {run.duration_s:.1f} s"
    loads = [(x.name, f"{x.utilisation:.1%}", f"{x.planned:.1%}") for x in run.engines]
    return [
        Table(title, header, [_task(task) for task in run.tasks]),
        Table("Load on this host", ("Engine", "Measured", "Planned"), loads),
    ]


def tables(run: HostRun) -> list[Table]:
    rows = [
        (
            task.name if len(task.stages) == 1 else f"{task.name}/{stage.name}",
            _ms(stage.longest_ms),
            _ms(stage.planned_ms),
            what_runs(stage.stand_in, stage.segments),
        )
        for task in run.tasks
        for stage in task.stages
    ]
    header = ("Stage", "Longest", "Planned", "Ran")
    return [*live(run), Table("Stages on this host, in ms", header, rows, " ".join(run.notes))]
