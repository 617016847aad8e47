"""Mixed precision: the few plans that are worth fitting and scoring.

Predicted noise orders the plans and says which to try; the bound on each one's drop, and not
the luck of the validation set, says whether it will do.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from camshaft.flow import plans, quantized
from camshaft.flow.prepare import legal
from camshaft.flow.quantized import Quantized
from camshaft.flow.techniques import Techniques
from camshaft.ir import Graph
from camshaft.quantize import precision
from camshaft.quantize.precision import PrecisionLevel
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.report.tables import precision_in_words

# Of the budget, by the tries that would be left: with several in hand, a cheap plan is tried first.
AIMS = (0, 0.6, 0.9, 1.2)
WORTHWHILE = 0.98  # of the latency, by the compiler


def finalists(
    techniques: Techniques,
    quantizer: Quantizer,
    plan: PrecisionPlan,
    graph: Graph,
    latency_ms: Callable[[Graph], float],
) -> Iterator[Quantized]:
    """Wider ones where `graph` misses the accuracy budget, and narrower ones where it meets it."""
    backend, recipe = techniques.backend, techniques.job.recipe
    start, drop = (
        PrecisionLevel(plan, precision.noise_of(quantizer, plan)),
        techniques.judge.of(graph).bound,
    )
    if drop > recipe.max_drop:
        levels = [start, *_wider(techniques, quantizer, plan)]
        yield from _bisect(techniques, quantizer, levels, {0: drop})
    elif techniques.judge.doubts:  # a budget that cannot be checked is not spent
        return
    elif narrower := _narrower(techniques, quantizer, plan):
        # Before any slow fitting, the compiler says whether even the narrowest would be faster.
        narrowest = narrower[-1].plan
        goal_ms = WORTHWHILE * latency_ms(legal(graph, backend))
        rough = legal(quantizer.convert(narrowest).graph, backend)
        if narrowest.sparse or latency_ms(rough) < goal_ms:
            levels = [*narrower[::-1], start]
            yield from _bisect(techniques, quantizer, levels, {len(narrower): drop})


def _wider(
    techniques: Techniques, quantizer: Quantizer, plan: PrecisionPlan
) -> list[PrecisionLevel]:
    if 16 not in quantizer.rules.activation_bits:
        return []
    backend, pins = techniques.backend, plans.pinned(techniques.job.recipe, quantizer)
    allowed = (
        plans.accepted(PrecisionPlan(quantizer.node_set), quantizer, backend).wide - pins.keys()
    )
    return list(precision.widenings(quantizer, plan, allowed, backend.target.engine))


def _narrower(
    techniques: Techniques, quantizer: Quantizer, plan: PrecisionPlan
) -> list[PrecisionLevel]:
    backend, pins = techniques.backend, plans.pinned(techniques.job.recipe, quantizer)
    free = [layer for layer in quantizer.layers if layer not in pins]
    allowed = {(layer, 8) for layer in free}
    for bits in quantizer.rules.weight_bits:
        narrow = plans.accepted(
            PrecisionPlan(weight_bits=dict.fromkeys(free, bits)), quantizer, backend
        )
        allowed |= narrow.weight_bits.items()
    return list(precision.narrowings(quantizer, plan, allowed, backend.target.engine))


def _bisect(
    techniques: Techniques,
    quantizer: Quantizer,
    levels: list[PrecisionLevel],
    drops: dict[int, float],
) -> Iterator[Quantized]:
    """Closes in on the first level that meets the budget. Their noise falls."""
    noises, budget = np.array([level.noise for level in levels]), techniques.job.recipe.max_drop
    for left in range(techniques.effort.finalists, 0, -1):
        passed = min((i for i in drops if drops[i] <= budget), default=len(levels))
        failed = max((i for i in drops if i < passed), default=-1)
        if passed - failed < 2:
            break
        if passed == len(levels):
            aim = noises[failed] * AIMS[min(left, len(AIMS)) - 1] * budget / drops[failed]
        elif failed < 0:
            aim = noises[passed] * max(budget / max(drops[passed], budget / 8, 1e-9), 2)
        else:
            aim = (noises[failed] * noises[passed]) ** 0.5
        index = int(np.clip(np.sum(noises > aim), failed + 1, passed - 1))
        lean, plan = techniques.without_idle_rescales(quantizer, levels[index].plan)
        graph = legal(techniques.fit(lean, plan), techniques.backend)
        own = replace(techniques, ledger=techniques.ledger.copy())
        evaluation = techniques.judge.of(graph)
        drops[index] = evaluation.bound
        detail = precision_in_words(plans.describe(plan, lean, "auto"))
        step = own.ledger.measure("mix precisions", detail, own.backend.simulated(graph))
        own.ledger.enter(step, score=evaluation.score)
        yield quantized.of_plan(own, lean, plan, graph)
