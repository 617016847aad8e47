"""A model's planar float image, quantized and interleaved in one pass."""

import numpy as np

from camshaft.codegen import fields
from camshaft.codegen.program import Builder
from camshaft.codegen.shuffles import picked_bytes
from camshaft.ir import FLOAT, Node, Rounding, build, ops

MOST_CHANNELS = 4


def takes(builder: Builder, node: Node) -> bool:
    """Whether it converts such an image to bytes, which are then only put channels-last."""
    (x,), readers = node.inputs, builder.graph.readers[node]
    turned = [reader.op for reader in readers] == [ops.Transpose(build.TO_NHWC)]
    if not turned or node in builder.graph.outputs.values() or builder.isa.across:
        return False
    quantizes = x.element == FLOAT and fields.is_byte(node) and builder.rounding is Rounding.FLOAT
    return quantizes and x.shape[1] <= MOST_CHANNELS and x.shape[3] >= builder.isa.lanes


def lower(builder: Builder, node: Node) -> None:
    """Like a convolution, its step can be told to write into its reader's margin."""
    (x,), (image,), size = node.inputs, builder.graph.readers[node], picked_bytes(builder.isa)
    batch, height, _, channels = image.shape
    x_image, x_plane, x_row, x_pixel = fields.strides(x.shape, 4)
    pixel, channel = np.divmod(np.arange(size), channels)
    y = builder.result(node)
    builder.emit(
        "quantize_image",
        batch * height,
        x=builder.exact(x),
        y=y,
        picks=builder.constant((pixel // 4 * 16 + channel * 4 + pixel % 4) % size, np.int8),
        x_plane=x_plane,
        scale=node.element.tensor_scale,
        grid=fields.grid(image.shape, (x_image, x_row, x_pixel), fields.strides(image.shape, 1)),
        epilogue={"output": fields.output(node, builder.rounding)},
    )
    builder.absorbed[image], builder.movable[y] = node, len(builder.steps) - 1
