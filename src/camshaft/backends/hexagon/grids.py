"""The heights and widths in which QNN takes a transformer's tokens best. Either can win."""

from camshaft.ir import Node
from camshaft.passes.rewrites.token_images import Grid

TILE_SIDE = 8  # of the NPU's tensor layout
NARROW_SOFTMAX_KEYS = 256  # up to here, an 8-bit Softmax is quickest on half a tile's width
WIDE = 32


def in_columns(rows: int, weights: Node | None) -> Grid:
    """One tile wide."""
    height = -(-rows // TILE_SIDE)
    if weights and weights.element.width == 8 and weights.shape[-1] <= NARROW_SOFTMAX_KEYS:
        return 2 * height, TILE_SIDE // 2
    return height, TILE_SIDE


def in_rows(rows: int, _: Node | None) -> Grid:
    """Less than a tile high, so that QNN does not cut it. More tokens than that suits are wide."""
    height = -(-rows // WIDE)
    if height > 2 * TILE_SIDE:
        return height, WIDE
    height = min(height, TILE_SIDE - 1)
    return height, -(-rows // height)
