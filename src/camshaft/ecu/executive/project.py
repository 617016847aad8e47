"""`deploy ECU.toml`: a plan as a C project, with its program built."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from camshaft.codegen import PORTABLE, Toolchain
from camshaft.codegen.toolchain import HOST_MACHINE
from camshaft.deployment.build import PROGRAM, Library, Project, program_code
from camshaft.deployment.folder import earlier_files
from camshaft.deployment.project import CORE, c_name, check_request, notes_on, write_and_build
from camshaft.ecu.executive.models import Models
from camshaft.ecu.executive.modes import Mode, modes
from camshaft.ecu.executive.routes import route
from camshaft.ecu.executive.tables import Plan
from camshaft.ecu.schedule import Planned, plan_ecu
from camshaft.ecu.system import NS_PER_MS
from camshaft.errors import InputError
from camshaft.runtime import SOURCES, USER_FOLDER, Code, Platform, Source, merged

EXECUTIVE = SOURCES / "executive"
OWN_STAGES = f"{USER_FOLDER}/stages.c"
SHORTEST_PERIOD_MS = 0.1


@dataclass(frozen=True)
class DeployedStage:
    task: str
    name: str
    engine: str
    segments: int
    stand_in: str | None  # why it only holds its engine for the planned time


@dataclass(frozen=True)
class DeployedLevel:
    point: str
    schedulable: bool  # whether all that runs at this level meets its deadline
    time_triggered: bool
    dropped: tuple[str, ...]
    stretched: dict[str, int]


@dataclass(frozen=True)
class DeployedEcu:
    """An executive's C project on disk."""

    path: Path
    name: str  # starts its C names
    header: Path
    program: Path | None  # None where it cannot be built here; the notes then say why
    machine: str
    files: tuple[str, ...]  # within `path`, all that the program needs on a board
    schedulable: bool  # as `schedule` judges the file
    stages: tuple[DeployedStage, ...]
    levels: tuple[DeployedLevel, ...]
    memory_bytes: int  # of the models' sessions and jobs, without their inputs and outputs
    notes: tuple[str, ...]


def deploy_ecu(
    path: Path,
    output: Path,
    *,
    name: str | None = None,
    machine: str | None = None,
    force: bool = False,
    table: bool = False,
) -> DeployedEcu:
    """Plans the file as `schedule` does, and writes its executive."""
    check_request(name := c_name(path.stem) if name is None else name, machine)
    earlier_files(output)
    planned, models = plan_ecu(path), Models(name, machine, force)
    levels = modes(planned, tabled=table)
    deployed = write_executive(planned, levels, models, output)
    warnings = list(dict.fromkeys(models.warnings))
    if not deployed.schedulable:
        warnings.append(f"This plan can miss a deadline. `camshaft schedule {path}` says why.")
    for warning in warnings:
        logging.getLogger("camshaft").warning("Warning: %s", warning)
    return deployed


def write_executive(
    planned: Planned, levels: Sequence[Mode], models: Models, output: Path
) -> DeployedEcu:
    system, labels = planned.system, set[str]()
    quickest = min(system.tasks, key=lambda task: task.period_ns)
    if quickest.period_ns < SHORTEST_PERIOD_MS * NS_PER_MS:
        raise InputError(
            f"The executive cannot keep up with the task '{quickest.name}'. It needs periods of "
            f"{SHORTEST_PERIOD_MS} ms or more."
        )
    ways = list(zip(planned.choices.owners, planned.outcome.plan.ways, strict=True))
    routes = {
        task.name: route(task.name, [way for owner, way in ways if owner == n], models, labels)
        for n, task in enumerate(system.tasks)
    }
    plan = Plan(models.name, planned.file.name or planned.path.stem, system, routes, levels)
    project = _project(plan, models)
    files = write_and_build(project, output)
    notes = [note for model in models.built for note in notes_on(model.pipeline, output)]
    whole = bool(levels[0].table) or planned.bounds.schedulable
    return DeployedEcu(
        path=output,
        name=plan.name,
        header=output / plan.header,
        program=None if project.platform.unbuilt else output / PROGRAM,
        machine=project.platform.toolchain.machine,
        files=files,
        schedulable=whole and (not planned.heat or planned.heat.met),
        stages=tuple(
            DeployedStage(task, x.stage.name, x.stage.engine, len(x.stage.segments_ns), x.stand_in)
            for task, own in routes.items()
            for x in own.works
        ),
        levels=tuple(
            DeployedLevel(
                x.point,
                x.holds,
                bool(x.table),
                tuple(name for name in system.task if name not in x.bounds.system.task),
                x.stretched,
            )
            for x in levels
        ),
        memory_bytes=sum(_memory_bytes(plan)),
        notes=tuple(dict.fromkeys([*notes, *_notes(plan)])),
    )


def _project(plan: Plan, models: Models) -> Project:
    toolchain = Toolchain(PORTABLE, models.machine or HOST_MACHINE)
    unbuilt = (x.pipeline.deployment.platform.unbuilt for x in models.built)
    platform = Platform(toolchain, unbuilt=max(unbuilt, default=""))
    names = ("ecu_state.h", "dispatch.c", "counters.c", "frames.c", "threads.c")
    files = {f"src/{name}": EXECUTIVE / name for name in names}
    sources = tuple(Source(path) for path in files if path.endswith(".c"))
    files["include/camshaft_ecu.h"] = EXECUTIVE / "camshaft_ecu.h"
    own = merged([CORE, Code(files, sources, libraries=("pthread",)), plan.code])
    libraries = (*(x.library for x in models.built), Library(f"{plan.name}_plan", toolchain, own))

    files = {f"example/{x}": EXECUTIVE / x for x in ("run.c", "run_options.h", "run_report.h")}
    main = Source("example/run.c", (f"-DCAMSHAFT_PLAN={plan.name}_plan",))
    example = Code({**files, OWN_STAGES: EXECUTIVE / "stages.c"}, (main, Source(OWN_STAGES)))
    samples = {
        f"data/samples/{model.pipeline.name}_{position}.raw": data
        for model in models.built
        for position, data in model.samples()
    }
    return Project(platform, libraries, program_code(merged([example, Code(samples)]), platform))


def _memory_bytes(plan: Plan) -> Iterator[int]:
    for task in plan.system.tasks:
        for n, use in enumerate(plan.routes[task.name].uses):
            frames, layout = plan.frame_count(task), use.model.layout
            yield layout.session_bytes * (1 if plan.one_session(task, n) else frames)
            yield layout.job_bytes * frames


def _notes(plan: Plan) -> Iterator[str]:
    for task in plan.system.tasks:
        uses = plan.routes[task.name].uses
        for use in uses:
            for x in use.links:
                giver = uses[x.from_use].label
                yield f"{use.label} reads '{x.input.name}' from '{x.output.name}' of {giver}."
    preemptive = {x.name for x in plan.system.engines if x.preemptive}
    for row in plan.rows:
        if row.work.stage.engine in preemptive and not plan.lock_free(row):
            yield (
                f"{row.task.name}/{row.work.stage.name} calls code that may hold a lock, so it is "
                "never stopped. It runs on beside a job that preempts it."
            )
