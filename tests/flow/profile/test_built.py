import numpy as np
import onnx
import pytest

from tests.models import build, classifier, kernel, on_every_target, samples, save

SAMPLES = samples(1, 3, 16, 16, count=4)
MACS = {"stem": 8 * 8 * 16 * 27, "middle": 8 * 8 * 32 * 144, "deep": 16 * 32 * 288, "logits": 2560}


def profile_of(model, target, calibration=SAMPLES):
    manifest = build(model, target, calibration=calibration).manifest
    layers, latency = manifest["profile"]["layers"], manifest["latency"]
    assert manifest["profile"]["latency"] == latency
    assert sum(x["ms"] for x in layers) == pytest.approx(latency["ms"] - latency["call_ms"])
    return manifest, layers


@on_every_target
def test_a_build_has_the_source_layers_with_the_best_figures(tmp_path, target):
    manifest, layers = profile_of(classifier(tmp_path), target)
    assert manifest["profile"]["macs"] == sum(MACS.values())
    products = [x for x in layers if x["macs"]]
    for layer, (name, macs) in zip(products, MACS.items(), strict=True):
        assert name in layer["sources"] and layer["macs"] == macs
        assert layer["ms"] > 0 and 0 < layer["utilisation"] <= 1 and layer["on_target"]
    expected = {"cpu": "measured", "ethos-u65-512": "vendor-estimate"}.get(target, "model-estimate")
    assert {x["source"] for x in layers} == {expected}


@pytest.mark.parametrize("output", ["y", 'a "b",1,2\n]]></table> é'])
def test_velas_cycles_go_to_the_layer_that_spends_them(tmp_path, output):
    """Its own CSV names the convolutions' commands after the Concat that they write into."""
    text = """(float[1,16,24,24] x) => (float[1,32,12,12] y) {
        heavy = Conv<pads=[3,3,3,3]>(x, w0)
        light = Conv(x, w1)
        joined = Concat<axis=1>(heavy, light)
        y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(joined)
    }"""
    path = save(tmp_path, text, w0=kernel(16, 16, 7, 7), w1=kernel(16, 16, 1, 1))
    model = onnx.load(path)
    model.graph.node[-1].output[0] = model.graph.output[0].name = output
    onnx.save(model, path)
    manifest, layers = profile_of(path, "ethos-u55-128", samples(1, 16, 24, 24, count=4))
    cycles = {x["name"]: x["ms"] * 500e3 for x in layers}
    assert cycles["heavy"] >= 24 * 24 * 16 * 16 * 49 / 128 > 10 * cycles["light"] > 0
    assert np.allclose([*cycles.values()], np.round([*cycles.values()]))  # Vela's own, unscaled
    assert max(x["sram_bytes"] for x in layers) <= manifest["memory"]["sram_bytes"]


@pytest.mark.parametrize(
    ("target", "sram", "taken"), [("orin-gpu", None, 0), ("orin-dla", 6000, 4096)]
)
def test_no_layer_has_more_sram_than_the_build(tmp_path, target, sram, taken):
    text = "(float[1,32,16,16] x) => (float[1,32,16,16] y) { y = Conv(x, w) }"
    model = save(tmp_path, text, w=kernel(32, 32, 1, 1))
    manifest = build(model, target, calibration=samples(1, 32, 16, 16, count=4), sram=sram).manifest
    most = max(x["sram_bytes"] for x in manifest["profile"]["layers"])
    assert most == manifest["memory"]["sram_bytes"] == taken


def test_a_build_at_8_bits_is_not_advised_to_use_8_bits(tmp_path):
    text = """(float[1,32,64,64] x) => (float[1,32,64,64] y) {
        a = Conv(x, w)  b = Sigmoid(a)  c = Mul(a, b)  y = Exp(c)
    }"""
    model = save(tmp_path, text, w=kernel(32, 32, 1, 1))
    manifest, _ = profile_of(model, "orin-dla", samples(1, 32, 64, 64, count=4))
    assert manifest["precision"]["name"] == "mixed"  # as the Exp is on the GPU
    assert all("--precision w8a8" not in x["options"] for x in manifest["profile"]["advice"])


def with_a_grid_sample(folder):
    text = """(float[1,3,16,16] x) => (float[1,8,14,14] y) {
        first = Conv(x, w0)  sampled = GridSample<mode="bicubic">(first, grid)
        y = Conv(sampled, w1)
    }"""
    grid = np.tanh(samples(1, 14, 14, 2)[0])
    return save(folder, text, w0=kernel(8, 3, 3, 3), w1=kernel(8, 8, 1, 1), grid=grid), SAMPLES


def partly_quantized(folder):
    text = """(float[1,4,6,6] x) => (float[1,4,6,6] y) {
        q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)
        v = DequantizeLinear(w, scale, zero)  c = Conv(d, v)
        r = QuantizeLinear(c, scale, zero)  e = DequantizeLinear(r, scale, zero)
        g = Sigmoid(e)  y = Mul(e, g)
    }"""
    weights = (kernel(4, 4, 1, 1) * 20).astype(np.int8)
    return save(folder, text, w=weights, scale=np.float32(0.03), zero=np.int8(0)), None


@on_every_target
def test_a_host_layer_has_its_reason_and_its_cost(tmp_path, target):
    model, calibration = (partly_quantized if "ethos" in target else with_a_grid_sample)(tmp_path)
    manifest, layers = profile_of(model, target, calibration)
    on_host = [x for x in layers if not x["on_target"]]
    assert {x["sources"][0] for x in on_host} == {x["node"] for x in manifest["fallback"]} != set()
    assert all(x["reason"] for x in on_host)
    if target != "cpu":
        assert sum(x["ms"] for x in on_host) == pytest.approx(manifest["latency"]["fallback_ms"])
