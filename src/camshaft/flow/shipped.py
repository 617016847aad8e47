"""Evaluating the file that ships: itself where that is affordable, or else by its noise."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from camshaft.backends import Tensors
from camshaft.bundle.simulator import Simulator
from camshaft.execute.runner import Run
from camshaft.flow.artifact import check_artifact
from camshaft.flow.context import Context
from camshaft.flow.evaluator import ByAgreement, Doubt, Evaluation, Evaluator
from camshaft.flow.evaluator.breakdown import worsened
from camshaft.flow.excess import Excess, snr_db
from camshaft.flow.front import Overhead
from camshaft.flow.ledger import HELD_BYTES
from camshaft.flow.replay import NotRecordedError, Recorder
from camshaft.formats.onnx.plugins import Tail
from camshaft.formats.onnx.runtime import title
from camshaft.passes.sentinels import HUGE
from camshaft.results import Build, Step

MOST_RATIO = 10  # of noises, by which a task's loss can still be scaled
NOTED_POINTS = 0.05


@dataclass(frozen=True)
class Shipped:
    """`measured` is what `executor` scored. `evaluation` adds the artifact's further loss."""

    run: Run  # for the evaluator's samples
    executor: str
    measured: Evaluation
    evaluation: Evaluation
    exact: bool
    sound: bool
    doubts: tuple[Doubt, ...]
    notes: Sequence[str]
    steps: tuple[Step, Step]  # the ledger's last two
    overhead: Overhead = field(default_factory=dict)  # of the budgets that its bundle missed

    def interval(self, evaluator: Evaluator) -> tuple[float, float] | None:
        added, ends = self.evaluation.drop - self.measured.drop, evaluator.interval(self.measured)
        return ends and (ends[0] + added, ends[1] + added)


def evaluate_shipped(
    context: Context, folder: Path, build: Build, simulator: Simulator, searched: Evaluation | None
) -> Shipped:
    """Scores the stored file and the artifact. `searched` is what the search found of them."""
    job, backend, evaluator = context.job, context.backend, context.evaluator
    probe, count = context.model.probe, _affordable(context, build)
    recorder = Recorder(simulator.run, 0 if backend.exact or job.recipe.state else count)
    measured = evaluator.confirm(recorder, "Scoring the build", searched)
    checked = partial(check_artifact, job, backend, folder, build, simulator)
    by_agreement = isinstance(evaluator, ByAgreement)
    with job.progress.doing("Running the artifact"):
        check = checked(probe, count, recorder.feeds)
        stored = check.stored.model_copy(update={"score": measured.score})
        more = context.model.effort.confirming_samples
        if count < more and check.sound and any(x.noise for x in check.excesses):
            confirming = probe if by_agreement else probe.with_grain(job)
            check = checked(confirming, more, recorder.feeds)

    executor, exact, itself = simulator.name, check.equal and backend.exact, False
    noisier = [part for part in check.excesses if part.noise]
    # A quantized model is no more right than an artifact that only rounds otherwise.
    comparable = not job.source.graph.quantized or (noisier and not by_agreement)
    if recorder.feeds and comparable:
        with suppress(NotRecordedError):
            measured = evaluator.evaluate(check.run, "Scoring the artifact", outputs=True)
            executor, itself, noisier = backend.executor, True, []
    score = measured.score if exact or itself else None
    steps = stored, check.compiled.model_copy(update={"score": score})

    evaluation, doubts = _with_excess(evaluator, measured, noisier)
    notes = [_noisier(part) + ". Do not deploy it." for part in check.excesses if part.wrong]
    if check.sound and (added := evaluation.drop - measured.drop) > NOTED_POINTS:
        worst = max(noisier, key=lambda part: part.ratio)
        notes.append(
            f"{_noisier(worst)}. The drop includes {added:.2f} points for that, by our estimate."
        )
    doubts += _unrun(job.tail) if job.tail else ()
    if not check.equal and not itself:
        doubts += _drowned(check.excesses)
    if by_agreement:
        doubts += _made_finite(probe.wanted[: len(check.real)], check.real)
    run = check.run if itself and not job.evaluate else simulator.run
    return Shipped(run, executor, measured, evaluation, exact, check.sound, doubts, notes, steps)


