"""What a bundle keeps of its samples: the worst of them as images, and its resampled scores."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from camshaft.backends import Tensors
from camshaft.data import Sample, draws
from camshaft.data.views import output_views
from camshaft.errors import InputError
from camshaft.execute.deviation import deviations
from camshaft.execute.runner import Run
from camshaft.flow.evaluator import Evaluation, Evaluator
from camshaft.flow.job import Job
from camshaft.results.evidence import Scored, WorstSample

LOOKED_AT = 2  # for each that is shown: many samples tie on their scores, and the error decides


def scored(job: Job, evaluator: Evaluator, evaluation: Evaluation, run: Run) -> Scored:
    samples, metric, resampled = evaluator.scored_on, evaluator.metric, np.empty(0)
    pairing = hashlib.sha256(samples.digest().encode())
    if len(evaluation.records):
        counts = draws(samples.blocks)
        pairing.update(counts.tobytes())
        resampled = evaluator.resampled(evaluation, counts) - evaluation.score

    scores: list[tuple[float, float]] = []
    losses, count = np.zeros(len(samples)), LOOKED_AT * job.recipe.worst_samples
    chosen_by = f"The furthest from the source model, of {min(count, len(samples))} looked at."
    if metric:
        with suppress(InputError):  # a user's `reduce` may have no value for one sample
            pairs = zip(evaluator.reference.records, evaluation.records, strict=True)
            scores = [(metric.score([a]), metric.score([b])) for a, b in pairs]
            losses = np.subtract(*np.transpose(scores))
            chosen_by = f"Those of the {len(samples)} samples whose scores fall most."
    elif len(evaluation.records):
        losses = np.max(evaluation.records, axis=1)
        chosen_by = f"Those of the {len(samples)} samples that are furthest from the source model."

    found = []
    positions = sorted(np.argsort(-losses, kind="stable")[:count].tolist())
    for position, sample, wanted, ours in _both(job, evaluator, run, positions):
        part = min(deviations(evaluator.parts, [(wanted, ours)]), key=lambda part: part.snr_db)
        image = samples.image(sample)
        views = metric and metric.views(sample, image, wanted, ours)
        worst = WorstSample(
            name=sample.name.encode(errors="replace").decode(),  # a file's name need not be UTF-8
            scores=scores[position] if scores else None,
            snr_db=part.snr_db,
            views=views or output_views(image, part, wanted, ours),
        )
        found.append((-losses[position], part.snr_db, position, worst))
    return Scored(
        pairing=pairing.hexdigest(),
        resampled=tuple(resampled.round(6).tolist()),
        worst=tuple(worst for *_, worst in sorted(found)[: job.recipe.worst_samples]),
        chosen_by=chosen_by,
    )


def _both(
    job: Job, evaluator: Evaluator, run: Run, positions: list[int]
) -> Iterator[tuple[int, Sample, Tensors, Tensors]]:
    """With the source model's outputs and the build's. State needs all the samples before."""
    needed = range(max(positions, default=-1) + 1) if job.recipe.state else positions
    samples = replace(evaluator.scored_on, entries=[evaluator.scored_on.entries[x] for x in needed])
    pairs = job.pairs(run, samples, "Drawing the worst samples")
    for position, (sample, wanted, ours) in zip(needed, pairs, strict=True):
        if position in positions:
            yield position, sample, wanted, ours
