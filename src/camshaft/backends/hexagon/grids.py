"""The heights and widths in which QNN takes a transformer's tokens best. Either can win."""

from math import isqrt

from camshaft.ir import Node
from camshaft.passes.rewrites.token_images import Grid

TILE_SIDE = 8  # of the NPU's tensor layout
FEW_KEYS = 64  # up to here, a Softmax on whole tiles is quickest at 16 bits
NARROW_SOFTMAX_KEYS = range(FEW_KEYS + 1, 257)  # an 8-bit one is quickest on half a tile's width
WIDE = 32


def in_columns(rows: int, weights: Node | None) -> Grid:
    """One tile wide. A square window that fits a tile stays as it is."""
    height, side = -(-rows // TILE_SIDE), isqrt(rows)
    if side**2 == rows and side <= TILE_SIDE:
        return side, side
    if weights and weights.element.width == 8 and weights.shape[-1] in NARROW_SOFTMAX_KEYS:
        return 2 * height, TILE_SIDE // 2
    return height, TILE_SIDE


def in_rows(rows: int, _: Node | None) -> Grid:
    """Less than a tile high, so that QNN does not cut it. More tokens than that suits are wide."""
    height = -(-rows // WIDE)
    if height > 2 * TILE_SIDE:
        return height, WIDE
    height = min(height, TILE_SIDE - 1)
    return height, -(-rows // height)
