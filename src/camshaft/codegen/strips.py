"""Cutting a convolution's pixels into strips, and its depth into slabs, for a matrix unit."""

from camshaft.codegen.abi import ENUMS
from camshaft.codegen.fields import Fields

SIDE = 16  # the most pixels in a strip, and the most lanes in a slab
# In the time of a vector's multiplication, for a vector of channels: one product of a strip and a
# slab, with its loads; each pixel of it; and storing and loading a pixel's sums.
PRODUCT_COST, ROW_COST, STORE_COST = 16, 2, 2


def layout(grid: Fields, depth: int) -> Fields:
    """The fields of `struct strips`, but for the bias."""
    span = grid["width"]
    if grid["height"] == 1 or grid["x_row"] == span * grid["x_pixel"]:
        span *= grid["height"]
    pixels = _even_part(span)
    return {
        "span": span,
        "pixels": pixels,
        "count": grid["pixels"] // span * -(-span // pixels),
        "together": ENUMS["MOST_BLOCK"] // pixels,
        "slab": _even_part(depth),
    }


def pixel_cost(grid: Fields, vectors: int, taps: int, depth: int) -> float:
    strips = layout(grid, depth)
    products = taps * -(-depth // SIDE) * (PRODUCT_COST + ROW_COST * strips["pixels"])
    of_strip = (products + STORE_COST * strips["pixels"]) * vectors
    return float(of_strip * strips["count"] / grid["pixels"])


def _even_part(count: int) -> int:
    """The least size at which the fewest parts still cover it."""
    return -(-count // -(-count // SIDE))
