"""Scoring a build against the source model: by the user's function, a metric, or agreement."""

from collections.abc import Sequence

from camshaft.backends import Backend
from camshaft.execute.deviation import Part
from camshaft.flow.job import Job
from camshaft.flow.judge.agreement import ByAgreement
from camshaft.flow.judge.base import Evaluation, Judge
from camshaft.flow.judge.doubts import Doubt
from camshaft.flow.judge.function import ByFunction
from camshaft.flow.judge.labels import ByLabels
from camshaft.ir import Graph

__all__ = ["ByAgreement", "Doubt", "Evaluation", "Judge", "judge_for"]


def judge_for(job: Job, backend: Backend, graph: Graph, parts: Sequence[Part]) -> Judge:
    """`graph` is the one that will be quantized."""
    kind = ByFunction if job.evaluate else ByLabels if job.metric else ByAgreement
    return kind(job, backend, graph, parts)
