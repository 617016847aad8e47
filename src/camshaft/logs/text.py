"""A log's text: line by line, or as JSON."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, TextIO, TypeVar

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from camshaft.errors import InputError

LONGEST_LINE = 2**20  # a longer one comes in pieces, so that memory stays flat
HEAD = 2**21  # a board's banner and its list of operators can come before the first figure
LARGEST_JSON = 100 * 2**20
LINES_NAMED = 5
NUMBER = r"[0-9]{1,20}+(?:\.[0-9]{0,20}+)?+(?:e[-+]?[0-9]{1,2})?+"
CUT = "The file is cut short; what came before the cut was read."

Amount = Annotated[float, Field(ge=0, lt=1e15, allow_inf_nan=False)]
Shape = TypeVar("Shape")

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@dataclass
class Skipped:
    """The lines that a reader could not use, so that none is dropped in silence."""

    count: int = 0
    first: list[int] = field(default_factory=list)

    def add(self, number: int) -> None:
        self.count += 1
        if len(self.first) < LINES_NAMED:
            self.first.append(number)

    @property
    def notes(self) -> tuple[str, ...]:
        if not self.count:
            return ()
        named = ", ".join(map(str, sorted(self.first)))
        if self.count == 1:
            return (f"Line {named} holds no whole reading, and was skipped.",)
        more = f" and {self.count - LINES_NAMED:,} more" if self.count > LINES_NAMED else ""
        return (f"Lines {named}{more} hold no whole reading, and were skipped.",)


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    """A serial console's stray bytes do no harm."""
    try:
        if path.exists() and not path.is_file():  # a pipe could not be read twice
            raise InputError(f"{path} is a folder or a pipe. Name each log's file.")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name a log file.") from error


def lines(path: Path) -> Iterator[str]:
    """The file's lines. Each ends in a newline, unless it is the last."""
    with _opened(path) as file:
        for line in iter(partial(file.readline, LONGEST_LINE), ""):
            yield line if line.isascii() and "\x1b" not in line else _plain(line)


def head(path: Path) -> str:
    with _opened(path) as file:
        return _plain(file.read(HEAD))


def _plain(words: str) -> str:
    """Without what a terminal, or a web page that it was copied from, adds."""
    return _COLOUR.sub("", words).replace("\xa0", " ")


def whole(path: Path) -> str:
    with _opened(path) as file:
        if path.stat().st_size > LARGEST_JSON:
            raise InputError(f"{path} is over {LARGEST_JSON >> 20} MiB. Export a shorter run.")
        return file.read()


def parse_json(path: Path, source: str, shape: type[Shape]) -> tuple[Shape, bool]:
    """And whether it is cut short. It then ends with the last value that was closed."""
    source = source.strip()
    cut = not source.endswith("]" if source.startswith("[") else "}")
    cut |= source.count("{") > source.count("}")
    closed = source[: max(map(source.rfind, "}]")) + 1] if cut else source
    try:
        return TypeAdapter(shape).validate_python(from_json(closed, allow_partial=cut)), cut
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"at {'.'.join(map(str, first['loc']))}: {first['msg'].lower()}"
    except ValueError as error:
        cause = str(error)
    raise InputError(f"{path} is damaged ({cause}). Copy it from the board again.")
