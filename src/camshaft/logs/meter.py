"""A table of power or temperature against time, as a meter, a script or a spreadsheet saves it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from camshaft.errors import InputError
from camshaft.logs import table
from camshaft.logs.columns import JETSON_RAIL, UNITS, Heading, Kind
from camshaft.logs.readings import (
    BLOCK,
    SENSOR_OFF_C,
    Column,
    Readings,
    Timeline,
    clock_seconds,
    rails_of_total,
    spread,
    total,
)
from camshaft.logs.table import CELL, MISSING, Header
from camshaft.logs.text import Skipped

_GROUPED = r"[-+]?[1-9][0-9]{0,2}%s[0-9]{3}"
_SPREADSHEET_DAYS = (36_526, 73_051)  # the years 2000 to 2100
_MINUTES_AND_SECONDS = {unit for unit, seconds in UNITS["time"].items() if seconds in (1, 60)}
_EXAMPLES: dict[Kind, str] = {
    "time": "time_s",
    "temperature": "temperature_c",
    "power": "power_w",
    "current": "current_a",
    "voltage": "voltage_v",
    "clock": "clock_mhz",
}
# Beyond these, a column without a unit is in thousandths or millionths.
_PLAUSIBLE: dict[Kind, tuple[float, str]] = {
    "power": (1500, "power_mw"),
    "temperature": (200, "temperature_mC"),
    "voltage": (1000, "voltage_mv"),
    "current": (200, "current_ma"),
}


def read(
    path: Path, header: Header, interval_s: float, skipped: Skipped | None
) -> Iterator[Readings]:
    """Reads a meter's rows. With nowhere to list `skipped` ones, all must be whole and in order."""
    if any(re.search("\ufffd[WAVs]", cell) for cell in header.cells):
        raise InputError(f"{path} is not UTF-8 text, so its units are unclear. Save it as UTF-8.")
    timeline = Timeline(interval_s)
    rows, latest = table.rows(path, header, skipped), -np.inf
    while (block := _Block(path, header, list(islice(rows, BLOCK)))).rows:
        if not skipped:
            latest = block.check_order(latest)
        yield block.readings(timeline)


