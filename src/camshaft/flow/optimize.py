"""The main job: the stages in order."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from camshaft.backends import Backend, backend_for
from camshaft.bundle import Bundle, load
from camshaft.bundle.staging import check_destination, staged
from camshaft.errors import InputError
from camshaft.flow import plans
from camshaft.flow.effort import effort_for
from camshaft.flow.finish import finish, refuse_fallbacks
from camshaft.flow.job import Job, open_job
from camshaft.flow.judge import judge_for
from camshaft.flow.ledger import Ledger, Probe
from camshaft.flow.parts import find_parts
from camshaft.flow.prepare import legal, prepare
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import Recipe
from camshaft.flow.search.compilers import Compilers, compilers_at
from camshaft.flow.search.search import Choice, Search
from camshaft.flow.shipped import Shipped
from camshaft.flow.techniques import Techniques
from camshaft.flow.tuning import checkpoint_path, fine_tuned, require_torch
from camshaft.ir import ops
from camshaft.targets import load_target

ARTIFACT_MARGIN = 0.9  # of the budget, when a second search allows for the artifact's further loss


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
    if recipe.pick and (recipe.effort == "quick" or recipe.fine_tune or len(recipe.target) > 1):
        raise InputError(
            "--pick takes a build from one search's Pareto front. Give one target, and neither "
            "--effort quick nor --fine-tune."
        )
    backends = [backend_for(load_target(name)) for name in dict.fromkeys(recipe.target)]
    outputs = _destinations(recipe.output.expanduser(), backends)
    for backend, output in zip(backends, outputs, strict=True):
        backend.require_tools()
        check_destination(output, recipe.inputs)
    if recipe.fine_tune:
        require_torch()
    job = open_job(recipe, folder, evaluate, progress)
    for backend in backends:
        plans.check_request(recipe, backend.target, job.source.graph)
    bundles = []
    # Models divide by zero and overflow, and the ledger shows it.
    with compilers_at(recipe.cluster, backends) as compilers, np.errstate(all="ignore"):
        for backend, output in zip(backends, outputs, strict=True):
            bundle, interrupted = _build(job, backend, compilers, output)
            bundles.append(bundle)
            if interrupted:
                break
    return bundles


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


def _build(job: Job, backend: Backend, compilers: Compilers, output: Path) -> tuple[Bundle, bool]:
    """The bundle, and whether Ctrl-C cut its search short."""
    with staged(output, job.recipe.inputs) as folder:
        with job.progress.doing(f"Simplifying for {backend.target.name}"):
            effort = effort_for(job.source.graph, job.recipe.effort)
            parts = find_parts(job, effort)
            ledger = Ledger(
                Probe(job, job.validation or job.held_out, parts, 2 * effort.probe_samples)
            )
            rescaled = job.calibrated and job.recipe.precision != "fp16"
            graph = prepare(job.source.graph, backend, ledger, rescaled)
        if job.recipe.no_fallback:
            opaque = {
                x: backend.check_support(x) for x in graph.nodes if isinstance(x.op, ops.Opaque)
            }
            refuse_fallbacks(
                [(x.name, x.op.label, why) for x, why in opaque.items() if why], backend
            )
        judge = judge_for(job, backend, graph, parts)
        _ = judge.doubts  # now, so that a fault in the labels or a hook shows at once
        steering = Probe(job, job.held_out, parts, effort.probe_samples)
        techniques = Techniques(job, backend, effort, judge, ledger, steering)
        rewrite, share = True, 1.0
        while True:
            search = Search(_aiming_at(share, techniques), compilers, rewrite)
            choice = search.run(graph)
            if job.recipe.fine_tune and not search.interrupted:
                choice = _fine_tuned(choice, search, techniques, output)
            with job.progress.doing("Interrupted: " * search.interrupted + "Writing the bundle"):
                shipped = finish(choice, search, techniques, folder)
            if not shipped.sound and choice.rewritten:  # a compiler may get it silently wrong
                rewrite = False
            elif share == 1 and not search.interrupted and _lost_more(choice, shipped, techniques):
                share = ARTIFACT_MARGIN * judge.of(choice.quantized.graph).bound
                share /= shipped.evaluation.bound
            else:
                break
            shutil.rmtree(folder)
            folder.mkdir()
    if job.recipe.fine_tune and not search.interrupted:
        checkpoint_path(output).unlink(missing_ok=True)
    return load(output), search.interrupted


def _lost_more(choice: Choice, shipped: Shipped, techniques: Techniques) -> bool:
    """Whether only the artifact misses the accuracy budget, and a search could do better."""
    recipe, judge = techniques.job.recipe, techniques.judge
    free = recipe.precision == "auto" and not recipe.pick and not recipe.fine_tune
    if not (free and choice.quantized.quantizer and techniques.effort.finalists) or judge.doubts:
        return False
    return judge.of(choice.quantized.graph).bound <= recipe.max_drop < shipped.evaluation.bound


def _aiming_at(share: float, techniques: Techniques) -> Techniques:
    """For a search that may spend only this share of the accuracy budget."""
    job = techniques.job
    recipe = job.recipe.model_copy(update={"max_drop": share * job.recipe.max_drop})
    return replace(techniques, job=replace(job, recipe=recipe))


def _fine_tuned(choice: Choice, search: Search, techniques: Techniques, output: Path) -> Choice:
    before = choice.quantized
    assert before.quantizer
    own = replace(techniques, ledger=Ledger(techniques.ledger.probe, before.steps))
    graph = legal(fine_tuned(own, before.quantizer, before.graph, output), own.backend)
    after = replace(before, graph=graph, steps=tuple(own.ledger.steps))
    return search.with_graph(choice, after, "fine-tune")
