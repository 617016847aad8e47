"""tegrastats, from the TX1 to Thor.

A log has few layouts and millions of lines. So a layout is worked out once, into a pattern that
takes the numbers out of every line like it.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeAlias

import numpy as np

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
from camshaft.logs.text import Skipped

START = re.compile(r"RAM \d+/\d+MB\s")
LONGEST = 4000

_NUMBER = r"-?[0-9]{1,9}(?:\.[0-9]{1,9})?"
# The present value comes first; an average and a peak may follow it.
_FIELD = re.compile(
    rf"""(?<!\S)(?:
      (?P<sensor>[\w-]+)@(?P<celsius>{_NUMBER})C
    | (?P<rail>[A-Z]\w*)\ +(?P<milliwatts>{_NUMBER})(?=mW|/[0-9]+(?:mW|/|\s|$))
    | (?P<engine>GR3D|EMC|NVDLA\d|PVA\d)(?:_FREQ)?\ +(?:(?:\d+%)?@\[?)?(?P<mhz>[0-9]+)(?![\d%])
    | (?:CPU|cpu)\ \[(?:\d+%@(?P<core>[0-9]+))?(?P<cores>[^\]]*)\](?:@(?P<cluster>[0-9]+))?
    )""",
    re.VERBOSE,
)
_FRAGMENT = re.compile(r"RAM |@-?[0-9]|[0-9]mW")  # and not a prompt or a title
_ENGINES = {"GR3D": "gpu", "EMC": "memory"}
_STAMP = re.compile(r"(\d\d-\d\d-\d{4} \d\d:\d\d):(\d\d)")

Key: TypeAlias = tuple[str, str]  # the kind of a field, and its name


@dataclass(frozen=True, eq=False)
class _Layout:
    pattern: re.Pattern[str]
    keys: tuple[Key, ...]


Row: TypeAlias = tuple[_Layout, str, tuple[str, ...]]  # with what precedes RAM, and the numbers


def read(lines: Iterable[str], interval_s: float, skipped: Skipped) -> Iterator[Readings]:
    timeline = Timeline(interval_s)
    block: list[Row] = []
    for row in _whole(_rows(lines, skipped), skipped):
        # Samples of one second stay together, to be spaced over it.
        if len(block) >= BLOCK and (row[1] != block[-1][1] or len(block) >= 2 * BLOCK):
            yield _readings(block, timeline)
            block = []
        block.append(row)
    if block:
        yield _readings(block, timeline)


def _rows(lines: Iterable[str], skipped: Skipped) -> Iterator[tuple[int, Row]]:
    recent: deque[_Layout] = deque(maxlen=8)
    for number, line in enumerate(lines, 1):
        # The last RAM: after a power cut, the next run's first line follows on a broken one.
        start, match = line.rfind(" RAM ") + 1 or line.find("RAM "), None
        for layout in recent:
            if match := layout.pattern.fullmatch(line, start):
                break
        if not match and len(line) <= LONGEST and START.match(line, start):
            layout = _layout(line[start:].rstrip())
            recent.appendleft(layout)
            match = layout.pattern.fullmatch(line, start)
        if match and layout.keys:
            yield number, (layout, line[:start], match.groups())
        elif _FRAGMENT.search(line):
            skipped.add(number)


def _layout(line: str) -> _Layout:
    pattern, keys, done = "", [], 0
    for field in _FIELD.finditer(line):
        engine = field["engine"] or ""
        wanted = {
            "celsius": ("temperature", field["sensor"]),
            "milliwatts": ("rail", field["rail"]),
            "mhz": ("clock", _ENGINES.get(engine, engine.lower().removeprefix("nv"))),
            "core": ("clock", "cpu"),  # the first core's, which is never off
            "cores": None,
            "cluster": ("clock", "cpu"),
        }
        for group, key in wanted.items():
            if field[group] is None:
                continue
            # Digits in a name are part of it: soc0 is not soc1.
            name_end = field.start() + len(field["sensor"] or field["rail"] or engine)
            pattern += _any_digits(line[done : field.start()])
            pattern += re.escape(line[max(done, field.start()) : name_end])
            pattern += _any_digits(line[max(done, name_end) : field.start(group)])
            pattern += r"(-?[0-9]{1,9}+(?:\.[0-9]*+)?+)(?![0-9])" if key else r"[^\]]*+"
            keys += [key] if key else []
            done = field.end(group)
    return _compiled(pattern + _any_digits(line[done:]) + r"\s*", tuple(keys))


@lru_cache(maxsize=256)
def _compiled(pattern: str, keys: tuple[Key, ...]) -> _Layout:
    return _Layout(re.compile(pattern), keys)


def _any_digits(text: str) -> str:
    return "[-0-9.]++".join(map(re.escape, re.split(r"[-0-9.]+", text)))


def _whole(rows: Iterable[tuple[int, Row]], skipped: Skipped) -> Iterator[Row]:
    """Without a line that stops short of the one before it, unless the next does the same."""
    last: _Layout | None = None
    doubtful: tuple[int, Row] | None = None
    for number, row in rows:
        layout, confirmed = row[0], False
        if doubtful and (confirmed := doubtful[1][0] is layout):
            yield doubtful[1]
        elif doubtful:
            skipped.add(doubtful[0])
        if not confirmed and layout is not last and last and _stops_short(layout, last):
            doubtful = number, row
            continue
        last, doubtful = layout, None
        yield row
    if doubtful:
        skipped.add(doubtful[0])


def _stops_short(layout: _Layout, before: _Layout) -> bool:
    return before.keys[-1] not in layout.keys


def _readings(block: list[Row], timeline: Timeline) -> Readings:
    places: dict[_Layout, list[int]] = defaultdict(list)
    for place, row in enumerate(block):
        places[row[0]].append(place)
    columns: dict[Key, Column] = defaultdict(lambda: np.full(len(block), np.nan))
    for layout, rows in places.items():
        table = np.array([block[place][2] for place in rows], dtype=np.float64)
        for key, column in zip(layout.keys, table.T, strict=True):
            columns[key][rows] = column

    def of(kind: str) -> dict[str, Column]:
        return {name: column for (its, name), column in columns.items() if its == kind}

    rails = {name: column / 1e3 for name, column in of("rail").items() if name != "NC"}
    power_from = rails_of_total(rails)
    stamps = spread(np.array([_seconds(row[1]) for row in block]))
    return Readings(
        seconds=timeline.advance(stamps),
        power_w=total([rails[name] for name in power_from], len(block)),
        temperatures_c={
            name: np.where(column > SENSOR_OFF_C, column, np.nan)
            for name, column in of("temperature").items()
            if name.upper() != "PMIC" and (column > SENSOR_OFF_C).any()  # a constant 50 or 100
        },
        # An engine that is powered down between two jobs reads 0.
        clocks_mhz={name: np.where(mhz > 0, mhz, np.nan) for name, mhz in of("clock").items()},
        rails_w=rails,
        power_from=power_from,
        stamps=stamps,
    )


def _seconds(prefix: str) -> float:
    """tegrastats' own stamp, or one that `date` or `ts` put before each line."""
    if own := _STAMP.search(prefix, max(0, len(prefix) - 24)):
        return _minute(own[1]) + int(own[2])
    text = prefix.strip(" \t[]:,;|-")
    if re.fullmatch(r"[0-9]{1,10}(?:\.[0-9]+)?", text):
        return float(text)
    return int(text) / 10 ** (len(text) - 10) if _is_epoch(text) else clock_seconds(text)


def _is_epoch(text: str) -> bool:
    """In milliseconds, microseconds or nanoseconds."""
    return len(text) in (13, 16, 19) and text.isdecimal()


@lru_cache(maxsize=16)
def _minute(text: str) -> float:
    with suppress(ValueError):
        return datetime.strptime(text, "%m-%d-%Y %H:%M").replace(tzinfo=UTC).timestamp()
    return np.nan
