"""The main job. Read from the top, it is the pipeline from a model to a bundle."""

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
from camshaft.flow.choice import Choice
from camshaft.flow.context import Context
from camshaft.flow.evaluator import evaluator_for
from camshaft.flow.explore import Goal, Search
from camshaft.flow.job import open_job
from camshaft.flow.ledger import Checked
from camshaft.flow.model import Model, open_model
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import Recipe
from camshaft.flow.shipped import Shipped
from camshaft.flow.simplify import legalize_for, simplify
from camshaft.flow.tuning import checkpoint_path, require_torch
from camshaft.flow.write import refuse_fallbacks, write_bundle
from camshaft.ir import ops
from camshaft.search.compilers import Compilers, compilers_at
from camshaft.targets import load_target

ARTIFACT_MARGIN = 0.9  # of the budget, when a second search allows for the artifact's further loss


def optimize(
    recipe: Recipe,
    folder: Path,
    evaluate: Callable[..., Any] | None,
    progress: Progress,
) -> list[Bundle]:
    """Builds a bundle for each target. All that can be checked quickly is checked first."""
    backends, outputs = _check(recipe)
    job = open_job(recipe, folder, evaluate, progress)
    for backend in backends:
        plans.check_request(recipe, backend.target, job.source.graph)
    bundles = []
    # Models divide by zero and overflow, and the ledger shows it.
    with compilers_at(recipe.cluster, backends) as compilers, np.errstate(all="ignore"):
        with progress.doing("Simplifying"):
            model = open_model(job)
            simplified = simplify(model)
        sources = [_legalize(model, simplified, backend) for backend in backends]
        for backend, source, output in zip(backends, sources, outputs, strict=True):
            choice = _build(model, simplified, source, backend, compilers, output)
            bundles.append(load(output))
            if choice.interrupted:
                break
    return bundles


def _legalize(model: Model, simplified: Checked, backend: Backend) -> Checked:
    """Legalizes for one target, and refuses what it cannot run before anything is quantized."""
    with model.job.progress.doing(f"Legalizing for {backend.target.name}"):
        source = legalize_for(model, simplified, backend)
    backend.require_runnable(source.graph)
    if model.job.recipe.no_fallback:
        nodes = (x for x in source.graph.nodes if isinstance(x.op, ops.Opaque))
        refused = [(x.name, x.op.label, why) for x in nodes if (why := backend.check_support(x))]
        refuse_fallbacks(refused, backend)
    return source


def _build(
    model: Model,
    simplified: Checked,
    source: Checked,
    backend: Backend,
    compilers: Compilers,
    output: Path,
) -> Choice:
    """Searches and writes for one target."""
    recipe, progress = model.job.recipe, model.job.progress
    with staged(output, recipe.inputs) as folder:
        rules = backend.target.rules
        requantized = rules.symmetric_8_bit or rules.requantizes_weights
        evaluator = evaluator_for(model, simplified.graph, requantized)
        cluster = compilers.cluster if recipe.share_samples else None
        context = Context(model, backend, evaluator, cluster)
        goal: Goal | None = Goal(recipe.max_drop)
        while goal:
            shutil.rmtree(folder)
            folder.mkdir()
            choice = Search(context, compilers, source, goal).run(checkpoint_path(output))
            label = (
                "Interrupted: writing the bundle" if choice.interrupted else "Writing the bundle"
            )
            with progress.doing(label):
                shipped = write_bundle(context, choice, compilers, folder)
            goal = _next_goal(context, goal, choice, shipped)
    if recipe.fine_tune and not choice.interrupted:
        checkpoint_path(output).unlink(missing_ok=True)
    return choice


def _next_goal(context: Context, goal: Goal, choice: Choice, shipped: Shipped) -> Goal | None:
    """Says what to search for again, if the artifact turned out worse than its simulation."""
    if not shipped.sound and choice.rewritten:  # a compiler may get a rewrite silently wrong
        return replace(goal, rewrite=False)
    recipe = context.job.recipe
    free = recipe.precision == "auto" and not (
        recipe.pick or recipe.fine_tune or choice.interrupted
    )
    searched = choice.quantized.planned and context.model.effort.precisions
    if not (free and searched and goal.max_drop == recipe.max_drop) or context.evaluator.doubts:
        return None
    simulated, real = context.evaluate(choice.quantized.graph).bound, shipped.evaluation.bound
    if goal.max_drop > 0 and simulated <= goal.max_drop < real:
        return replace(goal, max_drop=ARTIFACT_MARGIN * goal.max_drop * simulated / real)
    return None


def _check(recipe: Recipe) -> tuple[list[Backend], list[Path]]:
    """Checks what needs no model, and gives each target's back end and folder."""
    if not recipe.target:
        raise InputError("No target is given. Add -t TARGET; `camshaft targets` lists them.")
    if recipe.output is None:
        raise InputError("No output folder is given. Add -o DIR.")
    if recipe.pick and (recipe.effort == "quick" or recipe.fine_tune or len(recipe.target) > 1):
        raise InputError(
            "--pick takes a build from one search's Pareto front. Give one target, and neither "
            "--effort quick nor --fine-tune."
        )
    if recipe.share_samples and not recipe.cluster:
        raise InputError("--share-samples sends samples to a cluster. Add --cluster ADDRESS.")
    backends = [backend_for(load_target(name)) for name in dict.fromkeys(recipe.target)]
    outputs = _destinations(recipe.output.expanduser(), backends)
    for backend, output in zip(backends, outputs, strict=True):
        backend.require_tools()
        check_destination(output, recipe.inputs)
    if recipe.fine_tune:
        require_torch()
    return backends, outputs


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
