"""Each technique, on a model that needs it."""

from functools import partial

import numpy as np
import pytest

from camshaft import passes
from camshaft.data.grain import with_grain
from camshaft.execute import reference
from camshaft.execute.native import Native
from camshaft.formats import onnx
from camshaft.ir import Graph, Window, build, ops, rewrite
from camshaft.ir.digest import digest
from camshaft.passes.legalize import legalize
from camshaft.quantize import ranges, sensitivity, spool, statistics
from camshaft.quantize.draft import draft, draft_quantizer
from camshaft.quantize.equalise import equalise
from camshaft.quantize.noise import noise_of
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.refit import Fitter, refit
from camshaft.quantize.rescales import worth_building
from camshaft.targets import Rules
from tests import zoo
from tests.graphs import random_model
from tests.models import kernel, samples, snr_db

SHAPE = (1, 12, 12, 8)
FEEDS = [{"x": x} for x in samples(*SHAPE, count=24)]
UNEVEN = np.geomspace(1, 1 / 50, 8).astype(np.float32)


def calibrated(graph, feeds=FEEDS):
    seen = statistics.calibrate(graph, feeds)
    return Quantizer(graph, seen, sensitivity.measure(graph, seen, feeds), Rules())


def equalised(graph, feeds=FEEDS):
    quantizer = calibrated(graph, feeds)
    measured = graph, quantizer.statistics, quantizer.sensitivity
    return equalise(*measured, 1 / 254, worth_building(*measured))[0]


def decibels(graph, quantized):
    unseen = [{"x": x} for x in samples(*SHAPE, count=4, seed=900)]
    wanted = np.stack([reference.run(graph, x)["y"] for x in unseen])
    return snr_db(wanted, np.stack([Native(quantized).run(x)["y"] for x in unseen]))


def uneven_model(between):
    """Channels that differ fiftyfold in size, and matter alike."""
    x = build.placeholder("x", SHAPE)
    first = build.conv(x, kernel(8, 1, 1, 8) * UNEVEN[:, None, None, None])
    middle = between(first)
    back = np.resize(1 / UNEVEN, middle.shape[3])
    return passes.simplify(
        Graph((x,), {"y": build.conv(middle, kernel(4, 1, 1, len(back)) * back)})
    )


def relu(x):
    return build.unary("clip", x, 0, np.inf)


def decomposed(graph):
    return legalize(graph, lambda node: "no" if node.op == ops.Unary("silu") else None)


BETWEEN = {
    "relu": relu,
    "depthwise": lambda x: relu(build.conv(relu(x), kernel(8, 3, 3, 1))),
    "prelu": lambda x: build.binary("prelu", x, zoo.noise(8)),
    "concat": lambda x: build.concat([relu(x), build.unary("leaky_relu", x, 0.5)], 3),
    "residual": lambda x: build.binary("add", x, build.conv(relu(x), kernel(8, 1, 1, 1))),
    "pool": lambda x: build.apply(ops.MaxPool(Window((2, 2))), x),
    "gate": lambda x: build.unary("silu", x),
    "groups": lambda x: build.unary("gelu", x),
    "clamped groups": lambda x: build.unary("clip", x, 0, 6),
}


@pytest.mark.parametrize("prepare", [lambda graph: graph, decomposed], ids=["whole", "decomposed"])
@pytest.mark.parametrize("case", BETWEEN)
def test_equalising_keeps_the_function_and_lessens_the_noise(case, prepare):
    graph = prepare(uneven_model(BETWEEN[case]))
    even = equalised(graph)
    wanted, found = (reference.run(each, FEEDS[0])["y"] for each in (graph, even))
    np.testing.assert_allclose(found, wanted, atol=1e-5 * np.ptp(wanted))
    before, after = (
        decibels(graph, calibrated(g).convert(PrecisionPlan()).graph) for g in (graph, even)
    )
    assert after > before + 8


@pytest.mark.parametrize("seed", range(24))
def test_every_technique_holds_on_a_random_model(seed):
    model, sample = random_model(seed)
    graph, feeds = (
        passes.split_outputs(passes.simplify(onnx.read(model))),
        [sample(i) for i in range(6)],
    )
    quantizer = calibrated(equalised(graph, feeds), feeds)
    fitted = refit(quantizer.graph, quantizer.convert(PrecisionPlan()), feeds, weights=True)
    for name, wanted in reference.run(graph, feeds[0]).items():
        same = reference.run(quantizer.graph, feeds[0])[name]
        np.testing.assert_allclose(same, wanted, atol=1e-4 * abs(wanted).max())
        assert (
            abs(reference.run(fitted, feeds[0])[name] - wanted).mean() <= 0.1 * abs(wanted).mean()
        )


