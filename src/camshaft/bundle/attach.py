"""Reading a board's logs, and keeping them with the bundle that they were taken of."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import onnx

from camshaft.backends.ethosu.outline import outline_of
from camshaft.backends.parts import separate_parts
from camshaft.bundle import measured
from camshaft.bundle.names import Names
from camshaft.bundle.outputs import check_outputs
from camshaft.bundle.store import read_manifest, require_intact
from camshaft.errors import InputError
from camshaft.logs import FORMATS, ethosu, read_log
from camshaft.logs.run import Run, clocked, combined, runs_of
from camshaft.results import Manifest, Record
from camshaft.results.measurement import Log, Measurement
from camshaft.units import format_ms

Value = TypeVar("Value")
Report = Callable[[Path, tuple[Measurement, ...]], Mapping[Path, str]]


class Reading(Record):
    """`measurements` are the runs that the logs make. `attached` are all of the bundle's."""

    logs: tuple[Log, ...]
    measurements: tuple[Measurement, ...]
    attached: tuple[Measurement, ...] | None = None
    missed: tuple[str, ...] = ()


def measure(
    paths: Sequence[Path],
    folder: Path | None = None,
    temperatures_c: Sequence[float] = (),
    clocks_mhz: Sequence[float] = (),
    outputs: Sequence[Path] = (),
    report: Report | None = None,
) -> Reading:
    """Reads the logs, and attaches all of their runs to the bundle, or none.

    Each list has one entry for all runs, or one for each. `report` gives the files that show the
    bundle's measurements, to be written with them.
    """
    if not paths and not outputs:
        raise InputError("There is nothing to read. Name a log, or give --outputs with --bundle.")
    if outputs and not folder:
        raise InputError(f"{outputs[0]} can only be judged against a bundle. Add --bundle.")
    manifest = _intact(folder) if folder else None
    logs = [(path, _read(path, folder, manifest)) for path in paths]
    runs = runs_of(logs)
    conditions = zip(
        runs,
        _each(temperatures_c, len(runs), "--temperature"),
        _each(clocks_mhz, len(runs), "--clock"),
        _each(outputs, len(runs), "--outputs"),
        strict=True,
    )
    found, shown = [], dict(logs)
    for run, temperature_c, clock_mhz, dump in conditions:
        if folder and manifest:
            found.append(_of_build(run, temperature_c, clock_mhz, dump, folder, manifest))
        else:
            found.append(combined(run, temperature_c, clock_mhz))
        shown |= {path: clocked(log, found[-1].clock_mhz) for path, log in run}
    reading = Reading(logs=tuple(shown[path] for path in paths), measurements=tuple(found))
    if not (folder and manifest):
        return reading
    attached = attach(folder, manifest, found, report)
    missed = tuple(miss for one in found for miss in misses(one, manifest))
    return reading.model_copy(update={"attached": attached, "missed": missed})


def attach(
    folder: Path, manifest: Manifest, found: Sequence[Measurement], report: Report | None
) -> tuple[Measurement, ...]:
    """Stores these runs, and gives all of the bundle's."""
    attached = measured.measurements(folder, manifest, found)
    measured.store(folder, *found, beside=report(folder, attached) if report else {})
    return attached


def _intact(folder: Path) -> Manifest:
    manifest = read_manifest(folder)
    roles = [role for role in ("artifact", "context_model") if role in manifest.files]
    require_intact(folder, manifest, [manifest.files[role] for role in roles])
    return manifest


def _read(path: Path, folder: Path | None, manifest: Manifest | None) -> Log:
    log = read_log(path)
    if not (folder and manifest and FORMATS[log.format].backend == _backend(manifest) == "ethosu"):
        return log
    files = [part.files for part in separate_parts(manifest)] or [manifest.files]
    names = [each["artifact"] for each in files if "artifact" in each]
    require_intact(folder, manifest, names)
    outlines = (outline_of((folder / name).read_bytes()) for name in names)
    return ethosu.read(path, log.format, sum(len(x.operators) - len(x.on_host) for x in outlines))


def _backend(manifest: Manifest) -> str:
    return str(manifest.target_definition["backend"])


def _each(values: Sequence[Value], runs: int, option: str) -> Sequence[Value | None]:
    if len(values) == runs:
        return values
    if len(values) > 1:
        raise InputError(
            f"{option} is given {len(values)} times, but the logs make {runs} "
            f"run{'s' if runs > 1 else ''}. Give it once, or once for each run."
        )
    return [values[0] if values else None] * runs


