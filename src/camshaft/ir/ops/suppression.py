"""Non-maximum suppression, with a result of a fixed size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import Any

import numpy as np

from camshaft.ir.graph import Node
from camshaft.ir.ops.base import Coupling, IntegerForm, VectorOp, Work
from camshaft.ir.types import INDEX, Array, Element, Shape


@dataclass(frozen=True)
class NonMaxSuppression(VectorOp):
    """Inputs: boxes [batch, n, 4] as two opposite corners, and scores [batch, classes, n].

    Each class keeps its `most` best boxes that score above `least_score`, but none that overlaps
    a better one by more than `iou`. The result has a row (image, class, box) for each, and then
    rows of -1. Of equal scores the earlier comes first.
    """

    most: int
    iou: float
    least_score: float = -inf

    integer_form = IntegerForm.NONE
    work = Work.ARITHMETIC

    def shape(self, *inputs: Shape) -> Shape:
        boxes, scores = inputs
        self.require(len(scores) == 3 and boxes == (scores[0], scores[2], 4), inputs)
        return (scores[0] * scores[1] * self.most, 3)

    def element(self, *inputs: Element) -> Element:
        return INDEX

    def evaluate(self, *inputs: Array) -> Array:
        boxes, scores = (x.astype(np.float32) for x in inputs)
        rows = [
            (image, kind, box)
            for image, kind in np.ndindex(scores.shape[:2])
            for box in self._kept(boxes[image], scores[image, kind])
        ]
        result = np.full(self.shape(boxes.shape, scores.shape), -1, np.int32)
        result[: len(rows)] = np.reshape(rows, (-1, 3))
        return result

    def _kept(self, boxes: Array, scores: Array) -> Iterator[int]:
        low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
        areas = np.prod(high - low, axis=1)
        left = np.flatnonzero(scores > np.float32(self.least_score))
        left = left[np.argsort(-scores[left], kind="stable")]
        for _ in range(self.most):
            if not left.size:
                return
            best, left = left[0], left[1:]
            yield best
            sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
            shared = np.prod(sides.clip(min=0), axis=1)
            with np.errstate(all="ignore"):
                overlaps = shared / (areas[left] + areas[best] - shared)
            left = left[~(overlaps > np.float32(self.iou))]

    def gradient(self, index: int, gradient: Array, y: Array, inputs: Sequence[Array]) -> Any:
        return np.zeros(inputs[index].shape, np.float32)

    def coupling(self, node: Node) -> Coupling:
        return {}

    def halo(self, node: Node, axis: int) -> None:
        return None

    def values(self, *inputs: Shape) -> int:
        """At worst, every box is held against each one that is kept."""
        return prod(inputs[1]) * self.most
