"""A board's temperatures, from files as Linux has them."""

import math
from collections import Counter
from contextlib import suppress
from pathlib import PurePosixPath
from shlex import quote

from camshaft.board.file import Board
from camshaft.errors import InputError
from camshaft.units import COLDEST_C, HOTTEST_C

THERMAL_ZONES = ("/sys/class/thermal/thermal_zone*/temp",)


def command(board: Board) -> str | None:
    """Prints each file's value, its zone's type and its path. Only `*` is special in a name."""
    files = THERMAL_ZONES if board.temperatures is None else board.temperatures
    patterns = ("*".join(part and quote(part) for part in name.split("*")) for name in files)
    each = 'printf "%s|%s|%s\\n" "$(cat <"$f")" "$(cat <"${f%/*}/type")" "$f"'
    return f"for f in {' '.join(patterns)}; do {each}; done 2>/dev/null" if files else None


def read(printed: str, board: Board) -> dict[str, float]:
    """Leaves out sensors that are off, and a Jetson's PMIC, whose value is a constant."""
    rows = []
    for line in printed.splitlines():
        with suppress(ValueError):
            value, kind, path = line.split("|", 2)
            if math.isfinite(float(value)) and not kind.upper().startswith("PMIC-DIE"):
                rows.append(
                    (kind if PurePosixPath(path).name == "temp" else "", path, float(value))
                )
    if not board.temperature_unit and 0 < max((x for *_, x in rows), default=0) <= HOTTEST_C:
        raise InputError(
            f"{rows[0][1]} on the board reads {rows[0][2]:g}, where Linux gives thousandths of a "
            f'degree. Set temperature_unit to "C" or "mC" in {board.name}.'
        )
    per_degree, kinds = 1 if board.temperature_unit == "C" else 1000, Counter(x[0] for x in rows)
    found = {
        kind if kind and kinds[kind] == 1 else path: value / per_degree
        for kind, path, value in rows
        if value and COLDEST_C <= value / per_degree <= HOTTEST_C
    }
    if board.temperatures and not found:
        raise InputError(
            f"{board.name}: no temperature can be read from {', '.join(board.temperatures)} on "
            "the board. Check `temperatures`."
        )
    return found
