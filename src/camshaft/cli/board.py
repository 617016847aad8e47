"""What `verify` and `bench` do with --board."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from camshaft.cli.terminal import emit, say, show
from camshaft.errors import InputError

if TYPE_CHECKING:
    from camshaft.bundle import Bundle
    from camshaft.results.measurement import Trip


def round_trip_to(path: Path, home: Path, runs: int | None = None) -> "Callable[[Bundle], Trip]":
    """Reads the board's file. Nothing reaches the board until the result is called."""
    from camshaft.board import read_board
    from camshaft.board.trip import round_trip
    from camshaft.flow.report import report_file

    board = read_board(path)
    return lambda bundle: round_trip(bundle, board, home, runs, report_file)


def bench_on(path: Path, bundle: "Bundle", runs: int | None, as_json: bool) -> NoReturn:
    from camshaft.bundle.bench import on_board
    from camshaft.report.measurements import tensor_table

    trip = round_trip_to(path, bundle.path, runs)(bundle)
    if trip.emulator:
        raise InputError(
            f"There is no board's time to take, as {trip.emulator}. `camshaft verify --board` "
            "checks the outputs there."
        )
    if as_json:
        timings = on_board(bundle._record.target, trip)
        emit({**timings.model_dump(mode="json"), "board": trip.model_dump(mode="json")})
    else:
        show(tensor_table(trip.outputs))
        show_trip(trip, bundle.path)
        if not trip.outputs.ok:
            say(f"FAILED: {'; '.join(trip.outputs.problems)}.", "bold red")
    raise typer.Exit(0 if trip.outputs.ok and not trip.missed else 1)


def show_trip(trip: "Trip", bundle: Path) -> None:
    from camshaft.flow.report import REPORT_FILE
    from camshaft.report import measurements as tables

    if not trip.measurement:
        say(f"\nNothing is timed or attached, as {trip.emulator}.", "yellow")
        return
    show(tables.stage_table(trip.measurement.stages))
    show(tables.by_temperature([trip.measurement]))
    say(f"\nAttached. Report: {bundle / REPORT_FILE}")
    for miss in trip.missed:
        say(f"MISSED: {miss}.", "bold red")
