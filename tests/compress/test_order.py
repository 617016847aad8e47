"""Each kind of cut is found where a model has room for it, and refitting makes up for it."""

from functools import partial

import numpy as np
import pytest

from camshaft.compress.order import Level, find_cuts, levels, modelled_ms, pareto, survey_of
from camshaft.compress.refit import refit, with_weights
from camshaft.compress.student import Cut, cut_down, simulated
from camshaft.cost import estimate
from camshaft.execute import reference
from camshaft.ir import Window, build
from camshaft.quantize import sensitivity, statistics
from camshaft.quantize.refit import untracked
from camshaft.targets import load_target
from tests import zoo
from tests.models import kernel, samples, snr_db

SHAPE, SAME = (1, 24, 24, 8), Window(pads=(1, 1, 1, 1))
*FEEDS, FRESH = [{"x": x} for x in samples(*SHAPE, count=9)]
X = build.placeholder("x", SHAPE)
TARGET = load_target("ethos-u85-512")


def relu(x):
    return build.unary("clip", x, 0, np.inf)


def dense(x, width, seed=0):
    return build.conv(x, kernel(width, 1, 1, x.shape[3], seed=seed))


def twins():
    """Each channel is there twice, and both copies are read, so no weight is small."""
    return dense(relu(build.conv(X, np.tile(kernel(16, 3, 3, 8), (2, 1, 1, 1)))), 8)


def linear_block():
    x = relu(dense(X, 16))
    return dense(build.binary("add", x, dense(dense(x, 64, 1), 16, 2)), 8)


def thin_layer():
    weights = np.tensordot(kernel(64, 16), kernel(16, 3, 3, 64, seed=1), 1)
    return relu(build.conv(relu(dense(X, 64)), weights, window=SAME))


def nearly_relu():
    return dense(build.binary("prelu", dense(X, 16), np.linspace(-1e-3, 1e-3, 16)), 16, 1)


def nearly_linear():
    return relu(dense(build.binary("prelu", dense(X, 16), np.linspace(0.999, 1.001, 16)), 16, 1))


def surveyed(y):
    graph = zoo.graph_of({"y": y})
    found = sensitivity.measure(graph, statistics.calibrate(graph, FEEDS), FEEDS)
    survey = survey_of(graph, found, FEEDS)
    cuts = find_cuts(survey, TARGET, untracked)
    return survey, list(levels(cuts, partial(modelled_ms, graph, target=TARGET), {}))


def fresh_db(survey, level):
    student = cut_down(survey.graph, level.cuts)
    left = with_weights(student.graph, refit(student, survey.rows, FEEDS))
    return snr_db(*(reference.run(graph, FRESH)["y"] for graph in (survey.graph, left)))


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (twins, "channels"),
        (linear_block, "blocks"),
        (thin_layer, "low-rank layers"),
        (nearly_relu, "activations"),
        (nearly_linear, "activations"),
    ],
)
def test_what_a_model_can_spare_goes_first_and_costs_next_to_nothing(make, kind):
    survey, found = surveyed(make())
    *_, level = (x for x in found if x.noise < 3e-3)
    assert kind in {cut.kind for cut in level.cuts}
    assert level.ms < 0.9 * found[0].ms
    assert fresh_db(survey, level) > 28
    for cut in level.cuts:
        graphs = survey.graph, simulated(survey.graph, cut)
        assert snr_db(*(reference.run(x, FRESH)["y"] for x in graphs)) > 25
    real, hollow = (cut_down(survey.graph, found[-1].cuts, hollow=x).graph for x in (False, True))
    assert [(x.op, x.shape) for x in real.operations] == [
        (x.op, x.shape) for x in hollow.operations
    ]
    assert estimate(real, TARGET, precision="w8a8") == estimate(hollow, TARGET, precision="w8a8")


def test_widths_are_those_of_the_array_and_the_noise_is_about_as_predicted():
    survey, (_, *found) = surveyed(dense(relu(dense(X, 70)), 16, 1))
    for level in found:
        (reader,) = cut_down(survey.graph, level.cuts).graph.outputs.values()
        assert reader.inputs[0].shape[3] in (64, 48, 32, 16, 8, 4)
    assert fresh_db(survey, found[-1]) == pytest.approx(-10 * np.log10(found[-1].noise), abs=3)


def test_a_simulated_cut_has_the_noise_of_the_refitted_one():
    survey, (*_, level) = surveyed(dense(relu(dense(X, 70)), 16, 1))
    (cut,) = level.cuts
    outputs = (reference.run(x, FRESH)["y"] for x in (survey.graph, simulated(survey.graph, cut)))
    assert snr_db(*outputs) == pytest.approx(fresh_db(survey, level), abs=0.5)


def test_a_cut_that_measures_worse_than_predicted_waits_with_the_others_at_its_site():
    mild, bold, other = Cut("a", 0, 1e-4), Cut("a", 0, 4e-4), Cut("a", 1, 0.01)
    saved_ms, asked = {mild: 1, bold: 2, other: 1}, []

    def measure(cut):
        asked.append(cut)
        return 200 * cut.noise if cut.site == 0 else 0

    found = levels(list(saved_ms), lambda cuts: 10 - sum(map(saved_ms.get, cuts)), {}, measure)
    assert [(x.cuts, round(x.noise, 6)) for x in found] == [
        ((), 0),
        ((other,), 0.01),
        ((other, mild), 0.03),
        ((other, bold), 0.09),
    ]
    assert asked == [mild, other, bold]


def test_a_level_that_is_no_faster_than_a_milder_one_is_dropped():
    found = [Level((), ms, noise) for ms, noise in ((0.8, 0.3), (1, 0), (0.7, 0.2), (0.9, 0.1))]
    assert [x.ms for x in pareto(found)] == [1, 0.9, 0.7]


def test_cuts_go_by_noise_for_time_and_a_kind_that_the_compiler_does_not_reward_is_left_out():
    saved_ms = {Cut("a", 0, 0.01): 1, Cut("a", 1, 0.02): 4, Cut("b", 2, 0.001): 2}

    def order(worth):
        *_, last = levels(list(saved_ms), lambda cuts: 10 - sum(map(saved_ms.get, cuts)), worth)
        return [cut.site for cut in last.cuts]

    assert order({}) == [2, 1, 0]
    assert order({"b": 0.01}) == [1, 0, 2]
    assert order({"b": 0}) == [1, 0]


def test_the_activation_of_an_output_stays():
    _, found = surveyed(build.binary("prelu", dense(X, 16), np.linspace(0.999, 1.001, 16)))
    assert not found[-1].cuts


def test_a_layer_with_fewer_rows_than_channels_is_not_taken_for_a_thin_one():
    survey, _ = surveyed(dense(build.reshape(X, (1, 1, 1, -1)), 64))
    assert not find_cuts(survey, TARGET, untracked)
