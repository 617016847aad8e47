"""Decode hooks for the suite's recipes. Each takes the outputs and the input's (height, width)."""

import numpy as np


def twinlitenet(outputs, input_size):
    """Road is whatever is drivable area or a lane marking."""
    return (outputs["da"][0].argmax(axis=0) | outputs["ll"][0].argmax(axis=0)).astype(np.uint8)


def yolox(outputs, input_size):
    """Rows of (x, y, log w, log h, object, 80 classes), over the cells of strides 8, 16 and 32."""
    rows = next(iter(outputs.values()))[0]
    grids = [(cells(input_size[0] // s, input_size[1] // s), s) for s in (8, 16, 32)]
    cell = np.concatenate([grid for grid, _ in grids])
    stride = np.concatenate([np.full((len(grid), 1), s) for grid, s in grids])
    boxes = corners((rows[:, :2] + cell) * stride, np.exp(rows[:, 2:4]) * stride)
    scores = rows[:, 4:5] * rows[:, 5:]
    row, category = np.nonzero(scores > 0.01)  # a box may stand for several classes
    return boxes[row], scores[row, category], category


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
