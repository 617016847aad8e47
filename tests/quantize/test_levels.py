"""The order in which nodes get 16 bits and FP16."""

from itertools import pairwise

import numpy as np

from camshaft.execute.native import Native
from camshaft.ir import Graph, build, ops
from camshaft.quantize import sensitivity, statistics
from camshaft.quantize.islands import InFp16
from camshaft.quantize.noise import gains, noise_of
from camshaft.quantize.precision import doublings, widenings
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.refit import Fitter
from camshaft.targets import load_target
from tests.models import kernel, samples, snr_db

X = build.placeholder("x", (1, 8, 8, 64))
FEEDS = [{"x": x} for x in samples(*X.shape, count=4)]
TARGET = load_target("sa8775p")


def transformer():
    """Gives the graph, its product and its head."""
    rows = build.reshape(build.dense(X, kernel(64, 64)), (1, 64, 64))
    product = build.apply(ops.MatMul(), rows, build.transpose(rows, (0, 2, 1)))
    normed = build.apply(ops.LayerNorm(1e-5), build.dense(product, kernel(64, 64, seed=1)))
    head = build.dense(build.as_image(normed), kernel(2, 64, seed=2))
    return Graph((X,), {"y": head}), product, head


def calibrated(graph, target=TARGET):
    seen = statistics.calibrate(graph, FEEDS)
    return Quantizer(graph, seen, sensitivity.measure(graph, seen, FEEDS), target.rules)


def test_each_level_adds_to_the_last_and_has_less_noise():
    graph, product, _ = transformer()
    nodes = (quantizer := calibrated(graph)).node_set
    found = list(widenings(quantizer, PrecisionPlan(), nodes, TARGET.engine, nodes))
    for before, after in pairwise(found):
        assert before.plan.wide <= after.plan.wide and before.plan.half <= after.plan.half
        assert after.noise < before.noise and after.plan.half <= after.plan.wide
    assert product in found[-1].plan.half


def test_the_weights_of_a_transformers_head_count_for_more_than_those_inside():
    graph, product, head = transformer()
    quantizer, inner = calibrated(graph), product.inputs[0].inputs[0]
    found = dict(gains(quantizer, PrecisionPlan()))
    shares = [found[frozenset([InFp16(x)])] / quantizer.weight_noise(x, 8) for x in (inner, head)]
    assert shares[0] <= 1 and shares[1] > 30


def test_rows_that_are_picked_from_a_constant_table_get_a_range():
    scores = build.reshape(build.dense(X, kernel(1, 64)), (-1,))
    best = build.apply(ops.TopK(0, 16, output=1), scores)
    anchors = build.apply(ops.Take(0), build.constant(kernel(64, 4)), best)
    quantizer = calibrated(Graph((X,), {"y": build.dense(anchors, kernel(4, 4))}))
    (choice,) = (x for group, x in quantizer.tensors.items() if anchors in group)
    assert choice.noise > 0


def test_a_layer_that_the_first_fit_has_in_fp16_can_be_rounded_later():
    graph, _, head = transformer()
    quantizer, half = calibrated(graph), frozenset([head])
    fitter = Fitter(graph, FEEDS, quantizer.convert(PrecisionPlan(half, half=half)))
    weights = fitter.fit(quantizer.convert(PrecisionPlan())).by_id[head.id].inputs[1]
    assert weights.element.quantized and snr_db(head.inputs[1].value, weights.real) > 20


def test_on_a_cpu_a_layer_whose_result_needs_16_bits_still_multiplies_bytes():
    weights = kernel(512, 64)
    weights[0] *= 1000  # one channel takes the whole range, and the next layer ignores it
    first = build.dense(X, weights)
    graph = Graph((X,), {"y": build.dense(first, kernel(2, 512, seed=1) * (np.arange(512) > 0))})
    target = load_target("cpu")
    quantizer, wanted = calibrated(graph, target), Native(graph).run(FEEDS[0])["y"]
    levels = widenings(quantizer, PrecisionPlan(), quantizer.node_set, target.engine)
    level = next(x for x in levels if first in x.plan.wide_tensors)
    assert level.plan.narrow_inputs == {first}
    assert noise_of(quantizer, PrecisionPlan(level.plan.wide)) < level.noise
    narrow, mixed = (Native(quantizer.convert(x).graph) for x in (PrecisionPlan(), level.plan))
    narrow_db, mixed_db = (snr_db(wanted, x.run(FEEDS[0])["y"]) for x in (narrow, mixed))
    assert mixed_db > narrow_db + 15
    step = next(x for x in mixed.program.steps if x.kernel == "conv").arguments
    assert step["epilogue"]["output"]["item"] == 2
    assert not any(x.kernel == "rescale" for x in mixed.program.steps)


def test_the_layer_whose_weights_need_more_than_8_bits_is_doubled_first():
    weights = kernel(64, 64)
    weights[:, 0] = 100  # it takes the whole range, and its input is always 0
    blind = build.dense(X, kernel(64, 64, seed=1) * (np.arange(64) > 0)[:, None])
    coarse = ops.with_clamp(build.dense(blind, weights), 0, 1)
    graph, target = Graph((X,), {"y": coarse}), load_target("cpu")
    quantizer, wanted = calibrated(graph, target), Native(graph).run(FEEDS[0])["y"]
    wide = PrecisionPlan(quantizer.node_set)
    first, *_, last = doublings(quantizer, wide, (), target.engine)
    assert first.plan.doubled == {coarse} and last.plan.doubled == {coarse, blind}
    fitter = Fitter(graph, FEEDS, quantizer.convert(wide))
    single, doubled = (Native(fitter.fit(quantizer.convert(x))) for x in (wide, last.plan))
    before, after = (snr_db(wanted, x.run(FEEDS[0])["y"]) for x in (single, doubled))
    assert after > before + 25
