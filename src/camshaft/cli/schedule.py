"""`camshaft schedule`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from camshaft.cli.optimize import INTERRUPTED
from camshaft.cli.options import Json
from camshaft.cli.terminal import emit, save, say, show
from camshaft.errors import InputError
from camshaft.units import parse_celsius, parse_duration_ms


def schedule(
    ecu: Annotated[Path, Argument(metavar="ECU.toml", help="The engines and their tasks.")],
    ambient: Annotated[
        str | None, Option(metavar="CELSIUS", help="Judge the heat at this ambient.")
    ] = None,
    drive: Annotated[
        Path | None, Option(metavar="CSV", help="Judge it over this ambient against time.")
    ] = None,
    table_folder: Annotated[
        Path | None,
        Option("--table", metavar="DIR", help="Write a time-triggered table, as JSON and C."),
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page.")] = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE.json", help="Write a simulated run, for Perfetto.")
    ] = None,
    run: Annotated[
        str | None, Option(metavar="SECONDS", help="Execute the plan on this host for so long.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check that the models on one ECU meet their deadlines together."""
    from camshaft.ecu import schedule as timing
    from camshaft.report import host
    from camshaft.report.ecu_trace import ecu_trace
    from camshaft.report.timing import headline, tables

    duration_s = None if run is None else _seconds(run)
    planned = timing.plan_ecu(ecu, None if ambient is None else parse_celsius(ambient), drive)
    result = timing.schedule(planned)
    if table_folder:
        result = timing.with_table(result, planned, table_folder)
    if duration_s:
        from camshaft.cli import live  # which loads the compiler and the runtimes

        result = result.model_copy(update={"run": live.watched(planned.bounds, duration_s)})
    if report:
        from camshaft.report.pages.ecu import ecu_page

        save(report, ecu_page(result))
    if trace:
        save(trace, ecu_trace(result))
    if as_json:
        emit(result.model_dump(mode="json"))
    else:
        for table in (*tables(result), *(host.tables(result.run) if result.run else ())):
            show(table)
        say(f"\n{headline(result)}", "bold green" if result.on_time else "bold red")
        if result.run:
            say(host.headline(result.run), "bold green" if result.run.met else "bold red")
    if result.run and result.run.interrupted:
        raise Exit(INTERRUPTED)
    if not result.on_time or (result.run and not result.run.met):
        raise Exit(1)


def _seconds(given: str) -> float:
    """Of "10", "10s" or "5min"."""
    if not (duration_ms := parse_duration_ms(f"{given}s" if given[-1:].isdigit() else given)):
        raise InputError(f"--run {given} is no time. Give the seconds to run for, such as 10.")
    return duration_ms / 1e3
