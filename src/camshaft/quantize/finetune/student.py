"""The trainable numbers of a quantized graph, and the graph that they stand for."""
# mypy: allow-subclassing-any

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from camshaft.ir import Element, Graph, Node, integer, ops, remap
from camshaft.quantize import weights as quantized_weights
from camshaft.quantize.finetune.distance import paired_nodes
from camshaft.quantize.finetune.network import stretched

_FREE = ops.AveragePool, ops.Binary, ops.Convert, ops.MatMul, ops.Movement, ops.Reduce, ops.Unary
_DICTATED = "Sigmoid", "Tanh"  # some targets fix their results' scales


class TrainableConv(torch.nn.Module):
    """A convolution. Its parameters have units of their own, so that one rate suits any model.

    `steps` are the weights before rounding, in steps of their scale; `gain` is the logarithm of a
    factor on each channel's scale; `shift` is added to the bias, in shares of the output's range.
    """

    start_scales: Tensor
    start_bias: Tensor
    kept: Tensor

    def __init__(self, node: Node, original: Node) -> None:
        super().__init__()
        _, weights, bias = node.inputs
        self.node, self.bits = node, weights.element.width
        self.fine = self.bits == 8
        moved = original.inputs[1].value / weights.element.scales(4) - weights.value
        self.distance = float(np.sqrt(np.mean(moved**2)))  # from the float weights, in steps
        self.span = node.element.tensor_scale * (1 << node.element.width)
        self.steps = torch.nn.Parameter(torch.tensor(weights.value, dtype=torch.float32))
        self.gain = torch.nn.Parameter(torch.zeros(bias.shape))
        self.shift = torch.nn.Parameter(torch.zeros(bias.shape))
        for name, value in {
            "start_scales": torch.tensor(weights.element.scales()),
            "start_bias": torch.tensor(bias.real),
            "kept": kept_weights(self.steps.detach()),
        }.items():
            self.register_buffer(name, value, persistent=False)
        if self.fine:
            # From the middle of their steps, a small change to many weights would all be rounded
            # away. From anywhere in them, the right share of the weights moves.
            places = np.random.default_rng(0).uniform(-0.49, 0.49, weights.shape)
            self.steps.detach().add_(torch.from_numpy(places))
            self.constrain()

    def constants(self) -> dict[Node, Tensor]:
        """The real values of the weights and the bias."""
        rounded = self.steps.clone()
        rounded.detach().round_()
        weights = rounded * self._scales()[:, None, None, None]
        return {self.node.inputs[1]: weights, self.node.inputs[2]: self._bias()}

    def constrain(self) -> None:
        """Back to weights that round into their range, with the sparse pattern's zeros."""
        low, high = quantized_weights.to_steps(np.array([-np.inf, np.inf]), self.bits)
        self.steps.detach().clamp_(low - 0.49, high + 0.49).mul_(self.kept)

    def written(self, node: Node) -> Node:
        """The node, whose types may have changed, with the integers that the parameters give."""
        x = node.inputs[0]
        steps, scales, bias = (
            value.detach().cpu().numpy()
            for value in (self.steps.round(), self._scales(), self._bias())
        )
        rows = steps.reshape(len(steps), -1) * scales[:, None]
        scales = quantized_weights.with_headroom(scales, rows, bias, x.element, node.element)
        steps = quantized_weights.to_steps(rows / scales[:, None], self.bits).reshape(steps.shape)
        weights = quantized_weights.weight_constant(steps, scales, self.bits)
        return node.on(
            x, weights, quantized_weights.bias_constant(bias, x.element, weights.element)
        )

    def _scales(self) -> Tensor:
        return self.start_scales * self.gain.exp()

    def _bias(self) -> Tensor:
        return self.start_bias + self.shift * self.span


class Student(torch.nn.Module):
    def __init__(self, graph: Graph, teacher: Graph) -> None:
        super().__init__()
        self.start = graph
        pairs = paired_nodes(teacher, graph, ops.Conv, ops.ConvTranspose)
        self.layers = [TrainableConv(node, x) for x, node in pairs if _trainable(node, x, graph)]
        self.registered = torch.nn.ModuleList(self.layers)
        self.types = _free_types(graph, {layer.node for layer in self.layers})
        self.stretch = torch.nn.Parameter(torch.zeros(len(self.types)))

    def stretches(self) -> dict[Element, Tensor]:
        """The logarithm of a factor on each range. Tensors of one type stay of one type."""
        return dict(zip(self.types, self.stretch.unbind(), strict=True))

    def constants(self) -> dict[Node, Tensor]:
        return {node: value for layer in self.layers for node, value in layer.constants().items()}

    def written(self) -> Graph:
        layers = {layer.node: layer for layer in self.layers}
        types = {x: stretched(x, stretch) for x, stretch in self.stretches().items()}

        def trained(node: Node, old: Node) -> Node:
            if old.element in types:
                node = replace(node, element=types[old.element])
            return layers[old].written(node) if old in layers else node

        return remap(self.start, trained)


def _free_types(graph: Graph, layers: Collection[Node]) -> list[Element]:
    """The 8-bit types that nothing dictates: no edge, constant, fixed bias, clamp or target."""
    fixed = {x.element for x in graph.outputs.values()}
    for node in graph.nodes:
        free = node in layers or (isinstance(node.op, _FREE) and node.op.kind not in _DICTATED)
        if not free or not all(x.element.quantized for x in (node, *node.inputs)):
            fixed |= {x.element for x in (node, *node.inputs)}
        elif not ops.is_homogeneous(ops.clamp_of(node.op)):
            fixed.add(node.element)
        if narrow := integer.widened_bytes(node):  # with other steps, it would multiply 16 bits
            fixed.add(narrow.element)
    types = dict.fromkeys(x.element for x in graph.operations)
    return [x for x in types if x.quantized and x.width == 8 and x not in fixed]


def _trainable(node: Node, original: Node, graph: Graph) -> bool:
    """Whether its weights and bias are its own, and were rounded from float ones."""
    return (
        node.element.quantized
        and original.inputs[1].constant
        and not original.inputs[1].element.quantized
        and all(len(graph.readers[x]) == 1 for x in node.inputs[1:])
    )


def kept_weights(steps: Tensor) -> Tensor:
    """Which weights may be other than zero: all, unless the layer is 2:4 sparse."""
    if steps.shape[3] % 4 or (steps.reshape(-1, 4) != 0).sum(1).max() > 2:
        return torch.tensor(True)
    sizes = steps.reshape(-1, 4).abs()
    strongest = sizes.argsort(dim=1, stable=True)[:, 2:]
    return torch.zeros_like(sizes, dtype=torch.bool).scatter(1, strongest, True).view_as(steps)
