"""`camshaft deploy`."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from camshaft.cli.options import CustomOps, Json, Key
from camshaft.cli.terminal import emit, say, show
from camshaft.errors import InputError

if TYPE_CHECKING:
    from camshaft.deployment import Deployed
    from camshaft.ecu.executive.project import DeployedEcu


def deploy(
    bundle: Annotated[
        Path,
        Argument(metavar="BUNDLE|ECU.toml", help="A folder that optimize wrote, or an ECU's file."),
    ],
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The project's folder.")],
    name: Annotated[
        str | None,
        Option(help="Starts the C names. The default is the model's or ECU's file."),
    ] = None,
    machine: Annotated[
        str | None, Option(help="The board's processor, aarch64 or x86_64, if it is not this one.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Deploy even an artifact that failed its check.")
    ] = False,
    table: Annotated[
        bool, Option("--table", help="For an ECU: dispatch by a time-triggered table.")
    ] = False,
    key: Key = None,
    custom_ops: CustomOps = None,
    as_json: Json = False,
) -> None:
    """Write a bundle or an ECU's plan as a C project that needs no Python, and build it."""
    from camshaft import deployment
    from camshaft.formats.onnx import custom

    deployed: Deployed | DeployedEcu
    if bundle.suffix.lower() == ".toml" and not bundle.expanduser().is_dir():
        from camshaft.ecu.executive.project import deploy_ecu

        if key:
            raise InputError("--key is for one bundle. Check each with `camshaft verify --key`.")
        with custom.using(custom_ops or ()):
            paths = bundle.expanduser(), output.expanduser()
            deployed = deploy_ecu(*paths, name=name, machine=machine, force=force, table=table)
    elif table:
        raise InputError(f"--table is for an ECU's file, and {bundle} does not end in .toml.")
    else:
        libraries = custom_ops or ()
        deployed = deployment.deploy(
            bundle, output, name=name, machine=machine, force=force, key=key, custom_ops=libraries
        )
    if as_json:
        emit(json.loads(json.dumps(asdict(deployed), default=str)))
        return
    say(f"Wrote {deployed.path}, with the header {deployed.header}.", "green")
    if isinstance(deployed, deployment.Deployed):
        _describe(deployed)
    else:
        _describe_ecu(deployed)
    for note in deployed.notes:
        say(note, "yellow")


def _say_how_to_run(program: Path, machine: str | None, words: list[str]) -> None:
    from camshaft.codegen.toolchain import HOST_MACHINE

    where = "" if machine in (None, HOST_MACHINE) else f" on {machine}"
    named = f"./{program}" if program.parent == Path() else str(program)
    say(f"Run it{where}: {shlex.join([named, *words])}")


def _describe_ecu(deployed: "DeployedEcu") -> None:
    from camshaft.report.host import what_runs
    from camshaft.report.table import Table
    from camshaft.units import format_bytes

    rows = [(x.task, x.name, x.engine, what_runs(x.stand_in, x.segments)) for x in deployed.stages]
    show(Table("Stages", ("Task", "Stage", "Engine", "Runs"), rows))
    for number, level in enumerate(deployed.levels):
        words = ["by its table" if level.time_triggered else "by the engines' policies"]
        words += (f"without {task}" for task in level.dropped)
        words += (f"with {task} at 1/{n} of its rate" for task, n in level.stretched.items())
        late = "" if level.schedulable else " A deadline can be missed."
        say(f"Level {number}, '{level.point}': {', '.join(words)}.{late}")
    say(f"Memory: {format_bytes(deployed.memory_bytes)} for the models' sessions and jobs.")
    if any(stage.stand_in for stage in deployed.stages):
        own = deployed.path / "user/stages.c"
        say(f"A stand-in only holds its engine. Put your own code for it in {own}.")
    if deployed.program:
        _say_how_to_run(deployed.program, deployed.machine, ["--seconds", "10"])


def _describe(deployed: "Deployed") -> None:
    from camshaft.units import format_bytes

    say("Stages: " + ", ".join(f"{name} on {engine}" for name, engine in deployed.stages) + ".")
    session, job = format_bytes(deployed.session_bytes), format_bytes(deployed.job_bytes)
    say(f"Memory: {session} for a session, and {job} for each frame in flight.")
    if deployed.program:
        files = [f"input-{number}.raw" for number in range(len(deployed.inputs))]
        _say_how_to_run(deployed.program, None if deployed.emulated else deployed.machine, files)
        for file, (name, kind, size) in zip(files, deployed.inputs, strict=True):
            say(f"  {file}: '{name}', {kind}, {size:,} bytes")
