"""`camshaft measure`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from camshaft.cli.options import Json
from camshaft.cli.terminal import emit, say, show
from camshaft.units import parse_celsius, parse_clock_mhz

LAYERS_SHOWN = 12


def measure(
    logs: Annotated[
        list[Path] | None, Argument(metavar="LOG...", help="What the board or a meter wrote.")
    ] = None,
    bundle: Annotated[
        Path | None, Option(metavar="DIR", help="Attach them to the bundle that ran.")
    ] = None,
    temperature: Annotated[
        list[str] | None, Option(metavar="85C", help="By default, the logs' hottest sensor.")
    ] = None,
    clock: Annotated[
        list[str] | None, Option(metavar="500MHz", help="The accelerator's, during the run.")
    ] = None,
    outputs: Annotated[
        list[Path] | None, Option(metavar="PATH", help="What the run gave for the test vectors.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Read logs from a board, and attach them to a bundle."""
    from camshaft.bundle import attach
    from camshaft.bundle.store import read_manifest
    from camshaft.flow.report import REPORT_FILE, report_file
    from camshaft.report import measurements as tables

    reading = attach.measure(
        logs or [],
        bundle,
        [parse_celsius(value) for value in temperature or []],
        [parse_clock_mhz(value) for value in clock or []],
        outputs or [],
        report_file,
    )
    if as_json:
        emit(reading.model_dump(mode="json", exclude_none=True))
        raise typer.Exit(1 if reading.missed else 0)
    for log in reading.logs:
        show(tables.log_table(log))
    for one in reading.measurements:
        show(tables.layer_table(one.layers, LAYERS_SHOWN))
        if one.outputs:
            show(tables.tensor_table(one.outputs))
    if bundle:
        show(tables.by_temperature(reading.attached or (), read_manifest(bundle).latency))
    elif len(reading.logs) > 1:
        show(tables.by_temperature(reading.measurements))
    for note in dict.fromkeys(note for one in reading.measurements for note in one.notes):
        say(f"Note: {note}", "yellow")
    for miss in reading.missed:
        say(f"MISSED: {miss}.", "bold red")
    if bundle:
        say(f"\nAttached. Report: {bundle / REPORT_FILE}")
    raise typer.Exit(1 if reading.missed else 0)
