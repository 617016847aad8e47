"""Rows whose bytes are picked from the rows of other tensors, a vector at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from camshaft.codegen.isa import Isa
from camshaft.codegen.program import SOURCE_KEYS, Builder, Ref
from camshaft.ir import Array

MOST_ROW_BYTES = 1024
TABLE_COST, STEP_COST = 16, 100  # of a place in a row, and of a further step, in stores
SPREAD_COST = 0.05  # of each vector in a row: several rows go at once, so long ones scatter reads


class Source(NamedTuple):
    """Rows that lie `stride` apart, and the bytes of each that are taken, in their order."""

    start: Ref
    stride: int
    picks: Array


def picked_bytes(isa: Isa) -> int:
    """How many one instruction can pick from: `PICKED_BYTES` in vector.h."""
    return 64 if isa.lanes == 16 else 16


def shuffle(
    builder: Builder, sources: Sequence[Source], y: Ref, rows: int, planes: Sequence[int] = (0,)
) -> None:
    """Each row of y has the picks of one source after those of another.

    y has that many rows for each of the `planes`, which are offsets in the sources.
    """
    size, row_bytes = picked_bytes(builder.isa), sum(len(x.picks) for x in sources)
    if not rows * row_bytes:
        return

    def cost(together: int) -> float:
        stores = -(-together * row_bytes // size)
        spread = (rows // together + TABLE_COST) * stores * (1 + SPREAD_COST * stores)
        return spread + STEP_COST * (rows % together > 0)

    # Short rows are taken several at a time, so that they fill whole vectors.
    together = min(range(1, min(max(MOST_ROW_BYTES // row_bytes, 1), rows, size) + 1), key=cost)
    count, rest = divmod(rows, together)
    for done, tasks, at_once in [(0, count, together), (count * together, rest > 0, rest)]:
        if tasks:
            pieces = _pieces(sources, at_once, size)
            starts = (x.start + done * x.stride for x in sources)
            builder.emit(
                "shuffle",
                tasks,
                64,
                **dict(zip(SOURCE_KEYS, starts, strict=False)),
                y=y + done * row_bytes,
                pieces=builder.constant(pieces),
                planes=builder.constant(planes, np.int64),
                piece_count=len(pieces),
                plane_count=len(planes),
                y_stride=at_once * row_bytes,
                y_plane=rows * row_bytes,
            )


def _pieces(sources: Sequence[Source], together: int, size: int) -> Array:
    """The `struct shuffle_piece`s that make so many rows."""
    rows = np.arange(together)
    picks = np.hstack([np.add.outer(rows * x.stride, x.picks) for x in sources]).ravel()
    owners = np.tile(np.repeat(range(len(sources)), [len(x.picks) for x in sources]), together)
    pieces = []
    for to in range(0, len(picks), size):
        wanted, whose = picks[to : to + size], owners[to : to + size]
        missing = np.ones(len(wanted), bool)
        while missing.any():
            owner = whose[missing.argmax()]
            own = missing & (whose == owner)
            start = wanted[own].min()
            here = own & (wanted < start + size)
            missing &= ~here
            indices = np.resize(np.where(here, wanted - start, -1), size)
            stride, stored = together * sources[owner].stride, 0 if missing.any() else len(wanted)
            pieces.append((start, stride, to, owner, stored, indices))
    fields = [("x", "<i8"), ("stride", "<i8"), ("y", "<i4"), ("source", "<i2"), ("count", "<i2")]
    return np.array(pieces, [*fields, ("indices", "i1", size)])
