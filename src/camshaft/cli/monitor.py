"""`camshaft monitor`."""

import sys
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from threading import Event, Lock
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from camshaft.cli.options import Json
from camshaft.cli.terminal import drawn, emit, save, say, show, text
from camshaft.errors import InputError
from camshaft.files import check_outputs
from camshaft.units import parse_duration_ms

if TYPE_CHECKING:
    from camshaft.logs.frames import Tally

REFRESH_S = 1.0


def monitor(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="A deployed folder to run, a log of `run --stream`, or - for standard input.",
        ),
    ],
    inputs: Annotated[
        list[Path] | None,
        Argument(
            metavar="[INPUT]...", help="For a folder: a file or pipe of frames for each input."
        ),
    ] = None,
    board: Annotated[
        Path | None,
        Option(metavar="FILE.toml", help="Run the folder on this board, or follow a log there."),
    ] = None,
    period: Annotated[str | None, Option(help="Start the frames this far apart.")] = None,
    deadline: Annotated[str | None, Option(help="Default: the latency budget.")] = None,
    repeat: Annotated[int | None, Option(min=1, help="Play the inputs this many times.")] = None,
    overlap: Annotated[bool, Option("--overlap", help="Prepare a frame during the last.")] = False,
    prometheus: Annotated[
        Path | None, Option(metavar="FILE.prom", help="Keep the counters in this file.")
    ] = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE.json", help="Write the latest frames for Perfetto.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a deployed program's stages, load, missed deadlines and out-of-range frames."""
    from camshaft.logs.frames import Tally
    from camshaft.report import monitor as report

    times = (("--period", period), ("--deadline", deadline))
    options = [f"{flag}={parse_duration_ms(value):f}" for flag, value in times if value]
    if repeat:
        options.append(f"--repeat={repeat}")
    if overlap:
        options.append("--overlap")
    check_outputs([prometheus, trace], [Path(source), *(inputs or ()), *filter(None, [board])])
    tally = Tally()
    try:
        with (
            suppress(KeyboardInterrupt),
            closing(_lines(source, inputs or (), options, board)) as lines,
        ):
            _watch(lines, tally, prometheus)
    finally:  # the frames before a failure are the ones to look at
        texts = {prometheus: report.prometheus(tally.counters)} if prometheus else {}
        texts |= {trace: report.frames_trace(tally.traced)} if trace else {}
        save(texts if tally.traced else {})
    if not (counters := tally.counters).models:
        cause = f" A line is not a frame's ({tally.damage})." if tally.damage else ""
        raise InputError(
            f"{source} gave no frames.{cause} Give what `run --stream` prints, in UTF-8 with a "
            "line for each frame."
        )
    if as_json:
        emit(counters.model_dump(mode="json"))
        return
    for model in counters.models:
        for table in report.tables(model):
            show(table)
    if tally.damaged_lines:
        say(f"\nDamaged lines that were left out: {tally.damaged_lines:,} ({tally.damage}).", "dim")


def _lines(
    source: str, inputs: Sequence[Path], options: Sequence[str], board: Path | None
) -> Generator[str, None, None]:
    from camshaft.board import read_board, streams

    if (path := Path(source)).is_dir() and board:
        yield from streams.of_program_on(read_board(board), path, inputs, options)
    elif path.is_dir():
        yield from streams.of_program(path, inputs, options)
    elif inputs or options:
        raise InputError(
            f"{source} is not a deployed folder. A log takes no inputs, and none of --period, "
            "--deadline, --repeat and --overlap."
        )
    elif board:
        yield from streams.of_log_on(read_board(board), source)
    elif source == "-":
        yield from streams.of_log(sys.stdin.buffer)
    else:
        with path.open("rb") as file:
            yield from streams.of_log(file)


def _watch(lines: Iterable[str], tally: "Tally", prometheus: Path | None) -> None:
    """Tables on a terminal, and a line each second in a log. They go on if the frames stop."""
    from rich.console import Console, Group
    from rich.live import Live

    from camshaft.report import monitor as report

    console, counting, done = Console(stderr=True), Lock(), Event()
    live = Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False)

    def refresh() -> None:
        while not done.wait(REFRESH_S):
            with counting:
                counters = tally.counters
            if prometheus and counters.models:
                save({prometheus: report.prometheus(counters)})
            if console.is_terminal:
                tables = [x for model in counters.models for x in report.tables(model) if x.rows]
                live.update(
                    Group(*(Group(text(x.title, "bold"), drawn(x)) for x in tables)), refresh=True
                )
            else:
                for model in counters.models:
                    console.print(text(report.headline(model)), soft_wrap=True)

    with live, ThreadPoolExecutor(1) as pool:
        refreshing = pool.submit(refresh)
        try:
            for line in lines:
                with counting:
                    tally.read(line)
                if refreshing.done():
                    refreshing.result()
        finally:
            done.set()
