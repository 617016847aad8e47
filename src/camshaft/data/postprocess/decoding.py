"""Applying a decoder to one sample's outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from camshaft.results.decoder import Columns, Decoder, Head

Outputs = Mapping[str, np.ndarray]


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
    """What a `decode` hook would return for the decoder's metric."""
    if decoder.coding:
        found = [_candidates(decoder, head, outputs) for head in decoder.heads]
        return tuple(map(np.concatenate, zip(*found, strict=True)))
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


def best_class(scores: np.ndarray) -> np.ndarray:
    """Over the first axis. NumPy's own argmax would first copy that axis to the last place."""
    if not scores.flags.c_contiguous or np.isnan(best := scores.max(axis=0)).any():
        return np.asarray(scores.argmax(axis=0))
    ranks = np.arange(len(scores), 0, -1, dtype=np.min_scalar_type(len(scores)))
    firsts = ((scores == best) * ranks.reshape(-1, *[1] * best.ndim)).max(axis=0)
    return np.asarray(len(scores) - firsts, np.int32)


def _classes(decoder: Decoder, head: Head, outputs: Outputs) -> np.ndarray:
    if head.classes:
        return np.asarray(
            np.nan_to_num(read(head.classes, outputs)[:, 0]).round().clip(0), np.int32
        )
    scores = read(head.values, outputs)
    if head.values.width > 1:
        return best_class(scores.T)
    return (_activated(decoder, scores[:, 0]) > decoder.score_threshold).astype(np.int32)


def _activated(decoder: Decoder, values: np.ndarray) -> np.ndarray:
    return special.expit(values) if decoder.activation == "sigmoid" else values


def _candidates(decoder: Decoder, head: Head, outputs: Outputs) -> tuple[np.ndarray, ...]:
    """The boxes, scores and classes over the threshold. A box may stand for several classes."""
    scores = read(head.values, outputs)
    if decoder.activation == "softmax":
        scores = special.softmax(scores, axis=1)
    if decoder.background:
        scores = scores[:, :-1]
        scores = np.where(np.arange(scores.shape[1]) == scores.argmax(1)[:, None], scores, -np.inf)
    if decoder.coding == "peaks":
        scores = _peaks(scores.T.reshape(-1, *head.grid)).reshape(-1, len(scores)).T
    objectness = np.ones((len(scores), 1), np.float32)
    if head.objectness:
        objectness = _activated(decoder, read(head.objectness, outputs))

    best = _activated(decoder, scores.max(axis=1)) * objectness[:, 0]
    rows = np.flatnonzero(best > decoder.score_threshold)
    scores = _activated(decoder, scores[rows]) * objectness[rows]
    kept, classes = np.nonzero(scores > decoder.score_threshold)
    scores, rows = scores[kept, classes], rows[kept]
    if head.classes:
        classes = np.nan_to_num(read(head.classes, outputs)[rows, 0], nan=-1).round().astype(int)
    return _boxes(decoder, head, outputs, rows), scores, classes + head.first_class


def _peaks(planes: np.ndarray) -> np.ndarray:
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), mode="edge")
    highest = np.maximum(np.maximum(padded[:, :-2], padded[:, 2:]), padded[:, 1:-1])
    highest = np.maximum(np.maximum(highest[..., :-2], highest[..., 2:]), highest[..., 1:-1])
    return np.where(planes == highest, planes, -np.inf)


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
                values = special.softmax(values.reshape(-1, 4, bins), axis=2) @ np.arange(bins)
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
