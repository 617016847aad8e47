"""The numbers behind a table's cells, by which its columns are aligned and sorted."""

import math
import re
from collections.abc import Sequence

# Each other unit is the same throughout its column.
_FACTORS = {
    **{"KiB": 2**10, "MiB": 2**20, "GiB": 2**30},
    **{"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12},
    **{"us": 1e-3, "µs": 1e-3, "s": 1e3, "min": 6e4},
}
_FIGURE = re.compile(r"([-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)(?:[%x]| (\S+))?(?: (?:in|of) .*)?")
_BEYOND = {"exact": math.inf, "unbounded": math.inf, "never": math.inf, "at once": 0}


def number_in(cell: str) -> float | None:
    if figure := _FIGURE.fullmatch(cell):
        return float(figure[1].replace(",", "")) * _FACTORS.get(figure[2], 1)
    return _BEYOND.get(cell)


def ranks(cells: Sequence[str]) -> list[int] | None:
    """Each cell's place in order of size, empty ones first. None for a column of words."""
    cells = ["" if cell == "-" else cell for cell in cells]
    numbers = [number_in(cell) if cell else -math.inf for cell in cells]
    known = [number for number in numbers if number is not None]
    if len(known) < len(cells) or not any(cells):
        return None
    places = {number: place for place, number in enumerate(sorted(set(known)))}
    return [places[number] for number in known]
