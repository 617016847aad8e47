"""Logs and measurements in words. The terminal and the page show the same tables."""

from collections.abc import Sequence

from camshaft.report.table import Table
from camshaft.report.tables import SOURCES
from camshaft.results import Latency
from camshaft.results.measurement import Log, MeasuredLayer, Measurement, OutputCheck, StageTime
from camshaft.units import format_ms

NONE = "-"
_SOURCES_SHOWN = 4


def _figure(value: float | None, unit: str = "") -> str:
    if value is None:
        return NONE
    return f"{value:,.0f} {unit}".strip() if abs(value) >= 1e4 else f"{value:.5g} {unit}".strip()


def _ms(value: float | None) -> str:
    return NONE if value is None else format_ms(value)


def log_table(log: Log) -> Table:
    peaks = log.max_temperatures_c or {}
    hottest = ", ".join(name for name, peak in peaks.items() if peak == log.max_temperature_c)
    clocks = (f"{name} {mhz:.0f} MHz" for name, mhz in (log.mean_clocks_mhz or {}).items())
    rails = f" ({' + '.join(log.power_from)})" if log.power_from else ""
    rows = [
        ("Samples", log.samples, _figure(log.samples)),
        ("Duration", log.duration_s, _figure(log.duration_s, "s")),
        ("Latency", log.latency_ms, f"{_ms(log.latency_ms)} (measured: {log.method})"),
        ("Slowest", log.max_latency_ms, _ms(log.max_latency_ms)),
        ("Cycles", log.cycles, _figure(log.cycles)),
        ("Throughput", log.inferences_per_s, _figure(log.inferences_per_s, "a second")),
        ("Layers", log.layers, str(len(log.layers or ()))),
        ("Hottest", log.max_temperature_c, f"{_figure(log.max_temperature_c, 'C')} ({hottest})"),
        ("Mean power", log.mean_power_w, _figure(log.mean_power_w, "W") + rails),
        ("Peak power", log.max_power_w, _figure(log.max_power_w, "W")),
        ("Mean clocks", log.mean_clocks_mhz, ", ".join(clocks)),
        ("Energy", log.energy_mj, _figure(log.energy_mj, "mJ an inference")),
        *((k, v, v if isinstance(v, str) else _figure(v)) for k, v in log.details.items()),
    ]
    known = [(title, words) for title, value, words in rows if value is not None]
    notes = [("Note", note) for note in log.notes]
    return Table(f"{log.file}: {log.format}", (), [*known, *notes])


def by_temperature(found: Sequence[Measurement], estimate: Latency | None = None) -> Table:
    """A row for each run. Columns that no run fills are left out."""
    first = next((one.outputs for one in found if one.outputs), None)
    columns = {
        "Temperature": [_figure(one.temperature_c, "C") for one in found],
        "Clock": [_figure(one.clock_mhz, "MHz") for one in found],
        "Latency": [_ms(one.latency.ms if one.latency else None) for one in found],
        "Slowest": [_ms(one.max_latency_ms) for one in found],
        "Of the estimate": [
            f"{one.latency.ms / estimate.ms:.2f}x"
            if one.latency and estimate and estimate.ms
            else NONE
            for one in found
        ],
        "Power": [_figure(one.mean_power_w, "W") for one in found],
        "Energy": [_figure(one.energy_mj, "mJ") for one in found],
        "Outputs": [_verdict(one.outputs, first) for one in found],
        "Logs": [", ".join(log.file for log in one.logs) or NONE for one in found],
    }
    filled = {title: cells for title, cells in columns.items() if set(cells) - {NONE}}
    caption = "Energy is that of one inference, idle power included." if "Energy" in filled else ""
    if estimate:
        caption += f" The build says {format_ms(estimate.ms)} ({SOURCES[estimate.source]})."
    rows = list(zip(*filled.values(), strict=True))
    return Table("Measured on the board", list(filled), rows, caption.strip())


def _verdict(check: OutputCheck | None, first: OutputCheck | None) -> str:
    if not (check and first):
        return NONE
    if not check.ok:
        return f"MISSED at '{check.first_departure}'" if check.first_departure else "MISSED some"
    if check.equal:
        return "equal"
    if check is first:
        return "close"
    return f"close, {'equal to' if check.digest == first.digest else 'unlike'} the first run's"


def layer_table(layers: Sequence[MeasuredLayer], most: int | None = None) -> Table:
    """The measured layers in the order in which they run, or the `most` slowest."""
    shown = layers
    if most and len(layers) > most:
        shown = sorted(layers, key=lambda layer: -(layer.ms or 0))[:most]
    columns = {
        "Layer": [layer.name for layer in shown],
        "On": [layer.placement or NONE for layer in shown],
        "Measured": [_ms(layer.ms) for layer in shown],
        "Estimated": [_ms(layer.estimate_ms) for layer in shown],
        "Source nodes": [_some(layer.sources) for layer in shown],
    }
    filled = {title: cells for title, cells in columns.items() if set(cells) - {NONE}}
    caption = f"{len(shown)} of {len(layers)}; --json gives all." if shown is not layers else ""
    return Table(
        "Layers on the board", list(filled), list(zip(*filled.values(), strict=True)), caption
    )


def stage_table(stages: Sequence[StageTime]) -> Table:
    rows = [(x.name, x.engine or NONE, *map(_ms, (x.ms, x.p99_ms, x.max_ms))) for x in stages]
    caption = f"The medians come to {format_ms(sum(x.ms for x in stages))} a frame."
    return Table("Stages on the board", ("Stage", "On", "Median", "p99", "Slowest"), rows, caption)


def tensor_table(check: OutputCheck) -> Table:
    rows = [
        (
            tensor.name,
            _some(tensor.sources),
            f"{tensor.differing:,} of {tensor.values:,}",
            _figure(tensor.max_error),
            f"{tensor.snr_db:.1f} dB" if tensor.differing else NONE,
            "MISSED" if tensor.departs else "close" if tensor.differing else "equal",
        )
        for tensor in check.tensors
    ]
    header = ("Tensor", "Source nodes", "Values that differ", "By up to", "SNR", "Verdict")
    ignored = f" No tensor is named {_some(check.ignored)}." if check.ignored else ""
    return Table("What the board gave", header, rows, f"The rule: {check.rule}.{ignored}")


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _SOURCES_SHOWN} more" if len(names) > _SOURCES_SHOWN else ""
    return ", ".join(names[:_SOURCES_SHOWN]) + more or NONE
