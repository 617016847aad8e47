"""Whether the new bundle computes what the old one does, apart from their own rounding.

Each build's score is against its own source model, so the scores alone cannot tell.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from camshaft.backends import Tensors
from camshaft.bundle.bundle import Bundle
from camshaft.bundle.compare.rules import Limits, Side, differs, faults
from camshaft.bundle.probe import read_probe
from camshaft.execute.deviation import deviations_by_sample
from camshaft.execute.parts import Part
from camshaft.ir import Array, Graph, Node
from camshaft.passes import output_spans
from camshaft.passes.parts import parts_of
from camshaft.results import Deviation, Manifest
from camshaft.results.comparison import Check
from camshaft.units import format_shape

NAME = "function"
MANY_SAMPLES = 8
# How much further apart two builds may be than their noises add up to, on many samples or on few.
MARGIN_DB, MARGIN_ON_FEW_DB = 6.0, 12.0
# Closer than this is always alike. Builds of one model file can differ only by their calibration,
# and one quiet frame may hold little more than noise.
ALIKE_DB = {
    ("same", True): 20.0,
    ("same", False): 3.0,
    ("other", True): 40.0,
    ("other", False): 20.0,
}
CLIPPED = {"same": 1 / 2, "other": 1 / 16}  # the share of the samples that is left out
UNLIKE_DB = 6.0  # two model files that are further apart are not alike, however noisy the builds
ALIKE_INDICES_DB = 10.0  # nine in ten are equal: near ties flip in the best of builds
FEW_VALUES, NEAR_SHARE = 32, 1 / 16
ONE_OUTPUT_METRICS = ("top1", "miou", "depth", "disparity", "flow")


def function(old: Side, new: Side, limits: Limits) -> Check:
    before, after = Bundle(old.folder), Bundle(new.folder)
    found = list(_preprocessing(before, after))
    apart = list(_ports(before, after)) or list(_outputs(before, after))
    if not found and not apart:
        return faults(NAME, [], [], "On the stored inputs, the outputs are alike.")
    if not found and _scored_alike(before, after):
        return faults(NAME, [], [], f"{apart[0]} Both are scored on the same labels, which decide.")
    if limits.allow_unlike:
        return faults(NAME, [], [], f"UNLIKE, and allowed as asked. {' '.join(found + apart)}")
    check = faults(NAME, [], found + apart, "")
    advice = "If that is meant, score both on the same labels, or add --allow-unlike."
    return check.model_copy(update={"basis": f"{check.basis} {advice}"})


def _scored_alike(old: Bundle, new: Bundle) -> bool:
    """Whether the accuracy check holds all that both compute against the same truth."""
    before, after = old._record, new._record
    metric, given = after.accuracy.metric, after.origin.sha256
    return (
        metric == before.accuracy.metric
        and metric not in ("agreement", "evaluate")
        and (metric not in ONE_OUTPUT_METRICS or len(old._simulator.graph.outputs) == 1)
        and before.accuracy.labelled
        and after.accuracy.labelled
        and "validation" in given
        and all(given.get(x) == before.origin.sha256.get(x) for x in ("validation", "labels"))
    )


def _preprocessing(old: Bundle, new: Bundle) -> Iterator[str]:
    """By what it makes of one image, as two recipes can say the same in other words."""
    if old._record.preprocess == new._record.preprocess:
        return
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 160, 3), np.uint8))
    made, filled = [], []
    for bundle in (old, new):
        samples = bundle._open_samples(read_probe(bundle)[:1])
        spec = samples.image_input
        made.append(samples.preprocess.apply(image, spec)[0].ravel() if spec else np.empty(0))
        filled.append(samples.preprocess.fill)
    alike = made[0].shape == made[1].shape and np.allclose(made[0], made[1], atol=1e-5)
    if not alike or filled[0] != filled[1]:
        yield "The preprocessing differs."


def _ends(bundle: Bundle) -> tuple[dict[str, Node], Mapping[str, Node]]:
    graph = bundle._simulator.graph
    return {node.name: node for node in graph.inputs}, graph.outputs


def _paired(ours: Mapping[str, object], theirs: Mapping[str, object]) -> dict[str, str]:
    """By name or, as another export may rename them, by position."""
    return dict(zip(ours, ours if ours.keys() == theirs.keys() else theirs, strict=False))


def _ports(old: Bundle, new: Bundle) -> Iterator[str]:
    def described(nodes: Sequence[Node]) -> str:
        return ", ".join(f"{x.element.dtype} {format_shape(x.shape)}" for x in nodes)

    for kind, before, after in zip(("inputs", "outputs"), _ends(old), _ends(new), strict=True):
        names = _paired(before, after).values() if len(before) == len(after) else after
        was, now = described(list(before.values())), described([after[name] for name in names])
        if was != now:
            yield f"The model's {kind} were {was}, and are {now}."


def _outputs(old: Bundle, new: Bundle) -> Iterator[str]:
    before, after = old._record, new._record
    if before.hashes[before.files["qdq"]] == after.hashes[after.files["qdq"]]:
        return
    inputs, outputs = (_paired(*ends) for ends in zip(_ends(old), _ends(new), strict=True))
    model = "other" if differs(before, after, "model") else "same"
    stored = {"old": read_probe(old), "new": [_renamed(x, inputs) for x in read_probe(new)]}
    to_new = {theirs: ours for ours, theirs in inputs.items()}
    for age, samples in stored.items():
        wanted = [old.run(feeds) for feeds in samples]
        found = [_renamed(new.run(_renamed(feeds, to_new)), outputs) for feeds in samples]
        for gap_db, part in _gaps(old._simulator.graph, wanted, found, model):
            noise = _noise(before, part.output) + _noise(after, outputs[part.output])
            own_db = -20 * np.log10(noise)
            least_db = _least_db(own_db, model, len(samples) >= MANY_SAMPLES)
            if _holds_indices(old._simulator.graph.outputs[part.output]):
                least_db = min(least_db, ALIKE_INDICES_DB)
            if gap_db < least_db:
                yield (
                    f"On the {age} bundle's stored inputs, the new '{part.label}' is "
                    f"{gap_db:.1f} dB from the old, and needs {least_db:.1f} dB."
                )
                return


def _gaps(
    graph: Graph, wanted: Sequence[Tensors], found: Sequence[Tensors], model: str
) -> Iterator[tuple[float, Deviation]]:
    """The SNR on the usual samples, of each part that has the values to show a difference."""
    parts = parts_of(graph, wanted)
    gaps, shares = deviations_by_sample(parts, zip(wanted, found, strict=True))
    for part, gap, costs in zip(parts, gaps, shares.T, strict=True):
        output, count = graph.outputs[part.output], len(wanted)
        few = count < MANY_SAMPLES and count * part.where(output.shape).sum() < FEW_VALUES
        if few and (
            model == "same" if _holds_indices(output) else _is_near(part, output, wanted, found)
        ):
            continue
        yield gap.snr_db - 10 * np.log10(_usual_share(costs, model)), gap


def _holds_indices(output: Node) -> bool:
    return not output.element.quantized and output.element.dtype.kind != "f"


def _is_near(part: Part, output: Node, wanted: Sequence[Tensors], found: Sequence[Tensors]) -> bool:
    """By its tensor's range, where the values are too few to have a variance."""
    before, after = (
        np.concatenate([output.element.real(part.of(x[part.output])).ravel() for x in side])
        for side in (wanted, found)
    )
    errors = np.abs(before.astype(np.float64) - after)
    own = next((node for node, span in output_spans(output) if span == part.span), output)
    return bool(np.all(errors <= NEAR_SHARE * _span(own)))


