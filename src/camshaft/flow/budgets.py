"""Holding a build against its budgets."""

from collections.abc import Sequence

from camshaft.flow.evaluator import Doubt, Evaluation
from camshaft.results import Budget, BudgetName, Build, Latency


def budgets(
    limits: dict[BudgetName, float], build: Build, evaluation: Evaluation, doubts: Sequence[Doubt]
) -> tuple[Budget, ...]:
    found = [_accuracy(limits["max_drop"], evaluation, doubts)]
    if "max_latency" in limits:
        found.append(_latency(limits["max_latency"], build.latency))
    if "sram" in limits:
        used, limit = build.memory.sram_bytes, limits["sram"]
        found.append(Budget(name="sram", limit=limit, value=used, met=used <= limit))
    return tuple(found)


def _accuracy(limit: float, evaluation: Evaluation, doubts: Sequence[Doubt]) -> Budget:
    drop, expected = evaluation.drop, evaluation.expected
    causes = [doubt.text for doubt in doubts]
    shown = expected.low > limit or (not doubts and min(drop, expected.drop) > limit)
    if shown and not any(doubt.blind for doubt in doubts):
        causes = []
    elif not doubts and evaluation.bound > limit:
        cause = f"on fresh samples it could be as much as {expected.high:.2f} points"
        if expected.high <= limit:
            cause = f"only {expected.drop:z.2f} points are expected, but these samples lose more"
        causes = [
            f"The samples are too few to tell whether the drop is within the budget: {cause}. "
            "Give more validation samples, or let the build be more precise."
        ]
    met = not doubts and evaluation.bound <= limit
    return Budget(name="max_drop", limit=limit, value=drop, met=met, doubts=tuple(causes))


def _latency(limit: float, latency: Latency) -> Budget:
    fits, causes = latency.ms <= limit, []
    if fits and latency.uncosted:
        causes = [
            f"The time of {latency.uncosted} of the build's kernels is unknown, and could be any. "
            "Measure the build on the board, or replace those layers in the model."
        ]
    met = fits and not causes
    return Budget(name="max_latency", limit=limit, value=latency.ms, met=met, doubts=tuple(causes))
