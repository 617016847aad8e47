"""The stages of pruning: surveying the float graph, and refitting it with some cuts made."""

import io
from collections import Counter
from collections.abc import Sequence

import numpy as np

from camshaft import cache
from camshaft.compress.order import survey_of
from camshaft.compress.refit import refit, with_weights
from camshaft.compress.student import Cut, cut_down
from camshaft.compress.survey import Survey
from camshaft.flow.calibrate import calibrate, inherit, with_sensitivity
from camshaft.flow.job import Inputs, fingerprint
from camshaft.flow.ledger import PRUNE, Checked
from camshaft.flow.model import Model, stage
from camshaft.flow.simplify import common_graph, rotate
from camshaft.ir.attention import decompose_attention
from camshaft.ir.digest import digest
from camshaft.passes import simplify

NAMESPACE = "pruned"


@stage
def survey(model: Model) -> Survey:
    """Runs the training samples once, for all targets and for every level of pruning."""
    found = inherit(model, decompose_attention(common_graph(model)), calibrate(model), False)
    sensitivity = with_sensitivity(model, found, False).sensitivity
    return survey_of(found.graph, sensitivity, _samples(model, "Surveying the layers"))


@stage
def pruned(model: Model, cuts: tuple[Cut, ...]) -> Checked:
    """Makes the cuts and refits what they leave. The weights are kept in the cache."""
    surveyed, samples = survey(model), _samples(model, "Reading the training samples")
    student = cut_down(surveyed.graph, cuts)
    graphs = digest(surveyed.graph), digest(student.graph)
    key = cache.code_hash(), graphs, [*map(fingerprint, samples)]
    if (content := cache.read(key, NAMESPACE)) is None:
        fitted = refit(student, surveyed.rows, samples, model.job.progress.track)
        np.savez(file := io.BytesIO(), allow_pickle=False, **fitted)
        cache.write(key, content := file.getvalue(), NAMESPACE)
    with np.load(io.BytesIO(content)) as arrays:
        graph = simplify(with_weights(student, arrays))
    left = f"leaves {graph.macs / max(surveyed.graph.macs, 1):.0%} of the MACs"
    detail = f"{_in_words(cuts)}; {left}; refitted on {len(samples)} samples"
    return rotate(model).then(model.probe.step(PRUNE, detail, graph), graph)


def _samples(model: Model, label: str) -> Inputs:
    job = model.job
    return Inputs(job.learning.spread(model.effort.rounding_samples), label, job.progress)


def _in_words(cuts: Sequence[Cut]) -> str:
    counts: Counter[str] = Counter()
    for cut in cuts:
        counts[cut.kind] += cut.count
    return ", ".join(f"{kind}: {count}" for kind, count in sorted(counts.items()))
