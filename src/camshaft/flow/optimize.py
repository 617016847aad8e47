"""The main job. Read from the top, it is the pipeline from a model to a bundle."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from camshaft.backends import Backend, backend_for
from camshaft.board.flashed import Flashed
from camshaft.board.link import Link
from camshaft.bundle import Bundle, load
from camshaft.bundle.staging import check_destination, staged
from camshaft.errors import InputError
from camshaft.flow import plans
from camshaft.flow.choice import Choice
from camshaft.flow.context import Context, open_context
from camshaft.flow.explore import Goal, Search
from camshaft.flow.folding import folded, unfolded
from camshaft.flow.job import Job, open_job
from camshaft.flow.ledger import Checked
from camshaft.flow.model import Model, open_model
from camshaft.flow.on_board import tried_board
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import Recipe
from camshaft.flow.shipped import Shipped
from camshaft.flow.simplify import legalize_for, simplify
from camshaft.flow.tuning import checkpoint_path
from camshaft.flow.write import refuse_fallbacks, write_bundle
from camshaft.formats.onnx import custom
from camshaft.ir import ops
from camshaft.quantize.extra import require_torch
from camshaft.quantize.threads import one_thread
from camshaft.search.compilers import compilers_at
from camshaft.targets import load_target

RETRIES = 2
ARTIFACT_MARGIN = 0.9  # of the budget, when another search allows for the artifact's further loss


def optimize(
    recipe: Recipe,
    folder: Path,
    evaluate: Callable[..., Any] | None,
    progress: Progress,
) -> list[Bundle]:
    """Builds a bundle for each target. All that can be checked quickly is checked first."""
    backends, outputs = _check(recipe)
    with custom.using(recipe.custom_ops), tried_board(recipe.board, backends, progress) as board:
        job = open_job(recipe, folder, evaluate, progress, all(x.takes_plugins for x in backends))
        if board and job.tail:
            raise InputError(
                "--board checks each build's outputs, and a plugin's cannot be computed here. Give "
                "its ONNX Runtime library with --custom-ops, or leave --board out."
            )
        return _build_each(job, backends, outputs, board)


def _build_each(
    job: Job, backends: list[Backend], outputs: list[Path], board: Link | Flashed | None
) -> list[Bundle]:
    recipe, progress = job.recipe, job.progress
    for backend in backends:
        plans.check_request(recipe, backend.target, job.source.graph)
    bundles = []
    # Models divide by zero and overflow, and the ledger shows it.
    with (
        compilers_at(recipe.cluster, backends) as compilers,
        np.errstate(all="ignore"),
        one_thread(),
    ):
        with progress.doing("Simplifying"):
            model = open_model(job)
            simplify(model)
        sources = [_legalize(model, backend) for backend in backends]
        for backend, source, output in zip(backends, sources, outputs, strict=True):
            context = open_context(model, backend, compilers, board)
            with staged(output, recipe.inputs) as scratch:
                choice = _build(context, source, scratch, checkpoint_path(output))
            bundles.append(load(output))
            if choice.interrupted:
                break
            if recipe.fine_tune:
                checkpoint_path(output).unlink(missing_ok=True)
    return bundles


def _legalize(model: Model, backend: Backend) -> Checked:
    """Legalizes for one target, and refuses what it cannot run before anything is quantized."""
    with model.job.progress.doing(f"Legalizing for {backend.target.name}"):
        source = legalize_for(model, backend)
    whole = model.job.tail.after(source.graph) if model.job.tail else source.graph
    backend.require_runnable(whole)
    if model.job.recipe.no_fallback:
        nodes = (x for x in whole.nodes if isinstance(x.op, ops.Opaque))
        refused = [(x.name, x.op.label, why) for x in nodes if (why := backend.check_support(x))]
        refuse_fallbacks(refused, backend)
    return source


def _build(context: Context, source: Checked, folder: Path, checkpoint: Path) -> Choice:
    """Searches, and writes the bundle. If its artifact disappoints, does both again."""
    max_drop = context.job.recipe.max_drop
    goal, retries = Goal(max_drop), RETRIES
    search = Search(context, source, goal)
    while True:
        choice = search.run(checkpoint)
        shipped = _write(context, folded(search.context, choice), folder)
        if share := _share_for_pruning(context, choice, shipped):
            search.prune_less(share)
        elif not shipped.sound and choice.rewritten:  # a compiler may get a rewrite silently wrong
            goal = replace(goal, rewrite=False)
            search = Search(context, source, goal)
        elif retries and (share := _share_to_aim_at(context, choice, shipped, retries == 1)):
            goal, retries = replace(goal, max_drop=share * max_drop), retries - 1
            search.tighten(goal.max_drop)
        elif context.job.recipe.pick or not search.leave_room(choice, shipped.overhead):
            return choice
        shutil.rmtree(folder)
        folder.mkdir()


def _write(context: Context, choice: Choice, folder: Path) -> Shipped:
    """The camera's pass goes back to the host if the NPU's coarser one may be what fails."""
    label = "Interrupted: writing the bundle" if choice.interrupted else "Writing the bundle"
    with context.job.progress.doing(label):
        shipped = write_bundle(context, choice, folder)
    if not (choice.fold and choice.entry):
        return shipped
    if (
        shipped.sound
        and not choice.entry.bound <= context.job.recipe.max_drop < shipped.evaluation.bound
    ):
        return shipped
    shutil.rmtree(folder)
    folder.mkdir()
    reason = "it misses the accuracy budget" if shipped.sound else "its artifact failed its check"
    return _write(context, unfolded(choice, reason), folder)


def _share_for_pruning(context: Context, choice: Choice, shipped: Shipped) -> float | None:
    """Of the accuracy budget, if a pruned build's artifact fails where the whole model may not."""
    recipe, entry, real = context.job.recipe, choice.entry, shipped.evaluation.bound
    if not (entry and choice.quantized.pruned) or choice.interrupted:
        return None
    if recipe.pick or recipe.max_latency or (shipped.sound and real <= recipe.max_drop):
        return None
    return ARTIFACT_MARGIN * (entry.bound / real if 0 < entry.bound < real else 1)


def _share_to_aim_at(
    context: Context, choice: Choice, shipped: Shipped, last: bool
) -> float | None:
    """Of the accuracy budget, if only the artifact misses it and a search could do better."""
    recipe, entry = context.job.recipe, choice.entry
    free = recipe.precision == "auto" and not recipe.pick and not recipe.fine_tune
    searched = choice.quantized.planned and context.model.effort.precisions
    if not (free and searched and entry) or choice.interrupted or context.evaluator.doubts:
        return None
    simulated, budget, real = entry.bound, recipe.max_drop, shipped.evaluation.bound
    if not 0 < simulated <= budget < real:
        return None
    # The further loss usually shrinks with the rest. The last try allows for one that does not.
    left = 1 - (real - simulated) / budget
    return ARTIFACT_MARGIN * (
        min(left, simulated / real) if last and left > 0 else simulated / real
    )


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
