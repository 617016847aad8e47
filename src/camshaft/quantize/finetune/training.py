"""Distilling the float graph into the quantized one, and keeping the best that is seen."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from camshaft import cache
from camshaft.ir import Array, Graph, ops
from camshaft.quantize.finetune import distance
from camshaft.quantize.finetune.checkpoint import Checkpoint, fingerprint
from camshaft.quantize.finetune.network import has_bfloat16
from camshaft.quantize.finetune.optimizer import Optimizer, RangeOptimizer
from camshaft.quantize.finetune.review import Review
from camshaft.quantize.finetune.student import Student
from camshaft.quantize.finetune.views import Feeds, ImageInput, Track, batches, untracked, view

SAMPLES_PER_STEP = 8
# Of each kind of tensor together, against 1 for the outputs. A map that is pooled holds an output
# for each of its pixels, so it is counted once more than the other layers' inputs.
POOLED_WEIGHT, INNER_WEIGHT = 1.0, 1.0
ROUGH_NOISE = 1.05  # bfloat16 is used where the noise grows by no more than this with it
WARM_UP_STEPS = 10
REVIEWS = 10
SAVE_INTERVAL_S = 60.0


@dataclass(frozen=True)
class Tuned:
    """The noise is on the held-out samples, as a share of the outputs' variance."""

    graph: Graph  # the one that was given, if no step bettered it
    best_step: int
    noise_before: float
    noise: float
    resumed_at: int
    device: str


def fine_tune(
    teacher: Graph,
    student: Graph,
    samples: Feeds,
    held_out: Feeds,
    steps: int,
    checkpoint_path: Path,
    image: ImageInput | None = None,
    track: Track = untracked,
) -> Tuned:
    """Distils `teacher` into `student`, its quantized form. The caller removes the checkpoint."""
    settings = steps, image, cache.code_hash()
    key = fingerprint((teacher, student), (samples, held_out), settings)
    checkpoint, run = Checkpoint(checkpoint_path, key), _Run(teacher, student, held_out)
    if state := checkpoint.load():
        run.restore(state)
    first, saved_at_s = run.step, time.monotonic()
    label = f"Fine-tuning, resumed at step {first}" if first else "Fine-tuning"
    try:
        for step in track(range(first, steps), label, steps - first):
            if step and step % -(-steps // REVIEWS) == 0:
                run.review()
            numbers = range(step * SAMPLES_PER_STEP, (step + 1) * SAMPLES_PER_STEP)
            run.gather([view(samples, image, number) for number in numbers])
            run.update(min((step + 1) / WARM_UP_STEPS, 1) * (1 - step / steps))
            if time.monotonic() - saved_at_s > SAVE_INTERVAL_S:
                checkpoint.save(run.state())
                saved_at_s = time.monotonic()
        run.review()
    except (KeyboardInterrupt, SystemExit):
        if not run.updating:  # half an update cannot be resumed, so the last checkpoint stands
            checkpoint.save(run.state())
        raise
    best_step, noise, parameters = run.best
    if best_step:
        run.student.load_state_dict(parameters)
        student = run.student.written()
    device = "CPU" if run.judged.device.type == "cpu" else "GPU"
    return Tuned(student, best_step, run.noise_before, noise, first, device)


class _Run:
    def __init__(self, teacher: Graph, student: Graph, held_out: Feeds) -> None:
        review = self.judged = Review(teacher, student, held_out)
        self.student = Student(student, teacher)
        self.optimizers: list[Optimizer | RangeOptimizer] = [*map(Optimizer, self.student.layers)]
        self.optimizers.append(RangeOptimizer(self.student))
        self.everything = torch.nn.ModuleList(self.optimizers).to(review.device)
        self.wanted = {pair.teacher for pair in review.variances}
        self.found = {pair.student for pair in review.variances}
        pooled = distance.inner_pairs(teacher, student, (ops.Reduce,))
        terms = (review.outputs, 1.0), (pooled, POOLED_WEIGHT), (review.inner, INNER_WEIGHT)
        self.terms = [({x: review.variances[x] for x in pairs}, each) for pairs, each in terms]
        self.step, self.updating, self.noise_before = 0, False, self._held_out_noise()
        self.best: tuple[int, float, dict[str, Any]] = (0, self.noise_before, {})
        self.rough = has_bfloat16(review.device) and (
            self._held_out_noise(rough=True) <= ROUGH_NOISE * self.noise_before
        )

    def gather(self, samples: Sequence[Mapping[str, Array]]) -> None:
        """The gradients, of errors that are not squared: a few samples would drown the rest."""
        for feeds in batches(samples, self.judged.batch):
            wanted = self.judged.teacher.run(feeds, self.wanted, rough=self.rough)
            constants, stretches = self.student.constants(), self.student.stretches()
            found = self.judged.student.run(feeds, self.found, constants, self.rough, stretches)
            loss = sum(
                weight / len(pairs) * error.sum()
                for pairs, weight in self.terms
                for error in distance.errors(pairs, wanted, found)
            )
            if isinstance(loss, torch.Tensor) and loss.requires_grad:
                torch.autograd.backward(loss)

    def update(self, share: float) -> None:
        self.updating = True
        for optimizer in self.optimizers:
            optimizer.update(self.step, share)
        self.step += 1
        self.updating = False

    def review(self) -> None:
        if (noise := self._held_out_noise()) < self.best[1]:
            state = self.student.state_dict()
            self.best = self.step, noise, {name: x.cpu().clone() for name, x in state.items()}

    def state(self) -> dict[str, Any]:
        return {"step": self.step, "best": self.best, "tensors": self.everything.state_dict()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.step, self.best = state["step"], state["best"]
        self.everything.load_state_dict(state["tensors"])

    def _held_out_noise(self, rough: bool = False) -> float:
        return self.judged.noise(self.student.constants(), rough, self.student.stretches())
