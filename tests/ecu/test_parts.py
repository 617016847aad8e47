"""A plan's splits are compiled, checked, costed and deployed."""

import json
import shutil
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from camshaft import InputError
from camshaft.backends.ethosu import EthosU
from camshaft.bundle import store
from camshaft.bundle.attach import measure
from camshaft.bundle.verify import read_check
from camshaft.deployment import write_project
from camshaft.deployment.pipeline import Signature, pipeline
from camshaft.deployment.tables import lay_out
from camshaft.ecu.schedule import plan_ecu, schedule
from camshaft.runtime import Request
from tests.deployment.projects import as_bytes, outputs_of
from tests.ecu.systems import write_ecu
from tests.logs.samples import saved
from tests.models import build, classifier, kernel, samples, save, snr_db

RIG = """(float[1,4,3,16,16] x) => (float[1,4,8,8] bev) {
    images = Reshape(x, s0)
    stem = Conv<pads=[1,1,1,1], strides=[2,2]>(images, w0)
    a = Relu(stem)
    neck = Conv<pads=[1,1,1,1]>(a, w1)
    b = Relu(neck)
    stacked = Reshape(b, s1)
    fuse = Conv<pads=[1,1,1,1]>(stacked, w2)
    c = Relu(fuse)
    bev = Conv(c, w3)
}"""
NPUS, ORIN = ["npu0", "npu1"], ["dla0", "dla1", "gpu"]


def rig(folder, target):
    shapes = (16, 3, 3, 3), (8, 16, 3, 3), (16, 32, 3, 3), (4, 16, 1, 1)
    weights = {f"w{n}": kernel(*shape) for n, shape in enumerate(shapes)}
    model = save(folder, RIG, s0=np.array([4, 3, 16, 16]), s1=np.array([1, 32, 8, 8]), **weights)
    return build(model, target, calibration=samples(1, 4, 3, 16, 16, count=2))


@pytest.fixture(scope="module")
def on_orin(tmp_path_factory):
    return rig(tmp_path_factory.mktemp("orin"), "orin-dla")


@pytest.fixture(scope="module")
def on_ethos(tmp_path_factory):
    model = classifier(tmp_path_factory.mktemp("ethos"))
    return build(model, "ethos-u65-512", calibration=samples(1, 3, 16, 16, count=2))


def plan(folder, bundle, chip="orin", others=(), engines=(), **stage):
    stages = [{"name": "net", "bundle": str(bundle), **stage}]
    task = {"name": "a", "period": "100ms", "stages": stages}
    return plan_ecu(write_ecu(folder, extends=chip, engine=list(engines), task=[task, *others]))


def inference(planned):
    """The first task's stages, without the host's before and after them."""
    return schedule(planned).tasks[0].stages[1:-1]


def deployed(planned, bundle, folder):
    """What the parts' program makes of the bundle's own sample, and where its buffers lie."""
    way, request = planned.outcome.plan.ways[0], Request(bundle.path, "net")
    deployment, manifest = way.deployment(request), bundle._record
    backend = SimpleNamespace(target=bundle._backend.target, deployment=lambda *_: deployment)
    signature = Signature.of_file(bundle.path / manifest.files["qdq"])
    project = write_project(backend, manifest, signature, request, folder / "project")
    report, outputs = outputs_of(project.program, folder, [read_check(bundle, "input")["x"]])
    assert not report["out_of_range"]
    return outputs, deployment, lay_out(pipeline(request, deployment, signature, manifest))


def test_cpu_parts_are_measured_and_deploy_to_the_bundles_own_bytes(tmp_path):
    bundle = rig(tmp_path, "cpu")
    planned = plan(tmp_path, bundle.path, across=["core0", "core1"], by="camera")
    stages = inference(planned)
    assert [(x.engine, x.origin.source, x.origin.parts) for x in stages] == [
        (engine, "measured", (n,)) for n, engine in enumerate(["core0", "core1", "core0"])
    ]
    assert sum(x.time_ms for x in stages) >= 1.2 * bundle.manifest["latency"]["max_ms"]
    outputs, deployment, layout = deployed(planned, bundle, tmp_path)
    assert outputs == as_bytes(read_check(bundle, "artifact"))
    left, right, _ = deployment.stages
    spans = [(layout.scratch[x.symbol], x.scratch_bytes) for x in (left, right)]
    spans += [(layout.buffers[y].offset, y.size_bytes) for x in (left, right) for y in x.outputs]
    spans.sort()
    assert right.beside and all(a + n <= b for (a, n), (b, _) in pairwise(spans))


