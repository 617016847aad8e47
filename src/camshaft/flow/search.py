"""The fastest plan that meets the accuracy budget.

Predicted noise orders the plans and says which to try; the validation set only confirms a few.
"""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from camshaft.flow import plans
from camshaft.flow.judge import Verdict
from camshaft.flow.ledger import runner
from camshaft.flow.prepare import legal
from camshaft.flow.techniques import Techniques
from camshaft.ir import Graph
from camshaft.quantize import precision
from camshaft.quantize.precision import Rung
from camshaft.quantize.quantizer import Plan, Quantizer
from camshaft.report.tables import precision_in_words

# Of the budget, what narrower weights may use: the fastest of several candidates that just passes
# on a small set has often been lucky.
NARROWING_SHARE = 0.6
AIM = 0.7  # of the budget, for the first guess
WORTHWHILE = 0.97  # of the latency, by the compiler


@dataclass(frozen=True)
class Finalist:
    plan: Plan
    graph: Graph
    verdict: Verdict


def search(
    techniques: Techniques, quantizer: Quantizer, plan: Plan, graph: Graph
) -> tuple[Plan, Graph]:
    budget = techniques.job.recipe.max_drop
    best = start = Finalist(plan, graph, techniques.judge.verdict(runner(graph)[0]))
    if start.verdict.drop > budget and 16 in quantizer.rules.activation_bits:
        best = _widen(techniques, quantizer, start, budget)
    elif start.verdict.drop <= budget * NARROWING_SHARE:
        best = _narrow(techniques, quantizer, start, budget * NARROWING_SHARE)
    if best is not start:
        detail = precision_in_words(plans.describe(best.plan, quantizer, "auto"))
        step = techniques.ledger.measure("mix precisions", detail, best.graph)
        techniques.ledger.enter(step, score=best.verdict.score)
    return best.plan, best.graph


def _widen(
    techniques: Techniques, quantizer: Quantizer, start: Finalist, budget: float
) -> Finalist:
    backend, pins = techniques.backend, plans.pinned(techniques.job.recipe, quantizer)
    allowed = plans.accepted(Plan(quantizer.node_set), quantizer, backend).wide - pins.keys()
    ladder = [Rung(start.plan, precision.noise_of(quantizer, start.plan))]
    ladder += precision.widenings(quantizer, start.plan, allowed, backend.target.engine)
    return _bisect(techniques, quantizer, ladder, {0: start}, budget)


def _narrow(
    techniques: Techniques, quantizer: Quantizer, start: Finalist, budget: float
) -> Finalist:
    backend, pins = techniques.backend, plans.pinned(techniques.job.recipe, quantizer)
    free = [layer for layer in quantizer.layers if layer not in pins]
    allowed = {(layer, 8) for layer in free}
    for bits in quantizer.rules.weight_bits:
        plan = plans.accepted(Plan(weight_bits=dict.fromkeys(free, bits)), quantizer, backend)
        allowed |= plan.weight_bits.items()
    ladder = [Rung(start.plan, precision.noise_of(quantizer, start.plan))]
    ladder += precision.narrowings(quantizer, start.plan, allowed, backend.target.engine)
    if len(ladder) == 1:
        return start
    goal_ms = WORTHWHILE * _latency_ms(techniques, start.graph)
    # Before any slow fitting, the compiler says whether even the narrowest would be faster.
    narrowest = ladder[-1].plan
    if (
        not narrowest.sparse
        and _latency_ms(techniques, quantizer.convert(narrowest).graph) >= goal_ms
    ):
        return start
    best = _bisect(techniques, quantizer, ladder[::-1], {len(ladder) - 1: start}, budget)
    return best if best is not start and _latency_ms(techniques, best.graph) < goal_ms else start


def _bisect(
    techniques: Techniques,
    quantizer: Quantizer,
    ladder: list[Rung],
    tried: dict[int, Finalist],
    budget: float,
) -> Finalist:
    """The first rung that meets the budget, as near as the effort allows; else the best tried."""
    noises = np.array([rung.noise for rung in ladder])
    for left in range(techniques.effort.finalists, 0, -1):
        passed = min((i for i in tried if tried[i].verdict.drop <= budget), default=len(ladder))
        failed = max((i for i in tried if i < passed), default=-1)
        if passed - failed < 2:
            break
        if passed == len(ladder):
            aim = noises[failed] * AIM * budget / tried[failed].verdict.drop if left > 1 else 0
        elif failed < 0:
            aim = noises[passed] * max(
                budget / max(tried[passed].verdict.drop, budget / 8, 1e-9), 1.5
            )
        else:
            aim = (noises[failed] * noises[passed]) ** 0.5
        index = int(np.clip(np.sum(noises > aim), failed + 1, passed - 1))
        graph = techniques.fit(quantizer, ladder[index].plan)
        tried[index] = Finalist(
            ladder[index].plan, graph, techniques.judge.verdict(runner(graph)[0])
        )
    passing = [i for i in tried if tried[i].verdict.drop <= budget]
    return tried[min(passing) if passing else min(tried, key=lambda i: tried[i].verdict.drop)]


def _latency_ms(techniques: Techniques, graph: Graph) -> float:
    backend, job = techniques.backend, techniques.job
    with (
        TemporaryDirectory(prefix="camshaft-") as folder,
        job.progress.doing("Compiling a candidate"),
    ):
        return backend.compile(legal(graph, backend), Path(folder), job.recipe.sram).latency.ms
