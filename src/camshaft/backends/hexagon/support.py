"""What the NPU cannot run, and rewrites for it. Each limit was found on the real compiler."""

from functools import partial, reduce

import numpy as np

from camshaft.backends.exact import INTEGERS
from camshaft.ir import INDEX, Node, Outcome, Uses, Window, build, exact, integer, ops, rule
from camshaft.passes.lower_layers import average_as_conv

# As `dialect/` writes them. Any other is decomposed, or left to the host.
_KINDS = (
    "Abs Add ArgMax Atan AveragePool Bilinear Ceil Clip Concat Conv ConvTranspose Convert Cos Div "
    "Elu Erf Exp Floor Gather Gelu GeluTanh Hardsigmoid Hardswish LayerNorm LeakyRelu Log MatMul "
    "Max MaxPool Min Mish Mul Pad Pow Power Prelu Reciprocal ReduceMax ReduceMean ReduceMin "
    "ReduceSum Reshape Round Rsqrt Sigmoid Sign Silu Sin Slice Softmax Softplus Sqrt Sub Tanh "
    "Transpose Upsample GatherElements GridSample InstanceNorm Scatter Take TopK"
)
KINDS = frozenset(_KINDS.split())
MAX_RANK = 5
_SAFE_GATHER_LENGTH = 24
# Values times k. TopK takes 2 to 5 cycles for each, so beyond these a visit to the host is quicker.
_MOST_COMPARISONS = 200_000
_LARGEST_SCATTER = 1 << 18  # values of its result
# At rank 5 these are rejected, crash the compiler, give wrong values or take a scalar kernel.
_RANK_4_ONLY = (ops.ArgMax, ops.LayerNorm, ops.MatMul, ops.Pad, ops.Reduce, ops.Transpose)

# Decomposed before quantization, these run on integers. Whole, they run in FP16, 4x slower.
_NO_INTEGER_KERNEL = ("div", "mish")


def check_support(node: Node) -> str | None:
    op = node.op
    if isinstance(op, ops.Opaque):
        return op.reason
    if isinstance(op, ops.Exact) and not _is_index_arithmetic(node, op):
        return INTEGERS
    if isinstance(op, ops.Indexing) and (reason := _indexing(node)):
        return reason
    if isinstance(op, ops.Input | ops.Constant):
        return None
    if any(x.size == 0 for x in (node, *node.inputs)):
        return "a tensor is empty"
    function = op.function if isinstance(op, ops.Unary | ops.Binary) else ""
    rank = max(x.rank for x in (node, *node.inputs))
    limit = 4 if isinstance(op, _RANK_4_ONLY) or function == "prelu" else MAX_RANK
    if rank > limit:
        return f"it has {rank} axes, and Hexagon takes {limit}"
    if op.kind not in KINDS and not isinstance(op, ops.Exact):
        known = integer.has_integer_form(op)
        return f"QNN has no {op.label}" if known else f"{op.label} has no integer form"
    if isinstance(op, ops.MaxPool) and op.window.dilation != (1, 1):
        return "QNN has no dilated pooling"
    if isinstance(op, ops.AveragePool) and not _counts_padding_right(op.window):
        return "QNN's AveragePool miscounts at wide or uneven padding"
    if isinstance(op, ops.Gather) and _gathers_long_outer_axis(node, op.axis):
        return "QNN's Gather can give wrong values on a long axis that is not the last"
    if function == "prelu" and not _slope_is_per_channel(node):
        return "the slope must be a constant for each channel"
    if _has_zero_points_per_channel(node):
        return "per-channel weights must be symmetric"
    if function in _NO_INTEGER_KERNEL and not integer.is_integer(node):
        return f"QNN has no integer {op.label}"
    return None


def _is_index_arithmetic(node: Node, op: ops.Exact) -> bool:
    """QNN's int32 kernels are exact until they saturate, which no index does."""
    bounds = op.function in ("max", "min") and node.inputs[-1].constant
    return node.element == INDEX and (bounds or op.function in ("add", "sub", "mul"))


def _indexing(node: Node) -> str | None:
    op, x = node.op, node.inputs[0]
    if any(indices.element != INDEX for indices in node.operands(ops.Role.INDEX)):
        return "QNN has no cost for 64-bit indices"
    if isinstance(op, ops.TopK) and (op.axis < x.rank - 1 or not op.largest):
        return "QNN's TopK finds only the largest, along the last axis"
    if isinstance(op, ops.TopK) and x.size * op.k > _MOST_COMPARISONS:
        return "the host ranks so many values sooner"
    if isinstance(op, ops.Scatter) and (op.reduction != "none" or x.size > _LARGEST_SCATTER):
        return "QNN has no cost for a scatter that is large, or that combines values"
    return None


def is_staged_pool(node: Node) -> bool:
    """Whether QNN makes it of smaller averages, one after another."""
    if not isinstance(node.op, ops.AveragePool) or node.shape[1:3] == (1, 1):
        return False
    window = node.op.window
    return window.kernel == window.stride and any(x > 2 and x % 2 == 0 for x in window.kernel)


def _counts_padding_right(window: Window) -> bool:
    top, left, bottom, right = window.pads
    centred = window.kernel == (2 * top + 1, 2 * left + 1) == (2 * bottom + 1, 2 * right + 1)
    return (centred and window.stride == (1, 1)) or (top <= bottom <= 1 and left <= right <= 1)


def _gathers_long_outer_axis(node: Node, axis: int) -> bool:
    length = max(node.shape[axis], node.inputs[0].shape[axis])
    return axis < node.rank - 1 and length > _SAFE_GATHER_LENGTH


def _slope_is_per_channel(node: Node) -> bool:
    slope = node.inputs[1]
    return slope.constant and slope.size == (slope.shape or (1,))[-1]


def _has_zero_points_per_channel(node: Node) -> bool:
    if not isinstance(node.op, ops.Conv | ops.ConvTranspose):
        return False
    weights = node.inputs[1].element
    per_channel = isinstance(weights.scale, tuple) or isinstance(weights.zero_point, tuple)
    return per_channel and bool(weights.zeros().any())


@rule()
def dilated_pool_by_maxima(node: Node, op: ops.MaxPool, _: Uses) -> Outcome:
    """Along each axis, the largest of the taps. A tap in the padding repeats one that is not."""
    if exact.is_plain_integer(node.element):
        return INTEGERS
    (x,), window = node.inputs, op.window
    for axis in (1, 2):
        starts = np.arange(node.shape[axis]) * window.stride[axis - 1] - window.pads[axis - 1]
        taps = starts + np.arange(window.kernel[axis - 1])[:, None] * window.dilation[axis - 1]
        inside = (taps >= 0) & (taps < x.shape[axis])
        rows = np.where(inside, taps, (taps * inside).max(axis=0))
        x = reduce(partial(build.binary, "max"), [build.take(x, axis, row) for row in rows])
    return x


# The common order would take a widely padded average at every pixel, and then skip most.
LOWERINGS = (dilated_pool_by_maxima, average_as_conv)
