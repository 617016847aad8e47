"""Heat and power in words. The terminal and the page show the same tables."""

from camshaft.report.tables import Table
from camshaft.results.thermal import Interval, ThermalFit


def _within(value: float, interval: Interval | None, unit: str) -> str:
    reach = f"{interval[0]:.3g} to {interval[1]:.3g}" if interval else "given"
    return f"{value:.3g} {unit} ({reach})"


def fit(result: ThermalFit) -> Table:
    rows = [
        ("Resistance", _within(result.resistance_k_per_w, result.resistance_interval, "K/W")),
        ("Ambient", _within(result.ambient_c, result.ambient_interval, "°C")),
        ("Error", f"{result.rms_k:.2f} K RMS, {result.max_error_k:.2f} K at most"),
        ("Log", f"{result.samples:,} samples over {result.duration_s:,.0f} s"),
        ("Power swing", f"{result.power_swing_w:.3g} W"),
    ]
    title = f"{result.sensor} against {result.rail}, fitted to {result.log}"
    return Table(title, (), rows, "In brackets: 95% intervals.")


def network(result: ThermalFit) -> Table:
    rows = [
        (
            str(number),
            _within(branch.resistance_k_per_w, branch.resistance_interval, "K/W"),
            _within(branch.time_constant_s, branch.time_constant_interval, "s"),
        )
        for number, branch in enumerate(result.branches, 1)
    ]
    return Table("Foster network", ("Branch", "Resistance", "Time constant"), rows)
