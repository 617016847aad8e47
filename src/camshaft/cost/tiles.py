"""Cutting a product that does not fit in SRAM into tiles, for the least traffic."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from camshaft.cost.product import Product, parts


@dataclass(frozen=True)
class Tiling:
    """The rows, columns and channels of output in one tile, and how often operands are read."""

    tile: tuple[int, int, int]
    input_reads: float
    weight_reads: int


@dataclass(frozen=True)
class Operands:
    """The bytes of each that pass through SRAM: none, for a tensor that lies there anyway."""

    input_bytes: int
    weight_bytes: int
    output_bytes: int


@lru_cache(maxsize=4096)
def best_tiling(
    product: Product, operands: Operands, room_bytes: int, block: int, weights_stay: bool
) -> Tiling:
    """`block` is the fewest channels in a tile. If not even that fits, its operands stream by."""
    found = [
        _tiling(product, (rows, columns, channels), weights_stay, held=True)
        for rows, columns in _patches(product)
        if (channels := _most_channels(product, operands, rows, columns, room_bytes, block))
    ]
    if not found:
        smallest = (1, 1, min(block, product.groups * product.outputs))
        return _tiling(product, smallest, weights_stay, held=False)
    return min(
        found,
        key=lambda x: x.input_reads * operands.input_bytes + x.weight_reads * operands.weight_bytes,
    )


def _patches(product: Product) -> Iterator[tuple[int, int]]:
    rows, columns = product.height, product.width
    yield rows, columns
    while rows * columns > 1:
        rows, columns = (parts(rows, 2), columns) if rows >= columns else (rows, parts(columns, 2))
        yield rows, columns


def _input_share(product: Product, rows: int, columns: int) -> float:
    """Of one image's input, what a patch of its output needs: with the kernel's overlap."""
    share = 1.0
    sizes = product.height, product.width
    axes = zip((rows, columns), sizes, product.stride, product.extent, strict=True)
    for part, size, stride, extent in axes:
        share *= min((part * stride + max(extent - stride, 0)) / (size * stride), 1)
    return share


def _most_channels(
    product: Product, operands: Operands, rows: int, columns: int, room_bytes: int, block: int
) -> int:
    channels = product.groups * product.outputs
    input_bytes = operands.input_bytes * _input_share(product, rows, columns) / product.images
    share = rows * columns / (product.images * product.height * product.width)
    per_channel = (operands.weight_bytes + operands.output_bytes * share) / channels
    if product.groups > 1:  # each channel brings its own part of the input
        per_channel, input_bytes = per_channel + input_bytes / channels, 0
    if input_bytes + per_channel * channels <= room_bytes:
        return channels
    return int(max(room_bytes - input_bytes, 0) / max(per_channel, 1e-9)) // block * block


def _tiling(product: Product, tile: tuple[int, int, int], weights_stay: bool, held: bool) -> Tiling:
    rows, columns, channels = tile
    patches = parts(product.height, rows) * parts(product.width, columns)
    overlap = max(patches * _input_share(product, rows, columns), 1)
    patches *= product.images
    slices = parts(product.groups * product.outputs, channels)
    input_stays = held and (patches == 1 or not weights_stay)
    weights_stay = held and (slices == 1 or weights_stay)
    return Tiling(
        tile,
        input_reads=overlap * (1 if input_stays else parts(product.outputs, channels)),
        weight_reads=1 if weights_stay else patches,
    )