def test_a_pipeline_on_both_npus_is_two_parts_that_qnn_compiled(tmp_path):
    bundle = rig(tmp_path, "sa8775p")
    planned = plan(tmp_path, bundle.path, "sa8775p", across=NPUS)
    result, (way,) = schedule(planned), planned.outcome.plan.ways
    stages, parts = inference(planned), way.parts.record.parts
    assert [x.engine for x in result.tasks[0].stages[::3]] == ["core0", "core1"]
    assert result.schedulable and [x.engine for x in stages] == NPUS
    assert "runs in 2 parts" in result.chosen[-1] and way.parts.record.sound
    for n, (stage, part) in enumerate(zip(stages, parts, strict=True)):
        latency = part.build.latency
        assert latency.source == "vendor-estimate" and latency.call_ms and latency.cycles
        assert stage.time_ms == approx(latency.band_ms[1], abs=1e-5)
        assert (way.parts.folder / str(n) / part.build.files["artifact"]).stat().st_size
    first, second = way.deployment(Request(bundle.path, "net", "aarch64")).stages
    assert first.outputs == second.inputs
    assert '"device_id"' in (source := second.code.files["stages/net_1_part_0_onnx.c"])
    assert source.replace("net_1", "net_0") != first.code.files["stages/net_0_part_0_onnx.c"]


def test_orins_dlas_and_gpu_share_the_cameras_and_every_transfer_is_costed(on_orin, tmp_path):
    engines = [{"name": "dla1", "copy_gb_s": 0.1, "dma": "core3"}]
    planned = plan(tmp_path, on_orin.path, engines=engines, across=ORIN, by="camera", join="gpu")
    (task,), (way,) = schedule(planned).tasks, planned.outcome.plan.ways
    assert [x.engine for x in task.stages[:7]] == ["core0", "core3", *ORIN, "core3", "gpu"]
    converting, copy, *branches = (x.cost_ms for x in task.stages[:5])
    assert task.stages[4].finish_ms == approx(converting + copy + max(branches))
    parts = way.parts.record.parts
    assert [x.target["name"] for x in parts] == [*["orin-dla"] * 2, *["orin-gpu"] * 2]
    assert [x.cameras[0] for x in parts[1:3]] == [x.cameras[1] for x in parts[:2]]
    assert copy == approx(way.timing.each[1].input_bytes / 1e5)
    assert way.timing.each[3].fallback_ns > 0 == parts[3].build.latency.fallback_ms  # hand-overs
    (output,), deployment, _ = deployed(planned, on_orin, tmp_path)
    wanted = read_check(on_orin, "artifact")["bev"].ravel()
    assert snr_db(wanted, np.frombuffer(output, np.float32)) == approx(way.parts.record.gap_db, 0.1)
    assert way.parts.record.gap_db > 25 and any("from part" in x.name for x in deployment.stages)


def test_the_dlas_hand_on_their_wide_tensors_in_fp16(tmp_path):
    layers = dict.fromkeys(("stem", "middle", "deep"), "fp16")
    inputs = samples(1, 3, 16, 16, count=2)
    bundle = build(classifier(tmp_path), "orin-dla", calibration=inputs, layers=layers)
    record = plan(tmp_path, bundle.path, across=ORIN[:2]).outcome.plan.ways[0].parts.record
    first, second = (x.build.io for x in record.parts)
    assert record.sound and first.outputs[0].dtype == second.inputs[0].dtype == "float16"


def test_parts_are_as_much_slower_as_the_whole_was_on_a_board(on_orin, tmp_path):
    bundle = shutil.copytree(on_orin.path, tmp_path / "bundle")
    stage = {"across": ORIN[:2], "zero_copy": True}
    before = inference(plan(tmp_path, bundle, **stage))[0]
    slow_ms = 10 * on_orin.manifest["latency"]["ms"]
    measure([saved(tmp_path, json.dumps([{"latencyMs": slow_ms}] * 3), "t.json")], bundle)
    after = inference(plan(tmp_path, bundle, **stage))[0]
    assert after.time_ms == approx(10 * before.time_ms, 0.01)

    task = {"name": "a", "period": "1s", "stages": {"bundle": "bundle", **stage}}
    wary = write_ecu(tmp_path, extends="orin", task=[task], margins={"measured": "900%"})
    first = plan_ecu(wary).system.tasks[0].stages[1]
    assert first.time_ns / 1e6 == approx(10 * after.time_ms / (1 + after.origin.margin), 0.01)


def squeezed(folder, bundle):
    """A plan in which the bundle may not hold its engine for all of its time."""
    period_ms = 0.97 * 1.2 * store.read_manifest(bundle).latency.ms
    quick = {"name": "b", "period": f"{period_ms}ms", "stages": {"engine": "gpu", "time": "1ns"}}
    engines = [{"name": "gpu", "call": "100ns"}]
    stage = {"engine": "gpu", "split": True, "zero_copy": True}
    return plan(folder, bundle, others=[quick], engines=engines, **stage)