def _span(node: Node) -> float:
    """The widest range of the quantized tensors that it is made from; 0 if there are none."""
    widest, seen, pending = 0.0, set(), [node]
    while pending:
        if (node := pending.pop()).constant or node in seen:
            continue
        seen.add(node)
        if node.element.quantized:
            widest = max(widest, node.element.tensor_scale * (2**node.element.width - 1))
        else:
            pending += node.inputs
    return widest


def _usual_share(costs: Array, model: str) -> float:
    """What is left of the mean error without the worst samples, which one build alone may clip."""
    usual = np.sort(costs)[: len(costs) - int(CLIPPED[model] * len(costs))]
    return max(float(usual.mean() / costs.mean()), 1e-20) if costs.any() else 1.0


def _least_db(own_db: float, model: str, many: bool) -> float:
    least_db = min(own_db - (MARGIN_DB if many else MARGIN_ON_FEW_DB), ALIKE_DB[model, many])
    return max(least_db, UNLIKE_DB) if model == "other" else least_db


def _renamed(tensors: Tensors, names: Mapping[str, str]) -> Tensors:
    return {name: tensors[source] for name, source in names.items()}


def _noise(manifest: Manifest, output: str) -> float:
    """The stored network's error on that output's worst part, as a share of its amplitude."""
    stored = next(step for step in reversed(manifest.accuracy.steps) if step.step == "store")
    return float(10 ** (-min(x.snr_db for x in stored.outputs if x.output == output) / 20))
