"""Backpropagation in NumPy: how a change to any tensor reaches the outputs."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from camshaft.ir import Array, Graph, Node, Window, build, ops
from camshaft.ir.functions import BINARY


def backpropagate(
    graph: Graph, values: Mapping[Node, Array], seeds: Mapping[Node, Array]
) -> Iterator[tuple[Node, Array]]:
    """Each varying node, last first, with the gradient of the sum of seeds x values."""
    gradients = dict(seeds)
    for node in reversed(graph.nodes):
        if node not in gradients:
            continue
        gradient = gradients.pop(node)
        if isinstance(node.op, ops.Clamped) and node.op.clamp != ops.UNCLAMPED:
            low, high = node.op.clamp
            gradient = gradient * ((values[node] > low) & (values[node] < high))
        yield node, gradient
        inputs: list[Any] = [x.value if x.constant else values.get(x) for x in node.inputs]
        for index, x in enumerate(node.inputs):
            if x in values:
                with np.errstate(all="ignore"):
                    rule = _RULES.get(type(node.op), _spread)
                    known = rule is _opaque or all(value is not None for value in inputs)
                    part = (rule if known else _spread)(node, index, gradient, values[node], inputs)
                    part = _sum_to(np.asarray(part, np.float32), x.shape)
                if not np.isfinite(part.sum()):
                    part = np.nan_to_num(part, posinf=0, neginf=0)
                gradients[x] = gradients[x] + part if x in gradients else part


def weight_gradient(node: Node, x: Array, gradient: Array) -> Array:
    """For a Conv or ConvTranspose, in the shape of its weights."""
    op, result = node.op, np.empty(node.inputs[1].shape, np.float32)
    if isinstance(op, ops.ConvTranspose):
        for i, j, tap in _landings(op.window, gradient, x.shape):
            result[:, i, j] = tap.reshape(-1, len(result)).T @ x.reshape(-1, x.shape[3])
        return result
    assert isinstance(op, ops.Conv)
    by_group = gradient.reshape(-1, op.groups, len(result) // op.groups).transpose(1, 2, 0)
    for i, j, tap in op.window.taps(x, 0):
        if op.groups == x.shape[3] == len(result):
            result[:, i, j, 0] = np.einsum("nhwc,nhwc->c", tap, gradient)
        else:
            rows = tap.reshape(-1, op.groups, result.shape[3]).swapaxes(0, 1)
            result[:, i, j] = (by_group @ rows).reshape(len(result), -1)
    return result


def _sum_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1 < gradient.shape[axis])
    return np.broadcast_to(gradient.sum(axes, keepdims=True) if axes else gradient, shape)


def _scatter(window: Window, shape: tuple[int, ...], tap: Callable[[int, int], Array]) -> Array:
    """The opposite of Window.taps."""
    (top, left, bottom, right), (sh, sw), (dh, dw) = window.pads, window.stride, window.dilation
    batch, rows, columns, channels = shape
    total = np.zeros((batch, top + rows + bottom, left + columns + right, channels), np.float32)
    height, width = window.output(shape)
    for i, j in np.ndindex(window.kernel):
        total[:, i * dh :: sh, j * dw :: sw][:, :height, :width] += tap(i, j)
    return total[:, top : top + rows, left : left + columns]


def _landings(
    window: Window, gradient: Array, shape: tuple[int, ...]
) -> Iterator[tuple[int, int, Array]]:
    """For each tap of a ConvTranspose, the gradient where every input pixel lands."""
    top, left, bottom, right = window.pads
    inside = gradient[:, max(-top, 0) :, max(-left, 0) :]
    pads = (max(top, 0), max(left, 0), max(bottom, 0), max(right, 0))
    for i, j, tap in Window(window.kernel, window.stride, pads=pads).taps(inside, 0):
        yield i, j, tap[:, : shape[1], : shape[2]]


def _conv(node: Node, _: int, gradient: Array, y: Array, inputs: list[Array]) -> Array:
    assert isinstance(node.op, ops.Conv)
    (x, weights, _bias), groups = inputs, node.op.groups
    rows = gradient.reshape(-1, groups, len(weights) // groups).swapaxes(0, 1)

    def tap(i: int, j: int) -> Any:
        if groups == x.shape[3] == len(weights):
            return gradient * weights[:, i, j, 0]
        matrix = weights[:, i, j].reshape(groups, -1, weights.shape[3])
        return (rows @ matrix).swapaxes(0, 1).reshape(*y.shape[:3], -1)

    return _scatter(node.op.window, x.shape, tap)


def _conv_transpose(node: Node, _: int, gradient: Array, y: Array, inputs: list[Array]) -> Any:
    assert isinstance(node.op, ops.ConvTranspose)
    x, weights, _bias = inputs
    return sum(tap @ weights[:, i, j] for i, j, tap in _landings(node.op.window, gradient, x.shape))


def _max_pool(node: Node, _: int, gradient: Array, y: Array, inputs: list[Array]) -> Array:
    assert isinstance(node.op, ops.MaxPool)
    taps = {(i, j): tap for i, j, tap in node.op.window.taps(inputs[0], -np.inf)}
    unclaimed = np.ones(y.shape, bool)

    def tap(i: int, j: int) -> Any:
        wins = (taps[i, j] == y) & unclaimed
        unclaimed[wins] = False
        return gradient * wins

    return _scatter(node.op.window, inputs[0].shape, tap)


def _average_pool(node: Node, _: int, gradient: Array, y: Array, inputs: list[Array]) -> Array:
    assert isinstance(node.op, ops.AveragePool)
    share = gradient / node.op.sums(inputs[0][..., :1])[1]
    return _scatter(node.op.window, inputs[0].shape, lambda i, j: share)


def _bilinear(node: Node, _: int, gradient: Array, y: Array, inputs: list[Array]) -> Array:
    assert isinstance(node.op, ops.Bilinear)
    for axis in (1, 2):
        matrix = node.op.matrix(axis, inputs[0].shape[axis]).T.astype(np.float32)
        gradient = np.moveaxis(np.tensordot(matrix, gradient, (1, axis)), 0, axis)
    return gradient


def _unary(node: Node, _: int, gradient: Array, y: Array, inputs: list[Array]) -> Any:
    nudge = np.float32(1e-2) * (np.abs(inputs[0]) + np.float32(1e-2))
    return gradient * (node.op.evaluate(inputs[0] + nudge) - y) / nudge


def _binary(node: Node, index: int, gradient: Array, y: Array, inputs: list[Array]) -> Any:
    assert isinstance(node.op, ops.Binary)
    (a, b), function = inputs, node.op.function
    if function in ("add", "sub"):
        return -gradient if index and function == "sub" else gradient
    if function == "mul":
        return gradient * inputs[1 - index]
    if function in ("max", "min"):
        return gradient * ((a == y) != index)
    if function == "prelu":
        return gradient * (np.minimum(a, 0) if index else np.where(a >= 0, np.float32(1), b))
    nudge = 1e-3 * (np.abs(inputs[index]) + 1e-3)
    nudged = BINARY[function](*((a, b + nudge) if index else (a + nudge, b)))
    return gradient * (nudged - BINARY[function](a, b)) / nudge


def _select(node: Node, index: int, gradient: Array, y: Array, inputs: list[Array]) -> Any:
    return gradient * [0, inputs[0] != 0, inputs[0] == 0][index]


def _matmul(node: Node, index: int, gradient: Array, y: Array, inputs: list[Array]) -> Any:
    a, b = inputs
    return a.swapaxes(-1, -2) @ gradient if index else gradient @ b.swapaxes(-1, -2)


def _reduce(node: Node, _: int, gradient: Array, y: Array, inputs: list[Array]) -> Any:
    assert isinstance(node.op, ops.Reduce)
    if node.op.function in ("max", "min"):
        return gradient * (inputs[0] == y)
    return gradient * (y.size / inputs[0].size if node.op.function == "mean" else 1)


def _softmax(node: Node, _: int, gradient: Array, y: Array, inputs: list[Array]) -> Any:
    return y * (gradient - (gradient * y).sum(axis=-1, keepdims=True))


def _layer_norm(node: Node, _: int, gradient: Array, y: Array, inputs: list[Array]) -> Any:
    assert isinstance(node.op, ops.LayerNorm)
    kept = gradient - gradient.mean(-1, keepdims=True) - y * (gradient * y).mean(-1, keepdims=True)
    return kept / np.sqrt(inputs[0].var(-1, keepdims=True) + node.op.epsilon)


def _move(node: Node, index: int, gradient: Array, y: Array, inputs: list[Array]) -> Any:
    op, x = node.op, inputs[index]
    match op:
        case ops.Reshape() | ops.Convert():
            return gradient.reshape(x.shape)
        case ops.Transpose():
            return gradient.transpose(build.inverse(op.perm))
        case ops.Concat():
            ends = np.cumsum([part.shape[op.axis] for part in inputs])
            return np.split(gradient, ends, op.axis)[index]
    # Follow each position through the operator. Position 0 stands for padding.
    op = ops.Pad(op.widths) if isinstance(op, ops.Pad) else op
    origins = op.evaluate(np.arange(1, x.size + 1).reshape(x.shape))
    return np.bincount(origins.ravel(), gradient.ravel(), x.size + 1)[1:].reshape(x.shape)


def _opaque(node: Node, index: int, gradient: Array, y: Array, inputs: list[Array]) -> Array:
    """A TopK or a Gather only picks values, so each is followed back to where it came from."""
    if not node.op.label.upper().startswith(("GATHER", "TOPK")) or index:
        return _spread(node, index, gradient, y, inputs)
    x = inputs[index]
    values, places = np.unique(x, return_index=True)
    nearest = np.searchsorted(values, y.ravel()).clip(max=len(values) - 1)
    return np.bincount(places[nearest], gradient.ravel(), x.size).reshape(x.shape)


def _spread(node: Node, index: int, gradient: Array, y: Array, inputs: list[Array]) -> Array:
    """For an operator whose insides are unknown: noise of the same energy, in no set direction."""
    x = node.inputs[index]
    noise = np.random.default_rng(x.size).standard_normal(x.shape, np.float32)
    return np.asarray(noise * np.sqrt((gradient**2).sum() / x.size))


_MOVES = (ops.Reshape, ops.Convert, ops.Transpose, ops.Concat, ops.Slice, ops.Gather, ops.Pad)
_RULES: dict[type[ops.Op], Callable[..., Any]] = {
    **dict.fromkeys((*_MOVES, ops.Upsample), _move),
    ops.AveragePool: _average_pool,
    ops.Bilinear: _bilinear,
    ops.Binary: _binary,
    ops.Conv: _conv,
    ops.ConvTranspose: _conv_transpose,
    ops.LayerNorm: _layer_norm,
    ops.MatMul: _matmul,
    ops.MaxPool: _max_pool,
    ops.Opaque: _opaque,
    ops.Reduce: _reduce,
    ops.Select: _select,
    ops.Softmax: _softmax,
    ops.Unary: _unary,
}
