"""What every way of scoring offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np

from camshaft.backends import Tensors
from camshaft.data import Metric, drop
from camshaft.execute.deviation import Part, are_indices
from camshaft.execute.runner import Run
from camshaft.flow.evaluator.doubts import Doubt, Witness, of_camera, of_state
from camshaft.flow.job import Job
from camshaft.flow.ledger import MOST_SAMPLES, Probe
from camshaft.ir import Array, Graph, Node, ops
from camshaft.quantize.scales import integer_nodes
from camshaft.quantize.statistics import activations
from camshaft.results import Deviation, Estimate
from camshaft.results.build import Figure
from camshaft.results.subscore import Subscore

GAIN = 8  # for a score whose samples we cannot look into
KEPT = Estimate(drop=0, low=0, high=0, method="the model's own numbers, which are kept")


@dataclass(frozen=True)
class Score:
    points: float
    records: Sequence[Any] = ()  # one for each sample, where there are any


@dataclass(frozen=True)
class Evaluation:
    score: float
    drop: float  # as measured on the scored samples
    expected: Estimate  # on fresh ones
    records: Sequence[Any] = ()
    outputs: tuple[Deviation, ...] = ()
    digest: bytes = b""  # of the outputs that were scored, where that is slow
    classes: tuple[Subscore, ...] = ()
    slices: tuple[Subscore, ...] = ()
    max_drop: float = 0.0  # the budget of the whole set, by which those of the slices are scaled

    @property
    def aim(self) -> float:
        """The upper bound of the drop, or of a slice's if that takes more of its own budget.

        So one figure is within `max_drop` only if every accuracy budget holds. Where a slice has
        too few cases for any build to prove its budget, its measured drop counts.
        """
        found = [self.expected.high]
        for each in self.slices:
            if (limit := each.max_drop) is not None:
                lost = each.interval[1] if each.ample and each.resolution <= limit else each.drop
                scalable = limit and self.max_drop
                found.append(
                    self.max_drop * (lost / limit) if scalable else self.max_drop + lost - limit
                )
        return max(found)

    @property
    def bound(self) -> float:
        """What the search holds against `max_drop`: the upper bounds, and what was measured."""
        return max(self.drop, self.aim)


class Evaluator(ABC):
    def __init__(self, job: Job, graph: Graph, parts: Sequence[Part], requantized: bool) -> None:
        self.job, self.parts = job, parts
        self.scored_on = job.scored
        self._witness = Witness(job)

        self._fits = job.calibrated and (job.recipe.precision != "fp16" or job.recipe.prune)
        if graph.quantized:  # only what it computes in float gets numbers of ours
            floats = integer_nodes(graph, activations(graph))
            self._fits &= not all(_only_arranges(x, graph) for x in floats)
        self.keeps_numbers = graph.quantized and not self._fits and not requantized
        # Past an ArgMax or a TopK, a larger error is no longer more of the same error.
        self.smooth = not any(
            node.element.dtype.kind in "iu" and node.element.width > 16
            for node in graph.operations
            if not node.element.quantized
            if any(x.element.quantized or x.element.dtype.kind == "f" for x in node.inputs)
        )

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def rule(self) -> str:
        """How a build is scored, in words."""

    @property
    @abstractmethod
    def least_samples(self) -> int:
        """Fewer prove nothing, whatever they show."""

    @property
    def samples(self) -> int | None:
        return len(self.scored_on)

    @property
    def _kind_of_samples(self) -> str:
        if self.job.validation:
            return "validation"
        if len(self.scored_on) < len(self.job.calibration):
            return "held-out calibration"
        return "calibration" if self.job.calibrated else "random"

    @property
    def metric(self) -> Metric | None:
        return None

    @abstractmethod
    def score(self, run: Run, label: str) -> Score: ...

    @abstractmethod
    def evaluate(self, run: Run, label: str, *, outputs: bool = False) -> Evaluation:
        """Scores a build and estimates its drop. With `outputs`, also compares each output."""

    def confirm(self, run: Run, label: str, earlier: Evaluation | None) -> Evaluation:
        """Evaluates with each output compared. `earlier` is of a build that may give the same."""
        return self.evaluate(run, label, outputs=True)

    def resampled(self, evaluation: Evaluation, counts: Array) -> Array:
        """A score for each row of `counts`, which says how many times each sample is drawn."""
        return np.full(len(counts), evaluation.score)

    def interval(self, evaluation: Evaluation) -> tuple[float, float] | None:
        """The 95% interval of the measured drop."""
        return None

    def figures(self, evaluation: Evaluation) -> tuple[Figure, ...]:
        if not self.metric:
            return ()
        before, after = (self.metric.figures(x.records) for x in (self.reference, evaluation))
        return tuple(Figure(name=x, reference=before[x], result=after[x]) for x in before)

    @cached_property
    def reference(self) -> Score:
        of_source = copy(self)
        of_source.scored_on = self.scored_on.for_source
        return of_source.score(self._witness.run, "Scoring the source model")

    @cached_property
    def doubts(self) -> tuple[Doubt, ...]:
        """Why these samples and this metric could not show that a build is good."""
        _ = self.reference  # which the witness watches
        found = [self._witness.of_numbers(), of_state(self.job), of_camera(self.job)]
        if not self.keeps_numbers:
            found.append(self._witness.of_samples(self.least_samples, fitted=self._fits))
        if not any(doubt and doubt.blind for doubt in found):
            found.append(self._doubt_reference())
        return tuple(filter(None, found))

    def _doubt_reference(self) -> Doubt | None:
        return None

    def _drop(self, points: float) -> float:
        # Rounded, or 80.4 - 79.4 would miss a budget of 1.
        return round(self.reference.points - points, 9)

    def _guesser(self) -> Run:
        """A model that ignores its input: it gives the source's outputs for other samples."""
        answers = Probe(self.job, self.scored_on, self.parts, MOST_SAMPLES).wanted
        # Each gets another's at random: neighbours are alike in a clip, or if sorted by class.
        order = np.random.default_rng(0).permutation(len(answers))
        turns = cycle(np.roll(order, 1)[np.argsort(order)])
        return lambda _: {name: np.array(value) for name, value in answers[next(turns)].items()}

    def _counted(self, run: Run, measured: float, step: float, label: str) -> Estimate:
        """For a score that moves by `step` with each sample. Larger errors narrow the bound."""
        if self.keeps_numbers and not measured:
            return KEPT
        plain, budget = drop.from_count(measured, step), self.job.recipe.max_drop
        if not (self.smooth and measured <= budget < plain.high) or self.job.recipe.state:
            return plain
        gains = cycle([GAIN, -GAIN])
        louder = self._attempt(
            lambda feeds: amplified(self.job.reference(feeds), run(feeds), next(gains)), label
        )
        if louder is None:
            return plain
        return min(plain, drop.from_count(self._drop(louder.points), step, GAIN), key=_high)

    def _attempt(self, run: Run, label: str) -> Score | None:
        """The score of outputs that no model gave, which a user's code is free to refuse."""
        try:
            return self.score(run, label)
        except Exception:
            return None


def amplified(wanted: Tensors, found: Tensors, gain: int) -> Tensors:
    """The outputs of a build whose errors are `gain` times as large."""

    def louder(a: Array, b: Array) -> Array:
        if are_indices(a):
            return b
        a = a.astype(np.float32, copy=False)
        return np.where(np.isfinite(a), a + gain * (b - a), b)

    return found if gain == 1 else {name: louder(a, found[name]) for name, a in wanted.items()}


def _only_arranges(node: Node, graph: Graph) -> bool:
    """Whether it only brings values into shape before the model rounds them, or after it has."""

    def moves(x: Node) -> bool:
        return isinstance(x.op, ops.Transpose | ops.Reshape)

    def is_rounded_next(x: Node) -> bool:
        readers = graph.readers[x]
        rounded = all(y.element.quantized or (moves(y) and is_rounded_next(y)) for y in readers)
        return rounded and x not in graph.outputs.values()

    source = node.behind(ops.Transpose | ops.Reshape)
    rounded = isinstance(source.op, ops.Convert) and source.inputs[0].element.quantized
    return moves(node) and (rounded or is_rounded_next(node))


def _high(estimate: Estimate) -> float:
    return estimate.high
