"""What the heading of a meter's column says that it holds, and in which unit."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["time", "temperature", "power", "current", "voltage", "clock"]

# To seconds, degrees Celsius, watts, amperes, volts and megahertz.
_FACTORS: dict[Kind, dict[str, float]] = {
    "power": {"w watt watts": 1, "mw milliwatts": 1e-3, "uw microwatts": 1e-6, "kw": 1e3},
    "temperature": {"c degc celsius k kelvin f degf fahrenheit": 1, "mc mdegc millidegrees": 1e-3},
    "clock": {"mhz": 1, "khz": 1e-3, "ghz": 1e3, "hz": 1e-6},
    "current": {"a amp amps": 1, "ma": 1e-3, "ua": 1e-6, "na": 1e-9},
    "voltage": {"v volt volts": 1, "mv": 1e-3, "uv": 1e-6},
    "time": {
        "s sec secs second seconds": 1,
        "ms msec millis milliseconds": 1e-3,
        "us usec micros microseconds": 1e-6,
        "ns nanoseconds": 1e-9,
        "min minutes": 60,
        "h hours": 3600,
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


def heading(place: int, name: str) -> Heading | None:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name.replace("℃", " C"))
    words = re.findall(r"[a-z0-9%]+", re.sub("[µμ]", "u", spaced).lower())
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
    elif units and _stands_alone(*units[0], named, len(words)):
        kind, unit = units[0]
    elif rail and set(named) <= {"power", "current"}:
        kind, unit = "power", "mw"
    elif named:
        kind, unit = named[0], None
    else:
        return None
    statistics = _STATISTIC.intersection(words) - ({"min"} if kind == "time" else set())
    return Heading(place, name, kind, unit, bool(statistics), not _TOTAL.isdisjoint(words))


def _stands_alone(kind: Kind, unit: str, named: list[Kind], words: int) -> bool:
    """Whether a unit tells the quantity. "gpu_mw" is power, but "decode_ms" is not the clock."""
    if kind == "time":
        return words == 1
    if len(unit) > 1:
        return True
    return words > 1 and unit not in "kf" and not (unit == "a" and named)
