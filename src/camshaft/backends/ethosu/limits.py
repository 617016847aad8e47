"""What an Ethos-U cannot run, and what Vela runs far slower than another form of it.

`arithmetic` names what must change before quantization, or cannot be fixed. `geometry` names what
the back end fixes by itself on the way to Vela, with no bit changed.
"""

from collections.abc import Callable
from math import prod
from typing import Any

from camshaft.backends.ethosu.lowerings import BRICK, TILE_VALUES
from camshaft.formats.tflite.writer_forms import float_reason, is_same
from camshaft.ir import Node, integer, litert_unary, ops
from camshaft.ir.signs import never_negative

LONGEST_AXIS = 1 << 16
LONG_ROW = 512  # LiteRT's 8-bit softmax aborts where a row's powers sum to this
_FUNCTIONS = {"abs", "clip", "exp", "gelu", "gelu_tanh", "hardswish", "leaky_relu", "log", "rsqrt"}
_FUNCTIONS |= {"sigmoid", "tanh"}
_BETTER_AS_TABLES = {"atan", "ceil", "cos", "floor", "round", "sign", "sin"}
_MANY_IMAGES = 256  # thousands of commands take Vela's scheduler many gigabytes
_SMALL = 1 << 14  # elements, up to which a slow form does not matter


def arithmetic(node: Node, u85: bool) -> str | None:
    op = node.op
    if isinstance(op, ops.Opaque):
        return op.reason
    if type(op) not in _ARITHMETIC or not integer.has_integer_form(op):
        return f"Ethos-U has no {op.label}"
    if integer.is_integer(node) and (reason := float_reason(node)):
        return reason
    return _ARITHMETIC[type(op)](node, op, u85)


def geometry(node: Node, u85: bool) -> str | None:
    if not node.inputs or not all(x.element.quantized for x in node.inputs):
        return None
    if max(x.rank for x in (node, *node.inputs)) > 4:
        return "the NPU's tensors have four axes at most"
    if isinstance(node.op, ops.Upsample | ops.Bilinear) and node.shape[0] > 1:
        return "Vela resizes one image at a time"
    if node.rank == 4 and node.shape[0] >= _MANY_IMAGES and _merges_images(node):
        return "Vela writes a command for each image of a batch"
    check = _GEOMETRY.get(type(node.op))
    return check(node, node.op, u85) if check else None


def is_table(node: Node) -> bool:
    """Whether a quantized Unary node is written as a gather from its values."""
    assert isinstance(node.op, ops.Unary)
    if litert_unary.form(node) or node.op.function == "clip":
        return False
    composed = litert_unary.composed(node)
    if composed is None:
        return True
    return any(isinstance(x.op, ops.Unary) and is_table(x) for x in composed.inputs[-1:])


def _merges_images(node: Node) -> bool:
    """Whether its batch is better as one image. A pool's then takes two transposes."""
    if isinstance(node.op, ops.AveragePool | ops.MaxPool):
        return node.shape[3] < BRICK and node.shape[0] * node.shape[3] < LONGEST_AXIS
    return isinstance(node.op, ops.Binary | ops.Unary)


def _wide(node: Node) -> bool:
    return node.inputs[0].element.quantized and node.inputs[0].element.width > 8


def _function(node: Node, op: ops.Unary, u85: bool) -> str | None:
    if integer.is_integer(node):
        return f"Ethos-U has no 16-bit {op.label}" if _wide(node) and is_table(node) else None
    if op.function in _FUNCTIONS | _BETTER_AS_TABLES or op == ops.Unary("elu", (1.0,)):
        return None
    # Their formulas pass through a logarithm or a sign, which quantize badly.
    awkward = op.function == "sqrt" or (
        ops.applies(op, "reciprocal") and not never_negative(node.inputs[0])
    )
    return None if awkward and node.size <= _SMALL else f"Ethos-U has no {op.label}"


def _softmax(node: Node, op: ops.Softmax, u85: bool) -> str | None:
    (x,) = node.inputs
    length = x.shape[-1]
    if not integer.is_integer(node):
        many_long_rows = length >= 2 * LONG_ROW and x.size > 64 * length
        return "Ethos-U's softmax is too coarse for such long rows" if many_long_rows else None
    if node.element != litert_unary.fixed_output("Softmax", node.element.width):
        return "Ethos-U's softmax has one output scale"
    # Values spread evenly over the input's range have powers that sum to length / range.
    at_risk = not _wide(node) and length >= LONG_ROW
    if at_risk and length > LONG_ROW / 4 * 255 * x.element.tensor_scale:
        return "an 8-bit softmax overflows on long, flat rows"
    return None


