"""Arithmetic on int64 is exact on every back end, far beyond the samples and a float64."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from camshaft.bundle.attach import measure
from camshaft.bundle.verify import verify
from camshaft.ecu.file import Margins, Placement
from camshaft.ecu.times import timings
from camshaft.errors import InputError
from tests.backends.test_parts import GENERIC
from tests.flow.test_unquantized import results
from tests.models import build, kernel, run_onnx, samples, save, snr_db

TEXT = """(float[16,8] x, int64[4] a, int64[4] b)
  => (float[16,8] y, int64[4] sum, int64[4] product, int64[4] quotient, int64[4] rest,
      int64[1] total, bool[4] below, bool[4] same, int64[4] least) {
    t = Gemm<transB=1>(x, w)
    sum = Add(a, b)  product = Mul(a, b)  quotient = Div(a, b)  rest = Mod(a, b)
    total = ReduceSum(a)  below = Less(a, sum)  same = Equal(a, sum)  least = Where(below, a, sum)
    best, places = TopK(t, two)  y = MatMul(best, v)
}"""
SMALL = [
    {"x": x, "a": np.arange(4) + n, "b": np.arange(1, 5)}
    for n, x in enumerate(samples(16, 8, count=9))
]
FRESH = SMALL[0] | {
    "a": np.array([2**60 + 1, -(2**58) - 7, 2**53 + 1, 2**31 + 3]),
    "b": np.array([3, -5, 1, 2**30 + 1]),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Gives the model, and its bundle for a target."""
    folder, bundles = tmp_path_factory.mktemp("int64"), {}
    model = save(folder, TEXT, w=kernel(4, 8), v=kernel(2, 8), two=np.array([2]))

    def bundle_for(target):
        if target not in bundles:
            bundles[target] = build(model, target, folder / str(len(bundles)), calibration=SMALL)
        return model, bundles[target]

    return bundle_for


@pytest.mark.parametrize(
    "target",
    ["cpu", "ethos-u55-128", "ethos-u85-512", "orin-dla", "orin-gpu", "sa8775p", str(GENERIC)],
)
def test_the_bundle_and_its_artifact_are_exact(built, target):
    model, bundle = built(target)
    a, b = FRESH["a"].astype(object), FRESH["b"].astype(object)
    wanted = {
        "sum": a + b,
        "product": a * b,
        "quotient": abs(a) // abs(b),  # the signs are alike
        "rest": a % b,
        "total": a.sum(keepdims=True),
        "below": b > 0,
        "same": b == 0,
        "least": np.minimum(a, a + b),
    }
    for found in results(bundle, FRESH):
        assert {name: found[name].tolist() for name in wanted} == {
            name: value.tolist() for name, value in wanted.items()
        }
        assert snr_db(run_onnx(model, FRESH)["y"], found["y"]) > 20
    assert bundle._simulator.graph.quantized
    assert not any(entry["macs"] for entry in bundle.manifest["fallback"])
    assert bundle.manifest["sound"] and verify(bundle.path).ok


@pytest.mark.parametrize("target", ["orin-dla", "orin-gpu"])
@pytest.mark.parametrize(("version", "builds"), [("8602", False), ("100300", True)])
def test_no_engine_is_built_by_a_tensorrt_that_would_wrap(built, target, version, builds, tmp_path):
    _, bundle = built(target)
    banner = f"&&&& RUNNING TensorRT.trtexec [TensorRT v{version}] # trtexec"
    (trtexec := tmp_path / "trtexec").write_text(f'#!/bin/sh\necho "{banner}" "$@"\n')
    trtexec.chmod(0o755)
    path_first = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["sh", bundle.path / "build.sh"]
    done = subprocess.run(command, env=path_first, capture_output=True, text=True)
    assert (done.returncode == 0, "--onnx" in done.stdout) == (builds, builds)
    assert ("needs TensorRT 10" in done.stderr) != builds
    assert bundle.manifest["compiler"]["version"] == "10.x"


def test_an_ethos_u_bundle_of_parts_goes_to_a_board_and_back(built, tmp_path):
    folder = shutil.copytree(built("ethos-u55-128")[1].path, tmp_path / "bundle")
    manifest = built("ethos-u55-128")[1].manifest
    assert "artifact" not in manifest["files"] and manifest["accuracy"]["exact"]
    assert [part["on_host"] for part in manifest["parts"]] == [False, True, False]
    steps = (folder / "vectors/README.md").read_text()
    for name in ("parts/0/model_vela.tflite", "parts/1/part_1.c", "parts/2/model_vela.tflite"):
        assert f"`{name}`" in steps and name in manifest["hashes"]
    assert "host's C" in verify(folder).executor
    assert verify(folder, folder / "vectors/expected").ok

    (log := tmp_path / "pmu.log").write_text("NPU TOTAL: 1000 cycles\nNPU TOTAL: 5000 cycles\n")
    (run,) = measure([log], folder).measurements
    assert run.latency.ms == pytest.approx(6000 / 500e3 + manifest["latency"]["fallback_ms"])

    (folder / "parts/1/part_1.c").write_text("")
    assert verify(folder).problems == ("parts/1/part_1.c has changed",)
    with pytest.raises(InputError, match=r"part_1\.c has changed"):
        timings(Placement(engine="npu", bundle="bundle"), tmp_path, Margins(), followed=False)


def test_hexagons_workarounds_leave_integers_exact(tmp_path):
    text = """(float[16,8] x, int64[4] a, uint8[1,1,4,4] m)
      => (float[16,4] y, int64[4] shifted, uint8[1,1,2,2] pooled) {
        y = Gemm<transB=1>(x, w)  head = Slice(a, zero, three)  shifted = Pad(head, pads)
        pooled = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(m)
    }"""
    constants = {"zero": np.array([0]), "three": np.array([3]), "pads": np.array([1, 0])}
    model = save(tmp_path, text, w=kernel(4, 8), **constants)
    mask = np.arange(200, 216, dtype=np.uint8).reshape(1, 1, 4, 4)
    *feeds, fresh = ({"x": x["x"], "a": x["a"], "m": mask} for x in (*SMALL, FRESH))
    wanted = run_onnx(model, fresh)
    for found in results(build(model, "sa8775p", calibration=feeds), fresh):
        for name in ("shifted", "pooled"):
            assert found[name].tolist() == wanted[name].tolist()
