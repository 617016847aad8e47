"""The stages of pruning: surveying the float graph, and fitting what some cuts leave of it."""

import io
from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

from camshaft import cache
from camshaft.compress.order import survey_of
from camshaft.compress.refit import refit, with_weights
from camshaft.compress.resolution import shrunk
from camshaft.compress.student import Cut, cut_down, simulated, with_own_ids
from camshaft.compress.survey import Survey
from camshaft.flow.calibrate import calibrate, inherit, with_sensitivity
from camshaft.flow.effort import work_of
from camshaft.flow.job import Inputs, fingerprint
from camshaft.flow.ledger import PRUNE, Checked
from camshaft.flow.model import Model, stage
from camshaft.flow.simplify import common_graph, rotate
from camshaft.ir import Array
from camshaft.ir.attention import decompose_attention
from camshaft.ir.digest import digest
from camshaft.passes import simplify

NAMESPACE = "pruned"
DISTILLING_WORK = {"quick": 0, "normal": 3e10, "thorough": 1.2e11}  # of all the samples
LEAST_DISTILLED = 48  # samples
MOST_PASSES = 4  # over the samples, as more would overfit


@stage
def survey(model: Model) -> Survey:
    """Runs the training samples once, for all targets and for every level of pruning."""
    found = inherit(model, decompose_attention(common_graph(model)), calibrate(model), False)
    sensitivity = with_sensitivity(model, found, False).sensitivity
    return survey_of(found.graph, sensitivity, _samples(model, "Surveying the layers"))


def distilling_samples(model: Model) -> int:
    """How long a pruned model is trained, by its size. With no PyTorch, it is not."""
    job = model.job
    count = int(DISTILLING_WORK[job.recipe.effort] / work_of(job.source.graph))
    if count < LEAST_DISTILLED or find_spec("torch") is None:
        return 0
    return min(count, MOST_PASSES * len(job.learning))


def measured_noise(model: Model, cut: Cut) -> float:
    """What one cut adds to the outputs of held-out samples, as a share of their variance."""
    graph, probe = simulated(survey(model).graph, cut), model.steering
    key = digest(graph), [*map(fingerprint, probe.feeds)]
    noise = _kept(key, lambda: {"noise": np.array(probe.noise(graph))})["noise"]
    return float(np.nan_to_num(noise, nan=1))


@stage
def pruned(
    model: Model, cuts: tuple[Cut, ...], period: int | None, block: int, distilled: int
) -> Checked:
    """Makes the cuts, refits what they leave, shrinks it, and distils it on so many samples."""
    job, surveyed = model.job, survey(model)
    student, samples = cut_down(surveyed.graph, cuts), _samples(model, "Reading the samples")
    key = digest(surveyed.graph), digest(student.graph), [*map(fingerprint, samples)]
    fitted = _kept(key, lambda: refit(student, surveyed.rows, samples, job.progress.track))
    graph = with_weights(student.graph, fitted)
    graph = shrunk(graph, period, block) if period else graph
    how = [f"refitted on {len(samples)} samples"] if fitted else []
    if distilled:
        from camshaft.compress.distil import distil

        trained = _kept(
            (key, digest(graph), distilled, job.learning.digest(), job.held_out.digest()),
            lambda: distil(surveyed.graph, graph, *job.lessons, distilled, job.progress.track),
        )
        graph = with_weights(graph, trained)
        how.append(f"distilled on {distilled}" if trained else "distilling gained nothing")
    graph = simplify(with_own_ids(graph, surveyed.graph))
    left = f"leaves {graph.macs / max(surveyed.graph.macs, 1):.0%} of the MACs"
    detail = "; ".join([in_words(cuts, period), left, *how])
    return rotate(model).then(model.probe.step(PRUNE, detail, graph), graph)


def in_words(cuts: tuple[Cut, ...], period: int | None) -> str:
    counts: Counter[str] = Counter()
    for cut in cuts:
        counts[cut.kind] += cut.count
    words = [f"{kind}: {count}" for kind, count in sorted(counts.items())]
    return ", ".join([*words, f"rows: 1 in {period}"] if period else words)


def _kept(key: object, fit: Callable[[], dict[str, Array]]) -> dict[str, Array]:
    """Arrays from the cache, so that a run that was stopped goes on from them."""
    if (content := cache.read((cache.code_hash(), key), NAMESPACE)) is None:
        np.savez(file := io.BytesIO(), allow_pickle=False, **fit())
        cache.write((cache.code_hash(), key), content := file.getvalue(), NAMESPACE)
    with np.load(io.BytesIO(content)) as arrays:
        return dict(arrays)


def _samples(model: Model, label: str) -> Inputs:
    job = model.job
    return Inputs(job.learning.spread(model.effort.rounding_samples), label, job.progress)
