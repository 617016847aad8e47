"""The DLA's convolution buffer, which must hold one kernel and the input's rows under it.

The count of banks is that of TensorRT 8's developer guide.
"""

from camshaft.cost.product import parts
from camshaft.ir import Node, Window, ops

BANKS, BANK_BYTES = 16, 32768
ENTRY_BYTES, ATOM_BYTES = 128, 32  # an entry holds four atoms, each of one pixel's channels
TOO_LARGE = (
    f"a kernel and its rows need more than the {BANKS} banks of the DLA's convolution buffer"
)


def holds(channels: int, width: int, window: Window, value_bytes: int) -> bool:
    pixel_bytes = channels * value_bytes
    weight_bytes = pixel_bytes * window.kernel[0] * window.kernel[1]
    row_entries = parts(parts(pixel_bytes, ATOM_BYTES) * width, ENTRY_BYTES // ATOM_BYTES)
    data_bytes = row_entries * ENTRY_BYTES * window.extent[0]
    return parts(weight_bytes, BANK_BYTES) + parts(data_bytes, BANK_BYTES) <= BANKS


def holds_conv(node: Node) -> bool:
    """Whether the buffer holds a Conv, with the padding of other layers. Float32 counts as INT8."""
    assert isinstance(node.op, ops.Conv)
    x, window = node.inputs[0], node.op.window
    added = sum(max(pad - window.kernel[1] + 1, 0) for pad in window.pads[1::2])
    value_bytes = 2 if 16 in (x.element.width, node.element.width) else 1
    return holds(x.shape[3], x.shape[2] + added, window, value_bytes)
