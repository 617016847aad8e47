"""Whole builds for Orin, used as their owner would use them."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from camshaft import InputError
from camshaft.bundle.bench import bench
from camshaft.bundle.verify import verify
from camshaft.flow.explore import uniform
from camshaft.flow.optimize import optimize
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe
from tests import models
from tests.backends.nvidia import documented

IMAGES = models.samples(1, 3, 16, 16)
on_both = pytest.mark.parametrize("target", ["orin-dla", "orin-gpu"])
READER = """
#include "model_io.h"
float value(int output, const int8_t *buffer, int c, int h, int w) {
    const camshaft_port *port = output ? camshaft_outputs : camshaft_inputs;
    int64_t offset = camshaft_offset(port, 0, c, h, w);
    return offset < port->elements ? buffer[offset] * port->scale : 1e9f;
}
"""


def faults(bundle):
    on_dla = bundle.manifest["target"] == "orin-dla"
    check = documented.dla_faults if on_dla else documented.gpu_faults
    return check(bundle.path, bundle.manifest["compiler"]["options"])


def files(bundle):
    return documented.Files(bundle.path, bundle.manifest["compiler"]["options"])


def with_a_sine(folder):
    text = """(float[1,3,16,16] x) => (float[1,4,16,16] y) {
        first = Conv(x, w0)
        wave = Sin(first)
        y = Conv(wave, w1)
    }"""
    return models.save(folder, text, w0=models.kernel(8, 3, 1, 1), w1=models.kernel(4, 8, 1, 1))


@on_both
@pytest.mark.parametrize(("precision", "least_db"), [("w8a8", 25), ("fp16", 50)])
def test_a_classifier_builds_runs_and_verifies(target, precision, least_db, tmp_path):
    model = models.classifier(tmp_path)
    bundle = models.build(model, target, calibration=IMAGES, precision=precision, no_fallback=True)
    manifest = bundle.manifest
    assert bundle.met and faults(bundle) == [] and verify(bundle.path).ok
    assert models.worst_snr_db(model, bundle, IMAGES[:4]) > least_db
    assert models.step_db(bundle, "compile") > least_db
    assert manifest["latency"]["source"] == "model-estimate" and not manifest["accuracy"]["exact"]
    assert any("documented rules" in note and "not built" in note for note in manifest["notes"])
    assert ("calibration" in manifest["files"]) == ((target, precision) == ("orin-dla", "w8a8"))
    assert bench(bundle, 1, 1).inference.ms == manifest["latency"]["ms"]


def test_the_manifest_and_the_header_say_where_each_value_lies(tmp_path):
    text = "(float[1,3,5,9] x) => (float[1,40,5,9] y) { y = Conv(x, w) }"
    model, images = (
        models.save(tmp_path, text, w=models.kernel(40, 3, 1, 1)),
        models.samples(1, 3, 5, 9),
    )
    bundle = models.build(model, "orin-dla", calibration=images)
    (image,), (result,) = bundle.manifest["io"].values()
    assert {"--inputIOFormats=int8:dla_hwc4", "--outputIOFormats=int8:chw32"} < set(
        bundle.manifest["compiler"]["options"]
    )
    # The arrays of TensorFormat, in NvInferRuntime.h.
    fed = np.fromfile(bundle.path / "vectors/input-0.raw", np.int8).reshape(5, 16, 4)
    given = np.fromfile(bundle.path / "vectors/expected/output-0.raw", np.int8).reshape(2, 5, 9, 32)
    x = fed[:, :9, :3].transpose(2, 0, 1) * np.float32(image["scale"])
    y = given.transpose(0, 3, 1, 2).reshape(64, 5, 9)[:40] * result["scale"]
    assert not fed[:, 9:].any() and not fed[..., 3].any()
    assert models.snr_db(models.run_onnx(model, x[None])["y"][0], y) > 30

    (tmp_path / "reader.c").write_text(READER)
    flags = ["-std=c11", "-Werror", "-ffreestanding", "-shared", "-nostdlib", "-O2"]
    command = [sys.executable, "-m", "ziglang", "cc", *flags, f"-I{bundle.path}", "reader.c"]
    subprocess.run([*command, "-o", "reader.so"], cwd=tmp_path, check=True)
    value = ctypes.CDLL(tmp_path / "reader.so").value
    value.restype = ctypes.c_float
    for output, (buffer, wanted) in enumerate([(fed, x), (given, y)]):
        found = [value(output, buffer.tobytes(), *place) for place in np.ndindex(wanted.shape)]
        np.testing.assert_allclose(found, wanted.ravel(), 1e-6)


def test_a_fallback_is_named_or_refused(tmp_path):
    model = with_a_sine(tmp_path)
    bundle = models.build(model, "orin-dla", calibration=IMAGES)
    (entry,) = bundle.manifest["fallback"]
    assert (entry["node"], entry["op"], entry["reason"]) == (
        "wave",
        "Sin",
        "the DLA has no Sin layer",
    )
    assert entry["cost_ms"] > 0 and entry["boundary_bytes"] == 2 * 8 * 16 * 16
    assert faults(bundle) == [] and verify(bundle.path).ok
    with pytest.raises(InputError, match=r"--no-fallback .* 'wave' \(Sin\): the DLA has no Sin"):
        models.build(model, "orin-dla", calibration=IMAGES, no_fallback=True)


@on_both
def test_an_operator_that_camshaft_only_carries_goes_to_tensorrt(target, tmp_path):
    text = """(float[1,3,16,16] x) => (float[1,8,16,16] y) {
        first = Conv(x, w)
        y = Asinh(first)
    }"""
    model = models.save(tmp_path, text, w=models.kernel(8, 3, 1, 1))
    bundle = models.build(model, target, calibration=IMAGES, no_fallback=target == "orin-gpu")
    expected = ["Asinh"] if target == "orin-dla" else []
    assert [x["op"] for x in bundle.manifest["fallback"]] == expected
    assert "Asinh" in {layer.op_type for layer in files(bundle).graph.node}
    assert faults(bundle) == [] and models.step_db(bundle, "compile") > 25


def test_names_from_a_model_stay_text(tmp_path):
    model = onnx.load(path := with_a_sine(tmp_path))
    odd = "$(touch ran) `touch ran`;'\",a:fp32 *\né"
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.name += odd
    model.graph.node[0].input[0] += odd
    model.graph.node[-1].output[0] += odd
    for node in model.graph.node:
        node.name += odd
    onnx.save(model, path)
    bundle = models.build(path, "orin-dla", tmp_path / "a b", calibration=IMAGES)
    assert faults(bundle) == [] and list(bundle.run(IMAGES[0])) == [f"y{odd}"]
    assert bundle.manifest["io"]["inputs"][0]["source"] == f"x{odd}"

    (echo := tmp_path / "trtexec").write_text('#!/bin/sh\nprintf \'%s\\n\' "$PWD" "$@"\n')
    echo.chmod(0o755)
    path_first = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["sh", bundle.path / "build.sh", "--verbose"]
    said = subprocess.check_output(command, cwd=tmp_path, env=path_first, text=True).splitlines()
    assert said == [str(bundle.path), *bundle.manifest["compiler"]["options"], "--verbose"]
    assert not list(tmp_path.rglob("ran"))


@on_both
def test_the_search_puts_layers_into_fp16_to_meet_the_budget(target, tmp_path, monkeypatch):
    monkeypatch.setattr(uniform, "rivals", lambda *_: ())  # as fast, on so small a model
    model, tight = models.classifier(tmp_path), {"calibration": IMAGES, "max_drop": 0.02}
    assert not models.build(model, target, **tight).met
    bundle = models.build(model, target, effort="normal", **tight)
    assert bundle.met and bundle.manifest["precision"]["wide_nodes"] and faults(bundle) == []
    assert abs(models.step_db(bundle, "compile") - models.step_db(bundle, "store")) < 3


def test_a_recipe_can_put_one_layer_into_fp16(tmp_path):
    np.save(tmp_path / "images.npy", np.concatenate(IMAGES))
    lines = f'model = "{models.classifier(tmp_path).name}"\ncalibration = "images.npy"\n'
    (recipe := tmp_path / "recipe.toml").write_text(lines + '[layers]\nmiddle = "fp16"\n')

    def built(target):
        options = {"target": [target], "output": tmp_path / target, "effort": "quick"}
        return optimize(*read_recipe(recipe, options), None, Progress())[0]

    bundle = built("orin-dla")
    assert files(bundle).precisions == {"middle:Conv": "fp16", "middle:Relu": "fp16"}
    assert faults(bundle) == []
    with pytest.raises(InputError, match="cannot mix FP16"):
        built("cpu")


@on_both
def test_sixteen_bit_integers_are_refused(target, tmp_path):
    with pytest.raises(InputError, match=r"has no 16-bit integers\. Use fp16"):
        models.build(models.classifier(tmp_path), target, calibration=IMAGES, precision="w8a16")


@on_both
def test_a_model_with_zero_points_is_made_symmetric(target, tmp_path):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter({"x": image} for image in IMAGES)

        def get_next(self):
            return next(self.feeds, None)

    path = tmp_path / "int8.onnx"  # with one scale for each layer's weights, and no Relu left
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        models.classifier(tmp_path), path, Reader(), activation_type=unsigned
    )
    bundle = models.build(path, target, max_drop=5)
    assert faults(bundle) == [] and bundle.manifest["fallback"] == []
    assert models.worst_snr_db(path, bundle, IMAGES[:4]) > 25
    assert abs(models.step_db(bundle, "compile") - models.step_db(bundle, "store")) < 3
    assert any("symmetric" in note for note in bundle.manifest["notes"])


@on_both
@pytest.mark.parametrize("kind", ["uint8", "int8"])
def test_integer_edges_keep_their_meaning(target, kind, tmp_path):
    text = f"""({kind}[1,3,16,16] x) => ({kind}[1,8,16,16] y) {{
        real = DequantizeLinear(x, x_step, x_zero)
        weights = DequantizeLinear(w, w_step)
        sums = Conv(real, weights)
        y = QuantizeLinear(sums, y_step, y_zero)
    }}"""
    steps = {"x_step": np.float32(0.02), "w_step": np.float32(0.01), "y_step": np.float32(0.06)}
    zeros = {"x_zero": np.array(100, kind), "y_zero": np.array(90, kind)}
    weights = (models.kernel(8, 3, 1, 1) * 40).astype(np.int8)
    model = models.save(tmp_path, text, w=weights, **steps, **zeros)
    bundle = models.build(model, target, max_drop=5)
    assert faults(bundle) == [] and bundle.manifest["fallback"] == []
    assert min(models.step_db(bundle, name) for name in ("store", "compile")) > 25


def test_a_camera_s_bytes_are_fed_without_a_zero_point(tmp_path):
    text = """(uint8[1,16,16,3] x) => (float[1,8,16,16] y) {
        real = Cast<to=1>(x)
        planes = Transpose<perm=[0,3,1,2]>(real)
        y = Conv(planes, w)
    }"""
    model = models.save(tmp_path, text, w=models.kernel(8, 3, 1, 1))
    frames = list(np.random.default_rng(0).integers(0, 256, (8, 1, 16, 16, 3), np.uint8))
    bundle = models.build(model, "orin-dla", calibration=frames, no_fallback=True)
    (port,) = bundle.manifest["io"]["inputs"]
    assert (port["zero_point"], port["layout"]["format"]) == (0, "dla_hwc4")
    assert faults(bundle) == [] and models.step_db(bundle, "compile") > 30
