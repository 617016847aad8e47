"""8-bit, 16-bit and FP16 regions in one build."""

from dataclasses import replace

import numpy as np
import pytest

from camshaft.backends.hexagon import Hexagon
from camshaft.bundle.verify import verify
from camshaft.errors import InputError
from camshaft.flow import mixing, plans, ptq
from camshaft.flow.explore import uniform
from camshaft.flow.recipe import Recipe
from camshaft.formats.onnx import read
from camshaft.targets import load_target
from tests import models

IMAGES = models.samples(1, 32, 8, 8)
HALVES = ("sa8775p", "orin-gpu")


def with_a_delicate_layer(folder):
    """`thin` subtracts two channels that are nearly equal, which 8-bit weights cannot do."""
    text = """(float[1,32,8,8] x) => (float[1,8,8,8] y) {
        big = Conv<pads=[1,1,1,1]>(x, w0)  a = Relu(big)
        bigger = Conv(a, w1)  b = Relu(bigger)
        twice = Concat<axis=1>(b, b)  bent = LeakyRelu<alpha=0.5>(twice)
        thin = Conv(bent, w2)  y = Tanh(thin)
    }"""
    large, small = 12 * models.kernel(8, 64, 1, 1, seed=3), models.kernel(8, 64, 1, 1) / 4
    w2 = np.concatenate([large + small, -large], axis=1)
    w0, w1 = models.kernel(256, 32, 3, 3), models.kernel(64, 256, 1, 1)
    return models.save(folder, text, w0=w0, w1=w1, w2=w2)


@pytest.mark.parametrize(
    ("target", "layer", "executor"),
    [("sa8775p", "logits", "generated C"), ("orin-gpu", "middle", "ONNX Runtime")],
)
def test_a_layer_can_be_pinned_to_fp16_among_integer_ones(target, layer, executor, tmp_path):
    model, inputs = models.classifier(tmp_path), models.samples(1, 3, 16, 16)
    bundle = models.build(model, target, calibration=inputs, layers={layer: "fp16"})
    manifest = bundle.manifest
    assert executor in models.step(bundle, "store")["executor"]
    assert manifest["precision"]["fp16_nodes"] == manifest["precision"]["wide_nodes"] == [layer]
    assert manifest["sound"] and not manifest["fallback"] and not manifest["latency"]["uncosted"]
    assert models.worst_snr_db(model, bundle, inputs) > 25 and verify(bundle.path).ok


def test_fine_tuning_refuses_an_fp16_layer_that_it_cannot_train(tmp_path):
    recipe = Recipe(model=models.classifier(tmp_path), layers={"middle": "fp16"}, fine_tune=2)
    with pytest.raises(InputError, match="while it is fine-tuned"):
        plans.check_request(recipe, load_target("sa8775p"), read(recipe.model))


@pytest.mark.parametrize("target", HALVES)
def test_auto_gives_fp16_only_to_the_layer_that_needs_it(target, tmp_path, monkeypatch):
    monkeypatch.setattr(Hexagon, "rewrites", ())
    monkeypatch.setattr(uniform, "rivals", lambda *_: ())  # as fast, on so small a model
    model = with_a_delicate_layer(tmp_path)
    bundle = models.build(model, target, calibration=IMAGES, effort="normal")
    precision = bundle.manifest["precision"]
    assert bundle.met and "thin" in precision["fp16_nodes"]
    assert "big" not in precision["fp16_nodes"]


@pytest.mark.parametrize("target", ["cpu-aarch64", "ethos-u55-128"])
def test_without_fp16_auto_doubles_the_layer_that_needs_it(target, tmp_path):
    model = with_a_delicate_layer(tmp_path)
    bundle = models.build(model, target, calibration=IMAGES, effort="normal")
    assert "thin" in bundle.manifest["precision"]["doubled"]
    assert bundle.met and not bundle.manifest["fallback"] and verify(bundle.path).ok


def test_auto_is_no_slower_than_the_one_precision_that_meets_the_budget(tmp_path, monkeypatch):
    """Even if the levels that it predicts are all needlessly slow."""
    real = mixing.wider
    monkeypatch.setattr(Hexagon, "rewrites", ())
    monkeypatch.setattr(mixing, "wider", lambda *given: [(x := real(*given))[0], x[-1]])
    options = {"calibration": models.samples(1, 3, 16, 16), "effort": "normal", "max_drop": 0.02}
    model = models.classifier(tmp_path)
    auto, plain = (
        models.build(model, "sa8775p", precision=x, **options) for x in ("auto", "w8a16")
    )
    assert auto.met and plain.met
    assert auto.manifest["latency"]["ms"] <= plain.manifest["latency"]["ms"]


def test_w8a16_is_not_searched_where_its_weights_are_seen_to_miss(tmp_path, monkeypatch):
    def rivals(builds, _):
        started.extend(context.job.recipe.precision for context, _ in uniform._starts(builds))
        return ()

    started = []
    monkeypatch.setattr(Hexagon, "rewrites", ())
    monkeypatch.setattr(uniform, "rivals", rivals)
    model = with_a_delicate_layer(tmp_path)
    assert models.build(model, "sa8775p", calibration=IMAGES, effort="normal").met
    assert started == ["fp16"]


def test_a_fit_that_harmed_the_first_build_is_not_used_at_other_levels(tmp_path, monkeypatch):
    def spoilt(context, fitter, quantizer, plan):
        """Gives the first layer 4-bit weights."""
        return quantizer.convert(replace(plan, weight_bits={quantizer.layers[0]: 4})).graph

    def mixed(context, first, plan):
        result = real(context, first, plan)
        noises.append([context.model.steering.noise(x.graph) for x in (result, first)])
        return result

    real, noises = mixing.mixed, []
    monkeypatch.setattr(mixing, "mixed", mixed)
    monkeypatch.setattr(ptq, "fit", spoilt)
    monkeypatch.setattr(mixing, "fit", spoilt)
    monkeypatch.setattr(uniform, "rivals", lambda *_: ())
    inputs, model = models.samples(1, 3, 16, 16), models.classifier(tmp_path)
    bundle = models.build(model, "orin-dla", calibration=inputs, effort="normal", max_drop=0.03)
    assert not models.step(bundle, "round weights")["kept"]
    assert noises and all(level < 1.5 * first for level, first in noises)
