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
from camshaft.flow.ledger import Ledger, Probe, parts_of
from camshaft.flow.prepare import legal, prepare
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import Recipe
from camshaft.flow.search import search
from camshaft.flow.techniques import Techniques
from camshaft.flow.tuning import checkpoint_path, fine_tuned, require_torch
from camshaft.ir import Graph, ops
from camshaft.quantize import statistics
from camshaft.quantize.quantizer import Plan, Quantizer
from camshaft.quantize.scales import integer_nodes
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
            ledger = Ledger(
                Probe(job, job.validation or job.held_out, parts, 2 * effort.probe_samples)
            )
            graph = prepare(job.source.graph, backend, ledger)
        if job.recipe.no_fallback:
            opaque = [(x.name, x.op) for x in graph.nodes if isinstance(x.op, ops.Opaque)]
            refuse_fallbacks([(name, op.label, op.reason) for name, op in opaque], backend)
        judge = Judge(job, parts)
        _ = judge.reference  # now, so that a fault in the labels or a hook shows at once
        steering = Probe(job, job.held_out, parts, effort.probe_samples)
        techniques = Techniques(job, backend, effort, judge, ledger, steering)
        if graph.quantized:
            result = _as_imported(graph, techniques)
        elif job.recipe.precision == "fp16":
            result = _as_fp16(graph, techniques)
        else:
            result = _as_integers(graph, techniques, output)
        result = replace(result, graph=legal(result.graph, backend))
        finish(result, job, backend, effort, judge, ledger, folder)
    if job.recipe.fine_tune:
        checkpoint_path(output).unlink(missing_ok=True)
    return load(output)


def _as_integers(graph: Graph, techniques: Techniques, output: Path) -> Quantized:
    recipe = techniques.job.recipe
    quantizer, plan, result = techniques.quantize(graph)
    if recipe.precision == "auto" and techniques.effort.finalists:
        plan, result = search(techniques, quantizer, plan, result)
    if recipe.fine_tune:
        result = fine_tuned(techniques, quantizer, result, output)
    precision = plans.describe(plan, quantizer, recipe.precision)
    return Quantized(result, precision, plans.sensitivities(quantizer))


def _as_fp16(graph: Graph, techniques: Techniques) -> Quantized:
    quantizer = _with_ranges(graph, techniques)
    for node, seen in quantizer.statistics.items():
        if max(map(abs, seen.bounds)) > LARGEST_HALF:
            raise InputError(
                f"Node '{node.name}' gives values too large for FP16. Use --precision w8a16."
            )
    techniques.enter("quantize", "to FP16", result := quantizer.to_half())
    return Quantized(result, Precision(name="fp16"))


def _as_imported(graph: Graph, techniques: Techniques) -> Quantized:
    """Only what the model leaves in float is quantized, and only on real samples."""
    detail, notes = "the model's own numbers are kept", []
    floats = len(integer_nodes(graph, statistics.activations(graph)))
    if floats and techniques.job.calibrated:
        graph = _with_ranges(graph, techniques).convert(Plan(), clip=False).graph
        detail += f"; {floats} nodes that it leaves in float are quantized"
    elif floats:
        notes = [f"The model leaves {floats} nodes in float. Give --calibration to quantize them."]
    techniques.enter("quantize", detail, graph)
    return Quantized(graph, Precision(name="as imported"), notes=tuple(notes))


def _with_ranges(graph: Graph, techniques: Techniques) -> Quantizer:
    inputs = techniques.job.inputs(techniques.effort.calibration_samples, "Calibrating")
    seen = statistics.calibrate(graph, inputs)
    return Quantizer(graph, seen, Sensitivity(), techniques.backend.target.rules)
