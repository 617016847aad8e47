"""What the workarounds know of how the NPU holds a tensor."""

from camshaft.ir import (
    Node,
    build,
    exact,
)

BLOCK_ROWS, BLOCK_CHANNELS = 8, 32


def row_blocks(x: Node) -> list[Node]:
    """The two blocks of an untiled tensor. One that is broadcast over rows serves both."""
    blocks = range(BLOCK_ROWS), range(BLOCK_ROWS, x.shape[-3])
    return [build.take(x, -3, rows) if x.shape[-3] > 1 else x for rows in blocks]


def is_untiled(node: Node) -> bool:
    """QNN cuts a tensor into blocks of rows, but leaves it whole up to a block and a half."""
    return node.rank >= 3 and BLOCK_ROWS < node.shape[-3] <= BLOCK_ROWS * 3 // 2


def copy(x: Node) -> Node:
    """The same values, from a node that QNN does not see through."""
    if exact.is_plain_integer(x.element):
        return exact.cast(exact.apply("max", x.element.dtype, x, x), x.element)
    return build.unary("leaky_relu", x, 1)