class Unread(list):
    def __iter__(self):
        raise AssertionError("the model was run")


@pytest.mark.parametrize("case", [case for case in BETWEEN if "groups" not in case])
def test_the_statistics_of_an_equalised_and_legalized_graph_need_no_run(case):
    graph = decomposed(plain := uneven_model(BETWEEN[case]))
    seen = statistics.calibrate(graph, Unread(), known=statistics.calibrate(plain, FEEDS))
    measured = graph, seen, sensitivity.measure(graph, seen, FEEDS[:4], clipping=False)
    even, known = equalise(*measured, 1 / 254, worth_building(*measured))
    derived = statistics.calibrate(even, Unread(), known=known)
    for node, wanted in statistics.calibrate(even, FEEDS).items():
        for field in ("low", "high", "rows", "tails"):
            found = getattr(derived[node], field)
            np.testing.assert_allclose(found, getattr(wanted, field), atol=1e-4 * wanted.span)


def test_laying_out_the_outputs_anew_needs_no_run():
    x = build.placeholder("x", SHAPE)
    heads = [build.conv(x, kernel(size, 1, 1, 8) * size) for size in (2, 6)]
    known = statistics.calibrate(Graph((x,), dict(zip("ab", heads, strict=True))), FEEDS)
    y = build.concat([build.transpose(head, build.TO_NCHW) for head in heads], 1)
    graph = Graph((x,), {"y": y})
    derived = statistics.calibrate(graph, Unread(), known=known)
    wanted = statistics.calibrate(graph, FEEDS)[y]
    assert derived[y].bounds == wanted.bounds
    np.testing.assert_allclose(derived[y].overshoot, wanted.overshoot)
    np.testing.assert_allclose(derived[y].histogram, wanted.histogram)
    measured = graph, derived, sensitivity.measure(graph, derived, FEEDS[:2])
    assert equalise(*measured, 1 / 254, worth_building(*measured))[0].outputs == graph.outputs


def test_a_draft_runs_nothing_keeps_known_ranges_and_makes_up_unequal_ones():
    graph = chain()
    first = graph.operations[0]
    known = {first: statistics.calibrate(graph, FEEDS)[first]}
    quantizer = draft_quantizer(graph, Rules(), known)
    drafted = draft(quantizer, PrecisionPlan(sparse=frozenset([first])))
    assert drafted.by_id[first.id].element.tensor_scale == pytest.approx(known[first].span / 255)
    assert (drafted.by_id[first.id].inputs[1].value.reshape(-1, 4) == 0).sum(axis=1).min() >= 2
    assert len({x.element.tensor_scale for x in drafted.operations if x.macs}) == len(
        quantizer.layers
    )


def chain():
    x = build.placeholder("x", SHAPE)
    smooth = relu(build.conv(x, kernel(24, 3, 3, 8), np.ones(24), Window(pads=(1, 1, 1, 1))))
    mixed = relu(build.conv(smooth, kernel(24, 1, 1, 24)))
    up = zoo.conv_transpose(
        zoo.conv(mixed, 24, groups=2, stride=(2, 1)), kernel=(3, 3), pads=(1, 0, 0, 1)
    )
    return passes.simplify(Graph((x,), {"y": up}))


def test_the_predicted_noise_is_the_measured_one():
    quantizer = calibrated(graph := chain())
    measured_db = decibels(
        graph, refit(graph, quantizer.convert(PrecisionPlan()), FEEDS, weights=True)
    )
    assert -10 * np.log10(noise_of(quantizer, PrecisionPlan())) == pytest.approx(
        measured_db, abs=2.5
    )


def test_clipping_noise_grows_with_the_square_of_what_is_cut():
    node, cut = build.placeholder("x", SHAPE), 1 - ranges.SHARES
    measured = sensitivity.Sensitivity(clipping={node: np.stack([0 * cut, cut**2])})
    for end in (0.999, 0.99, 0.9):
        assert measured.clipping_noise(node, (0, 1), (0, end)) == pytest.approx((1 - end) ** 2)


def test_bias_correction_and_then_the_hessian_each_help_four_bits():
    quantizer = calibrated(graph := chain())
    rough = quantizer.convert(PrecisionPlan(weight_bits=dict.fromkeys(quantizer.layers, 4)))
    corrected, fitted = (refit(graph, rough, FEEDS, weights=each) for each in (False, True))
    assert (
        decibels(graph, rough.graph) + 1 < decibels(graph, corrected) < decibels(graph, fitted) - 1
    )
    for layer in fitted.operations:
        if layer.macs:
            assert layer.inputs[1].value.min() >= -8 and layer.inputs[1].value.max() <= 7


