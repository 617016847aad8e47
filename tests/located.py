"""Float graphs whose layers surround an operator with indices or coordinates, and their feeds."""

import numpy as np

from camshaft.ir import INDEX, build, exact, ops
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import calibrate
from tests import zoo

ROWS = 120


def cases(channels=8):
    features = zoo.conv(build.placeholder("x", zoo.IMAGE), channels, (1, 1))
    table, on = build.reshape(features, (ROWS, -1)), build.apply
    indices = exact.cast(build.placeholder("indices", (24,), exact.INT64), INDEX)
    each = build.placeholder("each", (24, channels), INDEX)
    grid = build.placeholder("grid", (1, 6, 9, 2))
    updates = build.take(table, 0, range(24))
    scores = build.reshape(build.take(features, 3, [0]), (1, ROWS))
    best = build.reshape(on(ops.TopK(1, 6, output=1), scores), [-1])
    boxes = build.reshape(build.take(features, 3, range(4)), (1, ROWS, 4))
    kept = on(ops.NonMaxSuppression(6, 0.5), boxes, build.with_rank(scores, 3))
    found = {
        "linear": on(ops.GridSample(), features, grid),
        "nearest": on(ops.GridSample("nearest"), features, build.constant(zoo.noise(1, 6, 9, 2))),
        "border": on(ops.GridSample("linear", "border", True), features, grid),
        "take": on(ops.Take(0), table, indices),
        "take_many": on(ops.Take(0), updates, build.placeholder("few", (1, 6, 8), INDEX)),
        "take_best": on(ops.Take(0), table, best),
        "take_kept": on(ops.Take(0), table, build.reshape(build.take(kept, 1, [2]), [-1])),
        "gather_elements": on(ops.GatherElements(0), table, each),
    }
    for reduction in ("none", "add", "max"):
        zeros = build.constant(np.zeros(table.shape))
        found[reduction] = on(ops.Scatter(reduction), zeros, indices, updates)
    return {
        k: zoo.graph_of({"y": zoo.conv(build.as_image(x), 4, (1, 1))}) for k, x in found.items()
    }


def feeds(graph):
    """The indices repeat, and some are negative. The grid reaches beyond the image."""
    found, rng = zoo.feeds(graph), np.random.default_rng(0)
    for x in graph.inputs:
        if exact.is_plain_integer(x.element):
            found[x.name] = rng.integers(-20, 20, x.shape).astype(x.element.dtype)
    return found | ({"grid": found["grid"] / 2} if "grid" in found else {})


def quantized(graph, bits, rules):
    quantizer = Quantizer(graph, calibrate(graph, [feeds(graph)]), Sensitivity(), rules)
    plan = PrecisionPlan(quantizer.node_set if bits == 16 else frozenset())
    return quantizer.convert(plan, clip=False).graph
