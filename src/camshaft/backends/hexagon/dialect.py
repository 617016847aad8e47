"""The graph as QNN must be told it: workarounds for nodes that the NPU does run.

They come after the last graph that is simulated, so each keeps the bits, or is as close to the
reference as the NPU's own kernel would be.
"""

from dataclasses import replace
from itertools import cycle

import numpy as np

from camshaft.backends.hexagon import arithmetic
from camshaft.backends.hexagon.grids import FEW_KEYS
from camshaft.backends.hexagon.indices import with_qnn_indexing
from camshaft.backends.hexagon.missing_ops import at_16_bits
from camshaft.backends.hexagon.support import check_support, is_staged_pool
from camshaft.ir import (
    FLOAT,
    HALF,
    Graph,
    Node,
    Rounding,
    Window,
    build,
    exact,
    integer,
    ops,
    quantized,
    rewrite,
)
from camshaft.ir.rules import Outcome, Rule, Uses, rule
from camshaft.ir.trace import named_pass
from camshaft.ir.window import border
from camshaft.passes.driver import in_integers, in_turn
from camshaft.passes.lower_layers import WINDOWED
from camshaft.passes.rewrites.lanes import unit_conv

_MERGED_UP_TO = 8  # elements
_BLOCK_ROWS, _BLOCK_CHANNELS = 8, 32  # of the NPU's tensor layout
# Below it an 8-bit Softmax comes out too large: by 1% at 2^-11, and by 20% at 2^-15.
_FINEST_SOFTMAX_SCALE = 2.0**-10
_LARGEST_STRIDED_DEPTHWISE = 7


@named_pass("QNN's dialect")
def in_qnn_dialect(graph: Graph) -> Graph:
    return _distinct_biases(in_turn(with_qnn_indexing(graph), _WORKAROUNDS, check_support))


def _distinct_biases(graph: Graph) -> Graph:
    """ONNX Runtime merges small equal biases, and QNN then gives them all one scale.

    They are told apart by single units of the accumulator, far below a step of the output.
    """
    seen: set[bytes] = set()

    @rule(guard=in_integers)
    def distinct_bias(node: Node, op: ops.Conv | ops.ConvTranspose, _: Uses) -> Outcome:
        x, weights, bias = node.inputs
        if bias.size > _MERGED_UP_TO:
            return None
        stored = bias.value.copy()
        for index in cycle(range(bias.size)):
            if stored.tobytes() not in seen:
                break
            stored[index] += 1
        seen.add(stored.tobytes())
        return node.on(x, weights, build.constant(stored, bias.element))

    return rewrite(graph, distinct_bias)


@rule(guard=in_integers)
def _separate_clamp(node: Node, op: ops.Clamped, _: Uses) -> Outcome:
    """The provider sees no integer node where a Clip that matters stands before its Q."""
    free = replace(node, op=replace(op, clamp=ops.UNCLAMPED))
    if integer.output_limits(node, Rounding.FLOAT) == node.element.limits:
        return None if op == free.op else free
    return build.unary("clip", free, *op.clamp)


