"""What the heading of a meter's column says that it holds, and in which unit."""

import re
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["time", "temperature", "power", "current", "voltage", "clock"]

# To seconds, degrees Celsius, watts, amperes, volts and megahertz.
_FACTORS: dict[Kind, dict[str, float]] = {
    "power": {
        "w watt watts": 1,
        "mw mwatt mwatts milliwatt milliwatts": 1e-3,
        "uw microwatt microwatts": 1e-6,
        "nw nanowatts": 1e-9,
        "kw kilowatt kilowatts": 1e3,
    },
    "temperature": {
        "c degc celsius centigrade k degk kelvin f degf fahrenheit": 1,
        "mc mdegc millic millidegc millicelsius millidegrees": 1e-3,
    },
    "clock": {"mhz": 1, "khz": 1e-3, "ghz": 1e3, "hz": 1e-6},
    "current": {"a amp amps amperes": 1, "ma milliamps": 1e-3, "ua microamps": 1e-6, "na": 1e-9},
    "voltage": {"v volt volts": 1, "mv millivolts": 1e-3, "uv microvolts": 1e-6},
    "time": {
        "s sec secs second seconds": 1,
        "ms msec msecs millis millisec millisecond milliseconds": 1e-3,
        "us usec usecs micros microsec microsecond microseconds": 1e-6,
        "ns nsec nsecs nanos nanosecond nanoseconds": 1e-9,
        "min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86_400,
    },
}
UNITS: dict[Kind, dict[str, float]] = {
    kind: {word: factor for words, factor in factors.items() for word in words.split()}
    for kind, factors in _FACTORS.items()
}
_NAMES: dict[Kind, re.Pattern[str]] = {
    "temperature": re.compile(r"\b(temp|temperature|tj|tjunction|tcase|thermal|ambient)\d*\b"),
    "power": re.compile(r"\b(power|pwr|watts?|wattage)\d*\b|^p$"),
    "clock": re.compile(r"\b(clocks?|clk|freq|frequency)\b"),
    "current": re.compile(r"\b(current|curr|amps)\d*\b|^i$"),
    "voltage": re.compile(r"\b(voltage|volts?|vbus)\d*\b|^[uv]$"),
    "time": re.compile(
        r"\b(time|timestamp|datetime|date|elapsed|epoch|uptime|seconds|utc)\b|^ts?$"
    ),
}
# Settings, shares and counts, which are named after the quantity without being it.
_OTHER = re.compile(
    r"%|\b(limit|cap|mode|state|factor|pct|percent|trip|shunt|energy|apparent|reactive|latency"
    r"|inference|m?wh|[mu]?j|mb|fps|va|var)\b"
)
# Columns made from tegrastats or by jtop, which keep its milliwatts without saying so.
JETSON_RAIL = re.compile(r"(?<![a-z])(vdd|vddq|pom|vin)_[a-z0-9_]+|^power (tot|cur|avg)$")
# Units that are not converted, and words that would scale one that is.
_PREFIX = "milli|micro|nano|deci|centi|kilo|mega"
_FOREIGN = re.compile(
    r"r|degr|rankine|reaumur|mk|ddegc|cdegc|db[mw]?|hp|btu|[cdgp]w|k[av]|kwh|kva|raw|adc|lsb"
    rf"|counts?|ticks?|tenths?|hundredths?|x10+|10+x|({_PREFIX})(watt|deg|cel|kel|sec|volt|amp)\w*"
)
# All that may stand beside a time, or in brackets, with no unit: anything else there may be one.
_PLAIN = re.compile(
    r"time|stamp|timestamp|datetime|date|elapsed|epoch|uptime|unix|posix|utc|gmt|local|ts?|since"
    r"|start|boot|rel|relative|abs|absolute|wall|clock|mono|monotonic|host|board|sys|system|sample"
    r"|offset|run|test|drive|of|total|avg|mean|max|min|peak|deg|degrees|tj|junction|case|ambient|air"
    r"|(cpu|gpu|npu|dla|soc|core|ch|sensor|zone)?[0-9]?"
)
_SCALE = re.compile(r"(?<![\w.])(0[.,]0*1|10+|1e-?\d)\b")
# What makes a lone K or F a temperature's: a sign of degrees, or a T before it.
_DEGREES = re.compile(r"[°℃℉]|(deg(rees?)?|^t\d*)[\W_]+[kf]\W*$", re.IGNORECASE)
_MINUTES_FIRST = re.compile(r"(?<![:a-z])(mm?|mins?):(ss?|secs?)\b")
_STATISTIC = {"avg", "average", "mean", "max", "min", "peak", "std", "rms", "cumulative"}
_TOTAL = {"total", "tot", "in", "input", "vin", "board", "module", "system", "wall", "main"}


