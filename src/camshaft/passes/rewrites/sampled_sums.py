"""Recognising a weighted sum of samples: over cameras, or over an attention head's points."""

from dataclasses import dataclass

import numpy as np

from camshaft.ir import FLOAT, Array, Node, ops
from camshaft.passes.rewrites.places import operand_places, origin, origins, places
from camshaft.passes.shuffle import CHAINED, LARGEST


@dataclass(frozen=True)
class SampledSum:
    """Each sum is a row of channels, and each of its terms one point of a GridSample.

    The sums are in the order of their first points, which count on from sampler to sampler.
    """

    samplers: list[Node]
    points: Array  # [sums, terms]
    factor: Node | None  # what the terms are multiplied by
    factor_places: Array  # [sums, terms]
    result_places: Array  # for each value of the result, its place in [sums, channels]


def sampled_sum(node: Node) -> SampledSum | None:
    """Recognises ReduceSum(samples) and ReduceSum(samples x factor), behind any moves."""
    (x,), op = node.inputs, node.op
    if not (isinstance(op, ops.Reduce) and op.function == "sum" and x.element == FLOAT):
        return None
    product = x.behind(CHAINED)
    weighted = product.op == ops.Binary("mul")
    sides = [product.inputs, product.inputs[::-1]] if weighted else [(product, None)]
    samples, factor = next((side for side in sides if _is_sampled(side[0])), (None, None))
    if samples is None or max(x.size, product.size) > LARGEST:
        return None
    terms = np.moveaxis(origin(x)[1], op.axes, range(-len(op.axes), 0)).reshape(node.size, -1)
    samplers, found = origins(samples)
    channels = samplers[0].shape[-1]
    if any(not isinstance(y.op, ops.GridSample) or y.shape[3] != channels for y in samplers):
        return None
    if found.min() < 0:
        return None
    points, lanes = np.divmod(found.ravel()[operand_places(product, samples, terms)], channels)
    factors = operand_places(product, factor, terms) if factor else np.zeros_like(terms)
    _, leaders, sums = np.unique(points[:, 0], return_index=True, return_inverse=True)
    alike = all(np.array_equal(y, y[leaders[sums]]) for y in (points, factors))
    if not alike or np.any(lanes != lanes[:, :1]):
        return None
    result_places = (sums * channels + lanes[:, 0])[places(node)]
    return SampledSum(samplers, points[leaders], factor, factors[leaders], result_places)


def _is_sampled(x: Node) -> bool:
    return isinstance(x.behind(CHAINED | ops.Concat).op, ops.GridSample)
