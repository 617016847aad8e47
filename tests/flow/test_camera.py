"""Builds that take a camera's frames."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import camshaft
from camshaft.bundle.bench import bench
from camshaft.bundle.compare import Limits, compare
from camshaft.bundle.frame import host_passes
from camshaft.bundle.verify import verify
from camshaft.cost import serial_ms
from camshaft.data import Preprocess
from camshaft.data.camera.frames import to_frame
from camshaft.data.camera.settings import Camera
from camshaft.ecu.choices import EcuPlan, open_choices
from camshaft.ecu.file import read_ecu
from camshaft.flow import optimize
from camshaft.report import tables
from camshaft.results import Latency
from camshaft.results.measurement import Measurement, StageTime
from camshaft.runtime.saturation import WATCHING
from camshaft.targets import load_target
from tests.bare_metal import need_qemu
from tests.data.camera.scenes import scene
from tests.models import build, classifier, kernel, save

CAMERA = {"format": "nv12", "width": 96, "height": 64}
TARGET = "ethos-u55-128"


def images(count, first=0):
    return np.stack([scene(48, 32, seed) for seed in range(first, first + count)])


OPTIONS = {"calibration": images(16), "validation": images(8, 16), "camera": CAMERA}
DECODED = {"postprocess": {"kind": "classification"}, "metric": "agreement"}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    model = classifier(tmp_path_factory.mktemp("camera"))
    return build(model, TARGET, **OPTIONS, **DECODED, max_latency="0.1ms")


def test_the_score_includes_the_cameras_pass(bundle):
    accuracy = bundle.manifest["accuracy"]
    step, stored = accuracy["steps"][0], accuracy["steps"][-2]
    assert step["step"] == "camera"
    assert 30 < step["outputs"][0]["snr_db"] < 100
    # Both are of the same eight samples, but the ledger's source model gets the pass's own pixels.
    assert accuracy["outputs"][0]["snr_db"] != pytest.approx(stored["outputs"][0]["snr_db"])
    assert "96x64 nv12" in bundle.manifest["inputs_described"]


def test_shared_samples_are_still_noticed(tmp_path):
    both = {"calibration": images(8), "validation": images(8), "max_drop": 20}
    budget = build(classifier(tmp_path), TARGET, camera=CAMERA, **both).manifest["budgets"][0]
    assert "are also calibration samples" in budget["doubts"][0]


@pytest.mark.parametrize("scale, doubted", [(1, True), (1 / 255, False)])
def test_tensors_must_be_like_what_the_camera_gives(tmp_path, scale, doubted):
    tensors = scale * images(16)[:, :16, :16].transpose(0, 3, 1, 2).astype("f4")
    manifest = build(classifier(tmp_path), TARGET, calibration=tensors, camera=CAMERA).manifest
    assert any("makes values from 0 to 1" in x for x in manifest["budgets"][0]["doubts"]) == doubted
    assert any("leaves out the rounding of the camera's pass" in x for x in manifest["notes"])


def test_the_latency_budget_covers_every_stage(bundle):
    latency, budget = bundle.manifest["latency"], bundle.manifest["budgets"][1]
    sources = {x["name"]: x["source"] for x in latency["stages"]}
    assert list(sources) == ["preprocess", "part 0", "decode"]
    assert list(sources.values()) == ["model-estimate", "vendor-estimate", "model-estimate"]
    assert latency["frame_ms"] == pytest.approx(sum(x["ms"] for x in latency["stages"]))
    assert latency["ms"] < budget["limit"] < budget["value"] == latency["frame_ms"]
    assert budget["verdict"] == "missed"
    assert bench(bundle, 1, 1).total_ms == pytest.approx(latency["frame_ms"])
    assert "preprocess: " in str(tables.summary(bundle._record).rows)
    assert "A whole frame" in (bundle.path / "report.html").read_text()


def test_a_boards_figures_replace_those_of_the_stages_that_it_timed(bundle):
    built = bundle._record.latency
    one = Measurement(
        build="",
        logs=(),
        latency=Latency(ms=5, cycles=None, source="measured", method=""),
        stages=tuple(
            StageTime(name=name, ms=2, p99_ms=3, max_ms=4)
            for name in ("preprocess", "range check", "fill 1", "input 1", "state 2")
        ),
    )
    assert one.of_frame(built).frame_ms == pytest.approx(15 + built.stages[-1].ms)


def test_a_frames_time_includes_its_other_inputs_and_its_state(tmp_path):
    text = """(float[1,3,16,16] x, float[1,64,16,16] memory) => (float[1,64,16,16] next) {
        seen = Conv(x, w)  both = Add(seen, memory)  next = Tanh(both) }"""
    model, times_ms = save(tmp_path, text, w=kernel(64, 3, 1, 1)), []
    for options in ({"preprocess": {"fill": {"memory": 0.5}}}, {"state": {"memory": "next"}}):
        bundle = build(model, TARGET, calibration=images(4), camera=CAMERA, **options)
        times_ms.append(bundle.manifest["latency"]["stages"][0]["ms"])
    assert bench(bundle, 1, 1).total_ms == pytest.approx(bundle.manifest["latency"]["frame_ms"])
    manifest, graph = bundle._record, bundle._simulator.graph
    (only,) = host_passes(manifest.camera, Preprocess(), manifest, graph)
    core, (filled_ms, fed_back_ms) = load_target(TARGET).core, times_ms
    pass_ms = serial_ms(only.work, core) + serial_ms(WATCHING, core)
    assert (
        fed_back_ms - filled_ms == pytest.approx(filled_ms - pass_ms) and filled_ms > 1.1 * pass_ms
    )


@pytest.mark.parametrize(
    "host, engine", [("host='core'", "core"), ("cpu='core'", "core"), ("", "npu")]
)
def test_a_task_runs_every_stage(bundle, tmp_path, host, engine):
    path = tmp_path / "ecu.toml"
    path.write_text(f"""
        engine = [{{ name = "core" }}, {{ name = "npu" {host and ","} {host} }}]
        [[task]]
        name = "lanes"
        period = "10ms"
        stages = [{{ name = "net", engine = "npu", bundle = {json.dumps(str(bundle.path))} }}]
    """)
    choices = open_choices(read_ecu(path), path)
    (task,) = choices.system(EcuPlan((choices.ways[0][0],), (1,))).tasks
    found = [(x.name, x.engine) for x in task.stages]
    assert found == [("net preprocess", engine), ("net", "npu"), ("net decode", engine)]
    estimate_ms = bundle.manifest["latency"]["stages"][0]["ms"]
    assert task.stages[0].time_ns == pytest.approx(1.5e6 * estimate_ms, abs=1)


def test_a_gpu_is_not_the_core_that_prepares_frames():
    assert {load_target(x).core.name for x in ("orin-dla", "orin-gpu", "cpu-aarch64")} == {
        "Cortex-A78AE"
    }


def deployed_outputs(bundle, folder):
    """Those of its program and of `run`, for one frame."""
    to_frame(Camera(**CAMERA), scene(96, 64, 30)).tofile(frame := folder / "frame.nv12")
    program = camshaft.deploy(bundle.path, folder / "project").program
    subprocess.run([program, frame, "-o", folder / "out"], check=True, capture_output=True)
    expected = bundle.run(bundle._open_samples(frame)[0].feeds)["logits"]
    return np.fromfile(folder / "out" / "output-0.raw", "f4"), expected.ravel()


def test_on_this_host_each_stage_is_measured_and_the_program_gives_what_was_scored(tmp_path):
    made = build(classifier(tmp_path), **OPTIONS, **DECODED)
    stages = made.manifest["latency"]["stages"]
    assert [x["source"] for x in stages] == ["measured"] * 3
    assert all(0 < x["ms"] <= x["max_ms"] for x in stages)
    np.testing.assert_array_equal(*deployed_outputs(made, tmp_path))


def test_helium_gives_the_same(tmp_path):
    need_qemu()
    made = build(classifier(tmp_path), "cortex-m55", **OPTIONS, preprocess={"mean": 0.4})
    np.testing.assert_array_equal(*deployed_outputs(made, tmp_path))


SEARCHED = OPTIONS | {"effort": "normal", "precision": "w8a8"}


def test_the_npu_takes_the_frames_where_that_is_faster(bundle, tmp_path):
    made = build(classifier(tmp_path), TARGET, **SEARCHED)
    manifest, (port,) = made.manifest, made.manifest["io"]["inputs"]
    assert manifest["camera"]["inputs"][0]["port"] == port["name"]
    assert (port["dtype"], port["shape"]) == ("uint8", [1, 96, 96])
    assert manifest["search"]["steps"][-1]["step"].startswith("camera on the NPU")
    assert manifest["latency"]["frame_ms"] < bundle.manifest["latency"]["frame_ms"]
    chosen = next(x for x in manifest["search"]["front"] if x["chosen"])
    assert chosen["ms"] == pytest.approx(manifest["latency"]["ms"])
    assert manifest["met"] and manifest["accuracy"]["exact"] and verify(made.path).ok
    checks = {x.name: x for x in compare(bundle.path, made.path, Limits()).checks}
    assert checks["latency"].new == pytest.approx(manifest["latency"]["frame_ms"])
    assert "by the NPU" in manifest["accuracy"]["steps"][0]["detail"]
    assert made.run(np.zeros((1, 3, 16, 16), "f4"))["logits"].shape == (1, 5)


def test_the_host_keeps_the_pass_if_the_npus_loses_too_much(tmp_path, monkeypatch):
    def coarser(context, choice, folder):
        shipped = write_bundle(context, choice, folder)
        return replace(shipped, evaluation=replace(shipped.evaluation, drop=9 * bool(choice.fold)))

    write_bundle = optimize.write_bundle
    monkeypatch.setattr(optimize, "write_bundle", coarser)
    manifest = build(classifier(tmp_path), TARGET, **SEARCHED).manifest
    assert manifest["io"]["inputs"][0]["source"] == "x"
    assert manifest["search"]["rejected"][-1]["reason"] == "it misses the accuracy budget"
