"""How a model's outputs become a prediction, with nothing left to guess."""

from typing import Literal, TypeAlias

from camshaft.results.figures import Record

Kind: TypeAlias = Literal[
    "yolox",
    "yolov5",
    "yolov8",
    "detr",
    "centernet",
    "centerpoint",
    "segmentation",
    "classification",
    "depth",
    "disparity",
    "flow",
]
Coding: TypeAlias = Literal["centre", "corners", "yolox", "yolov5", "distances", "peaks"]
Activation: TypeAlias = Literal["none", "sigmoid", "softmax"]

NMS_CANDIDATES = 4096


class Columns(Record):
    """Some values of every candidate, as a strided view of one of the source model's outputs.

    (anchor, cell, column) is element offset + anchor steps[0] + cell steps[1] + column steps[2]
    in C order, and stands for (stored - zero_point) x scale. Cells run row by row.
    """

    output: str
    shape: tuple[int, int, int]
    steps: tuple[int, int, int]
    offset: int = 0
    scale: float = 1.0
    zero_point: int = 0

    @property
    def rows(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def width(self) -> int:
        return self.shape[2]


class Head(Record):
    """The candidates of one grid. A plain list is a grid of one row."""

    grid: tuple[int, int]  # rows, columns
    values: Columns  # a score for each class, the score of `classes`, or a pixel's quantities
    classes: Columns | None = None  # where the model names each candidate's class itself
    objectness: Columns | None = None  # which multiplies the scores
    boxes: Columns | None = None
    offsets: Columns | None = None  # of a peak within its cell; without them, 0.5
    anchors: tuple[tuple[float, float], ...] = ()  # width and height, in the input's pixels
    unit: tuple[float, float] = (1.0, 1.0)  # along x and y, in the input's pixels or in metres
    origin: tuple[float, float] = (0.0, 0.0)  # of the first cell
    first_class: int = 0


class Decoder(Record):
    """A recipe's [postprocess], resolved against the model.

    With b as a candidate's `boxes`, c as its cell's (x, y), and results in the head's `unit`:

    centre      the centre is b[:2], and the size b[2:]
    corners     b is x1, y1, x2, y2
    yolox       the centre is c + b[:2], and the size exp(b[2:])
    yolov5      b has the scores' activation; the centre is c + 2 b[:2] - 0.5, and the size is
                (2 b[2:])^2 anchors
    distances   from c + 0.5 to the left, top, right and bottom. With more than four columns,
                each is the mean bin under a softmax over a quarter of them
    peaks       only a score that is the highest of its 3x3 cells counts; the centre is
                c + offsets, and the size b
    """

    kind: Kind
    heads: tuple[Head, ...]
    coding: Coding | None = None
    activation: Activation = "none"  # of the scores and the objectness
    background: bool = False  # the last score is for no object, and only a row's best other counts
    score_threshold: float = 0.0
    nms_iou: float = 1.0
    max_boxes: int = 0

    @property
    def max_candidates(self) -> int:
        """Only so many of the best enter NMS, which bounds a frame's time and memory."""
        return self.max_boxes if self.nms_iou >= 1 else max(NMS_CANDIDATES, 8 * self.max_boxes)

    @property
    def class_count(self) -> int | None:
        """Unknown where the model names the classes itself."""
        if any(head.classes for head in self.heads):
            return None
        count = max(head.first_class + head.values.width for head in self.heads) - self.background
        return count if self.coding else max(count, 2)