@dataclass(frozen=True)
class Heading:
    place: int
    name: str
    kind: Kind
    unit: str | None  # None: the heading gives none
    is_statistic: bool
    is_total: bool
    unclear: str | None = None  # what may be its unit, or scale it, and is not understood


def heading(place: int, name: str) -> Heading | None:
    words = _words(name)
    phrase, rail = " ".join(words), JETSON_RAIL.search(name.lower())
    if not words or _OTHER.search(phrase):
        return None
    stem = " ".join(words[:-1])
    named = [kind for kind, form in _NAMES.items() if form.search(phrase) or form.search(stem)]
    # "Current power (mW)" is no current: the unit decides, where there is one.
    units = [(kind, words[-1]) for kind in UNITS if words[-1] in UNITS[kind]]
    inner = [(kind, word) for kind in named for word in words[1:] if word in UNITS[kind]]
    kind: Kind
    unit: str | None
    if inner:
        kind, unit = inner[-1]
    elif units and (_DEGREES.search(name) or _stands_alone(*units[0], named, len(words))):
        kind, unit = units[0]
    elif rail and set(named) <= {"power", "current"}:
        kind, unit = "power", "mw"
    elif named:
        kind, unit = named[0], None
    else:
        return None
    statistics = _STATISTIC.intersection(words) - ({"min"} if kind == "time" else set())
    if kind == "time" and ":" in name:  # such as hh:mm, which is a form and no unit
        unit = "min" if _MINUTES_FIRST.search(name.lower()) else None
    is_total = not _TOTAL.isdisjoint(words)
    return Heading(place, name, kind, unit, bool(statistics), is_total, _unclear(name, kind, unit))


def is_unit(cell: str) -> bool:
    words = [word for word in _words(cell) if word not in ("deg", "degrees")]
    return len(words) == 1 and (
        any(words[0] in units for units in UNITS.values()) or bool(_FOREIGN.fullmatch(words[0]))
    )


def _words(name: str) -> list[str]:
    plain = re.sub(r"(?<![A-Za-z])m°", "m", name.replace("℃", "°C").replace("℉", "°F"))
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", plain)
    return re.findall(r"[a-z0-9%]+", re.sub("[µμ]", "u", spaced).lower())


def _unclear(name: str, kind: Kind, unit: str | None) -> str | None:
    """The part of a heading that may be a unit, or scale one, and is not understood."""
    words, units = _words(name), UNITS[kind]
    brackets: list[str] = re.findall(r"[(\[]([^)\]]+)", name)
    for word, after in pairwise(words):
        if re.fullmatch(f"{_PREFIX}|m", word) and (after in units or after.startswith("deg")):
            return f"{word} {after}"
    if unit:
        # The r of "temp_r_c" is a side, and no unit.
        odd = [x for x in words if _FOREIGN.fullmatch(x) and not (len(x) <= 3 and x.isalpha())]
        odd += [x for x in brackets if unit in _words(x) and _SCALE.search(x)]
        return next((x for x in odd if x not in units), None)
    odd = [x for x in brackets if not all(map(_PLAIN.fullmatch, _words(x)))]
    odd += [x for x in words if _FOREIGN.fullmatch(x)]
    odd += [x for x in words if x[0].isdigit() and x.lstrip("0123456789") in units]
    odd += [x for x in words[:1] if len(x) > 1 and units.get(x, 1) != 1 and x not in _STATISTIC]
    if kind == "time":
        after_name = takewhile(lambda x: not _NAMES[kind].search(x), reversed(words))
        odd += [x for x in after_name if not _PLAIN.fullmatch(x)]
    return next(iter(odd), None)


def _stands_alone(kind: Kind, unit: str, named: list[Kind], words: int) -> bool:
    """Whether a unit tells the quantity. "gpu_mw" is power, but "decode_ms" is not the clock."""
    if kind == "time":
        return words == 1 and unit not in ("d", "day")
    if len(unit) > 1:
        return True
    return words > 1 and unit not in "kf" and not (unit == "a" and named)