def test_a_split_takes_what_its_compiled_parts_do_and_the_engines_call(on_ethos, tmp_path):
    planned = squeezed(tmp_path, on_ethos.path)
    result, parts = schedule(planned), planned.outcome.plan.ways[0].parts.record.parts
    (stage,) = result.tasks[0].stages
    first, second = (x.build.latency for x in parts)
    assert result.schedulable and stage.origin.parts == (0, 1)
    wanted = 1.2 * first.ms, 1.2 * (second.ms - second.call_ms) + 1e-4
    assert stage.segments_ms == approx(wanted, abs=3e-6)
    assert any("Their outputs equal the bundle's" in note for note in result.notes)


def test_the_command_writes_the_parts_and_only_into_its_own_folder(cli, on_ethos, tmp_path):
    path = squeezed(tmp_path, on_ethos.path).path
    for _ in range(2):
        assert cli("schedule", path, "--parts", "parts")[0] == 0
    (entry,) = json.loads((tmp_path / "parts/splits.json").read_text())
    folder = tmp_path / "parts" / entry["folder"]
    parts = json.loads((folder / "parts.json").read_text())["parts"]
    assert (entry["stage"], entry["engines"]) == ("a", ["gpu", "gpu"])
    assert (folder / "1" / parts[1]["build"]["files"]["artifact"]).is_file()
    status, _, errors = cli("schedule", path, "--parts", on_ethos.path)
    assert status == 2 and "Give --parts another" in errors


def test_a_split_that_fits_only_on_paper_does_not_pass(on_ethos, tmp_path, monkeypatch):
    def slower(self, *given, compiled=EthosU.compile):
        made = compiled(self, *given)
        return made.model_copy(update={"latency": on_ethos._record.latency})

    monkeypatch.setattr(EthosU, "compile", slower)
    monkeypatch.setattr(EthosU, "fingerprint", lambda _: "each part as slow as the whole")
    assert not squeezed(tmp_path, on_ethos.path).bounds.schedulable


def test_parts_that_compute_something_else_have_no_bound(on_ethos, tmp_path, monkeypatch):
    def off_by_one(self, *given, run=EthosU.run_artifact):
        return [{name: y ^ 1 for name, y in outputs.items()} for outputs in run(self, *given)]

    monkeypatch.setattr(EthosU, "run_artifact", off_by_one)
    monkeypatch.setattr(EthosU, "fingerprint", lambda _: "its outputs are off by one")
    planned = plan(tmp_path, on_ethos.path, across=["core0", "core1"])
    assert not planned.bounds.schedulable
    assert "its parts failed their check" in planned.system.tasks[0].stages[0].unknown


def test_without_its_compiler_a_split_stays_an_estimate(on_ethos, tmp_path, monkeypatch):
    def missing(_):
        raise InputError("Install the compiler.")

    monkeypatch.setattr(EthosU, "require_tools", missing)
    result = schedule(squeezed(tmp_path, on_ethos.path))
    assert result.schedulable and len(result.tasks[0].stages[0].segments_ms) == 2
    assert any("only an estimate" in note and "Install" in note for note in result.notes)
    with pytest.raises(InputError, match="the task 'a', net: Install"):
        plan(tmp_path, on_ethos.path, across=["core0", "core1"])


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"across": ["core0"]}, "two engines or more, each once"),
        ({"across": ["core0", "core0"]}, "two engines or more, each once"),
        ({"across": ["core0", "cor1"]}, "Did you mean 'core1'"),
        ({"across": ["core0", "core1"], "split": True}, "'split' is for a stage on one engine"),
        ({"across": ["core0", "core1"], "join": "core2"}, "needs by = 'camera'"),
        ({"engine": "core0", "by": "camera"}, "need 'across'"),
        ({"across": ["core0", "core1"], "by": " Camera"}, "has only one camera"),
        ({"across": ["dla0", "dla1"]}, "is for ethos-u65-512, so no part of it runs on"),
    ],
)
def test_what_cannot_be_divided_is_refused(on_ethos, tmp_path, stage, message):
    with pytest.raises(InputError, match=message):
        plan(tmp_path, on_ethos.path, **stage)


def test_an_older_bundle_is_cut_only_if_its_stored_graph_was_compiled(on_orin, tmp_path):
    bundle, manifest = shutil.copytree(on_orin.path, tmp_path / "bundle"), on_orin._record
    files = {role: name for role, name in manifest.files.items() if role != "network"}
    wide = manifest.precision.model_copy(update={"wide_nodes": ("stem",)})
    older = manifest.model_copy(update={"files": files, "precision": wide})
    (bundle / store.MANIFEST).write_text(older.model_dump_json())
    with pytest.raises(InputError, match="kept the compiled graph"):
        plan(tmp_path, bundle, across=ORIN[:2])