def _of_build(
    run: Run,
    temperature_c: float | None,
    clock_mhz: float | None,
    dump: Path | None,
    folder: Path,
    manifest: Manifest,
) -> Measurement:
    notes = []
    for path, log in run:
        if FORMATS[log.format].backend not in (None, _backend(manifest)):
            raise InputError(
                f"{path} is a {log.format} file, and that tool cannot have run {folder}, which is "
                f"built for {manifest.target}. Name the bundle that ran, or leave --bundle out."
            )
        notes += _doubts(log, manifest)
    if not clock_mhz and any(log.cycles and log.latency_ms is None for _, log in run):
        clock_mhz = _built_clock(manifest)
        notes.append(f"The clock is taken to be the build's {clock_mhz:g} MHz: see --clock.")
    one = combined(run, temperature_c, clock_mhz)
    layers = Names(manifest).mapped(one.layers)
    if layers and not any(layer.sources for layer in layers):
        notes.append("No layer has the name of one of the bundle's. Is the log another model's?")
    changes: dict[str, object] = {
        "build": measured.build_digest(manifest),
        "clock_mhz": clock_mhz or _sensed_clock(one, manifest),
        "layers": layers,
        "notes": (*one.notes, *notes),
    }
    if dump:
        changes["outputs"] = check_outputs(folder, manifest, dump)
    one = one.model_copy(update=changes)
    return _with_fallbacks(one, folder, manifest) if manifest.latency.fallback_ms else one


def _built_clock(manifest: Manifest) -> float:
    """That of the estimate, which a board's own vela.ini may set."""
    built = manifest.own_latency
    own_ms = built.ms - built.fallback_ms - built.call_ms
    if built.cycles and own_ms > 0:
        scale = manifest.target_definition["engine"].get("vendor_step", {}).get("scale", 1)
        return round(float(scale) * built.cycles / own_ms / 1e3, 3)
    return float(manifest.target_definition["engine"]["clock_mhz"])


def _with_fallbacks(one: Measurement, folder: Path, manifest: Manifest) -> Measurement:
    """An NPU's own profiler does not see the host, whose work must not look free."""
    timed = next((log for log in one.logs if log.latency_ms and log.span == one.span), None)
    if not (one.latency and timed) or FORMATS[timed.format].sees_host:
        return one
    tails = ("p99_latency_ms", "max_latency_ms")
    if (graphs := _graphs(folder, manifest)) > 1:
        note = f"An inference runs {graphs} graphs, and {timed.file} times each alone: no latency."
        dropped = dict.fromkeys(("latency", "span", "energy_mj", *tails))
        return one.model_copy(update={**dropped, "notes": (*one.notes, note)})
    host_ms, ms = manifest.latency.fallback_ms, one.latency.ms + manifest.latency.fallback_ms
    method = f"{one.latency.method}, and our estimate of {format_ms(host_ms)} for the fallbacks"
    latency = one.latency.model_copy(update={"ms": ms, "fallback_ms": host_ms, "method": method})
    changes = {tail: getattr(one, tail) and getattr(one, tail) + host_ms for tail in tails}
    energy_mj = one.energy_mj and one.energy_mj * ms / one.latency.ms
    return one.model_copy(update={"latency": latency, "energy_mj": energy_mj, **changes})


def _graphs(folder: Path, manifest: Manifest) -> int:
    """Host nodes cut a Hexagon binary into several."""
    if not (wrapper := manifest.files.get("context_model")):
        return 1
    return sum(node.op_type == "EPContext" for node in onnx.load(folder / wrapper).graph.node)


def _doubts(log: Log, manifest: Manifest) -> list[str]:
    """Signs that the log is of something else than the bundle, or leaves a part of it out."""
    doubts = measured.mismatches(log, manifest)
    if log.span == "accelerator" and (call_ms := manifest.latency.call_ms):
        doubts.append(f"{log.file} leaves out the call, estimated at {format_ms(call_ms)}.")
    return doubts


def _engine(manifest: Manifest) -> str:
    """What a sensor log calls the clock of the target's engine."""
    target = manifest.target_definition
    return str(target["options"].get("device", "cpu" if target["backend"] == "cpu" else "npu"))


def _sensed_clock(one: Measurement, manifest: Manifest) -> float | None:
    clocks = (item for log in one.logs for item in (log.mean_clocks_mhz or {}).items())
    return next((mhz for name, mhz in clocks if _engine(manifest) in name.lower()), None)


def misses(one: Measurement, manifest: Manifest) -> list[str]:
    latency = one.of_frame(manifest.latency)
    misses = [
        f"{format_ms(latency.frame_ms)} is over the latency budget of {format_ms(budget.limit)}"
        for budget in manifest.budgets
        if budget.name == "max_latency" and latency and latency.frame_ms > budget.limit
    ]
    return misses + list(one.outputs.problems if one.outputs else ())
