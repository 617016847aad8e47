"""The main job: the stages in order."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from camshaft.backends import Backend, backend_for
from camshaft.bundle import Bundle, load
from camshaft.bundle.store import check_destination, staged
from camshaft.errors import InputError
from camshaft.flow import plans
from camshaft.flow.effort import effort_for
from camshaft.flow.finish import Quantized, finish, refuse_fallbacks
from camshaft.flow.job import Job, open_job
from camshaft.flow.judge import Judge
from camshaft.flow.ledger import MOST_SAMPLES, Ledger, Probe, parts_of
from camshaft.flow.prepare import legal, prepare
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import Recipe
from camshaft.flow.search import search
from camshaft.flow.techniques import Techniques
from camshaft.flow.tuning import fine_tuned, require_torch
from camshaft.ir import Graph, ops
from camshaft.quantize import statistics
from camshaft.quantize.quantizer import Plan, Quantizer
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.results import Precision
from camshaft.targets import load_target

LARGEST_HALF = 65504.0


def optimize(
    recipe: Recipe,
    folder: Path,
    evaluate: Callable[..., Any] | None,
    progress: Progress,
) -> list[Bundle]:
    """A bundle for each target. All that can be checked quickly is checked first."""
    if not recipe.target:
        raise InputError("No target is given. Add -t TARGET; `camshaft targets` lists them.")
    if recipe.output is None:
        raise InputError("No output folder is given. Add -o DIR.")
    backends = [backend_for(load_target(name)) for name in dict.fromkeys(recipe.target)]
    outputs = _destinations(recipe.output.expanduser(), backends)
    for backend, output in zip(backends, outputs, strict=True):
        backend.require_tools()
        check_destination(output)
    if recipe.fine_tune:
        require_torch()
    job = open_job(recipe, folder, evaluate, progress)
    for backend in backends:
        plans.check_request(recipe, backend.target, job.source.graph)
    with np.errstate(all="ignore"):  # models divide by zero and overflow, and the ledger shows it
        return [_build(job, *each) for each in zip(backends, outputs, strict=True)]


def _destinations(output: Path, backends: list[Backend]) -> list[Path]:
    if len(backends) == 1:
        return [output]
    names = [backend.target.name for backend in backends]
    if len(set(names)) < len(names) or any(
        Path(name).name != name or name == ".." for name in names
    ):
        raise InputError(f"The targets' names ({', '.join(names)}) must be distinct folder names.")
    if (output / "manifest.json").exists():
        raise InputError(f"{output} is one bundle, and cannot hold several. Choose another output.")
    return [output / name for name in names]


def _build(job: Job, backend: Backend, output: Path) -> Bundle:
    with staged(output) as folder:
        with job.progress.doing(f"Simplifying for {backend.target.name}"):
            parts = parts_of(job.source.graph)
            effort = effort_for(job.source.graph, job.recipe.effort)
            checked = job.validation or job.held_out
            ledger = Ledger(Probe(job, checked, parts, min(2 * effort.probe_samples, MOST_SAMPLES)))
            graph = prepare(job.source.graph, backend, ledger)
        if job.recipe.no_fallback:
            opaque = [
                (x.name, x.op.label, x.op.reason)
                for x in graph.nodes
                if isinstance(x.op, ops.Opaque)
            ]
            refuse_fallbacks(opaque, backend)
        judge = Judge(job, parts)
        _ = judge.reference  # now, so that a fault in the labels or a hook shows at once
        steering = Probe(job, job.held_out, parts, effort.probe_samples)
        result = _quantize(graph, Techniques(job, backend, effort, judge, ledger, steering), output)
        finish(
            replace(result, graph=legal(result.graph, backend)),
            job,
            backend,
            effort,
            judge,
            ledger,
            folder,
        )
    return load(output)


def _quantize(graph: Graph, techniques: Techniques, output: Path) -> Quantized:
    recipe = techniques.job.recipe
    if graph.quantized or recipe.precision == "fp16":
        return _without_choices(graph, techniques)
    quantizer, plan, result = techniques.quantize(graph)
    if recipe.precision == "auto" and techniques.effort.finalists:
        plan, result = search(techniques, quantizer, plan, result)
    if recipe.fine_tune:
        result = fine_tuned(techniques, quantizer.graph, result, output)
    return Quantized(
        result, plans.describe(plan, quantizer, recipe.precision), plans.sensitivities(quantizer)
    )


def _without_choices(graph: Graph, techniques: Techniques) -> Quantized:
    """An FP16 build; or a quantized model, of which only what it leaves in float is quantized."""
    job, half = techniques.job, not graph.quantized
    found = statistics.calibrate(
        graph, job.inputs(techniques.effort.calibration_samples, "Calibrating")
    )
    quantizer = Quantizer(graph, found, Sensitivity(), techniques.backend.target.rules)
    if half:
        for node in quantizer.nodes:
            if node in found and max(map(abs, found[node].bounds)) > LARGEST_HALF:
                raise InputError(
                    f"Node '{node.name}' gives values too large for FP16. Use --precision w8a16."
                )
        result = quantizer.to_half()
        techniques.enter("quantize", "to FP16", result)
        return Quantized(result, Precision(name="fp16"))
    notes: tuple[str, ...] = ()
    detail = "the model's own numbers are kept"
    if quantizer.nodes and job.calibrated:
        graph = quantizer.convert(Plan(), clip=False).graph
        detail += f"; {len(quantizer.nodes)} nodes that it leaves in float are quantized"
    elif quantizer.nodes:
        notes = (
            f"The model leaves {len(quantizer.nodes)} nodes in float. Give --calibration to "
            "quantize those too.",
        )
    techniques.enter("quantize", detail, graph)
    return Quantized(graph, Precision(name="as imported"), notes=notes)
