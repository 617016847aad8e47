"""Where a table's headings and rows are, among titles, remarks and totals."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from camshaft.errors import InputError
from camshaft.logs import text
from camshaft.logs.columns import Heading, Kind, heading

_PREAMBLE_LINES = 200
_DELIMITERS = ",;\t|"
CELL = re.compile(r"([-+]?[0-9.,]*[0-9][.,]?(?:[eE][-+]?[0-9]{1,2})?)\s*°?([A-Za-zµμ]*)")
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t|])"[^"]*$')
_REMARK = re.compile(r"\W*(#(?![A-Z/0]+[!?]|N/A)|total|sum)", re.I)  # not a spreadsheet's #REF!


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
        headings = [one for place, cell in enumerate(cells) if (one := heading(place, cell))]
        kinds = {one.kind for one in headings}
        # A lone cell is as likely to be a title, unless it is short and has a unit.
        lone = not header and any(one.unit and len(one.name.split()) <= 3 for one in headings)
        if (len(cells) > 1 or lone) and not numbers and kinds & {"power", "temperature", "current"}:
            header = Header(number, delimiter, cells, headings)
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.rstrip("\n")
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    row = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in row]


def rows(path: Path, header: Header, typed: bool) -> Iterator[tuple[int, list[str]]]:
    last = max(one.place for one in header.headings)
    key = (header.of("time") or header.headings)[0].place
    before: list[str] = []
    numbered = islice(enumerate(text.lines(path), 1), header.line, None)
    for number, line in numbered:
        while line.count('"') % 2 and len(line) < 1000 and _OPEN_QUOTE.search(line):
            line += next(numbered, (0, '"'))[1]  # a remark in a cell may hold a line break
        cells = _cells(line, header.delimiter)
        # Empty rows, comments, a repeated header and a row of totals start with no digit.
        if len(cells) <= last or not re.match(r"[-+.\[]?[0-9]|\w{3} .*[0-9]:", cells[key]):
            if typed and re.search(r"\d", line) and not _REMARK.match(line):
                raise InputError(
                    f"{path}, line {number}: '{line.strip()[:40]}' is not a time and its values. "
                    "Mend it, or start it with #."
                )
            continue
        # With no newline after it, the last cell may have been cut.
        cut = not typed and not line.endswith("\n") and len(cells) == last + 1
        if not (cut and before and _is_shorter(cells[last], before[last])):
            yield number, cells
        before = cells


def _is_shorter(cell: str, before: str) -> bool:
    return (
        len(re.split("[.,]", cell)[0]) < len(re.split("[.,]", before)[0]) or not cell[-1:].isalnum()
    )
