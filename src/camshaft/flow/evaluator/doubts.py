"""Evidence that could not show a loss. Each doubt gives its cause and its remedy."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from camshaft.backends import Tensors
from camshaft.flow.job import Job, fingerprint
from camshaft.ir import Array

SHARED = 0.05  # of the scored samples, which may also be calibration samples
NEAR_CHANCE = 0.05  # of the way from chance to a perfect score
SPREADS = 1.28  # standard errors, for a one-sided 90% bound
RANGED_SAMPLES = 8
BLANK_VALUES = 16  # fewer may all be equal by chance


@dataclass(frozen=True)
class Doubt:
    text: str
    blind: bool  # whether a loss that is measured means nothing either


class Witness:
    """Runs the source model on the scored samples, and notes what went in and came out."""

    def __init__(self, job: Job) -> None:
        self._job, self.calls, self._blanks = job, 0, 0
        self._inputs: set[bytes] = set()
        self._outputs: set[bytes] = set()
        self._not_numbers: list[str] = []

    def run(self, feeds: Tensors) -> Tensors:
        outputs = self._job.reference(feeds)
        self.calls += 1
        if all(map(_is_blank, feeds.values())):
            self._blanks += 1
        else:
            self._inputs.add(fingerprint(feeds, self._job.recipe.state))
        if len(self._outputs) < 2:
            self._outputs.add(fingerprint(outputs))
        self._not_numbers += [name for name, x in outputs.items() if _is_no_number(x)][:1]
        return outputs

    def of_numbers(self) -> Doubt | None:
        if not self._not_numbers:
            return None
        return Doubt(
            f"The source model gives NaN, or nothing finite, in '{self._not_numbers[0]}' on "
            f"{len(self._not_numbers)} of {self.calls} samples. Check the samples and their "
            "preprocessing.",
            blind=True,
        )

    def of_samples(self, least: int, *, fitted: bool) -> Doubt | None:
        """`fitted` says whether the build is fitted to the calibration samples."""
        job, distinct = self._job, len(self._inputs)
        own = bool(job.validation or job.evaluate)
        if not own and not job.calibrated:
            return Doubt(
                "The build was scored on random inputs, which say nothing of real ones. Give "
                "samples with --calibration or --validation.",
                blind=True,
            )
        if self.calls > 1 and distinct < min(least, self.calls / 2 + 1):
            return Doubt(
                f"The {self.calls} scored samples are constant: {self._blanks} are blank, and "
                f"{distinct} are distinct. Give varied samples, as the model will meet them.",
                blind=True,
            )
        if distinct > 1 and len(self._outputs) == 1:
            return Doubt(
                "The source model's outputs are constant: they are the same for every sample. "
                "Check the samples' preprocessing and range.",
                blind=True,
            )
        unseen = self._inputs - job.fingerprints(held_out=own) if fitted else self._inputs
        if own and len(unseen) < (1 - SHARED) * distinct:
            return Doubt(
                f"{distinct - len(unseen)} of the {distinct} validation samples are also "
                f"calibration {'or training ' if job.training else ''}samples, to which the build "
                "was fitted. Keep the two sets apart.",
                blind=False,
            )
        if len(unseen) < least:
            remedy = f"at least {least}" if own else f"at least {2 * least} calibration samples"
            return Doubt(
                f"There are too few samples to show a loss: {len(unseen)} that the build was not "
                f"fitted to. Give {remedy}; a hundred or more is better.",
                blind=False,
            )
        return None


def of_state(job: Job) -> Doubt | None:
    """A TFLite file does not say whether its caller resets a fused recurrent layer."""
    if job.recipe.whole_sequences or not job.source.has_state:
        return None
    return Doubt(
        "In LiteRT the model's recurrent layers keep their state from one call to the next, but "
        "the build starts every call from zero. If each call is a whole sequence, add "
        "--whole-sequences. To stream, export the state as an input and an output.",
        blind=False,
    )


def of_camera(job: Job) -> Doubt | None:
    """Samples that are tensors skip [preprocess], and so may be unlike what a camera will give."""
    given = (job.validation, job.calibration if job.calibrated else None)
    tensors = [x for x in given if x and not x[0].placement] if job.camera else []
    for samples, fed in product(tensors, job.camera.inputs if job.camera else ()):
        found = [sample.feeds[fed.name] for sample in samples.spread(RANGED_SAMPLES)]
        low, high = float(min(map(np.min, found))), float(max(map(np.max, found)))
        ends = samples.preprocess.ends(np.dtype(fed.dtype))
        span = np.ptp(ends)
        if low < ends.min() - span / 4 or high > ends.max() + span / 4 or high - low < span / 8:
            return Doubt(
                f"The samples of '{fed.name}' are tensors from {low:.3g} to {high:.3g}, but "
                f"[preprocess] makes values from {ends.min():.3g} to {ends.max():.3g} of the "
                "camera's frames. Correct [preprocess], or give images or frames as samples.",
                blind=False,
            )
    return None


def of_reference(job: Job, points: float, chance: float | None, spread: float) -> Doubt | None:
    """Whether the source scores too little. `spread` is the standard error of points - chance."""
    budget = job.recipe.max_drop
    remedy = "Check the preprocessing (range, mean and channel order) and the labels."
    if 0 <= points <= budget:
        share = points <= 1 and (job.evaluate or ":" in (job.recipe.metric.name or ""))
        scale = " A score must be in points, from 0 to 100, not from 0 to 1." if share else ""
        return Doubt(
            f"The source model scores {points:.3g}, which is no more than the budget of "
            f"{budget:g} points, so no build could miss it.{scale} {remedy}",
            blind=True,
        )
    if chance is None:
        return None
    room = 100 - chance if 0 <= chance <= 100 else 0
    if points - chance - SPREADS * spread > max(NEAR_CHANCE * room, min(budget, 1)):
        return None
    return Doubt(
        f"The source model scores {points:.2f}, which is near chance: guesses that ignore the "
        f"input score {chance:.2f}. {remedy}",
        blind=True,
    )


def of_predictions(job: Job, points: float, chance: float | None) -> Doubt | None:
    """Whether the source model's own predictions, as labels, could show a loss."""
    remedy = "Check the preprocessing and [postprocess], and give varied samples of what it is for."
    if not points:
        return Doubt(f"The source model finds nothing in the samples. {remedy}", blind=True)
    if chance is None or points - chance > min(job.recipe.max_drop, 1):
        return None
    return Doubt(
        f"The source model predicts much the same for every sample: guesses that ignore the input "
        f"score {chance:.2f}. {remedy}",
        blind=False,
    )


def _is_blank(x: Array) -> bool:
    """Whether it holds one value, or one colour."""
    channels = [axis for axis, size in enumerate(x.shape) if size <= 4]
    rows = [np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1) for axis in channels]
    return any(
        row.shape[1] >= BLANK_VALUES and (row == row[:, :1]).all()
        for row in rows or [x.reshape(1, -1)]
    )


def _is_no_number(x: Array) -> bool:
    return bool(x.dtype.kind == "f" and x.size and (np.isnan(x).any() or np.isinf(x).all()))
