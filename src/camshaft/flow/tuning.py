"""Fine-tuning as a step of a build."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from camshaft.backends.legal import legal
from camshaft.files import SCRATCH
from camshaft.flow.context import Context
from camshaft.flow.quantized import Quantized
from camshaft.flow.simplify import common_graph
from camshaft.ir import INDEX, Graph, Node, build, remap
from camshaft.ir.attention import decompose_attention
from camshaft.ir.graph import NEW_ID

if TYPE_CHECKING:
    from camshaft.quantize.finetune import ImageInput


def checkpoint_path(output: Path) -> Path:
    """Beside the bundle or, where that is a mount point or its parent is read-only, in it."""
    output = output.resolve()
    if output.is_dir() and (output.is_mount() or not os.access(output.parent, os.W_OK)):
        return output / f"{SCRATCH}checkpoint"
    return output.with_name(f"{output.name[:200]}.camshaft-checkpoint")


def fine_tuned(context: Context, student: Quantized, checkpoint: Path) -> Quantized:
    """Reconstructs its coarse weights, and distils it. A stage that gains nothing is undone."""
    from camshaft.quantize.finetune import ImageInput, fine_tune

    assert student.planned
    job = context.job
    steps, samples = job.recipe.fine_tune, job.learning
    # An array that only has an image's shape may be a spectrogram, whose mirror image is nonsense.
    # Nor can an image be mirrored without its other views, or the state that goes with it.
    alone = sum(map(len, samples.entries[0].frames.values())) <= 1 and not job.recipe.state
    spec = samples.image_input if samples[0].placement and alone else None
    axis = spec and samples.preprocess.channel_axis(spec.name, spec.shape)
    image = ImageInput(spec.name, axis) if spec and axis else None
    teacher = _teacher(context, student.planned.quantizer.graph, student.pruned)
    untrained = student.graph
    if student.planned.plan.sparse or min(student.planned.plan.weight_bits.values(), default=8) < 8:
        student = _reconstructed(context, teacher, student, image)
    tuned = fine_tune(
        teacher,
        student.graph,
        *job.lessons,
        steps,
        checkpoint,
        image,
        job.progress.track,
    )
    detail = f"{steps} steps on {len(samples)} samples, on the {tuned.device}"
    if tuned.resumed_at:
        detail += f", resumed at step {tuned.resumed_at}"
    if tuned.best_step:
        left = tuned.noise / tuned.noise_before
        detail += f"; step {tuned.best_step} leaves {left:.0%} of the noise on held-out samples"
    else:
        detail += "; none lessened the noise on held-out samples"
    return _if_better(
        context, student, "fine-tune", detail, tuned.graph, untrained, tuned.best_step > 0
    )


def undone(tuned: Quantized, untrained: Quantized) -> Quantized:
    """The untrained build, with the stages of training in its ledger."""
    reason = ", but the trained build misses a budget that the untrained one meets"
    stages = (
        x.model_copy(update={"kept": False, "detail": x.detail + reason}) if x.kept else x
        for x in tuned.steps[len(untrained.steps) :]
    )
    return replace(untrained, steps=(*untrained.steps, *stages))


def _reconstructed(
    context: Context, teacher: Graph, student: Quantized, image: "ImageInput | None"
) -> Quantized:
    from camshaft.quantize.finetune import SAMPLES_PER_STEP, Review, Views, reconstruct, view_count

    assert student.planned
    job, quantizer, plan = context.job, student.planned.quantizer, student.planned.plan
    samples, held_out = job.lessons
    count = view_count(student.graph, samples, image, job.recipe.fine_tune * SAMPLES_PER_STEP)
    views = Views(samples, image, count, grainy=not context.backend.exact)
    graph = reconstruct(
        quantizer.graph, quantizer.convert(plan), plan.sparse, views, held_out, job.progress.track
    )
    graph = legal(graph, context.backend)
    before, after = (Review(teacher, x, held_out).noise() for x in (student.graph, graph))
    detail = f"on {count} views of {len(samples)} samples"
    if before:
        detail += f"; it leaves {after / before:.0%} of the noise on held-out samples"
    return _if_better(context, student, "reconstruct", detail, graph, student.graph, after < before)


def _if_better(
    context: Context,
    student: Quantized,
    name: str,
    detail: str,
    graph: Graph,
    untrained: Graph,
    gained: bool,
) -> Quantized:
    """Enters a stage. Its own loss forgives a few bad samples, so the integers are checked too."""
    graph, noise = legal(graph, context.backend), context.model.steering.noise
    if gained and noise(graph) > noise(untrained):
        detail, gained = f"{detail}, but its SQNR there is below the untrained build's", False
    steps = *student.steps, context.step(name, detail, graph, kept=gained)
    return replace(student, graph=graph if gained else student.graph, steps=steps)


def _teacher(context: Context, floats: Graph, pruned: bool) -> Graph:
    """A pruned model learns the source's outputs. Its own floats stay, to pair its layers with.

    They end in integers, which training leaves alone.
    """
    if not pruned:
        return floats
    inputs = {x.name: x for x in floats.inputs}
    source = decompose_attention(common_graph(context.model))

    def apart(node: Node, old: Node) -> Node:
        return inputs[old.name] if old in source.inputs else replace(node, id=NEW_ID)

    own = {f"camshaft.pruned.{name}": build.convert(x, INDEX) for name, x in floats.outputs.items()}
    return replace(floats, outputs={**remap(source, apart).outputs, **own})