@dataclass(frozen=True)
class _Block:
    path: Path
    header: Header
    rows: list[tuple[int, list[str]]]

    def readings(self, timeline: Timeline) -> Readings:
        for number, cells in self.rows:
            if any(cells[len(self.header.cells) :]):
                raise InputError(
                    f"{self.path}, line {number}: there are more cells than headings. If commas "
                    "are the decimal mark, separate the cells with semicolons."
                )
        rails, power_from = self._power()
        stamps = self._stamps()
        sensors = {
            name: np.where(c > SENSOR_OFF_C, c, np.nan) for name, c in self._all("temperature")
        }
        return Readings(
            seconds=timeline.advance(stamps),
            power_w=total([rails[name] for name in power_from], len(self.rows)),
            temperatures_c={name: c for name, c in sensors.items() if "pmic" not in name.lower()},
            clocks_mhz=dict(self._all("clock")),
            rails_w=rails,
            power_from=power_from,
            stamps=stamps,
        )

    def check_order(self, earlier: float) -> float:
        """Gives its last stamp, which is the next block's `earlier`."""
        stamps = self._stamps()
        for wrong, cause in (
            (np.isnan(stamps) & ~np.isnan(stamps).all(), "the time cannot be read. Fix it"),
            (np.diff(stamps, prepend=earlier) < 0, "the time goes back. Sort the rows"),
        ):
            if wrong.any():
                raise InputError(f"{self.path}, line {self.rows[int(wrong.argmax())][0]}: {cause}.")
        return float(stamps[-1])

    def _all(self, kind: Kind) -> list[tuple[str, Column]]:
        usable = (one for one in self.header.of(kind) if one.unit or kind != "clock")
        return [(one.name, self._column(one)) for one in usable]

    def _power(self) -> tuple[dict[str, Column], tuple[str, ...]]:
        headings, rails = self.header.of("power"), dict(self._all("power"))
        if not headings:
            headings, volts = self.header.of("current"), self._all("voltage")
            if headings and len(headings) != len(volts):
                raise InputError(
                    f"{self.path} gives '{headings[0].name}' without its voltage. Add a column "
                    "of voltage for each current, such as 'voltage_v', or one of power."
                )
            pairs = zip(self._all("current"), volts, strict=False)
            rails = {name: amperes * voltage for (name, amperes), (_, voltage) in pairs}
        if marked := [one.name for one in headings if one.is_total]:
            return rails, (marked[0],)
        if headings and headings[0].is_statistic:  # of the same power, so they do not add up
            means = (
                one.name for one in headings if re.search("avg|average|mean", one.name.lower())
            )
            return rails, (next(chain(means, rails)),)
        if rails and len(self.header.of("current")) == 1:  # one circuit, measured in several ways
            return rails, (next(iter(rails)),)
        by_rail = {_rail(name): name for name in rails}
        return rails, tuple(by_rail[rail] for rail in rails_of_total(by_rail))

    def _stamps(self) -> Column:
        """Of several columns, such as a date and a time, the first whose values move."""
        found = np.full(len(self.rows), np.nan)
        for one in sorted(self.header.of("time"), key=lambda one: one.unit is None):
            cells = [cells[one.place].strip("[]") for _, cells in self.rows]
            if cells[0].count(":") == 1 and one.unit in _MINUTES_AND_SECONDS:
                found = np.array([_minutes_and_seconds(cell) for cell in cells])
            elif ":" in cells[0]:
                found = spread(np.array([clock_seconds(cell) for cell in cells]))
            elif CELL.fullmatch(cells[0]) and cells[0].count(".") < 2:
                found = self._column(one)
                if one.unit is None:
                    self._refuse_days(one, found)
                if one.unit is None and found[0] > 1e11:  # since 1970, in ms, us or ns
                    found = found / 1e3 ** ((np.log10(found[0]) - 8) // 3)
            if found[-1] != found[0] and not np.isnan(found).all():
                break
        return found

    def _refuse_days(self, one: Heading, stamps: Column) -> None:
        first, last = _SPREADSHEET_DAYS
        if first < stamps[0] < last and 0 < stamps[-1] - stamps[0] < 1e-3 * len(stamps):
            raise InputError(
                f"{self.path}: '{one.name}' may be in a spreadsheet's days. Save it as a date and "
                "time, or put the unit in the heading, as in 'time_s'."
            )

    def _refuse_grouping(self, one: Heading) -> None:
        """Where semicolons part the cells, 5.200 mW is as likely to be 5200."""
        pointed = [(n, cells[one.place]) for n, cells in self.rows if "." in cells[one.place]]
        if not pointed or not all(re.fullmatch(_GROUPED % r"\.", cell) for _, cell in pointed):
            return
        commas = any(re.fullmatch(r"-?\d+,\d+", cell) for _, row in self.rows for cell in row)
        if commas or UNITS[one.kind].get(one.unit or "", 1) < 1:
            raise InputError(
                f"{self.path}, line {pointed[0][0]}: '{pointed[0][1]}' under '{one.name}' may have "
                "a thousands separator. Save it without one."
            )

    def _column(self, one: Heading) -> Column:
        if one.unclear:
            raise InputError(
                f"{self.path}: '{one.unclear}' in the heading '{one.name}' is not a known unit of "
                f"{one.kind}. Convert the column, or name its unit, as in '{_EXAMPLES[one.kind]}'."
            )
        if self.header.delimiter == ";":
            self._refuse_grouping(one)
        try:
            values = np.array([cells[one.place] for _, cells in self.rows], dtype=np.float64)
            values = _converted(values, one.kind, one.unit)
        except ValueError:
            values = np.array([self._value(one, n, cells[one.place]) for n, cells in self.rows])
        values[~(np.abs(values) < 1e30)] = np.nan  # 9.9e37 is an instrument's "over range"
        most, example = _PLAUSIBLE.get(one.kind, (np.inf, ""))
        if one.unit is None and (values > most).any():
            raise InputError(
                f"{self.path}: '{one.name}' reaches {np.nanmax(values):g} and names no unit. "
                f"Put the unit in the heading, as in '{example}'."
            )
        return values

    def _value(self, one: Heading, number: int, cell: str) -> float:
        if cell.lower() in MISSING:
            return np.nan
        where = f"{self.path}, line {number}: '{cell[:40]}' under '{one.name}'"
        match = CELL.fullmatch(cell.replace("\u2212", "-"))
        unit = re.sub("[µμ]", "u", match[2]).lower() if match else ""
        if not match or (unit and unit not in UNITS[one.kind]):
            raise InputError(f"{where} is not a number. Fix or remove that line.")
        digits = match[1]
        grouped = re.fullmatch(_GROUPED % ",", digits)
        if len(re.findall("[.,]", digits)) > 1 or (grouped and self.header.delimiter != ";"):
            raise InputError(f"{where} may have a thousands separator. Save it without one.")
        return float(
            _converted(np.array(float(digits.replace(",", "."))), one.kind, unit or one.unit)
        )


def _minutes_and_seconds(cell: str) -> float:
    found = re.fullmatch(r"([0-9]{1,9}):([0-9]{2}(?:[.,][0-9]{1,9})?)", cell)
    return 60 * int(found[1]) + float(found[2].replace(",", ".")) if found else np.nan


def _converted(values: Column, kind: Kind, unit: str | None) -> Column:
    if unit in ("k", "degk", "kelvin"):
        return values - 273.15
    if unit in ("f", "degf", "fahrenheit"):
        return (values - 32) / 1.8
    return values * UNITS[kind][unit] if unit else values


def _rail(name: str) -> str:
    found = JETSON_RAIL.search(name.lower())
    return re.sub("_(M?W|CUR|NOW|POWER).*", "", found[0].upper()) if found else name
