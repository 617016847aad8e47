"""Durations, sizes, temperatures and shapes, as people type and read them."""

import math
import re
from collections.abc import Mapping

from camshaft.errors import InputError

_MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "μs": 1e-3, "ms": 1.0, "s": 1e3, "min": 6e4}
_MHZ_PER_UNIT = {"": 1.0, "Hz": 1e-6, "kHz": 1e-3, "MHz": 1.0, "GHz": 1e3}
_BYTES_PER_UNIT = {
    "": 1,
    "B": 1,
    "KiB": 2**10,
    "MiB": 2**20,
    "GiB": 2**30,
    "kB": 10**3,
    "MB": 10**6,
    "GB": 10**9,
}
_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)\s*")
_CELSIUS = re.compile(r"\s*([-+]?\d+\.?\d*)\s*(?:(?:°|deg)?\s*[Cc]|℃|°)?\s*")
COLDEST_C, HOTTEST_C = -100, 250


def _parse(value: object, units: Mapping[str, float]) -> float | None:
    match = _QUANTITY.fullmatch(str(value))
    factors = {unit.casefold(): factor for unit, factor in units.items()}
    if not match or match[2].casefold() not in factors:
        return None
    amount = float(match[1]) * factors[match[2].casefold()]
    return amount if math.isfinite(amount) else None


def parse_duration_ms(value: str | float) -> float:
    """Milliseconds in "10ms" or "0.5 s". A bare number could be either, so it is refused."""
    duration_ms = _parse(value, _MS_PER_UNIT)
    if duration_ms is None:
        raise InputError(
            f"'{value}' is not a duration. Write a number and its unit (ns, us, ms, s or min), "
            "such as '10ms' or '0.5s'."
        )
    return duration_ms


def parse_size_bytes(value: str | int) -> int:
    """Bytes in "512KiB" (1024 each), "2MB" (a million each) or a whole number."""
    size_bytes = _parse(value, _BYTES_PER_UNIT)
    has_unit = str(value).strip()[-1:].isalpha()
    if size_bytes is None or not (has_unit or size_bytes.is_integer()):
        raise InputError(
            f"'{value}' is not a size. Write a whole number of bytes, or a number and its unit "
            "(KiB, MiB, GiB, kB, MB or GB), such as '512KiB'."
        )
    return round(size_bytes)


def parse_celsius(value: str | float) -> float:
    """Degrees in 85, "-40C" or "105 °C"."""
    match = _CELSIUS.fullmatch(str(value).replace("\u2212", "-"))
    if not match or not COLDEST_C <= float(match[1]) <= HOTTEST_C:
        raise InputError(
            f"'{value}' is not a temperature. Write degrees Celsius from {COLDEST_C} to "
            f"{HOTTEST_C}, such as 85 or '85C'."
        )
    return float(match[1])


def parse_clock_mhz(value: str) -> float:
    """Megahertz in "500MHz", "1.2 GHz" or a bare number."""
    clock_mhz = _parse(value, _MHZ_PER_UNIT)
    if clock_mhz is None or not 0.01 <= clock_mhz <= 2e4:
        raise InputError(f"'{value}' is not a clock. Write it as in '500MHz' or '1.2GHz'.")
    return clock_mhz


def parse_shape(text: str) -> tuple[int, ...]:
    """The sizes in "1x3x640x640", "1,3,640,640" or "[1, 3, 640, 640]"."""
    sizes = [size.strip() for size in re.split("[xX\u00d7,]", text.strip().strip("[]()"))]
    if not all(size.isdecimal() and int(size) > 0 for size in sizes):
        raise InputError(f"'{text}' is not a shape. Write sizes above 0, such as '1x3x640x640'.")
    return tuple(map(int, sizes))


def format_shape(shape: tuple[int | None, ...]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "a scalar"


def format_bytes(size_bytes: float) -> str:
    for unit in ("GiB", "MiB", "KiB"):
        amount = size_bytes / _BYTES_PER_UNIT[unit]
        if abs(amount) >= 1:
            return f"{amount:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size_bytes:.0f} B"


def format_ms(duration_ms: float) -> str:
    """Three significant digits or more, always in milliseconds, so that figures compare by eye."""
    if duration_ms == 0 or not math.isfinite(duration_ms):
        return f"{duration_ms:g} ms"
    decimals = max(0, 2 - math.floor(math.log10(abs(duration_ms))))
    return f"{duration_ms:,.{decimals}f} ms"
