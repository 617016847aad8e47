"""Where the values of a source model's tensor lie in its ports."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

import numpy as np

from camshaft.ir import Array, Shape
from camshaft.results import Port

_PORT_BITS = 40  # a place is a port's number over that of an element in its buffer


@dataclass(frozen=True)
class Block:
    """A rectangle of a table that is a strided view of one port, as views.h has it."""

    port: int
    row: int
    rows: int
    column: int
    columns: int
    offset: int
    row_step: int
    column_step: int


@dataclass(frozen=True)
class Coding:
    """How views.h reads a port as the source model's own values."""

    type: str
    cast: str
    scale: float
    zero: int


def places(ports: Sequence[Port], source: str, shape: Shape) -> Array:
    """The place of each value of a tensor. One that lies in several ports is in the last."""
    found = np.zeros(shape, np.int64)
    for number, port in enumerate(ports):
        if port.source == source:
            axis, start, stop = port.slice or (0, 0, 0)
            part = found[(slice(None),) * axis + (slice(start, stop),)] if port.slice else found
            part[...] = _elements(port).reshape(part.shape) + (number << _PORT_BITS)
    return found


def blocks(table: Array) -> list[list[Block]]:
    """Cuts a table of places into rows of blocks."""
    across = np.diff(table, axis=1).T
    columns = list(pairwise(_cuts(across, np.zeros(len(across), bool))))
    down = np.diff(table, axis=0)
    skewed = [(down[:, a:b] != down[:, a : a + 1]).any(axis=1) for a, b in columns]
    rows = pairwise(_cuts(down, np.any(skewed, axis=0)))
    return [[_block(table[top:end, a:b], top, a) for a, b in columns] for top, end in rows]


def coding(port: Port, source_dtype: str) -> Coding:
    assert isinstance(port.scale, float) and isinstance(port.zero_point, int), port
    stored, wanted = np.dtype(port.dtype), np.dtype(source_dtype)
    cast = "NO_CAST"
    if wanted == np.float16 != stored:
        cast = "TO_HALF"
    elif wanted.kind != "f" and (stored.kind == "f" or port.scale != 1):
        cast = "TO_WHOLE"
    kind = "AS_UINT8" if stored.kind == "b" else f"AS_{stored.name.upper()}"
    return Coding(kind, cast, port.scale, port.zero_point)


def _elements(port: Port) -> Array:
    """In the order of the source's axes."""
    if port.layout:
        n, c, h, w = np.indices(port.shape, sparse=True)
        image, block, row, pixel = port.layout.strides
        lanes = port.layout.lanes
        elements = n * image + c // lanes * block + c % lanes + h * row + w * pixel
    else:
        elements = np.arange(prod(port.shape)).reshape(port.shape)
    return np.asarray(elements.transpose(np.argsort(port.transpose or range(elements.ndim))))


def _cuts(steps: Array, barred: Array) -> list[int]:
    """Where runs of equal steps start, and the last ends. `steps[i]` leads from i to i + 1."""
    barred = barred | ((steps <= 0) | (steps >= 1 << 31)).any(axis=1)
    changes = np.flatnonzero((steps[1:] != steps[:-1]).any(axis=1) | barred[1:]) + 1
    ends, cuts = np.append(changes, len(steps)), [0]
    while (start := cuts[-1]) <= len(steps):
        alone = start == len(steps) or barred[start]
        cuts.append(1 + (start if alone else int(ends[ends.searchsorted(start, "right")])))
    return cuts


def _block(table: Array, row: int, column: int) -> Block:
    port, offset = divmod(int(table[0, 0]), 1 << _PORT_BITS)
    rows, columns = table.shape
    steps = (int(x[1] - x[0]) if len(x) > 1 else 1 for x in (table[:, 0], table[0]))
    return Block(port, row, rows, column, columns, offset, *steps)
