"""Applying a decoder to one sample's outputs.

The C in runtime/c gives the same results, ties included. So functions are worked out in float64,
and rounded once to float32.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from camshaft.data.postprocess.suppression import suppress
from camshaft.results.decoder import Columns, Decoder, Head

Outputs = Mapping[str, np.ndarray]
MOST_CLASS_OF_PIXEL, MOST_CLASS_OF_BOX = 2**16 - 1, 2**22


def read(columns: Columns, outputs: Outputs) -> np.ndarray:
    """The real values, with a row for each candidate."""
    stored = np.ascontiguousarray(outputs[columns.output])
    size = stored.itemsize
    steps = [step * size for step in columns.steps]
    view = np.ndarray(columns.shape, stored.dtype, stored.data, columns.offset * size, steps)
    values = view.reshape(columns.rows, columns.width).astype(np.float32, copy=False)
    plain = (columns.scale, columns.zero_point) == (1, 0)
    return values if plain else (values - columns.zero_point) * np.float32(columns.scale)


def decode(decoder: Decoder, outputs: Outputs) -> Any:
    """What a `decode` hook would return for the decoder's metric, but with boxes after NMS."""
    if decoder.coding:
        with np.errstate(over="ignore", invalid="ignore"):
            return _objects(decoder, outputs)
    if decoder.kind == "segmentation":
        return np.max([_classes(decoder, x, outputs).reshape(x.grid) for x in decoder.heads], 0)
    (head,) = decoder.heads
    if decoder.kind == "classification":
        return (
            read(head.values, outputs)
            if head.values.width > 1
            else _classes(decoder, head, outputs)
        )
    planes = read(head.values, outputs).T.reshape(-1, *head.grid)
    return planes * np.array(head.unit, np.float32)[: len(planes), None, None]


def single_threshold(decoder: Decoder) -> np.float32:
    """Over which a single value, before its activation, stands for class 1."""
    logit = decoder.activation == "sigmoid"
    return np.float32(special.logit(decoder.score_threshold) if logit else decoder.score_threshold)


def best_class(scores: np.ndarray) -> np.ndarray:
    """Over the first axis. NumPy's own argmax would first copy that axis to the last place."""
    if not scores.flags.c_contiguous or np.isnan(best := scores.max(axis=0)).any():
        return np.asarray(scores.argmax(axis=0))
    ranks = np.arange(len(scores), 0, -1, dtype=np.min_scalar_type(len(scores)))
    firsts = ((scores == best) * ranks.reshape(-1, *[1] * best.ndim)).max(axis=0)
    return np.asarray(len(scores) - firsts, np.int32)


def _classes(decoder: Decoder, head: Head, outputs: Outputs) -> np.ndarray:
    if head.classes:
        return _named(read(head.classes, outputs)[:, 0], 0, MOST_CLASS_OF_PIXEL)
    scores = read(head.values, outputs)
    if head.values.width > 1:
        return best_class(scores.T)
    return np.asarray(scores[:, 0] > single_threshold(decoder), np.int32)


def _named(values: np.ndarray, lowest: int, highest: int) -> np.ndarray:
    return np.asarray(np.fmin(np.fmax(values, lowest), highest).round(), np.int32)


def _activated(decoder: Decoder, values: np.ndarray) -> np.ndarray:
    if decoder.activation != "sigmoid":
        return values
    return np.asarray(special.expit(values.astype(np.float64)), values.dtype)


def _objects(decoder: Decoder, outputs: Outputs) -> tuple[np.ndarray, ...]:
    """Boxes or centres, scores and classes, the best first. Of equal scores the earlier wins."""
    found = [_candidates(decoder, head, outputs) for head in decoder.heads]
    boxes, scores, classes = map(np.concatenate, zip(*found, strict=True))
    best = _best(scores, decoder.max_candidates)
    best = best[np.isfinite(boxes[best]).all(axis=1)]
    corners = boxes[best][:, [0, 1, -2, -1]]  # a centre is a box with no area
    kept = best[suppress(corners, scores[best], classes[best], decoder.nms_iou, decoder.max_boxes)]
    return boxes[kept], scores[kept], classes[kept]


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-scores, kind="stable")[:count]