def test_a_layer_after_a_top_k_is_fitted_to_the_rows_that_it_was_given():
    x = build.placeholder("x", SHAPE)
    scores = build.reshape(build.conv(x, kernel(1, 1, 1, 8)), (-1,))
    best = build.apply(ops.TopK(0, 100, output=1), scores)
    picked = build.apply(ops.Take(0), build.reshape(x, (-1, 8)), best)
    graph = Graph((x,), {"y": build.dense(picked, matrix := kernel(4, 8, seed=1))})
    fitted = refit(graph, calibrated(graph).convert(PrecisionPlan()), FEEDS, weights=True)
    *_, last = (node for node in fitted.operations if node.macs)
    assert snr_db(matrix, last.inputs[1].real[:, 0, 0]) > 30


def test_a_later_fit_keeps_the_large_kernels_whose_bits_stay_whatever_came_before(monkeypatch):
    monkeypatch.setattr("camshaft.quantize.refit.COSTLY_KERNEL", 70)
    quantizer = calibrated(graph := chain())
    large, small, *_ = quantizer.layers
    plans = (
        PrecisionPlan(),
        PrecisionPlan(quantizer.node_set),
        PrecisionPlan(weight_bits={large: 4}),
    )
    first, wide, narrow = map(quantizer.convert, plans)
    fitter = Fitter(graph, FEEDS, first)
    fitted = [fitter.fit(each) for each in (first, wide, narrow)]
    kernels = [[x.by_id[layer.id].inputs[1] for x in fitted] for layer in (large, small)]
    assert kernels[0][0] is kernels[0][1] and kernels[0][2].element.width == 4
    assert not np.array_equal(kernels[1][0].value, kernels[1][1].value)
    assert decibels(graph, fitted[1]) > decibels(graph, fitted[0]) + 3
    monkeypatch.setattr(spool, "ROOM_BYTES", 10_000)  # nor does it matter what went to disk
    assert digest(Fitter(graph, FEEDS, first).fit(wide)) == digest(fitted[1])


@pytest.mark.parametrize("between", ["gate", "groups", "clamped groups"])
@pytest.mark.parametrize("prepare", [decomposed, lambda graph: graph])
def test_a_wide_rescale_is_one_product_that_evens_the_channels(between, prepare):
    graph = prepare(uneven_model(BETWEEN[between]))
    quantizer = calibrated(graph)
    measured = graph, quantizer.statistics, quantizer.sensitivity
    rescaled = worth_building(*measured)
    even, _ = equalise(*measured, 1 / 254, rescaled, wide=rescaled)
    assert len(even.operations) == len(graph.operations) + 1
    wanted, found = (reference.run(each, FEEDS[0])["y"] for each in (graph, even))
    assert snr_db(wanted, found) > 90
    peaks = calibrated(even).statistics[even.outputs["y"].inputs[0]].high.max(axis=0)
    assert peaks.max() < 15 * peaks.min()


def test_with_grain_the_noise_of_padding_does_not_hang_on_a_few_ties():
    x = y = build.placeholder("x", (1, 32, 32, 3))
    for seed in range(4):
        weights = np.random.default_rng(seed).normal(0, y.shape[3] ** -0.5, (16, 1, 1, y.shape[3]))
        y = build.unary("silu", build.conv(y, (3 * weights).astype(np.float32)))
    graph = passes.simplify(Graph((x,), {"y": build.conv(y, kernel(16, 1, 1, 16))}))
    images = np.random.default_rng(0).integers(0, 256, (16, *x.shape)).astype(np.float32)
    images[:, :, 16:] = 114
    feeds = [{"x": image / 255} for image in images]
    plain = calibrated(graph, feeds).convert(PrecisionPlan()).graph

    def with_other_ties(random, node, _):
        if not isinstance(node.op, ops.Conv):
            return None
        *operands, bias = node.inputs
        steps = random.normal(0, 0.02, bias.shape)
        nudge = np.rint(steps * node.element.tensor_scale / bias.element.scales())
        return node.on(*operands, build.constant(bias.value + nudge, bias.element))

    def spread_db(sample):
        nudged = partial(with_other_ties, np.random.default_rng(0))
        wanted = reference.run(graph, sample)["y"][:, 16:]
        found = (Native(rewrite(plain, nudged)).run(sample)["y"][:, 16:] for _ in range(12))
        return np.std([snr_db(wanted, each) for each in found])

    grainy = with_grain(feeds[0], 0)
    assert np.array_equal(grainy["x"][:, :16], feeds[0]["x"][:, :16])
    assert np.abs(grainy["x"] - feeds[0]["x"]).max() == pytest.approx(2 / 255, rel=0.02)
    assert spread_db(feeds[0]) > 1.5 * spread_db(grainy)
