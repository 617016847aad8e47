"""Each operator in PyTorch, on real values.

A graph's shapes are static, so every tensor gains a first axis that counts the samples. A
constant's has size 1, and broadcasts. An operator with no row here runs by its definition, slowly.
"""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from camshaft.ir import Window, ops
from camshaft.quantize.gradients import operand_gradient

UNARY: dict[str, Callable[..., Tensor]] = {
    "abs": torch.abs,
    "atan": torch.atan,
    "ceil": torch.ceil,
    "clip": torch.clamp,
    "cos": torch.cos,
    "elu": functional.elu,
    "erf": torch.erf,
    "exp": torch.exp,
    "floor": torch.floor,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "hardsigmoid": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "hardswish": functional.hardswish,
    "leaky_relu": functional.leaky_relu,
    "log": torch.log,
    "mish": functional.mish,
    "power": torch.pow,
    "reciprocal": torch.reciprocal,
    "round": torch.round,
    "rsqrt": torch.rsqrt,
    "sigmoid": torch.sigmoid,
    "sign": torch.sign,
    "silu": functional.silu,
    "sin": torch.sin,
    "softplus": functional.softplus,
    "sqrt": torch.sqrt,
    "tanh": torch.tanh,
}

BINARY: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "pow": torch.pow,
    "max": torch.maximum,
    "min": torch.minimum,
    "prelu": lambda x, slope: torch.lerp(x.relu(), x, slope),  # far faster than `where`
}

REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "mean": torch.mean,
    "sum": torch.sum,
    "max": torch.amax,
    "min": torch.amin,
}


def evaluate(op: ops.Op, *inputs: Tensor) -> Tensor:
    """As `op.evaluate`, but without the fused activation."""
    lacks_row = isinstance(op, ops.Unary) and op.function not in UNARY
    rule = _by_definition if lacks_row else _RULES.get(type(op), _by_definition)
    return rule(op, *inputs)


def _planes(x: Tensor) -> Tensor:
    """As NCHW. It stays channels-last in memory, which is PyTorch's faster layout."""
    return x.flatten(0, 1).permute(0, 3, 1, 2)


def _pixels(planes: Tensor, samples: int) -> Tensor:
    return planes.permute(0, 2, 3, 1).unflatten(0, (samples, -1))


def _padded(planes: Tensor, window: Window, fill: float = 0.0) -> Tensor:
    top, left, bottom, right = window.pads
    return functional.pad(planes, (left, right, top, bottom), value=fill)


