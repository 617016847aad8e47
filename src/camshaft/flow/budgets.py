"""Holding a build against its budgets."""

from collections.abc import Sequence
from math import ceil

from camshaft.flow.evaluator import Doubt, Evaluation
from camshaft.results import Budget, BudgetName, Build, Estimate, Latency
from camshaft.results.subscore import Subscore


def budgets(
    limits: dict[BudgetName, float], build: Build, evaluation: Evaluation, doubts: Sequence[Doubt]
) -> tuple[Budget, ...]:
    found = [_accuracy(limits["max_drop"], evaluation.drop, evaluation.expected, doubts)]
    if "max_latency" in limits:
        found.append(_latency(limits["max_latency"], build.latency))
    if "sram" in limits:
        used, limit = build.memory.sram_bytes, limits["sram"]
        found.append(Budget(name="sram", limit=limit, value=used, met=used <= limit))
    by_key: dict[str | None, list[Budget]] = {}
    for each in evaluation.slices:
        if each.max_drop is not None:
            by_key.setdefault(each.key, []).append(_slice(each.max_drop, each, doubts))
    return (*found, *(max(each, key=_severity) for each in by_key.values()))


def _accuracy(
    limit: float, drop: float, expected: Estimate, doubts: Sequence[Doubt], of: str = ""
) -> Budget:
    bound = max(drop, expected.high)
    causes = [doubt.text for doubt in doubts]
    shown = expected.low > limit or (not doubts and min(drop, expected.drop) > limit)
    if shown and not any(doubt.blind for doubt in doubts):
        causes = []
    elif not doubts and bound > limit:
        cause = f"on fresh samples it could be as much as {expected.high:.2f} points"
        if expected.high <= limit:
            cause = f"only {expected.drop:z.2f} points are expected, but these samples lose more"
        causes = [
            f"The samples are too few to tell whether the drop{of} is within the budget: {cause}. "
            "Give more validation samples, or let the build be more precise."
        ]
    met = not doubts and bound <= limit
    return Budget(name="max_drop", limit=limit, value=drop, met=met, doubts=tuple(causes))


def _slice(limit: float, found: Subscore, doubts: Sequence[Doubt]) -> Budget:
    if not found.ample:
        text = f"'{found.name}' is in too few samples to show a loss: {found.samples}. Give more."
        doubts = (*doubts, Doubt(text, blind=False))
    elif found.resolution > limit >= found.drop and limit:
        needed = ceil(found.cases * found.resolution / limit)
        text = f"'{found.name}' has {found.cases} cases, and its budget takes at least {needed}."
        doubts = (*doubts, Doubt(f"{text} Give more, or raise its max_drop.", blind=False))
    low, high = found.interval
    expected = Estimate(drop=found.drop, low=low, high=high, method="")
    budget = _accuracy(limit, found.drop, expected, doubts, f" of '{found.name}'")
    return budget.model_copy(update={"name": "slice", "slice": found.name})


def _severity(budget: Budget) -> tuple[int, float]:
    return ("met", "unproven", "missed").index(budget.verdict), budget.value


def _latency(limit: float, latency: Latency) -> Budget:
    fits, causes = latency.frame_ms <= limit, []
    if fits and latency.uncosted:
        causes = [
            f"The time of {latency.uncosted} of the build's kernels is unknown, and could be any. "
            "Measure the build on the board, or replace those layers in the model."
        ]
    met = fits and not causes
    return Budget(
        name="max_latency", limit=limit, value=latency.frame_ms, met=met, doubts=tuple(causes)
    )
