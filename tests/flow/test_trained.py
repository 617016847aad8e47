"""Models from quantization-aware training keep their numbers, and are completed around them."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import camshaft
from camshaft.execute.source import Source
from camshaft.ir import ops
from tests.exports import STYLES, random_export
from tests.formats.onnx.making import noise, parse
from tests.models import snr_db
from tests.needs import need_extra
from tests.test_random_graphs import LOCATED, SEEDS

TARGETS = ("cpu", "orin-gpu", "orin-dla", "ethos-u85-512", "sa8775p")
SAMPLES = noise(16, 1, 8, 6, 6)
F32 = np.float32
RESIDUAL = """(float[1,8,6,6] x) => (float[1,8,6,6] y) {
    xq = QuantizeLinear(x, sx, z)  xd = DequantizeLinear(xq, sx, z)
    wq = QuantizeLinear<axis=0>(w, sw, zw)  wd = DequantizeLinear<axis=0>(wq, sw, zw)
    c = Conv(xd, wd, b)  a = Relu(c)
    aq = QuantizeLinear(a, sa, z)  ad = DequantizeLinear(aq, sa, z)
    d = Conv(ad, wd)  y = Add(d, a) }"""


def residual(folder, reach=6.0, w=None):
    """As TensorRT's tools write it: the sum reads the Relu itself."""
    w = noise(8, 8, 1, 1) / 3 if w is None else w
    scales = {"sx": F32(4 / 127), "sa": F32(reach / 127), "sw": np.abs(w).max((1, 2, 3)) / 127}
    zeros = {"z": np.int8(0), "zw": np.zeros(8, np.int8)}
    return saved(parse(RESIDUAL, 13, w=w, b=noise(8) / 2, **scales, **zeros), folder)


def saved(model, folder):
    onnx.save(model, folder / "trained.onnx")
    return folder / "trained.onnx"


def build(path, target, **options):
    if target == "sa8775p":
        need_extra("onnxruntime_qnn", "hexagon")
    options = {"calibration": SAMPLES, "effort": "quick"} | options
    return camshaft.optimize(path, target, path.parent / "out", **options)


def artifact_db(bundle):
    return min(part["snr_db"] for part in bundle.manifest["accuracy"]["steps"][-1]["outputs"])


def layers_of(bundle):
    return [x for x in bundle._simulator.graph.operations if isinstance(x.op, ops.Conv)]


@pytest.mark.parametrize(("target", "reach"), [(x, 2.0) for x in TARGETS] + [("cpu", 6.0)])
def test_a_residual_is_completed_and_the_trained_scales_stay(target, reach, tmp_path):
    bundle = build(residual(tmp_path, reach), target)
    assert bundle.met and not bundle.manifest["fallback"] and artifact_db(bundle) > 30
    if target != "orin-gpu":
        first, second = layers_of(bundle)
        assert [x.inputs[0].element.scale for x in (first, second)] == [
            F32(4 / 127),
            F32(reach / 127),
        ]
        # The sum shares the trained scale, unless that would clip it.
        assert (second.inputs[0] is first) == (reach == 6)


def test_the_gpu_takes_the_trained_pairs_as_they_are_with_no_samples(tmp_path):
    path = residual(tmp_path)
    bundle = build(path, "orin-gpu", calibration=None)
    given, source = (onnx.load(x).graph for x in (bundle.path / "model.onnx", path))

    def scales(graph):
        constants = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
        pairs = (x for x in graph.node if x.op_type == "QuantizeLinear")
        return {constants[x.input[1]].tobytes() for x in pairs}

    makers = {x.output[0]: x.op_type for x in given.node}
    operands = {makers[y] for x in given.node if x.op_type == "Conv" for y in x.input[:2]}
    assert scales(given) == scales(source) and operands == {"DequantizeLinear"}
    assert not any("fp32" in option for option in bundle.manifest["compiler"]["options"])
    x = 3 * SAMPLES[0]  # far from the random inputs that it was built on
    assert snr_db(Source(path, {}).run({"x": x})["y"], bundle.run(x)["y"]) > 40


