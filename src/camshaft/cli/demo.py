"""`camshaft demo`."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from camshaft.cli.optimize import build
from camshaft.cli.options import Json
from camshaft.cli.terminal import save, say, show
from camshaft.files import sealed


def demo(
    output: Annotated[Path, Option("-o", "--output", help="Where to put it.")] = Path("build/demo"),
    as_json: Json = False,
) -> None:
    """The whole job on a small built-in example, offline."""
    from camshaft.demo.run import ECU, write_demo

    ending: list[str] = []

    def afterwards() -> dict[str, Any]:
        return _schedule(output / ECU, as_json) | _deploy(output, as_json, ending)

    try:
        build(write_demo(output), {}, as_json, afterwards, brief=True)
    finally:  # `build` ends by raising its exit status
        for line in ending:
            say(line)


def _deploy(folder: Path, as_json: bool, ending: list[str]) -> dict[str, Any]:
    from camshaft.cli.bars import bars
    from camshaft.demo.deployed import deployed_command
    from camshaft.tool import run_tool

    with bars() as progress:
        command = [*deployed_command(folder, progress), "--repeat", "100"]
    if as_json:
        return {"deployed": json.loads(run_tool("run", [*command, "--json"], Path()).stdout)}
    ending += [
        "\nBehind a camera, and deployed as a C program that needs no Python:",
        f"$ {shlex.join(command)}",
        run_tool("run", command, Path()).stdout.rstrip(),
    ]
    return {}


def _schedule(ecu: Path, as_json: bool) -> dict[str, Any]:
    from camshaft.ecu.schedule import plan_ecu, schedule
    from camshaft.report import thermal_tables, timing
    from camshaft.report.pages.ecu import ecu_page

    result = schedule(plan_ecu(ecu))
    page = ecu.with_suffix(".html").resolve()
    save({page: sealed(ecu_page(result))})
    if not as_json:
        show(timing.tasks(result))
        if result.heat:
            show(thermal_tables.levels(result.heat))
        say(f"\n{timing.headline(result)}", "bold green" if result.schedulable else "bold red")
        say(f"Its board is made up. Change it, and run `camshaft schedule {ecu}`.")
        say(f"ECU report: {page}")
    return {"schedule": result.model_dump(mode="json")}
