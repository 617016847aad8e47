"""A quantized graph as a PyTorch module, for a training loop of the user's own."""
# mypy: allow-subclassing-any

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from camshaft.errors import InputError
from camshaft.execute.native import Native
from camshaft.files import check_outputs, followed, naming, replacing
from camshaft.formats import onnx
from camshaft.ir import Graph, Node, build, integer, ops, remap
from camshaft.ir.attention import decompose_attention
from camshaft.quantize.finetune.network import Network
from camshaft.quantize.finetune.student import kept_weights
from camshaft.quantize.weights import INT32_SPARE


class _Integers(torch.nn.Module):
    """A constant. Its parameter is a change in shares of a range, so that one rate suits them all.

    It starts at zero, so weight decay leads back to the build's own numbers.
    """

    start: Tensor
    lowest: Tensor
    highest: Tensor
    scales: Tensor

    def __init__(self, layer: Node, operand: int) -> None:
        super().__init__()
        node = layer.inputs[operand]
        element, zeros = node.element, node.element.zeros(node.rank)
        start = torch.from_numpy(node.value - zeros).to(torch.int32)
        scales = torch.tensor(element.scales(node.rank))
        if operand == 1:
            low, high = element.limits
            kept = kept_weights(start)
            ends = [torch.tensor(end - zeros) * kept for end in (max(low, -127), high)]
            unit = torch.tensor(2.0 ** (element.width - 1))
        else:
            ends = [torch.tensor(end) for end in (-INT32_SPARE, INT32_SPARE)]
            unit = layer.element.tensor_scale * 2.0 ** (layer.element.width - 1) / scales
        self.change = torch.nn.Parameter(torch.zeros(node.shape))
        lowest, highest = ((end - start).float() for end in ends)
        for name, value in {
            "start": start,
            "lowest": lowest.clamp(max=0),
            "highest": highest.clamp(min=0),
            "unit": unit,
            "scales": scales,
        }.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self) -> Tensor:
        """The real values. Gradients pass through the rounding."""
        return (self.start + self._steps()) * self.scales

    def written(self, node: Node) -> Node:
        if not self.change.isfinite().all():
            raise InputError("The module has weights that are not finite. Train at a lower rate.")
        steps = self._steps().detach().cpu().numpy().astype(np.int64)
        return build.constant(node.value + steps, node.element)

    def _steps(self) -> Tensor:
        # A weight that rounds to its bound still has a gradient, by which it can leave.
        steps = (self.change * self.unit).clamp(self.lowest - 0.49, self.highest + 0.49)
        return steps.detach().round() + (steps - steps.detach())


class Trainable(torch.nn.Module):
    """A build's network. It trains the integers of its layers; scales and zeros stay."""

    def __init__(self, graph: Graph, folder: Path) -> None:
        """`folder` holds the files that `save` must leave alone."""
        super().__init__()
        graph = decompose_attention(graph)
        self._network, self._folder = Network(graph, torch.device("cpu")), folder
        places = {node: place for place, node in enumerate(graph.nodes)}
        layers = (x for x in graph.operations if isinstance(x.op, ops.Conv | ops.ConvTranspose))
        self._places: dict[int, str] = {}  # of the constants, with their names
        self.layers = torch.nn.ModuleDict()
        for layer in filter(integer.is_integer, layers):
            for operand, role in ((1, "weight"), (2, "bias")):
                constant = layer.inputs[operand]
                if constant.constant and places[constant] not in self._places:
                    name = f"{graph.names[layer].replace('.', '|')}:{role}"
                    self._places[places[constant]] = name
                    self.layers[name] = _Integers(layer, operand)
        if not self.layers:
            raise InputError(f"{folder} has no integer layer to train. Build it as w8a8 or w4a8.")

    def forward(self, inputs: Tensor | Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Takes and gives tensors as `Bundle.run` does, with samples joined along the first axis.

        After `eval()` and with no gradients, it runs the very kernels that a bundle runs.
        """
        graph, device = self._network.graph, next(self.parameters()).device
        feeds = _by_sample(inputs, graph)
        if self.training or torch.is_grad_enabled():
            found = self._simulated(feeds, device)
        else:
            found = self._exact(feeds, device)
        count = len(next(iter(feeds.values())))
        return {
            name: _joined(found[name].expand(count, *node.shape), node)
            for name, node in graph.outputs.items()
        }

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a quantized ONNX model, whose numbers `optimize` keeps."""
        file = Path(path).expanduser()
        check_outputs([file], [self._folder])
        content = onnx.write(self._written()).SerializeToString()
        with replacing([followed(file)]) as (draft,), naming(file):
            draft.write_bytes(content)

    def _constants(self) -> dict[Node, _Integers]:
        nodes = self._network.graph.nodes
        return {nodes[place]: self.layers[name] for place, name in self._places.items()}

    def _written(self) -> Graph:
        trained = {node: own.written(node) for node, own in self._constants().items()}
        return remap(self._network.graph, lambda node, old: trained.get(old, node))

    def _simulated(self, feeds: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        if self._network.device != device:
            self._network = Network(self._network.graph, device)
        outputs = self._network.graph.outputs
        constants = {node: own() for node, own in self._constants().items()}
        found = self._network.run(feeds, outputs.values(), constants)
        return {name: _as_stored(found[node], node) for name, node in outputs.items()}

    def _exact(self, feeds: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        graph = self._written()
        columns = [feeds[x.name].cpu().numpy().astype(x.element.dtype) for x in graph.inputs]
        native = Native(graph)
        results = [native.run(dict(zip(feeds, x, strict=True))) for x in zip(*columns, strict=True)]
        return {
            name: torch.from_numpy(np.stack([each[name] for each in results])).to(device)
            for name in graph.outputs
        }


def _by_sample(inputs: Tensor | Mapping[str, Tensor], graph: Graph) -> dict[str, Tensor]:
    """Each input in the graph's order, with a new first axis for the samples."""
    names = [x.name for x in graph.inputs]
    given = inputs if isinstance(inputs, Mapping) else {names[0]: inputs}
    if given.keys() != set(names):
        raise InputError(f"Give a dict with a tensor for each input: {', '.join(names)}.")
    feeds = {}
    for x in graph.inputs:
        value = torch.as_tensor(given[x.name])
        fits = value.ndim in (x.rank, max(x.rank, 1)) and value.shape[1:] == x.shape[1:]
        if not fits or not value.numel() or value.numel() % x.size:
            raise InputError(
                f"Input '{x.name}' has the shape {tuple(value.shape)}. Give {x.shape}, or several "
                "of those joined along the first axis."
            )
        feeds[x.name] = value.reshape(-1, *x.shape)
    if len({len(value) for value in feeds.values()}) > 1:
        raise InputError("The inputs hold different numbers of samples.")
    return feeds


def _as_stored(real: Tensor, node: Node) -> Tensor:
    if not node.element.quantized:
        return real
    steps = real / node.element.tensor_scale + node.element.zero
    return steps.detach().round() + (steps - steps.detach())


def _joined(samples: Tensor, node: Node) -> Tensor:
    """A quantized output's integers are given as floats, which can have a gradient."""
    dtype = np.float32 if node.element.quantized else node.element.dtype
    samples = samples.to(torch.from_numpy(np.empty(0, dtype)).dtype)
    return samples.flatten(0, 1) if node.rank else samples.squeeze(0)
