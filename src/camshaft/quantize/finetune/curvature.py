"""How errors in a layer's weights reach the model's outputs.

For errors E [in, out], the outputs' error is about tr(G E' H E). Plain GPTQ takes H to be the
covariance of the inputs, as if every pixel counted alike and alone. But few pixels matter, and
pooling keeps an error that neighbours share while others cancel. The weights' gradients A show
both, so H is taken from the sum of A A', as in Shampoo (Gupta et al., 2018).
"""

from collections.abc import Collection
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from camshaft.ir import Array, Graph, Node, ops, remap
from camshaft.passes.weights import reweighted
from camshaft.quantize.finetune import distance
from camshaft.quantize.finetune.network import has_bfloat16
from camshaft.quantize.finetune.review import Review
from camshaft.quantize.finetune.views import Feeds, Track, batches
from camshaft.quantize.moments import by_group
from camshaft.quantize.spool import Spool

# The estimate is rough, and holds only for small errors. These shares of each channel's own
# entry, and of the mean one, are added to G's diagonal.
OWN_DAMPING, MEAN_DAMPING = 0.1, 0.05
# The samples' gradients have random signs, so sums of them have the same scatter, and cost less.
MOST_SUMS, SUMS_BYTES = 64, 1 << 32
SUMS_PER_PRODUCT = 16


class Curvature:
    """G and H for these `layers` of a float graph."""

    def __init__(
        self, floats: Graph, layers: Collection[Node], views: Feeds, held_out: Feeds, track: Track
    ) -> None:
        graph, own = _unshared(floats, layers)
        review, random = Review(graph, graph, held_out), torch.Generator().manual_seed(0)
        network, rough = review.student, has_bfloat16(review.device)
        leaves = {x: network.constants[x][0].clone() for y in own.values() for x in y.inputs[1:]}
        leaves = {x: value.requires_grad_() for x, value in leaves.items()}
        self._gradients, self._by_output = Spool(), dict[Node, Tensor]()
        room = min(MOST_SUMS, SUMS_BYTES // max(2 * sum(x.size for x in leaves), 1))
        self.sums = sums = max(min(room, len(views)), 1)
        batch = max(min(review.batch, len(views) // sums), 1)
        count = -(-len(views) // batch)
        stacks = track(batches(views, batch), "Weighing errors", count)
        for number, feeds in enumerate(stacks):
            # The batches are shared out evenly among the sums.
            ending = own if (number + 1) * sums // count > number * sums // count else {}
            wanted = {*ending.values(), *(pair.student for pair in review.outputs)}
            found = network.run(feeds, wanted, leaves, rough)
            if not (total := distance.projection(review.outputs, found, random)).requires_grad:
                break
            for x in ending.values():
                found[x].retain_grad()
            torch.autograd.backward(total)
            for layer, x in ending.items():
                self._keep(layer, found[x], *(leaves[y] for y in x.inputs[1:]))

    def by_output(self, layer: Node) -> Array | None:
        """G, unless no gradient reaches the layer."""
        if layer not in self._by_output or not 0 < self._by_output[layer].trace() < np.inf:
            return None
        scatter = self._by_output[layer].cpu().numpy()
        scatter = scatter / np.diagonal(scatter).mean()
        return np.asarray(scatter + np.diag(OWN_DAMPING * np.diagonal(scatter) + MEAN_DAMPING))

    def by_input(self, layer: Node, mean: Array) -> Array | None:
        """H [groups, in, in] at any scale, where the bias makes up for errors at the `mean` input.

        It is zero for a group that no gradient reaches.
        """
        if self.by_output(layer) is None:
            return None
        scatter = np.zeros((*mean.shape, mean.shape[1]), np.float32)
        sizes = np.linalg.norm(by_group(layer, layer.inputs[1].value), axis=1)[..., None]
        kept = self._gradients.read(layer)
        while sums := list(islice(kept, SUMS_PER_PRODUCT)):
            parts = []
            for both in (x.astype(np.float32).reshape(len(mean), -1, x.shape[1]) for x in sums):
                rows = (both[..., :-1] - both[..., -1:] * mean[:, None]) * sizes
                # Each sum counts alike, or a few samples would drown the rest.
                parts.append(rows / (np.linalg.norm(rows, axis=(1, 2), keepdims=True) + 1e-30))
            rows = np.concatenate(parts, axis=1)
            scatter += rows.mT @ rows
        return scatter

    def _keep(self, layer: Node, result: Tensor, weights: Tensor, bias: Tensor) -> None:
        """Takes the gradients that have been gathered."""
        if result.grad is None or weights.grad is None or bias.grad is None:
            return
        low, high = ops.clamp_of(layer.op)
        rows = (result.grad.nan_to_num(0, 0, 0) * (result > low) * (result < high)).flatten(0, -2)
        self._by_output[layer] = self._by_output.get(layer, 0) + rows.T @ rows
        both = torch.column_stack([weights.grad.flatten(1), bias.grad]).nan_to_num_(0, 0, 0)
        both *= 2**14 / (both.abs().max() + 1e-30)  # so that FP16 holds the small ones too
        self._gradients.append(layer, both.half().cpu().numpy())
        weights.grad = bias.grad = None


def _unshared(graph: Graph, layers: Collection[Node]) -> tuple[Graph, dict[Node, Node]]:
    """A copy, and its layers. A constant that two shared would get the sum of their gradients."""
    own: dict[Node, Node] = {}

    def copied(node: Node, old: Node) -> Node:
        if old in layers:
            own[old] = node = reweighted(node, old.inputs[1].value, old.inputs[2].value)
        return node

    return remap(graph, copied), own
