"""Printing. Results go to standard output; progress and errors go to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import rich.progress
import rich.table
from rich.console import Console
from rich.text import Text

from camshaft.flow.progress import Item, Progress
from camshaft.report.table import ALARM, Table

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def text(words: str, style: str = "") -> Text:
    """Names come from users' files, so neither markup nor escape codes in them may act."""
    return Text(CONTROL.sub("?", words), style)


def say(words: str, style: str = "") -> None:
    Console().print(text(words, style), soft_wrap=True)


def complain(words: str) -> None:
    Console(stderr=True).print(text("Error: ", "bold red") + text(words), soft_wrap=True)


def drawn(table: Table) -> rich.table.Table:
    grid = rich.table.Table(box=None, show_header=bool(table.header), padding=(0, 1))
    for column, name in enumerate(table.header or [""] * len(table.rows[0])):
        grid.add_column(text(name), style="cyan" if column == 0 else "", overflow="fold")
    for row in table.rows:
        grid.add_row(*(text(cell, "bold red" * bool(ALARM.search(cell))) for cell in row))
    return grid


def show(table: Table) -> None:
    if not table.rows:
        return
    say(f"\n{table.title}", "bold")
    Console().print(drawn(table))
    if table.caption:
        say(f" {table.caption}", "dim")


def emit(document: Any) -> None:
    print(json.dumps(document, indent=2))


def save(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content, encoding="utf-8")


class Bars(Progress):
    """Bars on a terminal, and a line for each new stage in a log."""

    def __init__(self, display: rich.progress.Progress) -> None:
        self._display = display
        self._last = ""

    def track(self, items: Iterable[Item], label: str, total: int) -> Iterator[Item]:
        with self._task(label, total) as task:
            for item in items:
                yield item
                self._display.advance(task)

    @contextmanager
    def doing(self, label: str) -> Iterator[None]:
        with self._task(label, None):
            yield

    @contextmanager
    def _task(self, label: str, total: int | None) -> Iterator[rich.progress.TaskID]:
        if self._display.disable and label != self._last:
            self._display.console.print(text(f"{label}..."), soft_wrap=True)
        self._last = label
        task = self._display.add_task(text(label).plain, total=total)
        try:
            yield task
        finally:
            self._display.remove_task(task)


@contextmanager
def bars() -> Iterator[Progress]:
    """While it lasts, what a user's hook prints goes to standard error too."""
    console = Console(stderr=True)
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    display = rich.progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    )
    with redirect_stdout(sys.stderr), display:
        yield Bars(display)
