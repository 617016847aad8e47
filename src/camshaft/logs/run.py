"""The logs that were taken of one run, put together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias, get_args

from camshaft.logs import sensors
from camshaft.logs.formats import FORMATS
from camshaft.results import Latency
from camshaft.results.measurement import Log, MeasuredLayer, Measurement, Span

Run: TypeAlias = list[tuple[Path, Log]]


def runs_of(logs: Run) -> list[Run]:
    """The first log of each format belongs to the first run, and so on.

    A lone log without timings serves every run. Logs that cannot be paired, or come from several
    vendors' tools, stand alone.
    """
    counts = Counter(log.format for _, log in logs)
    if len({FORMATS[name].backend for name in counts} - {None}) > 1:
        return [[one] for one in logs]
    runs: list[Run] = [[] for _ in range(max(counts.values(), default=1))]
    seen: Counter[str] = Counter()
    for path, log in logs:
        if counts[log.format] == len(runs):
            runs[seen[log.format]].append((path, log))
            seen[log.format] += 1
        elif counts[log.format] == 1 and not log.span:
            for run in runs:
                run.append((path, log))
        else:
            return [[one] for one in logs]
    return runs


def clocked(log: Log, clock_mhz: float | None) -> Log:
    """Adds the latency that a log's cycles come to, if it has none of its own."""
    if log.latency_ms is not None or not (log.cycles and clock_mhz):
        return log
    changes = {
        "latency_ms": log.cycles / clock_mhz / 1e3,
        "max_latency_ms": log.max_cycles and log.max_cycles / clock_mhz / 1e3,
        "method": f"{log.method}, at {clock_mhz:g} MHz",
    }
    return log.model_copy(update=changes)


def combined(run: Run, temperature_c: float | None, clock_mhz: float | None) -> Measurement:
    """What the user says of the temperature and the clock wins over the sensors."""
    period = next((log.period for _, log in run if log.period), None)
    logs, notes = [], []
    for path, log in run:
        if period and log.format in (sensors.TEGRASTATS, sensors.METER):
            during = sensors.summary(path, log.format, period)
            notes.append(
                f"Of {log.file}, the {during.samples} samples during the timed runs count."
                if during
                else f"No stamp in {log.file} falls in the timed runs, so all of it counts."
            )
            log = during or log
        logs.append(clocked(log, clock_mhz))

    timed = [log for log in logs if log.latency_ms]
    best = min(timed, key=lambda log: get_args(Span).index(log.span), default=None)
    peaks = [log.max_temperature_c for log in logs if log.max_temperature_c is not None]
    power_w = next((log.mean_power_w for log in logs if log.mean_power_w is not None), None)
    energy_mj = next((log.energy_mj for log in logs if log.energy_mj is not None), None)
    # Inferences can overlap or leave gaps, so their rate tells more than their latency.
    rate = next((log.inferences_per_s for log in logs if log.inferences_per_s), None)
    each_ms = 1e3 / rate if rate else best.latency_ms if best else None
    if energy_mj is None and power_w is not None and each_ms:
        energy_mj = power_w * each_ms
        if not rate:
            notes.append("The energy is that of inferences which run back to back.")
    if any(log.cycles for log in logs) and not best:
        notes.append("Cycles need a clock to give a latency: add --clock or --bundle.")
    return Measurement(
        build="",
        logs=tuple(logs),
        temperature_c=max(peaks, default=None) if temperature_c is None else temperature_c,
        clock_mhz=clock_mhz,
        **(_timing(best) if best else {}),
        mean_power_w=power_w,
        energy_mj=energy_mj,
        layers=_layers(logs),
        stages=next((log.stages for log in logs if log.stages), ()),
        notes=tuple(notes),
    )


def _timing(log: Log) -> dict[str, Any]:
    method = f"{log.method}, in {log.file}"
    latency = Latency(ms=log.latency_ms or 0, cycles=log.cycles, source="measured", method=method)
    spread = log.model_dump(include={"samples", "p99_latency_ms", "max_latency_ms", "span"})
    return {"latency": latency, **spread}


def _layers(logs: Sequence[Log]) -> tuple[MeasuredLayer, ...]:
    """The fullest timed list, with what the other logs know of the same names."""
    lists = [log.layers for log in logs if log.layers]
    known: dict[str, dict[str, object]] = defaultdict(dict)
    for layer in (layer for layers in lists for layer in layers):
        facts = layer.model_dump(include={"op", "placement", "sources"}, exclude_defaults=True)
        known[layer.name] = facts | known[layer.name]
    chosen = max(lists, key=lambda layers: (layers[0].ms is not None, len(layers)), default=())
    return tuple(layer.model_copy(update=known[layer.name]) for layer in chosen)
