"""The decode hook of FastestDet, whose head is its own."""

import numpy as np


def fastestdet(outputs, input_size):
    """Channels of (object, x, y, w, h, 80 classes) on one grid; sizes are shares of the image."""
    grid = next(iter(outputs.values()))[0]
    rows = grid.reshape(len(grid), -1).T
    centres = (cells(*grid.shape[1:]) + np.tanh(rows[:, 1:3])) / grid.shape[:0:-1]
    sizes = 1 / (1 + np.exp(-rows[:, 3:5]))
    scores = rows[:, 0].clip(0) ** 0.6 * rows[:, 5:].max(axis=1).clip(0) ** 0.4
    boxes = corners(centres, sizes).clip(0, 1) * (input_size[::-1] * 2)
    return boxes, scores, rows[:, 5:].argmax(axis=1)


def cells(height, width):
    """The (x, y) of each cell, row by row."""
    return np.indices((height, width))[::-1].reshape(2, -1).T


def corners(centres, sizes):
    return np.hstack([centres - sizes / 2, centres + sizes / 2])
