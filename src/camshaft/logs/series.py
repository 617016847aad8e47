"""Any log of temperature or power, as a stream."""

from collections.abc import Iterator
from pathlib import Path

from camshaft.errors import InputError
from camshaft.logs import meter, table, tegrastats, text
from camshaft.logs.readings import Readings
from camshaft.logs.text import Skipped

DEFAULT_INTERVAL_S = 1.0  # tegrastats' own


def read_typed(path: Path) -> Iterator[Readings] | None:
    """A table that was written by hand: no row is cut short, or may be skipped or fixed.

    None if it has no headings with values under them."""
    header = table.find_header(text.head(path))
    return meter.read(path, header, DEFAULT_INTERVAL_S, None) if header else None


def read_series(
    path: Path, interval_s: float = DEFAULT_INTERVAL_S, skipped: Skipped | None = None
) -> Iterator[Readings]:
    """tegrastats or CSV, some thousand samples at a time. `interval_s` stands in for no stamps."""
    head, skipped = text.head(path), skipped or Skipped()
    if tegrastats.START.search(head):
        return tegrastats.read(text.lines(path), interval_s, skipped)
    if header := table.find_header(head):
        return meter.read(path, header, interval_s, skipped)
    raise InputError(
        f"{path} is not a log of temperature or power. Give the output of tegrastats, or a UTF-8 "
        "CSV file with headings such as 'time_s,temperature_c,power_w'."
    )
