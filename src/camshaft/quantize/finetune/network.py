"""A graph run in PyTorch. Each tensor is rounded as its type rounds it, and gradients pass through
the rounding as if it were not there."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from math import exp
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from camshaft.execute.host import run_node
from camshaft.ir import Array, Element, Graph, Node, integer, ops
from camshaft.quantize.finetune.operators import evaluate

SINGULAR = {"div", "exp", "log", "pow", "power", "reciprocal", "rsqrt", "sqrt"}
LONG_KERNEL = 256  # weights; a shorter one's time goes on moving values, not on multiplying them


class Network:
    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.graph, self.device = graph, device
        self.constants = {
            node: self._real(node.value, node.element)[None]
            for node in graph.nodes
            if node.constant
        }

    def __deepcopy__(self, _: object) -> "Network":
        """Nothing in it changes, and a graph is too deep to copy."""
        return self

    def run(
        self,
        feeds: Mapping[str, Array | Tensor],
        wanted: Collection[Node],
        replaced: Mapping[Node, Tensor] = {},
        rough: bool = False,
        stretches: Mapping[Element, Tensor] = {},
    ) -> dict[Node, Tensor]:
        """The real values of `wanted`, for stacked samples. `replaced` stands in for constants.

        With `rough`, convolutions with long kernels work in bfloat16. `stretches` are the
        logarithms of factors on the scales of these types.
        """
        values = self.constants | {node: value[None] for node, value in replaced.items()}
        values |= {x: self._real(feeds[x.name], x.element) for x in self.graph.inputs}
        waiting = Counter([*wanted, *(x for node in self.graph.operations for x in node.inputs)])
        for node in self.graph.operations:
            inputs = [values[x] for x in node.inputs]
            stretch = stretches.get(node.element)
            if isinstance(node.op, ops.Opaque | ops.Exact):
                values[node] = self._on_host(node, inputs)
            elif isinstance(node.op, ops.Unary | ops.Binary) and node.op.function in SINGULAR:
                y = evaluate(node.op, *map(_guarded, inputs))
                # A quantized type stores NaN as its lowest value.
                lowest = torch.finfo(y.dtype).min
                y = y.nan_to_num(lowest) if node.element.quantized else y
                values[node] = self._stored(node, y, stretch)
            elif rough and isinstance(node.op, ops.Conv) and _is_long(node):
                y = evaluate(node.op, *(x.bfloat16() for x in inputs))
                values[node] = self._stored(node, y.float(), stretch)
            else:
                values[node] = self._stored(node, evaluate(node.op, *inputs), stretch)
            for x in node.inputs:
                waiting[x] -= 1
                if not waiting[x]:
                    del values[x]
        return {node: values[node] for node in wanted}

    def _real(self, stored: Array | Tensor, element: Element) -> Tensor:
        if isinstance(stored, Tensor):
            x = stored.to(self.device, torch.float64 if _is_wide(element) else torch.float32)
            return (x - element.zero) * element.tensor_scale if element.quantized else x
        real = np.array(element.real(stored), np.float64 if _is_wide(element) else np.float32)
        return torch.from_numpy(real).to(self.device)

    def _on_host(self, node: Node, inputs: list[Tensor]) -> Tensor:
        """Sample by sample, and with no gradient."""
        samples = max(map(len, inputs), default=1)
        columns = [
            x.element.store(value.detach().cpu().expand(samples, *x.shape).numpy())
            for x, value in zip(node.inputs, inputs, strict=True)
        ]
        results = [
            run_node(node, [column[i] for column in columns], self.graph.rounding)
            for i in range(samples)
        ]
        return self._real(np.stack(results), node.element)

    def _stored(self, node: Node, y: Tensor, stretch: Tensor | None) -> Tensor:
        """After the fused activation, and as the node's type holds it."""
        op, element = node.op, node.element
        if element.quantized:
            if isinstance(op, ops.Movement) and not isinstance(op, ops.Pad):
                return y
            if stretch is not None:
                node = replace(node, element=stretched(element, stretch))
            limits = np.array(integer.output_limits(node, self.graph.rounding))
            low, high = node.element.real(limits).tolist()
            return _Rounded.apply(y.float(), stretch, node.element.tensor_scale, low, high)
        if isinstance(op, ops.Clamped) and op.clamp != ops.UNCLAMPED:
            y = functional.hardtanh(y, *op.clamp)
        y = y.to(torch.float64 if _is_wide(element) else torch.float32)
        if element.dtype.kind == "b":
            return (y != 0).to(y.dtype)
        if element.dtype.kind in "iu":
            return y.detach().trunc() + (y - y.detach())
        return y.half().float() if element.dtype == np.float16 else y


class _Rounded(torch.autograd.Function):  # type: ignore[misc]
    """Clips and rounds. The scale's gradient is that of LSQ (Esser et al., 2020)."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, _: object, scale: float, low: float, high: float
    ) -> Tensor:
        y = x.clamp(low, high).div_(scale).round_().mul_(scale)
        context.save_for_backward(x, y)
        context.ends = low, high
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, y = context.saved_tensors
        inside = torch.ops.aten.hardtanh_backward(gradient, x, *context.ends)
        by_stretch = None
        if context.needs_input_grad[1]:
            by_stretch = (gradient * y).addcmul_(inside, x, value=-1).sum()
        return inside, by_stretch, None, None, None


def stretched(element: Element, stretch: Tensor) -> Element:
    scale = np.float32(element.tensor_scale * exp(float(stretch.detach())))
    return replace(element, scale=float(scale))


def has_bfloat16(device: torch.device) -> bool:
    """Whether this is a CPU that multiplies it in hardware. A GPU is fast enough without."""
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def _is_long(conv: Node) -> bool:
    return conv.inputs[1].size >= LONG_KERNEL * conv.shape[3]


def _guarded(x: Tensor) -> Tensor:
    """One infinite slope, such as a square root's at 0, would spoil every gradient before it."""
    x = x.view_as(x)
    if x.requires_grad:
        x.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
    return x


def _is_wide(element: Element) -> bool:
    """Whether float32 would lose some of its values."""
    return not element.quantized and not np.can_cast(element.dtype, np.float32)
