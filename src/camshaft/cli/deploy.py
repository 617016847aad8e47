"""`camshaft deploy`."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from camshaft.cli.options import BundlePath, CustomOps, Json, Key
from camshaft.cli.terminal import emit, say

if TYPE_CHECKING:
    from camshaft.deployment import Deployed


def deploy(
    bundle: BundlePath,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The project's folder.")],
    name: Annotated[
        str | None, Option(help="Starts the C names. The default is the model file's name.")
    ] = None,
    machine: Annotated[
        str | None, Option(help="The board's processor, aarch64 or x86_64, if it is not this one.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Deploy even an artifact that failed its check.")
    ] = False,
    key: Key = None,
    custom_ops: CustomOps = None,
    as_json: Json = False,
) -> None:
    """Write a bundle as a C project that needs no Python, and build its program."""
    from camshaft import deployment

    deployed = deployment.deploy(
        bundle,
        output,
        name=name,
        machine=machine,
        force=force,
        key=key,
        custom_ops=custom_ops or (),
    )
    if as_json:
        emit(json.loads(json.dumps(asdict(deployed), default=str)))
    else:
        _describe(deployed)


def _describe(deployed: "Deployed") -> None:
    from camshaft.codegen.toolchain import HOST_MACHINE
    from camshaft.units import format_bytes

    say(f"Wrote {deployed.path}, with the header {deployed.header}.", "green")
    say("Stages: " + ", ".join(f"{name} on {engine}" for name, engine in deployed.stages) + ".")
    session, job = format_bytes(deployed.session_bytes), format_bytes(deployed.job_bytes)
    say(f"Memory: {session} for a session, and {job} for each frame in flight.")
    if deployed.program:
        files = [f"input-{number}.raw" for number in range(len(deployed.inputs))]
        program = str(deployed.program) if deployed.path != Path() else f"./{deployed.program}"
        here = deployed.machine == HOST_MACHINE or deployed.emulated
        where = "" if here else f" on {deployed.machine}"
        say(f"Run it{where}: {shlex.join([program, *files])}")
        for file, (name, kind, size) in zip(files, deployed.inputs, strict=True):
            say(f"  {file}: '{name}', {kind}, {size:,} bytes")
    for note in deployed.notes:
        say(note, "yellow")