def test_auto_widens_what_it_completed_if_8_bits_miss_the_budget(tmp_path):
    options = {"calibration": noise(48, 1, 8, 6, 6), "effort": "normal", "max_drop": 0.012}
    bundle = build(residual(tmp_path), "cpu-aarch64", **options)
    assert bundle.met and bundle.manifest["precision"]["wide_nodes"]


def test_a_dead_channels_bias_does_not_overflow(tmp_path):
    w = noise(8, 8, 1, 1) / 3
    w[noise(8).argmax()] *= 1e-9
    assert artifact_db(build(residual(tmp_path, w=w), "cpu-aarch64")) > 30


def test_a_wholly_quantized_model_is_not_asked_for_samples(tmp_path):
    text = """(float[1,8,6,6] x) => (float[1,8,3,3] y) {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  v = DequantizeLinear(w, s, z)
        c = Conv(d, v)  cq = QuantizeLinear(c, s, z)  cd = DequantizeLinear(cq, s, z)
        y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(cd) }"""
    w = np.rint(noise(8, 8, 1, 1) * 9).astype(np.int8)
    path = saved(parse(text, w=w, s=F32(0.04), z=np.int8(0)), tmp_path)
    manifest = build(path, "ethos-u85-512", calibration=None).manifest
    assert not manifest["fallback"] and not any("in float" in x for x in manifest["notes"])


@pytest.mark.parametrize(("low", "high"), [(np.uint8(0), np.uint8(15)), (np.int8(-8), np.int8(7))])
def test_four_bits_keep_their_steps_on_the_dla(low, high, tmp_path):
    text = """(float[1,8,6,6] x) => (float[1,8,6,6] y) {
        q = QuantizeLinear(x, sx, zx)  d = DequantizeLinear(q, sx, zx)  v = DequantizeLinear(w, sw)
        c = Conv(d, v)  cq = QuantizeLinear(c, s, z)  few = Clip(cq, low, high)
        y = DequantizeLinear(few, s, z) }"""
    w = np.rint(noise(8, 8, 1, 1) * 30).astype(np.int8)
    w[:, 0] = 127
    scales = {"sx": F32(0.031), "sw": F32(0.011), "s": F32(0.13), "zx": np.int8(0), "z": low * 0}
    bundle = build(saved(parse(text, w=w, low=low, high=high, **scales), tmp_path), "orin-dla")
    assert not bundle.manifest["fallback"] and artifact_db(bundle) > 45


def test_a_quantized_hardswish_is_decomposed_for_the_dla(tmp_path):
    text = """(float[1,8,6,6] x) => (float[1,8,6,6] y) {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  h = HardSwish(d)
        hq = QuantizeLinear(h, s, z)  y = DequantizeLinear(hq, s, z) }"""
    bundle = build(saved(parse(text, s=F32(0.03), z=np.uint8(120)), tmp_path), "orin-dla")
    assert not bundle.manifest["fallback"] and artifact_db(bundle) > 25


@pytest.mark.parametrize("seed", [*SEEDS[: len(SEEDS) // 3], *LOCATED[: len(LOCATED) // 3]])
def test_a_random_export_is_right_on_the_artifact(seed, tmp_path):
    model, feeds = random_export(seed, STYLES[seed % len(STYLES)])
    samples = [feeds(sample) for sample in range(8)]
    bundle = build(saved(model, tmp_path), TARGETS[seed % len(TARGETS)], calibration=samples)
    steps = bundle.manifest["accuracy"]["steps"]
    assert bundle.manifest["sound"] and all(step["kept"] for step in steps[:4])
    assert artifact_db(bundle) > 12  # a value at 5 bits that rounds the other way moves far
