"""A float graph in a target's numbers, without data. Its weights are right, and its ranges not."""

from collections.abc import Mapping

import numpy as np

from camshaft.backends import Backend
from camshaft.backends.legal import legal
from camshaft.flow import plans
from camshaft.flow.recipe import Recipe
from camshaft.ir import Graph, Node, build, rewrite
from camshaft.quantize.quantizer import Quantizer
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import BINS, Statistics, activations, calibrate

REACH = 4.0


def one_range(graph: Graph) -> dict[Node, Statistics]:
    """The same for every tensor. Nothing is run."""
    alike = Statistics(np.full((2, 1), -REACH), np.full((2, 1), REACH), np.zeros(BINS))
    return dict.fromkeys(activations(graph), alike)


def ranges_on_noise(graph: Graph) -> dict[Node, Statistics]:
    """For a compiler, which equal ranges would save the conversions between them."""
    random = np.random.default_rng(0)
    noise = {x.name: np.asarray(random.random(x.shape), x.element.dtype) for x in graph.inputs}
    return calibrate(graph, [noise])


def drafted(
    graph: Graph, seen: Mapping[Node, Statistics], backend: Backend, recipe: Recipe
) -> Graph:
    quantizer = Quantizer(graph, seen, Sensitivity(), backend.target.rules)
    if recipe.precision == "fp16":
        return legal(quantizer.to_half(), backend)
    plan = plans.requested(recipe, quantizer, backend)
    converted = quantizer.convert(plan, clip=False)
    thinned = {converted.quantized_of[layer].inputs[1] for layer in plan.sparse}
    draft = rewrite(converted.graph, lambda x, _: _sparse(x) if x in thinned else None)
    return legal(draft, backend)


def _sparse(weights: Node) -> Node:
    """The larger two of every four are kept."""
    fours = weights.value.reshape(-1, 4).copy()
    np.put_along_axis(fours, np.argsort(np.abs(fours), axis=1)[:, :2], 0, axis=1)
    return build.constant(fours.reshape(weights.shape), weights.element)
