"""A convolution or a matrix product, as the loops that a MAC array runs."""

from dataclasses import dataclass
from math import prod

from camshaft.ir import Node, ops
from camshaft.targets import Engine

IMAGE_CHANNELS = 4
DENSE_CHANNELS = 32


@dataclass(frozen=True)
class Product:
    """`height` and `width` are the output's. Channels are those of one group."""

    images: int
    height: int
    width: int
    inputs: int
    outputs: int
    groups: int = 1
    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    extent: tuple[int, int] = (1, 1)

    @property
    def depthwise(self) -> bool:
        return self.groups > 1 and self.inputs == 1


def product_of(node: Node) -> Product | None:
    op = node.op
    if not isinstance(op, ops.Conv | ops.ConvTranspose | ops.MatMul) or not node.macs:
        return None
    x, weights = node.inputs[0].shape, node.inputs[1].shape
    if isinstance(op, ops.MatMul):
        if prod(weights[:-2]) == 1:
            return Product(1, prod(node.shape[:-1]), 1, x[-1], weights[-1])
        return Product(1, x[-2], 1, x[-1], weights[-1], groups=prod(node.shape[:-2]))
    if isinstance(op, ops.ConvTranspose):  # each input pixel gives a patch of the output
        return Product(x[0], x[1], x[2], x[3], prod(weights[:3]))
    images, height, width, channels = node.shape
    geometry = op.window.kernel, op.window.stride, op.window.extent
    return Product(images, height, width, weights[3], channels // op.groups, op.groups, *geometry)


def occupied_macs(product: Product, engine: Engine, wide: bool) -> int:
    """The MACs that the array could do in the time that it spends on this product."""
    array, (rows, columns) = engine.array, product.kernel
    block = parts(array.inputs, 2 if wide else 1)  # it holds half as many 16-bit values
    # Narrow groups share the array, as the blocks on a diagonal.
    fitting = min(block // product.inputs, array.outputs // product.outputs)
    together = max(min(fitting, product.groups), 1)
    if product.groups == 1 and product.inputs <= IMAGE_CHANNELS:  # a row of taps goes in at once
        depth = rows * whole(columns * product.inputs, block)
    else:
        depth = rows * columns * whole(together * product.inputs, block)
    side = engine.pixel_block if product.width > 1 else 1
    pixels = product.images * whole(product.height, side) * whole(product.width, side)
    pixels = whole(pixels, array.pixels)
    # What stays in the array moves in or out a row at a time, and a shorter pass waits for that.
    if engine.dataflow == "weight-stationary":
        pixels = max(pixels, array.inputs)
    else:
        depth = max(depth, array.pixels)
    outputs = whole(together * product.outputs, array.outputs)
    return parts(product.groups, together) * pixels * depth * outputs


def forms(node: Node, product: Product) -> list[str]:
    """The keys of `engine.speed` that its shape calls for."""
    if isinstance(node.op, ops.MatMul):
        return ["matmul"]
    found = ["strided"] if product.stride != (1, 1) else []
    if product.depthwise:
        return [*found, "depthwise"]
    if product.groups == 1 and product.inputs <= IMAGE_CHANNELS:
        return [*found, "stem"]
    dense = product.extent == (3, 3) and min(product.inputs, product.outputs) >= DENSE_CHANNELS
    return found or (["dense_3x3"] if dense else [])


def runs(product: Product, engine: Engine) -> int:
    """How often the array is set up anew: for each group, or each block of a depthwise layer."""
    return parts(product.groups, engine.channel_block if product.depthwise else 1)


def parts(size: int, block: int) -> int:
    return -(-size // block)


def whole(size: int, block: int) -> int:
    return parts(size, block) * block
