"""Printing. Results go to standard output; progress and errors go to standard error."""

import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import rich.table
from rich.console import Console
from rich.text import Text

from camshaft.files import followed, write_whole
from camshaft.report.table import ALARM, Table

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def text(words: str, style: str = "") -> Text:
    """Text in which neither markup nor escape codes act, as names come from users' files."""
    return Text(CONTROL.sub("?", words), style)


def say(words: str, style: str = "") -> None:
    Console().print(text(words, style), soft_wrap=True)


def complain(words: str) -> None:
    Console(stderr=True).print(text("Error: ", "bold red") + text(words), soft_wrap=True)


class _LogPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        Console(stderr=True).print(text(self.format(record), "dim"), soft_wrap=True)


def log_verbosely(asked: bool) -> None:
    """Prints all that the package logs, above any progress bars."""
    if asked:
        log = logging.getLogger("camshaft")
        log.setLevel(logging.DEBUG)
        log.addHandler(_LogPrinter())


def drawn(table: Table) -> rich.table.Table:
    grid = rich.table.Table(box=None, show_header=bool(table.header), padding=(0, 1))
    for column, name in enumerate(table.header or [""] * len(table.rows[0])):
        grid.add_column(text(name), style="cyan" if column == 0 else "", overflow="fold")
    for row in table.rows:
        grid.add_row(*(text(cell, "bold red" if ALARM.search(cell) else "") for cell in row))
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


def save(texts: Mapping[Path, str]) -> None:
    """Writes the files that the user named: all of them, or none."""
    write_whole({followed(path): text for path, text in texts.items()})
