"""A log's lines, one at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from camshaft.errors import InputError

LONGEST_LINE = 2**20  # a longer one comes in pieces, so that memory stays flat
HEAD_LINES = 200


def lines(path: Path) -> Iterator[str]:
    """Each ends in a newline, unless it is the last. A serial console's stray bytes do no harm."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield from iter(partial(file.readline, LONGEST_LINE), "")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name a log file.") from error


def head(path: Path) -> list[str]:
    return [line[:10_000] for line in islice(lines(path), HEAD_LINES)]
