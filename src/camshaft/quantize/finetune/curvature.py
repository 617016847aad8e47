"""How errors in a layer's output channels, alone and together, reach the model's outputs."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import torch

from camshaft.ir import Array, Node, integer
from camshaft.quantize.finetune import distance
from camshaft.quantize.finetune.network import Network

# The estimate is rough, and holds only for small errors. These shares of each channel's own
# entry, and of the mean one, are added to the diagonal.
OWN_DAMPING, MEAN_DAMPING = 0.1, 0.05


def output_hessians(
    network: Network,
    layers: Collection[Node],
    outputs: Mapping[distance.Pair, float],
    batches: Iterable[Mapping[str, Array]],
) -> dict[Node, Array]:
    """The Gauss-Newton matrix of the outputs' error by each layer's result, over its pixels.

    A layer that no gradient reaches is left out.
    """
    biases = {x.inputs[2]: network.constants[x.inputs[2]][0].clone() for x in layers}
    biases = {node: value.requires_grad_() for node, value in biases.items()}
    sums = {x: torch.zeros(x.shape[3], x.shape[3], device=network.device) for x in layers}
    random = torch.Generator().manual_seed(0)
    for feeds in batches:
        found = network.run(feeds, {*layers, *(pair.student for pair in outputs)}, biases)
        if not (total := distance.projection(outputs, found, random)).requires_grad:
            break
        gradients = torch.autograd.grad(total, [found[x] for x in sums], materialize_grads=True)
        for (layer, scatter), gradient in zip(sums.items(), gradients, strict=True):
            ends = np.array(integer.output_limits(layer, network.graph.rounding))
            low, high = layer.element.real(ends).tolist()
            inside = (found[layer] > low) & (found[layer] < high)
            rows = (gradient.nan_to_num(0, 0, 0) * inside).flatten(0, -2)
            scatter.addmm_(rows.T, rows)
    return {x: _damped(y.cpu().numpy()) for x, y in sums.items() if 0 < y.trace() < np.inf}


def _damped(scatter: Array) -> Array:
    scatter = scatter / np.diagonal(scatter).mean()
    return np.asarray(scatter + np.diag(OWN_DAMPING * np.diagonal(scatter) + MEAN_DAMPING))
