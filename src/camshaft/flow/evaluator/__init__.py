"""Scoring a build against the source model: by the user's function, a metric, or agreement."""

from camshaft.flow.evaluator.agreement import ByAgreement
from camshaft.flow.evaluator.base import Evaluation, Evaluator
from camshaft.flow.evaluator.doubts import Doubt
from camshaft.flow.evaluator.function import ByFunction
from camshaft.flow.evaluator.labels import ByLabels
from camshaft.flow.evaluator.predictions import ByPredictions
from camshaft.flow.model import Model, stage
from camshaft.ir import Graph

__all__ = ["ByAgreement", "Doubt", "Evaluation", "Evaluator", "evaluator_for"]


def evaluator_for(model: Model, graph: Graph, requantized: bool) -> Evaluator:
    """`graph` is the one that will be quantized, and `requantized` whether the target changes a
    quantized model's numbers.
    """
    return _scored_source(model, graph, requantized and graph.quantized)


@stage
def _scored_source(model: Model, graph: Graph, requantized: bool) -> Evaluator:
    job = model.job
    kind: type[Evaluator] = ByFunction if job.evaluate else ByAgreement
    if job.metric and not job.evaluate:
        kind = ByLabels if job.metric.labelled else ByPredictions
    evaluator = kind(job, graph, model.parts, requantized)
    _ = evaluator.doubts  # now, so that a fault in the labels or a hook shows at once
    return evaluator