def _conv(op: ops.Conv, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    if weights[0].numel() == op.groups == x.shape[-1] and op.window == Window():
        return torch.addcmul(bias[0], x, weights.ravel())  # `conv2d` takes five times as long
    window, planes, pads = op.window, _planes(x), op.window.pads[:2]
    if pads != window.pads[2:]:
        planes, pads = _padded(planes, window), (0, 0)
    y = functional.conv2d(
        planes, _planes(weights), bias[0], window.stride, pads, window.dilation, op.groups
    )
    return _pixels(y, len(x))


def _conv_transpose(op: ops.ConvTranspose, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    top, left, bottom, right = op.window.pads
    kernel = _planes(weights).transpose(0, 1)
    whole = functional.conv_transpose2d(_planes(x), kernel, stride=op.window.stride)
    if any(op.window.pads):
        whole = functional.pad(whole, (-left, -right, -top, -bottom))
    return _pixels(whole, len(x)) + bias[0]


def _max_pool(op: ops.MaxPool, x: Tensor) -> Tensor:
    window, planes = op.window, _padded(_planes(x), op.window, -inf)
    y = functional.max_pool2d(planes, window.kernel, window.stride, 0, window.dilation)
    return _pixels(y, len(x))


def _average_pool(op: ops.AveragePool, x: Tensor) -> Tensor:
    mean, inside = (
        functional.avg_pool2d(_padded(planes, op.window), op.window.kernel, op.window.stride)
        for planes in (_planes(x), x.new_ones(1, 1, *x.shape[2:4]))
    )
    return _pixels(mean / inside, len(x))


def _bilinear(op: ops.Bilinear, x: Tensor) -> Tensor:
    for axis in (2, 3):
        first, second, share = (
            torch.as_tensor(each, device=x.device)
            for each in op.neighbours(axis - 1, x.shape[axis])
        )
        share = share.to(x.dtype).reshape(-1, *[1] * (4 - axis))
        x = torch.lerp(x.index_select(axis, first), x.index_select(axis, second), share)
    return x


def _reduce(op: ops.Reduce, x: Tensor) -> Tensor:
    axes = [axis + 1 for axis in op.axes]
    return REDUCTIONS[op.function](x, axes, keepdim=True) if axes else x


def _concat(op: ops.Concat, *parts: Tensor) -> Tensor:
    samples = max(map(len, parts))
    return torch.cat([x.expand(samples, *x.shape[1:]) for x in parts], op.axis + 1)


def _pad(op: ops.Pad, x: Tensor) -> Tensor:
    return functional.pad(x, [n for pair in reversed(op.widths) for n in pair], value=op.value)


def _by_definition(op: ops.Op, *inputs: Tensor) -> Tensor:
    """Sample by sample in NumPy, with the operator's own gradient."""
    samples = max(map(len, inputs))
    return _Defined.apply(op, *(x.expand(samples, *x.shape[1:]) for x in inputs))


class _Defined(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, op: ops.Op, *inputs: Tensor) -> Tensor:
        context.op = op
        context.samples = list(zip(*(x.detach().cpu().numpy() for x in inputs), strict=True))
        context.results = np.stack([op.evaluate(*sample) for sample in context.samples])
        return torch.tensor(context.results, device=inputs[0].device)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows = list(zip(gradient.cpu().numpy(), context.results, context.samples, strict=True))

        def of_operand(index: int) -> Tensor:
            parts = [operand_gradient(context.op, index, *row) for row in rows]
            return torch.tensor(np.stack(parts), device=gradient.device)

        return None, *(
            of_operand(index) if needed and context.op.role(index) is not ops.Role.INDEX else None
            for index, needed in enumerate(context.needs_input_grad[1:])
        )


_RULES: dict[type[ops.Op], Callable[..., Any]] = {
    ops.ArgMax: lambda op, x: x.argmax(-1),
    ops.AveragePool: _average_pool,
    ops.Bilinear: _bilinear,
    ops.Binary: lambda op, a, b: BINARY[op.function](a, b),
    ops.Concat: _concat,
    ops.Conv: _conv,
    ops.ConvTranspose: _conv_transpose,
    ops.Convert: lambda op, x: x,
    ops.Gather: lambda op, x: x.index_select(op.axis + 1, torch.tensor(op.indices).to(x.device)),
    ops.LayerNorm: lambda op, x: functional.layer_norm(x, x.shape[-1:], eps=op.epsilon),
    ops.MatMul: lambda op, a, b: a @ b,
    ops.MaxPool: _max_pool,
    ops.Pad: _pad,
    ops.Reduce: _reduce,
    ops.Reshape: lambda op, x: x.reshape(len(x), *op.dims),
    ops.Select: lambda op, truth, a, b: torch.where(truth != 0, a, b),
    ops.Slice: lambda op, x: x[:, *(slice(r.start, r.stop, r.step) for r in op.ranges)],
    ops.Softmax: lambda op, x: x.softmax(-1),
    ops.Transpose: lambda op, x: x.permute(0, *(axis + 1 for axis in op.perm)),
    ops.Unary: lambda op, x: UNARY[op.function](x, *op.parameters),
    ops.Upsample: lambda op, x: _pixels(
        functional.interpolate(_planes(x), scale_factor=op.factors), len(x)
    ),
}
