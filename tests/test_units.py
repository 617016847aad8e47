import pytest

from camshaft import units
from camshaft.errors import InputError


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (units.parse_duration_ms, "10ms", 10),
        (units.parse_duration_ms, " 0.5 S", 500),
        (units.parse_duration_ms, "250\u00b5s", 0.25),
        (units.parse_size_bytes, "512KiB", 524_288),
        (units.parse_size_bytes, "1.5 mib", 1_572_864),
        (units.parse_size_bytes, "2MB", 2_000_000),
        (units.parse_size_bytes, 4096, 4096),
        (units.parse_shape, "1x3X640\u00d7480", (1, 3, 640, 480)),
        (units.parse_shape, "[1, 3]", (1, 3)),
        (units.parse_celsius, "\u221240 °C", -40),
        (units.parse_celsius, 85.5, 85.5),
        (units.format_bytes, 524_288, "512 KiB"),
        (units.format_bytes, 1_572_864, "1.5 MiB"),
        (units.format_bytes, 0, "0 B"),
        (units.format_ms, 0.01234, "0.0123 ms"),
        (units.format_ms, 1234.4, "1,234 ms"),
    ],
)
def test_values(function, given, expected):
    assert function(given) == expected


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (units.parse_duration_ms, [10, "10", "-1ms", "1,5ms", "fast", "1e999s"]),
        (units.parse_size_bytes, ["512K", -1, 1.5, "", True]),
        (units.parse_shape, ["1x0", "1x-1", "Nx3", ""]),
    ],
)
def test_refusals_quote_the_value(function, values):
    for value in values:
        with pytest.raises(InputError, match=f"'{value}' is not a"):
            function(value)
