"""`camshaft thermal`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from camshaft.cli.options import Json
from camshaft.cli.terminal import emit, say, show
from camshaft.errors import InputError
from camshaft.units import parse_celsius, parse_duration_ms

thermal = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Model a board's heat.")


@thermal.command()
def fit(
    log: Annotated[Path, Argument(metavar="LOG", help="tegrastats, or CSV.")],
    sensor: Annotated[str | None, Option(help="Default: tj, or else the hottest.")] = None,
    rail: Annotated[str | None, Option(help="Default: the board's total.")] = None,
    ambient: Annotated[
        str | None, Option(metavar="CELSIUS", help="During the log. Default: fitted.")
    ] = None,
    branches: Annotated[
        int | None, Option(min=1, max=4, help="Default: as many as the log supports.")
    ] = None,
    interval: Annotated[str, Option(help="Between samples, if the log has no times.")] = "1s",
    as_json: Json = False,
) -> None:
    """Fit a thermal RC network to a log of temperature and power."""
    from camshaft.ecu.thermal import fit
    from camshaft.report import thermal_tables

    if not (interval_ms := parse_duration_ms(interval)):
        raise InputError(f"--interval {interval} is no time. Give tegrastats' own, such as 500ms.")
    result = fit.fit(
        log,
        sensor=sensor,
        rail=rail,
        ambient_c=None if ambient is None else parse_celsius(ambient),
        branches=branches,
        interval_s=interval_ms / 1e3,
    )
    if as_json:
        emit(result.model_dump(mode="json"))
        return
    show(thermal_tables.fit(result))
    show(thermal_tables.network(result))
    say("\n".join(["", *result.notes]), "dim")
    say("\nFor the ECU file:", "bold")
    say(result.toml.rstrip())