def _affordable(context: Context, build: Build) -> int:
    """How many samples the artifact may run on."""
    if build.latency.source == "measured":
        return len(context.model.probe.feeds)
    graph, count = context.job.source.graph, context.model.effort.artifact_samples
    sample_bytes = sum(node.nbytes for node in (*graph.inputs, *graph.outputs.values()))
    return max(count, min(count * context.backend.artifact_speed, HELD_BYTES // sample_bytes))


def _with_excess(
    evaluator: Evaluator, simulated: Evaluation, noisier: Sequence[Excess]
) -> tuple[Evaluation, tuple[Doubt, ...]]:
    """Agreement loses the noise itself. A task's loss grows in step with it."""
    if not noisier:
        return simulated, ()
    expected, worst = simulated.expected, max(noisier, key=lambda part: part.ratio)
    doubts: tuple[Doubt, ...] = ()
    if isinstance(evaluator, ByAgreement):
        drops = {part.label: 100 - part.agreement for part in simulated.outputs}
        drop = max(drops[part.artifact.label] + 100 * part.noise for part in noisier)
        least = added = most = max(min(drop, 100) - simulated.drop, 0)
    else:
        least, added, most = (
            min(max(x, 0) * (worst.ratio - 1), abs(simulated.score))
            for x in (expected.low, expected.drop, expected.high)
        )
        simulated = replace(
            simulated,
            classes=tuple(worsened(x, worst.ratio) for x in simulated.classes),
            slices=tuple(worsened(x, worst.ratio) for x in simulated.slices),
        )
        if worst.ratio > MOST_RATIO:
            remedy = "Score it on the board, or build at another precision."
            text = f"{_noisier(worst)}, so the simulator cannot tell what it loses. {remedy}"
            doubts = (Doubt(text, blind=False),)
    if not most:
        return simulated, doubts
    update = {
        "drop": expected.drop + added,
        "low": expected.low + least,
        "high": expected.high + most,
        "method": f"{expected.method}, and the artifact's further noise",
    }
    raised = replace(simulated, score=simulated.score - added, drop=simulated.drop + added)
    return replace(raised, expected=expected.model_copy(update=update)), doubts


def _drowned(excesses: Sequence[Excess]) -> tuple[Doubt, ...]:
    """Twice such noise is all of the signal, so an artifact of constants would pass."""
    worst = max(excesses, key=lambda part: part.own)
    text = (
        f"The model's own rounding leaves '{worst.artifact.label}' only {snr_db(worst.own):.1f} dB "
        "from its float form, which would hide any fault of the artifact. Give the float model, "
        "or samples like those that it was quantized on."
    )
    return (Doubt(text, blind=False),) if 2 * worst.own >= 1 else ()


def _unrun(tail: Tail) -> tuple[Doubt, ...]:
    text = (
        f"{title(tail.plugin)} passes through as a plugin, with all that follows it. Nothing here "
        f"can run that, so the score and `run` end before it, at {', '.join(tail.cut)}. To check "
        "the whole model, give its ONNX Runtime library with --custom-ops."
    )
    return (Doubt(text, blind=False),)


def _made_finite(wanted: Sequence[Tensors], real: Sequence[Tensors]) -> tuple[Doubt, ...]:
    """Agreement leaves infinities out, as they have no variance, and so cannot see them go."""
    return tuple(
        Doubt(
            f"The source model gives infinite values in '{name}', where the artifact gives "
            "ordinary numbers. Bound them in the model, or score the build on labels.",
            blind=False,
        )
        for name in wanted[0]
        if any(np.isinf(outputs[name]).any() for outputs in wanted)
        and not any((np.abs(outputs[name]) >= HUGE).any() for outputs in real)
    )


def _noisier(part: Excess) -> str:
    return (
        f"The artifact's '{part.artifact.label}' is {part.artifact.snr_db:.1f} dB from the source "
        f"model's, where the simulator's is {snr_db(part.simulated):.1f} dB"
    )