def _bilinear(node: Node, op: ops.Bilinear, u85: bool) -> str | None:
    size, inset = node.inputs[0].shape[1:3], op.coordinates == "align_corners"
    if size in ((1, 1), op.size):
        return None
    factors = {(b - inset) / max(a - inset, 1) for a, b in zip(size, op.size, strict=True)}
    if u85:
        fits = factors <= {2.0**power for power in range(11)}
    else:
        fits = len(factors) == 1 and factors <= (
            {2} if op.coordinates == "half_pixel" else {2, 4, 8}
        )
    return None if fits else f"Ethos-U cannot resize {size} to {op.size} ({op.coordinates})"


def _count(node: Node, op: ops.Reduce, u85: bool) -> str | None:
    (x,) = node.inputs
    if op.function == "sum" and not integer.is_integer(node) and x.rank - 1 not in op.axes:
        return "Vela transposes a sum over pixels, and not a mean"
    if op.function != "mean":
        return None
    count = x.size // node.size
    if count > (1 << 16 if _wide(node) else 1 << 24):
        return f"Ethos-U cannot average {count} values at once"
    if not integer.is_integer(node) and op.axes == (x.rank - 1,):
        return "Vela's mean over channels is ten times slower than its sum"
    factors = (size for size in range(1, 4096) if count % size == 0 and count // size < 4096)
    return None if any(factors) else "Ethos-U averages over at most 4095 x 4095 values"


def _average_size(node: Node, op: ops.AveragePool, u85: bool) -> str | None:
    if not integer.is_integer(node) and any(op.window.pads) and max(op.window.kernel) > 8:
        return "Ethos-U pads an average of at most 8 x 8"
    return _pool_size(node, op, u85)


def _pool_size(node: Node, op: ops.MaxPool | ops.AveragePool, u85: bool) -> str | None:
    fits = op.window.kernel[0] <= 256 and prod(op.window.kernel) <= LONGEST_AXIS
    return None if fits else "Ethos-U pools at most 256 rows and 65536 values"


def _matmul(node: Node, op: ops.MatMul, u85: bool) -> str | None:
    if _wide(node) and not u85:
        return "only the Ethos-U85 multiplies 16-bit matrices"
    one_matrix = any(x.constant and x.size == prod(x.shape[-2:]) for x in node.inputs)
    return "a convolution is faster" if one_matrix and not integer.is_integer(node) else None


def _arg_max(node: Node, op: ops.ArgMax, u85: bool) -> str | None:
    (x,) = node.inputs
    if _wide(node):
        return "TFLite has no 16-bit ArgMax"
    deep = x.element.quantized and not u85 and x.shape[-1] > 127
    return "this Ethos-U finds the largest of at most 127 values" if deep else None


_ALWAYS = (
    *(ops.Input, ops.Constant, ops.Convert, ops.Binary, ops.Conv, ops.ConvTranspose, ops.MaxPool),
    *(ops.Concat, ops.Gather, ops.Pad, ops.Reshape, ops.Slice, ops.Transpose, ops.Upsample),
)
_ARITHMETIC: dict[type[ops.Op], Callable[[Node, Any, bool], str | None]] = {
    **dict.fromkeys(_ALWAYS, lambda *_: None),
    ops.ArgMax: _arg_max,
    ops.AveragePool: _average_size,
    ops.Bilinear: _bilinear,
    ops.MatMul: _matmul,
    ops.Reduce: _count,
    ops.Softmax: _softmax,
    ops.Unary: _function,
}


def _stride(node: Node, op: ops.Conv | ops.MaxPool | ops.AveragePool, u85: bool) -> str | None:
    window = op.window
    if u85 or max(window.stride) <= 3:
        return None
    depthwise = isinstance(op, ops.Conv) and op.groups > 1
    plain = not depthwise and not any(window.pads) and window.dilation == (1, 1)
    return None if plain and not isinstance(op, ops.Conv) else "this Ethos-U strides by 3 at most"


def _conv(node: Node, op: ops.Conv, u85: bool) -> str | None:
    depth = node.inputs[0].shape[3]
    if op.groups > 1 and not op.groups == depth == node.shape[3]:
        return "Ethos-U has only dense and one-to-one depthwise convolutions"
    # Folding pays from here on, by Vela's cycles for images of 30 to 120 pixels a side.
    if op.groups == 1 and op.window.dilation[0] >= (8 if depth <= 64 or not u85 else 12):
        return "Vela fills a wide dilation with zeros"
    return _stride(node, op, u85)


def _max_pool(node: Node, op: ops.MaxPool, u85: bool) -> str | None:
    return _pool_size(node, op, u85) or _stride(node, op, u85)


def _average_pool(node: Node, op: ops.AveragePool, u85: bool) -> str | None:
    padded = any(op.window.pads)
    if padded and (max(op.window.kernel) > 8 or not is_same(op.window, node.inputs[0].shape)):
        return "Ethos-U pads an average of at most 8 x 8, and only as SAME does"
    return _stride(node, op, u85)


def _reduce(node: Node, op: ops.Reduce, u85: bool) -> str | None:
    (x,) = node.inputs
    if op == ops.Reduce("max", (x.rank - 1,)) and x.shape[-1] >= 4 * BRICK and x.size > _SMALL:
        return "Vela's maximum over channels is slow"
    if op.function != "mean":
        return None
    shape, axes = (1,) * (4 - x.rank) + x.shape, [axis + 4 - x.rank for axis in op.axes]
    if shape[3] > LONGEST_AXIS:
        return f"Vela fails on a mean of over {LONGEST_AXIS} channels"
    fits = shape[0] == 1 and all(shape[axis] < 4096 for axis in axes)
    fits &= 3 not in axes or 1 in shape[1:]
    return None if fits else "Ethos-U averages one image, over axes shorter than 4096"


def _products(node: Node, op: ops.MatMul, u85: bool) -> str | None:
    rows, depth = node.inputs[0].shape[-2:]
    tiles = rows * depth / TILE_VALUES
    # Vela writes two commands for each column of each tile.
    pays = not u85 and tiles > 2 and tiles * node.size / rows < 1 << 14
    return "its products do not fit in SRAM" if pays else None


def _slice(node: Node, op: ops.Slice, u85: bool) -> str | None:
    stepped = [axis for axis, kept in enumerate(op.ranges) if len(kept) > 1 and kept.step > 1]
    fits = all(node.rank - axis in (2, 3) for axis in stepped)
    return None if fits else "Ethos-U steps only along the height and width"


def _transpose(node: Node, op: ops.Transpose, u85: bool) -> str | None:
    sizes = sorted(node.inputs[0].shape)
    batched = node.rank == 4 and (node.shape[0] > 1 or op.perm[0] != 0)
    fits = u85 or prod(sizes[-2 if batched else -1 :]) <= LONGEST_AXIS
    return None if fits else "this Ethos-U transposes axes of at most 65536"


def _upsample(node: Node, op: ops.Upsample, u85: bool) -> str | None:
    fits = u85 or op.factors in ((2, 2), (4, 4), (8, 8))
    return None if fits else "this Ethos-U repeats pixels 2, 4 or 8 times"


def _rows(node: Node, op: ops.Softmax, u85: bool) -> str | None:
    fits = prod(node.shape[:-1]) < LONGEST_AXIS
    return None if fits else "Ethos-U's softmax takes fewer than 65536 rows"


_GEOMETRY: dict[type[ops.Op], Callable[[Node, Any, bool], str | None]] = {
    ops.AveragePool: _average_pool,
    ops.Conv: _conv,
    ops.ConvTranspose: lambda *_: "plain convolutions are faster",
    ops.Gather: lambda *_: "Ethos-U does not gather",
    ops.MatMul: _products,
    ops.MaxPool: _max_pool,
    ops.Reduce: _reduce,
    ops.Slice: _slice,
    ops.Softmax: _rows,
    ops.Transpose: _transpose,
    ops.Unary: lambda node, *_: "Vela takes no table" if is_table(node) else None,
    ops.Upsample: _upsample,
}


def scratch_bytes(node: Node) -> int:
    """Vela does these in several wider steps, whose results for all the rows are held."""
    if not isinstance(node.op, ops.Softmax | ops.ArgMax):
        return 0
    *rows, length = node.inputs[0].shape
    length += -length % BRICK
    # A softmax also has three 32-bit values for each row, each padded to a brick.
    return prod(rows) * (4 * (length + 3 * BRICK) if node.op == ops.Softmax() else 2 * length)
