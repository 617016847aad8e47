"""Any log of temperature or power, as a stream."""

from collections.abc import Iterator
from pathlib import Path

from camshaft.errors import InputError
from camshaft.logs import meter, tegrastats, text
from camshaft.logs.readings import Readings

DEFAULT_INTERVAL_S = 1.0  # tegrastats' own


def read_series(
    path: Path, interval_s: float = DEFAULT_INTERVAL_S, *, typed: bool = False
) -> Iterator[Readings]:
    """tegrastats or CSV, some thousand samples at a time. `interval_s` stands in for no stamps.

    A `typed` file was written by hand: none of its rows is cut short, or may be skipped or mended.
    """
    head = text.head(path)
    if tegrastats.START.search(head):
        return tegrastats.read(text.lines(path), interval_s)
    if header := meter.find_header(head):
        return meter.read(path, header, interval_s, typed)
    raise InputError(
        f"{path} is not a log of temperature or power. Give the output of tegrastats, or a UTF-8 "
        "CSV file with headings such as 'time_s,temperature_c,power_w'."
    )
