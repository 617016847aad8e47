"""Non-maximum suppression."""

import numpy as np

_NMS_BLOCK = 128  # boxes that are compared at once


def suppress(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, max_iou: float, max_boxes: int
) -> list[int]:
    """Greedy non-maximum suppression within each class: the rows to keep, best first."""
    order, kept = np.argsort(-scores, kind="stable"), np.zeros(0, int)
    if max_iou >= 1:
        return list(order[:max_boxes].tolist())
    for start in range(0, len(order), _NMS_BLOCK):
        rows, old = np.concatenate([kept, order[start : start + _NMS_BLOCK]]), len(kept)
        same_class = np.triu(classes[rows, None] == classes[rows[old:]], 1 - old)
        better, worse = np.divmod(np.flatnonzero(same_class), len(rows) - old)
        worse += old
        left, top, right, bottom = boxes[rows].T
        width = np.minimum(right[better], right[worse]) - np.maximum(left[better], left[worse])
        height = np.minimum(bottom[better], bottom[worse]) - np.maximum(top[better], top[worse])
        overlap = np.maximum(width, 0) * np.maximum(height, 0)
        areas = np.maximum(right - left, 0) * np.maximum(bottom - top, 0)
        covers = overlap > max_iou * (areas[better] + areas[worse] - overlap)
        alive = [True] * len(rows)
        for winner, loser in zip(better[covers].tolist(), worse[covers].tolist(), strict=True):
            if alive[winner]:
                alive[loser] = False
        if len(kept := rows[alive]) >= max_boxes:
            break
    return list(kept[:max_boxes].tolist())
