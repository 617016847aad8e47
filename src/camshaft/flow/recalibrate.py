"""Refitting a target file's figures to what its bundles took on the board."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from camshaft.backends import Backend, backend_for
from camshaft.backends.legal import legal
from camshaft.bundle import measured
from camshaft.bundle.store import read_manifest, require_intact
from camshaft.config import validate
from camshaft.cost.fit import Table, changed, demands, fit, refitted, rounded
from camshaft.errors import InputError
from camshaft.execute.source import read_graph
from camshaft.ir import Array
from camshaft.passes import simplify, split_outputs
from camshaft.results import Manifest
from camshaft.results.recalibration import LEAST_FOR_BAND, RecalibratedBundle, Recalibration
from camshaft.targets import Engine, Target, builtin_names, load_target
from camshaft.targets.edit import write_figures

PULL = 0.15  # a few models move each rate apart from the others only if they agree
SAME_CLOCK = 0.02
_CHIP = ("accelerator", "device", "machine", "soc_model")


@dataclass(frozen=True)
class _Run:
    """`ms` is what the engine and its call took."""

    folder: Path
    manifest: Manifest
    ms: float


Estimates = Callable[[Engine], Array]


def recalibrate(path: Path, folders: Sequence[Path]) -> Recalibration:
    """Writes the fitted figures into the file, which is made if it is not there."""
    path, places = path.expanduser(), {x.expanduser().resolve(): x.expanduser() for x in folders}
    manifests = {folder: read_manifest(folder) for folder in places.values()}
    target = _opened(path, next(iter(manifests.values())))
    runs = [_run(folder, manifest, target) for folder, manifest in manifests.items()]
    times_ms, engine = np.array([run.ms for run in runs]), target.engine
    figures: dict[str, Any] = {}
    # The last is what a build reports.
    steps = [("error_band", _by_cost_model(runs, backend_for(target)), _fit_engine)]
    if all(run.manifest.own_latency.source == "vendor-estimate" for run in runs):
        steps.append(("vendor_step.error_band", _by_compiler(runs), _fit_vendor_step))
    for band_key, estimates, fitter in steps:
        figures |= rounded(fitter(engine, estimates, times_ms))
        unseen_ms = _left_out(runs, engine, estimates, fitter)
        figures[band_key] = _band(runs, unseen_ms)
    before_ms, after_ms = estimates(engine), estimates(changed(engine, figures))
    write_figures(path, figures, if_new=f'extends = "{target.name}"\n')
    bundles = (
        RecalibratedBundle(
            bundle=str(run.folder),
            measured_ms=run.ms,
            before_ms=before_ms[index],
            after_ms=after_ms[index],
            left_out_ms=None if unseen_ms is None else unseen_ms[index],
        )
        for index, run in enumerate(runs)
    )
    return Recalibration(file=str(path), figures=figures, bundles=tuple(bundles))


def _opened(path: Path, first: Manifest) -> Target:
    if path.suffix.lower() != ".toml":
        raise InputError(f"{path} is no target file. Name your own, such as my_board.toml.")
    if path.exists():
        return load_target(path)
    if first.target not in builtin_names():
        raise InputError(f"{path} is not there. Name the file of the target '{first.target}'.")
    return load_target(first.target)


def _run(folder: Path, manifest: Manifest, target: Target) -> _Run:
    built, own = _built_for(folder, manifest), manifest.own_latency
    chips = [(x.backend, x.engine.name, *map(x.options.get, _CHIP)) for x in (built, target)]
    if chips[0] != chips[1]:
        raise InputError(
            f"{folder} is built for {manifest.target}, whose engine is not that of {target.name}. "
            "Name only this board's bundles."
        )
    found = measured.measurements(folder, manifest)
    one = measured.governing(tuple(x for x in found if measured.is_timed(manifest, [x])))
    if not (one and one.latency) or one.span == "layers":
        raise InputError(
            f"{folder} has no measured time of a whole inference. Run `camshaft bench --board` "
            "on it, or attach its logs with `camshaft measure`."
        )
    if one.clock_mhz and abs(one.clock_mhz / target.engine.clock_mhz - 1) > SAME_CLOCK:
        raise InputError(
            f"{folder} was measured at {one.clock_mhz:g} MHz, and {target.name} has "
            f"{target.engine.clock_mhz:g}. Set clock_mhz under [engine] in its file, and use runs "
            "at that one clock."
        )
    if own.uncosted:
        raise InputError(f"{folder} has work that no estimate covers. Leave it out.")
    ms = one.latency.ms - own.fallback_ms + (own.call_ms if one.span == "accelerator" else 0)
    if ms <= own.fallback_ms:
        raise InputError(f"{folder} spends most of its time on the host. Leave it out.")
    return _Run(folder, manifest, ms)


def _built_for(folder: Path, manifest: Manifest) -> Target:
    return validate(Target, {**manifest.target_definition, "folder": folder}, str(folder))


def _by_cost_model(runs: Sequence[_Run], backend: Backend) -> Estimates:
    """Where a build's own figure is the model's, this is scaled to it: it saw the final graph."""
    scales, networks = [], []
    for run in runs:
        folder, manifest, own = run.folder, run.manifest, run.manifest.own_latency
        require_intact(folder, manifest, [manifest.files["qdq"]])
        graph = simplify(read_graph(folder / manifest.files["qdq"], {}))
        placement = backend.modelled_placement(split_outputs(legal(graph, backend)))
        networks.append(demands(placement, backend.target))
        scale, built = 1.0, _built_for(folder, manifest)
        if own.source == "model-estimate":
            modelled_ms = Table([demands(placement, built)]).layers_ms(built.engine).sum()
            scale = (own.ms - own.fallback_ms - built.engine.call_ms) / max(modelled_ms, 1e-9)
        scales.append(scale)
    table = Table(networks)
    return lambda engine: engine.call_ms + (table.networks_ms(engine) - engine.call_ms) * scales


def _by_compiler(runs: Sequence[_Run]) -> Estimates:
    cycles = np.array([run.manifest.own_latency.cycles or 0 for run in runs])

    def estimates(engine: Engine) -> Array:
        step = engine.vendor_step
        return np.asarray(step.call_ms + step.scale * cycles / (engine.clock_mhz * 1e3))

    return estimates


def _fit_engine(engine: Engine, estimates: Estimates, times_ms: Array) -> dict[str, float]:
    def matters(key: str) -> bool:
        return bool((estimates(changed(engine, {key: 1e-3})) != estimates(engine)).any())

    speeds = filter(matters, ("speed.w8a16", "speed.fp16"))
    return refitted(engine, estimates, list(times_ms), PULL, speeds)


def _fit_vendor_step(engine: Engine, estimates: Estimates, times_ms: Array) -> dict[str, float]:
    step, ratio = engine.vendor_step, float(np.median(times_ms / estimates(engine)))
    own = {"vendor_step.scale": step.scale, "vendor_step.call_ms": step.call_ms}
    start = {key: value * ratio for key, value in own.items() if value}
    return fit(lambda tried: np.log(estimates(changed(engine, tried)) / times_ms), start, PULL)


def _left_out(
    runs: Sequence[_Run],
    engine: Engine,
    estimates: Estimates,
    fitter: Callable[[Engine, Estimates, Array], dict[str, float]],
) -> Array | None:
    """Each run's estimate by a fit that saw no build of its model."""
    models, times_ms = np.array([_model(x) for x in runs]), np.array([x.ms for x in runs])
    if len(set(models)) < 2:
        return None
    unseen_ms = np.zeros(len(runs))
    for model in set(models):
        seen = models != model
        figures = fitter(engine, partial(_some, estimates, seen), times_ms[seen])
        unseen_ms[~seen] = estimates(changed(engine, figures))[~seen]
    return unseen_ms


def _some(estimates: Estimates, chosen: Array, engine: Engine) -> Array:
    return estimates(engine)[chosen]


def _model(run: _Run) -> str:
    return f"{run.manifest.profile.model} {run.manifest.profile.macs}"


def _band(runs: Sequence[_Run], unseen_ms: Array | None) -> tuple[float, float] | None:
    if unseen_ms is None or len(set(map(_model, runs))) < LEAST_FOR_BAND:
        return None
    ratios = np.array([run.ms for run in runs]) / unseen_ms
    return float(np.floor(100 * ratios.min()) / 100), float(np.ceil(100 * ratios.max()) / 100)
