"""Training a refitted student's float weights to give the teacher's outputs. It needs PyTorch.

Least squares makes each layer imitate the teacher's. Only training lets a layer that is left take
over the work of one that went. There are few steps, so each must count: Adam works on whitened
inputs, where one rate changes every layer's output by the same share of its spread.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from camshaft.compress.survey import TINY, finite
from camshaft.execute.floating import Observer
from camshaft.ir import Array, Graph, Node
from camshaft.passes.weights import is_float_conv
from camshaft.quantize.finetune import distance
from camshaft.quantize.finetune.optimizer import Adam
from camshaft.quantize.finetune.review import Review
from camshaft.quantize.finetune.views import Feeds, Track, batches, untracked, view
from camshaft.quantize.moments import patches_at, positions

RATE = 0.08  # of the outputs' error, which the layers share
WARM_UP_STEPS = 8
SHIFT_SHARE = 0.3  # of the rate, for a bias
SAMPLES, ROWS = 16, 1024  # from which a layer is whitened
DAMPING, FLOOR = 0.03, 0.01  # of each variance, and of the mean one
WIDEST = 1024  # channels or taps; whitening more would cost more than the layer


def distil(
    teacher: Graph,
    student: Graph,
    samples: Feeds,
    held_out: Feeds,
    count: int,
    track: Track = untracked,
) -> dict[str, Array]:
    """Trains on `count` samples. Gives weights as `refit` does, if they gain on `held_out`."""
    review, layers = Review(teacher, student, held_out), list(_layers(student, samples))
    if not (layers and review.outputs and (before := review.noise())):
        return {}
    parameters = [x for layer in layers for x in layer.to(review.device).parameters()]
    adams = [Adam(*x.shape).to(review.device) for x in parameters]
    rate, steps = RATE * (before / len(layers)) ** 0.5, -(-count // review.batch)

    def constants() -> dict[Node, Tensor]:
        return {x: value for layer in layers for x, value in layer.constants().items()}

    for step in track(range(steps), "Distilling", steps):
        numbers = range(step * review.batch, (step + 1) * review.batch)
        (feeds,) = batches([view(samples, None, x) for x in numbers], review.batch)
        wanted = review.teacher.run(feeds, [x.teacher for x in review.outputs])
        found = review.student.run(feeds, [x.student for x in review.outputs], constants())
        loss = torch.cat([*distance.errors(review.outputs, wanted, found)]).sum()
        if not loss.requires_grad:  # only the host reads the layers
            return {}
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        share = min((step + 1) / WARM_UP_STEPS, 1) * (1 - step / steps)
        for x, adam, gradient in zip(parameters, adams, gradients, strict=True):
            x.detach().sub_(adam.direction(gradient.nan_to_num(0, 0, 0), step), alpha=share * rate)
    trained = {x: value.detach() for x, value in constants().items()}
    if not review.noise(trained) < before:
        return {}
    return {
        f"{place}.{index}": trained[x].cpu().numpy()
        for place, node in enumerate(student.operations)
        for index, x in enumerate(node.inputs)
        if x in trained
    }


class _Layer(torch.nn.Module):  # type: ignore[misc]
    """A change to a layer's weights and bias, in units that its `patches` and `results` set."""

    def __init__(self, layer: Node, patches: Array, results: Array) -> None:
        super().__init__()
        self._node, (_, weights, bias) = layer, layer.inputs
        # [group, row, tap, channel]
        x = patches.reshape(*patches.shape[:2], -1, weights.shape[3]).transpose(2, 0, 1, 3)
        groups, rows, taps, depth = x.shape
        x = x - (mean := x.mean(axis=1, keepdims=True))
        even = x / _spread(x.var(axis=(1, 2), keepdims=True))
        for name, value in {
            "weights": weights.value,
            "bias": bias.value,
            "mean": mean,
            "by_channel": _whitening(x.reshape(groups, -1, depth), rows)[:, None],
            "by_tap": _whitening(even.mT.reshape(-1, taps), rows).T / (taps * depth) ** 0.5,
            "unit": _spread(results.var(axis=0)),
        }.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))
        self.change = torch.nn.Parameter(torch.zeros(groups, bias.size // groups, taps, depth))
        self.shift = torch.nn.Parameter(torch.zeros(bias.size))

    def constants(self) -> dict[Node, Tensor]:
        _, weights, bias = self._node.inputs
        change = self.by_tap @ self.change @ self.by_channel
        shift = SHIFT_SHARE * self.shift - (change * self.mean).sum((2, 3)).ravel()
        return {
            weights: self.weights + self.unit.view(-1, 1, 1, 1) * change.reshape(weights.shape),
            bias: self.bias + self.unit * shift,
        }


def _layers(graph: Graph, samples: Feeds) -> Iterator[_Layer]:
    layers = [x for x in graph.operations if _is_trainable(graph, x)]
    observer = Observer(graph, {x for layer in layers for x in (layer, layer.inputs[0])})
    drawn: Mapping[Node, list[Sequence[Array]]] = {x: [] for x in layers}
    count = min(len(samples), SAMPLES)
    for number in range(count if layers else 0):
        values = observer.run(view(samples, None, number))
        for layer, found in drawn.items():
            pixels = positions(layer, count, ROWS)[number]
            patches = patches_at(layer, [values[layer.inputs[0]]], pixels[None])
            found.append((patches, values[layer].reshape(-1, layer.shape[3])[pixels]))
    for layer, found in drawn.items():
        yield _Layer(layer, *(finite(np.concatenate(x)) for x in zip(*found, strict=True)))


def _is_trainable(graph: Graph, node: Node) -> bool:
    if not is_float_conv(node) or node.inputs[0].constant:
        return False
    _, height, width, depth = node.inputs[1].shape
    own = all(len(graph.readers[x]) == 1 for x in node.inputs[1:])
    return own and max(height * width, depth) <= WIDEST


def _spread(variances: Array) -> Array:
    """Along the last axis. What never varied in these samples may in others."""
    floored = variances + FLOOR * variances.mean(axis=-1, keepdims=True)
    return np.sqrt(np.where(floored > TINY, floored, 1))


def _whitening(x: Array, rows: int) -> Array:
    """The matrix W for which `x @ W.mT` is uncorrelated, as far as so many rows can tell."""
    scatter = (x.mT @ x).astype(np.float64) / x.shape[-2]
    spread = _spread(np.einsum("...ii->...i", scatter))[..., None, :]
    powers, basis = np.linalg.eigh(scatter / spread / spread.mT)
    gains = (powers.clip(0) + max(DAMPING, x.shape[-1] / rows / 4)) ** -0.5
    return np.asarray(basis * gains[..., None, :] @ basis.mT / spread)