def _candidates(decoder: Decoder, head: Head, outputs: Outputs) -> tuple[np.ndarray, ...]:
    """The boxes, scores and classes over the threshold. A box may stand for several classes."""
    scores = values = read(head.values, outputs)
    if decoder.activation == "softmax":
        scores = special.softmax(values.astype(np.float64), axis=1).astype(np.float32)
    if decoder.background:
        is_best = np.arange(values.shape[1]) == values[:, :-1].argmax(axis=1)[:, None]
        scores = np.where(is_best, scores, -np.inf)
    if decoder.coding == "peaks":
        is_peak = _are_peaks(values.T.reshape(-1, *head.grid)).reshape(-1, len(values)).T
        scores = np.where(is_peak, scores, -np.inf)
    objectness = np.ones((len(scores), 1), np.float32)
    if head.objectness:
        objectness = _activated(decoder, read(head.objectness, outputs))

    best = _activated(decoder, np.fmax.reduce(scores, axis=1)) * objectness[:, 0]
    rows = np.flatnonzero(np.minimum(best, objectness[:, 0]) > decoder.score_threshold)
    scores = _activated(decoder, scores[rows]) * objectness[rows]
    kept, classes = np.nonzero(scores > decoder.score_threshold)
    scores, rows = scores[kept, classes], rows[kept]
    order = _best(scores, decoder.max_candidates)
    scores, rows, classes = scores[order], rows[order], classes[order]
    if head.classes:
        classes = _named(read(head.classes, outputs)[rows, 0], -1, MOST_CLASS_OF_BOX)
    boxes = _boxes(decoder, head, outputs, rows).astype(np.float32)
    return boxes, scores, classes + head.first_class


def _are_peaks(planes: np.ndarray) -> np.ndarray:
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), mode="edge")
    highest = np.maximum(np.maximum(padded[:, :-2], padded[:, 2:]), padded[:, 1:-1])
    highest = np.maximum(np.maximum(highest[..., :-2], highest[..., 2:]), highest[..., 1:-1])
    return np.asarray(planes == highest)


def _boxes(decoder: Decoder, head: Head, outputs: Outputs, rows: np.ndarray) -> np.ndarray:
    """Corners, or only the centres where the head has no sizes."""
    anchor, cell = np.divmod(rows, head.grid[0] * head.grid[1])
    cells = np.stack(np.divmod(cell, head.grid[1])[::-1], axis=1)
    centres = cells + (read(head.offsets, outputs)[rows] if head.offsets else 0.5)
    if not head.boxes:
        return np.asarray(centres * head.unit + head.origin)
    values = read(head.boxes, outputs)[rows].astype(np.float64)
    match decoder.coding:
        case "corners":
            return np.asarray(values * (head.unit * 2))
        case "distances":
            if (bins := head.boxes.width // 4) > 1:
                values = values.reshape(-1, 4, bins)
                shares = np.exp(values - values.max(axis=2, keepdims=True))
                values = shares @ np.arange(bins) / shares.sum(axis=2)
            corners = np.hstack([centres - values[:, :2], centres + values[:, 2:]])
            return np.asarray(corners * (head.unit * 2))
        case "centre":
            centres, sizes = values[:, :2], values[:, 2:]
        case "yolox":
            centres, sizes = cells + values[:, :2], np.exp(values[:, 2:].clip(max=80))
        case "yolov5":
            doubled = 2 * _activated(decoder, values)
            centres = cells + doubled[:, :2] - 0.5
            sizes = doubled[:, 2:] ** 2 * np.array(head.anchors)[anchor] / head.unit
        case _:
            sizes = values
    return np.asarray(np.hstack([centres - sizes / 2, centres + sizes / 2]) * (head.unit * 2))
