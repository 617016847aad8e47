"""The stages that keep a model's function: simplifying, rotating, and legalizing for a target."""

from functools import partial

from camshaft.backends import Backend
from camshaft.backends.legal import legal
from camshaft.flow.ledger import Checked, Probe
from camshaft.flow.model import Model, stage
from camshaft.ir import Graph
from camshaft.ir.attention import decompose_attention
from camshaft.ir.trace import difference
from camshaft.passes import GROUPS, separate_parts, split_outputs
from camshaft.passes.offsets import add_offsets_last
from camshaft.passes.rewrites.rewrite import everywhere
from camshaft.quantize import masks
from camshaft.quantize.complete import reopened
from camshaft.quantize.transformer import has_stream, spread_outliers
from camshaft.search.config import TOLERANCE

SAMPLES, OUTLIER_SAMPLES = 2, 8


@stage
def simplify(model: Model) -> Checked:
    """Runs the passes that know no target. One that changes the result is undone."""
    graph, probe = model.job.source.graph, model.probe
    read = probe.step("read", f"{len(graph.operations)} operators", graph, SAMPLES)
    checked = Checked(graph, (read,))
    for name, group in GROUPS.items():
        checked = _then(checked, name, group(checked.graph), probe)
    return checked


@stage
def rotate(model: Model) -> Checked:
    """Spreads the outliers of a transformer that we will quantize."""
    job, simplified = model.job, simplify(model)
    ours = job.calibrated and job.recipe.precision != "fp16" and not simplified.graph.quantized
    if not ours or not has_stream(simplified.graph):
        return simplified
    tamed = masks.tame(simplified.graph)
    spread = spread_outliers(tamed, job.fitting(OUTLIER_SAMPLES, "Finding outliers"))
    return simplified if spread is tamed else _then(simplified, "rotate", spread, model.probe)


@stage
def common_graph(model: Model) -> Graph:
    """The simplified graph in the form that can be quantized, from which every target starts."""
    return masks.tame(rotate(model).graph)


def legalize_for(model: Model, backend: Backend, pruned: Checked | None = None) -> Checked:
    """Brings the model, or what pruning left of it, to the operators that a target has."""
    fp16 = model.job.recipe.precision == "fp16"  # `auto`, which rotates, asks for FP16 too
    start = pruned or (simplify(model) if fp16 else rotate(model))
    graph = masks.tame(start.graph) if fp16 or pruned else common_graph(model)
    changed = lowered(model, backend, graph)
    # A target's rounding moves a quantized model's results, and cannot be declined.
    legalized = _then(start, "legalize", changed, model.probe, forced=graph.quantized)
    return Checked(decompose_attention(legalized.graph), legalized.steps)  # if it was undone


def lowered(model: Model, backend: Backend, graph: Graph) -> Graph:
    """Decomposes what the target lacks. Unlike values that we will quantize are computed apart."""
    job, fp16 = model.job, model.job.recipe.precision == "fp16"
    parts = model.parts if job.calibrated and not fp16 else ()
    changed = add_offsets_last(separate_parts(graph, parts), parts)
    changed = compilable(changed, backend, fp16=fp16)
    if graph.quantized and job.calibrated and backend.target.rules.requantizes_weights:
        # Such a target cannot keep the model's bits anyway.
        changed = reopened(changed, partial(legal, backend=backend), backend.check_support)
    return changed


def compilable(graph: Graph, backend: Backend, *, fp16: bool) -> Graph:
    """The legal graph, after the rewrites without which the compiler would take minutes."""
    # FP16 is too coarse for the grid of a stack of images.
    for rewrite in () if fp16 else backend.rewrites:
        graph = rewrite.apply(graph, everywhere) if rewrite.always else graph
    return split_outputs(legal(graph, backend))


def _then(last: Checked, name: str, graph: Graph, probe: Probe, forced: bool = False) -> Checked:
    step = probe.step(name, difference(last.graph, graph), graph, SAMPLES)
    earlier = next(each for each in reversed(last.steps) if each.kept)
    if earlier.samples != step.samples:  # a pruned model's errors differ much between samples
        earlier = probe.step(name, "", last.graph, SAMPLES)
    same = all(
        now.max_error <= 2 * before.max_error + TOLERANCE or now.agreement > 99.999
        for before, now in zip(earlier.outputs, step.outputs, strict=True)
    )
    return last.then(step.model_copy(update={"kept": same or forced}), graph)
