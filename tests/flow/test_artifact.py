"""The verdict is that of the file that ships."""

import numpy as np
import pytest

from camshaft.bundle.verify import verify
from tests import models
from tests.backends.nvidia.test_bundles import faults


def barometer(folder, outputs=1, mean=1013.0):
    """A regressor on readings that vary by about one of FP16's steps, and 200 of them."""
    text = f"""(float[1,16] x) => (float[1,{outputs}] y) {{
        centred = Sub(x, mean)  hidden = Gemm(centred, w0)  active = Relu(hidden)
        y = Gemm(active, w1)
    }}"""
    weights = {"w0": models.noise(16, 32), "w1": models.noise(32, outputs, seed=1)}
    path = models.save(folder, text, mean=np.asarray(mean, np.float32), **weights)
    return path, [np.float32(mean) + x * np.float32(0.4) for x in models.samples(1, 16, count=200)]


@pytest.mark.parametrize("target", ["sa8775p", "orin-dla", "orin-gpu"])
def test_an_fp16_build_is_scored_and_run_with_its_rounding(target, tmp_path):
    model, readings = barometer(tmp_path, outputs=8)
    bundle = models.build(model, target, calibration=readings, precision="fp16")
    assert bundle.manifest["verdict"] == "missed" and bundle.manifest["sound"]
    assert models.worst_snr_db(model, bundle, readings) < 12
    assert models.step_db(bundle, "quantize") < 12 > models.step_db(bundle, "compile")


@pytest.mark.parametrize("target", ["orin-dla", "orin-gpu"])
@pytest.mark.parametrize("mean", [1013.0, np.linspace(900, 1100, 16)], ids=["one", "each"])
def test_orin_reads_in_float32_an_input_that_fp16_cannot_resolve(target, mean, tmp_path):
    model, readings = barometer(tmp_path, mean=mean)
    bundle = models.build(model, target, calibration=readings, effort="normal")
    assert bundle.met and faults(bundle) == [] and verify(bundle.path).ok
    assert bundle.manifest["io"]["inputs"][0]["dtype"] == "float32"
    assert models.worst_snr_db(model, bundle, readings) > 20 < models.step_db(bundle, "compile")


@pytest.mark.parametrize("target", ["orin-dla", "orin-gpu"])
def test_orin_gives_in_float32_an_output_that_fp16_cannot_resolve(target, tmp_path):
    text = "(float[1,16] x) => (float[1,4] y) { change = Gemm(x, w)  y = Add(change, usual) }"
    model = models.save(tmp_path, text, w=models.noise(16, 4) / 8, usual=np.float32(1013))
    inputs = models.samples(1, 16, count=200)
    bundle = models.build(model, target, calibration=inputs, effort="normal")
    assert bundle.met and faults(bundle) == [] and models.step_db(bundle, "compile") > 20
