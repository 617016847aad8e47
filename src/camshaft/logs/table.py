"""Where a table's headings and rows are, among titles, remarks and totals."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

from camshaft.errors import InputError
from camshaft.logs import text
from camshaft.logs.columns import Heading, Kind, heading, is_unit
from camshaft.logs.text import Skipped

_PREAMBLE_LINES = 200
_DELIMITERS = ",;\t|"
CELL = re.compile(r"([-+]?[0-9.,]*[0-9][.,]?(?:[eE][-+]?[0-9]{1,2})?)\s*°?([A-Za-zµμ]*)")
_VALUE = re.compile(r"[-+\u2212\[]?\.?[0-9]|\w{3} .*[0-9]:")
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t|])"[^"]*$')
_REMARK = re.compile(r"\W*(#(?![A-Z/0]+[!?]|N/A)|(totals?|sum)\b)", re.I)  # not #REF!
MISSING = {"", "-", "--", "na", "n/a", "[n/a]", "#n/a", "nan", "null", "none", "off", "offline"}


@dataclass(frozen=True)
class Header:
    line: int  # counted from 1
    delimiter: str
    cells: list[str]
    headings: list[Heading]

    def of(self, kind: Kind) -> list[Heading]:
        """A running average or a peak counts only where there is nothing else."""
        found = [one for one in self.headings if one.kind == kind]
        return [one for one in found if not one.is_statistic] or found

    def fits(self, cells: list[str]) -> bool:
        """Whether these are values under it. Prose also has commas and the word "power"."""
        if len(cells) <= self.headings[-1].place or len(self.cells) == 1 < len(cells):
            return False
        values = (CELL.fullmatch(cells[one.place]) for one in self.headings)
        return any(value and len(value[2]) <= 4 for value in values)


def find_header(head: str) -> Header | None:
    """The last line that names quantities before the first that holds their values."""
    header = None
    for number, line in enumerate(head.split("\n", _PREAMBLE_LINES)[:_PREAMBLE_LINES], 1):
        delimiter = max(_DELIMITERS, key=lambda one: len(_cells(line[:10_000], one)))
        cells = _cells(line[:10_000], delimiter)
        numbers = sum(bool(CELL.fullmatch(cell)) for cell in cells)
        if header and header.fits(cells):
            return header
        if header and not numbers and _are_units(header, cells):
            pairs = zip_longest(header.cells, cells, fillvalue="")
            cells = [f"{name} ({unit.strip('()[]')})" if unit else name for name, unit in pairs]
        headings = _headings(cells)
        kinds = {one.kind for one in headings}
        # A lone cell is as likely to be a title, unless it is short and has a unit.
        lone = not header and any(one.unit and len(one.name.split()) <= 3 for one in headings)
        if (len(cells) > 1 or lone) and not numbers and kinds & {"power", "temperature", "current"}:
            header = Header(number, delimiter, cells, headings)
    return None


def _headings(cells: list[str]) -> list[Heading]:
    return [one for place, cell in enumerate(cells) if (one := heading(place, cell))]


def _are_units(header: Header, cells: list[str]) -> bool:
    """Whether it is the row of units that some loggers put under the names."""
    under = [cells[one.place] for one in header.headings if one.place < len(cells)]
    named = any(one.unit is None or not is_unit(one.name) for one in _headings(cells))
    return len(cells) <= len(header.cells) and any(map(is_unit, under)) and not named


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.rstrip("\n")
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    row = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in row]


def rows(path: Path, header: Header, skipped: Skipped | None) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line's number. One that cannot be used is `skipped`, or else refused."""
    last = max(one.place for one in header.headings)
    before: list[str] = []
    numbered = islice(enumerate(text.lines(path), 1), header.line, None)
    for number, line in numbered:
        while line.count('"') % 2 and len(line) < 1000 and _OPEN_QUOTE.search(line):
            line += next(numbered, (0, '"'))[1]  # a remark in a cell may hold a line break
        cells = _cells(line, header.delimiter)
        if len(cells) <= last or not _is_sample(header, cells):
            if _is_aside(path, number, line, header, cells):
                continue
            if skipped:
                skipped.add(number)
            elif not _REMARK.match(line):
                raise InputError(
                    f"{path}, line {number}: '{line.strip()[:40]}' is not a time and its values. "
                    "Fix it, or start it with #."
                )
            continue
        # With no newline after it, the last cell may have been cut.
        cut = not line.endswith("\n") and len(cells) == last + 1
        if skipped and cut and before and _is_shorter(cells[last], before[last]):
            skipped.add(number)
        else:
            yield number, cells
        before = cells


def _is_sample(header: Header, cells: list[str]) -> bool:
    """It starts with its time or, in a table without times, with a value."""
    if times := header.of("time"):
        return bool(_VALUE.match(cells[times[0].place]))
    values = (cells[one.place] for one in header.headings)
    return bool(_VALUE.match(next((x for x in values if x.lower() not in MISSING), "")))


def _is_aside(path: Path, number: int, line: str, header: Header, cells: list[str]) -> bool:
    """An empty row, a comment, a title or the headings again, which must not have changed."""
    if not any(cells) or ((remark := _REMARK.match(line)) and remark[1] == "#"):
        return True
    if any(_VALUE.match(cell) for cell in cells):
        return False
    found, known = (
        {one.place: (one.kind, one.unit) for one in each}
        for each in (_headings(cells), header.headings)
    )
    if len(header.cells) > 1 and not any(cells[1:]):
        return not re.search(r"\d", line)
    if found and all(known.get(n) == x or x[1] is None for n, x in found.items()):
        return found.keys() == known.keys()
    if any(unit for _, unit in found.values()):
        raise InputError(
            f"{path}, line {number}: the headings change to '{line.strip()[:60]}'. Give each "
            "table its own file."
        )
    return False


def _is_shorter(cell: str, before: str) -> bool:
    return (
        len(re.split("[.,]", cell)[0]) < len(re.split("[.,]", before)[0]) or not cell[-1:].isalnum()
    )