@rule("clip", guard=in_integers)
def _clip_as_max_and_min(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """QNN folds a Clip into the node before it, and then keeps only the range of its type."""
    element = node.element
    bounds = element.store(np.array(op.parameters))
    if op.parameters == (0, np.inf) or tuple(bounds) == element.limits:
        return None
    x = build.convert(node.inputs[0], element)
    for function, bound, limit in zip(("max", "min"), bounds, element.limits, strict=True):
        x = x if bound == limit else build.binary(function, x, build.constant(bound, element))
    return x


@rule()
def _no_output_padding(node: Node, op: ops.ConvTranspose, _: Uses) -> Outcome:
    """QNN ignores a ConvTranspose's output padding. More input, cropped again, does the same."""
    if min(op.window.pads) >= 0:
        return None
    strides = np.array(op.window.stride * 2)
    extra = np.maximum(-(op.window.pads // strides), 0)
    x = build.pad(node.inputs[0], border(extra))
    window = replace(op.window, pads=tuple((op.window.pads + extra * strides).tolist()))
    return replace(node, op=replace(op, window=window), inputs=(x, *node.inputs[1:]))


@rule()
def _tall_padding_apart(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A Conv reads stray memory where it has more rows of padding than its kernel spans."""
    if max(op.window.pads[0::2]) <= op.window.extent[0]:
        return None
    x, *constants = node.inputs
    padded = _copy(build.pad(x, border(op.window.pads)))
    window = replace(op.window, pads=(0, 0, 0, 0))
    return replace(node, op=replace(op, window=window), inputs=(padded, *constants))


@rule(guard=in_integers)
def _pad_channels_by_conv(node: Node, op: ops.Pad, _: Uses) -> Outcome:
    """A Pad that ends in the last block of channels fills in nothing: it shows the idle lanes."""
    (x,), (before, after) = node.inputs, op.widths[-1]
    channels, scale = x.shape[-1], x.element.tensor_scale
    if before or not 0 < after <= -channels % _BLOCK_CHANNELS:
        return None
    if not op.value and _idle_lanes_are_zero(x):
        return None
    identity = np.eye(channels + after, channels)[:, None, None, :]
    fill = np.repeat([0, round(op.value / scale)], [channels, after])
    wide = unit_conv(build.as_image(x), identity, Window(), bias_steps=fill)
    wide = build.reshape(replace(wide, element=node.element), (*x.shape[:-1], -1))
    return build.pad(wide, [*op.widths[:-1], (0, 0)], op.value)


def _idle_lanes_are_zero(x: Node) -> bool:
    """A Conv clears them, and they stay clear through operators that keep zero."""
    pending = {x}
    seen: set[Node] = set()
    while pending:
        seen.add(node := pending.pop())
        if isinstance(node.op, ops.Conv):
            continue
        keeps_zero = ops.applies(node.op, "add", "prelu") or isinstance(node.op, ops.MaxPool)
        keeps_zero |= node.op == ops.Unary("clip", (0, np.inf))
        operands = node.inputs[:1] if ops.applies(node.op, "prelu") else node.inputs
        if not keeps_zero or any(operand.shape[-1] != x.shape[-1] for operand in operands):
            return False
        pending |= set(operands) - seen
    return True


@rule()
def _copy_before_padding(
    node: Node, op: WINDOWED | ops.Pad | ops.ConvTranspose, _: Uses
) -> Outcome:
    """QNN pads in place, which fails on an input that it has cropped, and on other padding."""
    if not isinstance(op, ops.Pad | ops.ConvTranspose) and not any(op.window.pads):
        return None
    x, *others = node.inputs
    source, cropped = x, False
    while isinstance(source.op, ops.Slice | ops.Reshape) and not check_support(source):
        source, cropped = source.inputs[0], cropped or isinstance(source.op, ops.Slice)
    enters_npu = isinstance(source.op, ops.Input) or check_support(source)
    fill = op.value if isinstance(op, ops.Pad) else 0
    other_fill = isinstance(source.op, ops.Pad) and source.op.value != fill
    return node.on(_copy(x), *others) if (cropped and enters_npu) or other_fill else None


@rule()
def _copy_cropped_columns(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A kernel one column wide that skips columns reads the wrong ones of a cropped image."""
    if op.window.stride[1] == 1:
        return None
    x, *constants = node.inputs
    height, width = op.window.kernel
    cropped = isinstance(x.op, ops.Slice)
    return node.on(_copy(x), *constants) if cropped and width == 1 < height else None


@rule()
def _copy_shifted_crop(node: Node, op: ops.Conv | ops.AveragePool, _: Uses) -> Outcome:
    """A kernel misreads a crop that starts inside a block, or crashes. Left padding mends rows."""
    if op.window.kernel == (1, 1) or op.window.stride != (1, 1):
        return None
    x, *constants = node.inputs
    axes = (2,) if op.window.pads[1] else (1, 2)
    return node.on(_copy(x), *constants) if _starts_inside_block(x, axes) else None


def _starts_inside_block(x: Node, axes: tuple[int, ...]) -> bool:
    """QNN leaves a crop in place, through a join of channels and a Clip that it folds."""
    if isinstance(x.op, ops.Slice) and any(x.op.ranges[i].start % _BLOCK_ROWS for i in axes):
        return True
    in_place = isinstance(x.op, ops.Slice) or x.op == ops.Concat(3) or ops.applies(x.op, "clip")
    return in_place and any(_starts_inside_block(y, axes) for y in x.inputs)


@rule()
def _copy_before_one_column(node: Node, op: WINDOWED, _: Uses) -> Outcome:
    """A window that gives a single column can forget where a crop of the columns starts."""
    x, *constants = node.inputs
    cropped = isinstance(x.op, ops.Slice) and x.op.ranges[2].start > 0
    return node.on(_copy(x), *constants) if cropped and node.shape[2] == 1 else None


@rule()
def _copy_before_skipping(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A 1x1 kernel with both strides can read the wrong pixels of what enters the NPU."""
    if op.window.kernel != (1, 1) or min(op.window.stride) == 1:
        return None
    x, *constants = node.inputs
    source = x
    while isinstance(source.op, ops.Reshape | ops.Convert) and not check_support(source):
        source = source.inputs[0]
    enters_npu = isinstance(source.op, ops.Input) or check_support(source)
    return node.on(_copy(x), *constants) if enters_npu else None


@rule(guard=in_integers)
def _staged_pool_in_input_type(node: Node, op: ops.AveragePool, _: Uses) -> Outcome:
    """A pool in stages holds each in the output's type, whose range the first may overflow."""
    if not is_staged_pool(node):
        return None
    return build.convert(replace(node, element=node.inputs[0].element), node.element)


@rule("max", guard=in_integers)
def _max_by_row_blocks(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """The 8-bit kernel takes its operands for contiguous, which two blocks of rows need not be."""
    if node.element.width != 8:
        return None
    if not _is_untiled(node) or any(x.size == 1 for x in node.inputs):
        return None
    return build.concat([node.on(*x) for x in zip(*map(_row_blocks, node.inputs), strict=True)], -3)


def _row_blocks(x: Node) -> list[Node]:
    """The two blocks of an untiled tensor. One that is broadcast over rows serves both."""
    blocks = range(_BLOCK_ROWS), range(_BLOCK_ROWS, x.shape[-3])
    return [build.take(x, -3, rows) if x.shape[-3] > 1 else x for rows in blocks]


def _is_untiled(node: Node) -> bool:
    """QNN cuts a tensor into blocks of rows, but leaves it whole up to a block and a half."""
    return node.rank >= 3 and _BLOCK_ROWS < node.shape[-3] <= _BLOCK_ROWS * 3 // 2


@rule()
def _depthwise_as_grouped(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    if node.inputs[1].shape[3] > 1:
        return None
    # On an image's few channels, a small strided kernel gives wrong values.
    thin = op.groups <= 4 and op.window.stride == (2, 2) and max(op.window.kernel) <= 2
    if _suits_depthwise(op.window) and not thin:
        return None
    x, weights, bias = node.inputs
    if op.groups == 1 and node.shape[3] > 1:
        return None
    if op.groups == 1:  # one channel in and out counts as depthwise too: add an idle one
        idle = np.broadcast_to(weights.element.zeros(4), weights.shape)
        both = build.constant(np.concatenate([weights.value, idle], 3), weights.element)
        return node.on(build.concat([x, x], 3), both, bias)
    return _grouped(node, op, least_width=2)


def _suits_depthwise(window: Window) -> bool:
    """The kernel rejects stride with dilation. At other windows it is 500x slower, or uncosted."""
    height, width = window.kernel
    if window.stride == (2, 2) and not height == width <= _LARGEST_STRIDED_DEPTHWISE:
        return False
    return max(window.stride) <= (2 if window.dilation == (1, 1) else 1)


@rule()
def _channel_scale_as_grouped(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    """A 16-bit 1x1 depthwise layer is slow, and with some 300 channels can crash the compiler."""
    if op.groups == 1 or node.element.dtype != np.int16:
        return None
    return _grouped(node, op, least_width=8) if node.inputs[1].shape[1:] == (1, 1, 1) else None


def _grouped(node: Node, op: ops.Conv, least_width: int) -> Node:
    """A depthwise layer as blocks on a diagonal, or as one block where no width divides it."""
    x, weights, bias = node.inputs
    widths = (size for size in range(least_width, _BLOCK_CHANNELS + 1) if op.groups % size == 0)
    width = max(widths, default=op.groups)
    source = np.arange(node.shape[3]) * op.groups // node.shape[3] % width
    on_diagonal = source[:, None, None, None] == np.arange(width)
    blocks = np.where(on_diagonal, weights.value, weights.element.zeros(4))
    inputs = (x, build.constant(blocks, weights.element), bias)
    return replace(node, op=replace(op, groups=op.groups // width), inputs=inputs)


@rule()
def _int4_only_per_channel(node: Node, op: ops.Conv | ops.ConvTranspose, _: Uses) -> Outcome:
    x, weights, bias = node.inputs
    if weights.element.width > 4 or isinstance(weights.element.scale, tuple):
        return None
    return node.on(x, replace(weights, element=replace(weights.element, bits=None)), bias)


@rule()
def _narrow_operand(node: Node, op: ops.MatMul, _: Uses) -> Outcome:
    """The right side of a product takes the weights' place, which has 8 bits."""
    if not arithmetic.has_narrowed_operand(node):
        return None
    a, b = node.inputs
    return node.on(a, build.as_type(b, arithmetic.narrow_type(b.element)))


@rule(guard=in_integers)
def _short_softmax_at_16_bits(node: Node, op: ops.Softmax, _: Uses) -> Outcome:
    """On images of queries with few keys, the 8-bit kernel takes several times as long."""
    scores = node.inputs[0].behind(ops.Elementwise)
    on_images = isinstance(scores.op, ops.MatMul) and scores.rank == 4
    if not on_images or not scores.inputs[1].shape[1] == 1 < scores.shape[1]:
        return None
    if node.element.width != 8 or node.shape[3] > FEW_KEYS:
        return None
    return build.convert(at_16_bits(node), node.element)


@rule(guard=in_integers)
def _fixed_output(node: Node, op: ops.Softmax | ops.Unary, _: Uses) -> Outcome:
    """These kernels ignore the output's scale or zero point, and are then silently wrong."""
    element, lowest = node.element, node.element.limits[0]
    unit = quantized(element.dtype, 2.0**-element.width, lowest)
    if isinstance(op, ops.Softmax):
        fixed = element if element.zero == lowest else unit
        if fixed.width == 8 and fixed.tensor_scale < _FINEST_SOFTMAX_SCALE:
            fixed = quantized(np.int16, fixed.tensor_scale / 257, -32768)
    elif element.width == 16 and op.function in ("sigmoid", "hardsigmoid"):
        fixed = unit
    elif element.width == 16 and op == ops.Unary("tanh"):
        fixed = quantized(element.dtype, 2.0**-15, 0)
    else:
        return None
    return None if fixed == element else build.convert(replace(node, element=fixed), element)


@rule("power")
def _square_as_product(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """Pow runs in FP16, many times slower."""
    if op.parameters != (2.0,):
        return None
    return replace(node, op=ops.Binary("mul"), inputs=node.inputs * 2)


@rule("erf", "mish", "softplus")
def _by_formula(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """QNN lacks Erf and Mish, and past 8 bits its Softplus is unreliable. The steps run in FP16."""
    if op.function == "softplus" and node.element.width == 8:
        return None
    x = build.convert(node.inputs[0], FLOAT)
    steps = op.decompose(build.apply(op, x))
    return steps and build.convert(steps, node.element)


@rule("silu", guard=in_integers)
def _silu_as_product(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """QNN fuses the pair back into one exact table. Left in float, it would run in FP16."""
    (x,), element = node.inputs, node.element
    unit = quantized(element.dtype, 2.0**-element.width, element.limits[0])
    gate = replace(node, op=ops.Unary("sigmoid"), element=unit)
    return replace(node, op=ops.Binary("mul"), inputs=(x, gate))


@rule("mul")
def _unfused_silu(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    """QNN fuses a 16-bit x sigmoid(x), and except behind a Conv may take the wrong scale for x.

    On more than one block of rows, the fused kernel also overwrites other tensors.
    """
    if op != ops.Binary("mul") or node.element.dtype != np.int16:
        return None
    for x, gate in (node.inputs, node.inputs[::-1]):
        if gate.op != ops.Unary("sigmoid") or gate.inputs != (x,):
            continue
        if not isinstance(x.op, ops.Conv):
            return node.on(x, gate.on(_copy(x)))
        if _is_untiled(x):
            return build.concat([node.on(rows, gate.on(rows)) for rows in _row_blocks(x)], -3)
    return None


@rule("log")
def _log_in_float16(node: Node, op: ops.Unary, _: Uses) -> Outcome:
    """The 16-bit Log wraps around where it should saturate."""
    if node.element.dtype != np.int16:
        return None
    return build.convert(build.unary("log", build.convert(node.inputs[0], HALF)), node.element)


@rule(guard=in_integers)
def _requantize_as_product(node: Node, op: ops.Convert | ops.Unary, _: Uses) -> Outcome:
    """QNN folds a Clip into its producer, and so loses a Relu that is only the producer's range."""
    (x,), element = node.inputs, node.element
    if isinstance(op, ops.Unary) and (
        op.function != "clip" or tuple(element.store(np.array(op.parameters))) != element.limits
    ):
        return None
    if x.constant or x.element.dtype != element.dtype or x.element == element:
        return None
    low, high = element.real(np.array(element.limits))
    rectified = x.element.zero == x.element.limits[0] and low < 0
    if not rectified and ops.clamp_of(x.behind(ops.Movement).op)[1] >= high:
        return None
    one = build.constant(np.ones((1,) * node.rank), quantized(element.dtype, 1))
    return replace(node, op=ops.Binary("mul"), inputs=(x, one))


@rule(guard=in_integers)
def _requantize_as_clip(node: Node, op: ops.Convert, _: Uses) -> Outcome:
    """ONNX Runtime would merge Q, DQ, Q of one type into a scale of its own making."""
    (x,) = node.inputs
    if x.element.dtype != node.element.dtype:
        return None
    if x.constant:
        return build.as_type(x, node.element)
    low, high = node.element.real(np.array(node.element.limits)).tolist()
    return replace(node, op=ops.Unary("clip", (low, high)))


def _copy(x: Node) -> Node:
    """The same values, from a node that QNN does not see through."""
    if exact.is_plain_integer(x.element):
        return exact.cast(exact.apply("max", x.element.dtype, x, x), x.element)
    return build.unary("leaky_relu", x, 1)


_WORKAROUNDS: tuple[Rule, ...] = (
    _requantize_as_product,
    _separate_clamp,
    _clip_as_max_and_min,
    _no_output_padding,
    _tall_padding_apart,
    _pad_channels_by_conv,
    _copy_before_padding,
    _copy_cropped_columns,
    _copy_before_one_column,
    _copy_shifted_crop,
    _copy_before_skipping,
    _staged_pool_in_input_type,
    _max_by_row_blocks,
    _depthwise_as_grouped,
    _channel_scale_as_grouped,
    _int4_only_per_channel,
    _narrow_operand,
    _short_softmax_at_16_bits,
    _fixed_output,
    _square_as_product,
    _silu_as_product,
    _unfused_silu,
    _by_formula,
    _by_formula,  # again, for the Softplus in a Mish
    _log_in_float16,
    _requantize_as_product,  # again, for those that the others made
    _requantize_as_clip,
)
