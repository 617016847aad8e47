"""`camshaft schedule`."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from camshaft import files
from camshaft.cli.optimize import INTERRUPTED
from camshaft.cli.options import Json
from camshaft.cli.terminal import emit, say, show
from camshaft.errors import InputError
from camshaft.units import parse_celsius, parse_duration_ms

if TYPE_CHECKING:
    from camshaft.results.schedule import Schedule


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
    parts_folder: Annotated[
        Path | None, Option("--parts", metavar="DIR", help="Write the split models' parts.")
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
    from camshaft.report.timing import headline, tables

    duration_s = None if run is None else _seconds(run)
    planned = timing.plan_ecu(ecu, None if ambient is None else parse_celsius(ambient), drive)
    outputs = [report, trace]
    if table_folder:
        from camshaft.ecu.export import HEADER_FILE, JSON_FILE

        if table_folder.is_file():
            raise InputError(f"{table_folder} is a file. Give --table another folder.")
        outputs += [table_folder / JSON_FILE, table_folder / HEADER_FILE]
    if parts_folder:
        from camshaft.ecu.parts import export

        export.require_own(parts_folder)
        outputs.append(parts_folder / export.INDEX)
    files.check_outputs(outputs, chain(planned.paths_read(), [drive] if drive else []))
    result = timing.schedule(planned)
    if table_folder:
        result = timing.with_table(result, planned, table_folder)
    if duration_s:
        from camshaft.cli import live  # which loads the compiler and the runtimes

        result = result.model_copy(update={"run": live.watched(planned, duration_s)})
    _save(result, table_folder, report, trace)
    if parts_folder:
        export.write_parts(planned.choices, planned.outcome.plan, parts_folder)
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


def _save(result: "Schedule", folder: Path | None, report: Path | None, trace: Path | None) -> None:
    """Writes the files that were asked for: all of them, or none."""
    from camshaft.report.ecu_trace import ecu_trace

    texts: dict[Path, str] = {}
    edited = []
    if folder and result.table:
        from camshaft.ecu.export import edited_files, table_files

        texts |= table_files(result.table, folder)
        edited = [files.followed(path) for path in edited_files(folder)]
    if report:
        from camshaft.report.pages.ecu import ecu_page

        texts[report] = files.sealed(ecu_page(result))
    if trace:
        texts[trace] = ecu_trace(result)
    files.write_whole(
        {files.followed(path): text for path, text in texts.items()},
        lambda old, new: old not in edited and files.is_earlier_output(old, new),
    )


def _seconds(given: str) -> float:
    """Of "10", "10s" or "5min"."""
    if not (duration_ms := parse_duration_ms(f"{given}s" if given[-1:].isdigit() else given)):
        raise InputError(f"--run {given} is no time. Give the seconds to run for, such as 10.")
    return duration_ms / 1e3
