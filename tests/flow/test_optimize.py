"""The main job, through the Python interface."""

import json
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnx
import pytest

import camshaft
from camshaft import InputError
from camshaft.backends.cpu import Cpu
from camshaft.bundle.verify import verify
from camshaft.flow import simplify
from camshaft.ir import Graph
from camshaft.ir import build as nodes
from tests.formats.onnx.making import noise
from tests.models import (
    build,
    classifier,
    kernel,
    on_every_target,
    run_onnx,
    samples,
    save,
    snr_db,
    step,
    step_db,
    worst_snr_db,
)

INPUTS = samples(1, 3, 16, 16, count=32)
UNSEEN = samples(1, 3, 16, 16, count=32, seed=700)


@pytest.fixture
def model(tmp_path):
    return classifier(tmp_path)


def labelled(folder, model):
    """Validation samples whose labels are the float model's answers."""
    inputs = samples(1, 3, 16, 16, count=60, seed=500)
    np.save(folder / "validation.npy", np.concatenate(inputs))
    np.save(folder / "labels.npy", [run_onnx(model, x)["logits"].argmax() for x in inputs])
    return {"validation": folder / "validation.npy", "labels": folder / "labels.npy"}


@on_every_target
def test_a_bundle_has_all_that_the_interface_promises(model, target, tmp_path):
    bundle = build(model, target, calibration=INPUTS)
    manifest = bundle.manifest
    assert manifest == json.loads((bundle.path / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["target"], manifest["met"]) == (1, target, True)
    assert manifest["fallback"] == []
    assert manifest["latency"]["source"] == ("measured" if target == "cpu" else "vendor-estimate")
    steps = [entry["step"] for entry in manifest["accuracy"]["steps"]]
    assert steps[:2] == ["read", "fold"] and "quantize" in steps and steps[-1] == "compile"
    for role in ("artifact", "compiler_input", "qdq", "report", "header"):
        assert (bundle.path / manifest["files"][role]).stat().st_size
    for path in bundle.path.rglob("*.*"):
        assert str(tmp_path).encode() not in path.read_bytes(), path
    if target != "cpu":
        (port,) = manifest["io"]["inputs"]
        assert (port["shape"], port["transpose"]) == ([1, 16, 16, 3], [0, 2, 3, 1])
        assert port["dtype"] in ("int8", "uint8")

    onnx.checker.check_model(qdq := bundle.path / manifest["files"]["qdq"], full_check=True)
    assert snr_db(bundle.run(INPUTS[0])["logits"], run_onnx(qdq, INPUTS[0])["logits"]) > 25
    assert worst_snr_db(model, bundle, UNSEEN) == pytest.approx(step_db(bundle, "store"), abs=3)
    moved = shutil.move(bundle.path, tmp_path / "another place")
    assert np.array_equal(
        camshaft.load(moved).run(INPUTS[0])["logits"], bundle.run(INPUTS[0])["logits"]
    )
    assert verify(moved).ok


@on_every_target
@pytest.mark.parametrize("precision", ["w8a16", "w4a8"])
def test_a_precision_reaches_the_artifact(model, target, precision):
    usual = build(model, target, calibration=INPUTS)
    bundle = build(model, target, calibration=INPUTS, precision=precision)
    if precision == "w8a16":
        assert step_db(bundle, "store") > step_db(usual, "store") + 2
    else:
        assert bundle.manifest["precision"]["weight_bits"] == {"middle": 4, "deep": 4}
        assert step_db(bundle, "round weights") > step_db(bundle, "quantize") + 1
    if precision == "w4a8" and target != "cpu":
        assert (
            bundle.manifest["memory"]["weight_bytes"]
            < 0.75 * usual.manifest["memory"]["weight_bytes"]
        )
    assert step_db(bundle, "compile") > step_db(bundle, "store") - 5


def test_fp16_is_built_where_the_target_has_it(model):
    bundle = build(model, "sa8775p", precision="fp16")
    assert bundle.manifest["io"]["inputs"][0]["dtype"] == "float16"
    assert worst_snr_db(model, bundle, INPUTS) > 50
    assert 45 < step_db(bundle, "compile") < 100
    with pytest.raises(InputError, match="no FP16"):
        build(model, "ethos-u85-512", precision="fp16")


def test_sparse_weights_are_faster_where_the_target_gains(tmp_path):
    chain = " ".join(f"x{i + 1} = Conv<pads=[1,1,1,1]>(x{i}, w)" for i in range(4))
    text = f"(float[1,32,24,24] x0) => (float[1,32,24,24] x4) {{ {chain} }}"
    model, inputs = save(tmp_path, text, w=kernel(32, 32, 3, 3)), samples(1, 32, 24, 24, count=8)
    dense, sparse = (
        build(model, "ethos-u85-512", calibration=inputs, sparsity=x) for x in (False, True)
    )
    assert sparse.manifest["precision"]["sparse"] == ["x2", "x3"]
    assert sparse.manifest["latency"]["cycles"] < 0.95 * dense.manifest["latency"]["cycles"]


def test_auto_spends_a_loose_budget_on_speed(model):
    tight, loose = (
        build(model, "ethos-u55-128", calibration=INPUTS, effort="normal", max_drop=budget)
        for budget in (0.1, 10)
    )
    assert tight.met and loose.met
    assert min(loose.manifest["precision"]["weight_bits"].values()) == 4
    assert loose.manifest["latency"]["cycles"] < tight.manifest["latency"]["cycles"]


def test_agreement_is_not_measured_on_the_samples_that_were_fitted(model):
    bundle = build(model, calibration=INPUTS, precision="w4a8")
    assert worst_snr_db(model, bundle, UNSEEN) == pytest.approx(step_db(bundle, "store"), abs=3)


def test_a_layers_precision_can_be_pinned(model):
    bundle = build(model, calibration=INPUTS, layers={"mid*": "w8a16", "deep": "W5A8"})
    precision = bundle.manifest["precision"]
    assert (precision["wide_nodes"], precision["weight_bits"]) == (["middle"], {"deep": 5})
    with pytest.raises(InputError, match=r"no node 'midle'.*'middle'"):
        build(model, calibration=INPUTS, layers={"midle": "w8a16"})


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ({"max_drop": 0}, "max_drop"),
        ({"max_latency": "1us"}, "max_latency"),
        ({"sram": 64}, "sram"),
    ],
)
def test_a_missed_budget_gives_a_marked_bundle(model, option, name):
    bundle = build(model, calibration=INPUTS, **option)
    assert not bundle.met
    assert [budget["name"] for budget in bundle.manifest["budgets"] if not budget["met"]] == [name]
    assert "MISSED" in (bundle.path / "report.html").read_text()


def test_labels_give_a_score_and_its_interval(model, tmp_path):
    scoring = labelled(tmp_path, model)
    bundle = build(model, calibration=INPUTS, precision="w4a8", max_drop=5, **scoring)
    accuracy = bundle.manifest["accuracy"]
    found = [bundle.run(x[None])["logits"].argmax() for x in np.load(scoring["validation"])]
    assert (accuracy["metric"], accuracy["reference"]) == ("top1", 100)
    assert accuracy["result"] == pytest.approx(100 * np.mean(found == np.load(scoring["labels"])))
    assert accuracy["interval"][0] < 5 < accuracy["interval"][1]
    assert not bundle.met


def test_a_metric_with_no_samples_to_score_is_not_ignored(model):
    with pytest.raises(InputError, match="'mine:score' needs samples"):
        build(model, calibration=INPUTS, metric="mine:score")


def test_evaluate_scores_the_source_and_the_build(model):
    wanted = run_onnx(model, INPUTS[0])["logits"]

    def score(run):
        return 50 - abs(run(INPUTS[0])["logits"] - wanted).sum()

    bundle = build(model, calibration=iter(INPUTS), evaluate=score)
    accuracy = bundle.manifest["accuracy"]
    assert accuracy["reference"] == pytest.approx(50, abs=1e-3)
    assert accuracy["result"] == pytest.approx(score(bundle.run))
    with pytest.raises(InputError, match="'evaluate' gave None"):
        build(model, calibration=INPUTS, evaluate=lambda run: None)


def test_it_works_from_standard_input(model):
    script = f"""
import camshaft, numpy as np
x = np.random.default_rng(0).random((4, 1, 3, 16, 16), "f4")
bundle = camshaft.optimize({str(model)!r}, target="ethos-u55-128", output="out", calibration=x,
                           evaluate=lambda run: float(run(x[0])["logits"].max()), effort="quick")
print(bundle.run(x[0])["logits"].shape)
"""
    done = subprocess.run(
        [sys.executable], input=script, cwd=model.parent, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("(1, 5)\n", "")


def test_a_build_repeats(model, tmp_path):
    first, second = (
        build(model, "ethos-u85-512", tmp_path / name, calibration=INPUTS, effort="normal")
        for name in "ab"
    )
    assert first.manifest == second.manifest


def test_dynamic_shapes_come_from_the_samples_or_the_option(tmp_path):
    model = save(tmp_path, "(float[N,3,H,W] x) => (y) { y = Conv(x, w) }", w=kernel(4, 3, 3, 3))
    inputs = samples(1, 3, 8, 10, count=4)
    assert build(model, calibration=inputs).run(inputs[0])["y"].shape == (1, 4, 6, 8)
    with pytest.raises(InputError, match=r"1x3x8x10.*1x3x9x9"):
        build(model, calibration=inputs, input_shapes={"x": (1, 3, 9, 9)})
    with pytest.raises(InputError, match="Did you mean 'x'"):
        build(model, calibration=inputs, input_shapes={"X": (1, 3, 8, 10)})


def test_state_is_fed_back_while_calibrating(tmp_path):
    text = "(float[1,4] x, float[1,4] total) => (float[1,4] next) { next = Add(total, x) }"
    ones = [{"x": np.ones((1, 4), np.float32)}] * 50
    bundle = build(save(tmp_path, text), calibration=ones, state={"total": "next"})
    total = bundle.run({"x": ones[0]["x"], "total": np.full((1, 4), 40, np.float32)})["next"]
    np.testing.assert_allclose(total, 41, atol=0.3)


@on_every_target
def test_edges_keep_their_types(tmp_path, target):
    text = """(uint8[1,6,6,3] image, float16[1,4,1,1] gain)
      => (int64[1,6,6] best, float16[1,4,6,6] y) {
        real = Cast<to=1>(image)  planes = Transpose<perm=[0,3,1,2]>(real)  c = Conv(planes, w)
        g = Cast<to=1>(gain)  m = Mul(c, g)  y = Cast<to=10>(m)
        best = ArgMax<axis=1, keepdims=0>(m)
    }"""
    model, random = save(tmp_path, text, w=kernel(4, 3, 1, 1) / 100), np.random.default_rng(0)
    inputs = [
        {"image": random.integers(0, 256, (1, 6, 6, 3), np.uint8), "gain": gain.astype(np.float16)}
        for gain in samples(1, 4, 1, 1)
    ]
    bundle = build(model, target, calibration=inputs, no_fallback=True)
    wanted, found = run_onnx(model, inputs[0]), bundle.run(inputs[0])
    assert [(k, v.dtype, v.shape) for k, v in found.items()] == [
        (k, v.dtype, v.shape) for k, v in wanted.items()
    ]
    assert all(part["agreement"] > 90 for part in step(bundle, "compile")["outputs"])


@on_every_target
def test_a_quantized_model_needs_no_samples_and_keeps_its_numbers(model, target, tmp_path):
    first = build(model, calibration=INPUTS)
    bundle = build(first.path / first.manifest["files"]["qdq"], target, tmp_path / "again")
    found, wanted = (np.stack([x.run(y)["logits"] for y in INPUTS]) for x in (bundle, first))
    assert snr_db(wanted, found) > (30 if target.startswith("ethos") else 200)
    assert bundle.manifest["fallback"] == []
    with pytest.raises(InputError, match="already quantized"):
        build(
            first.path / first.manifest["files"]["qdq"], target, tmp_path / "no", precision="w4a8"
        )


@on_every_target
def test_what_a_quantized_model_leaves_in_float_is_quantized_given_samples(tmp_path, target):
    text = """(float[1,4,6,6] x) => (float[1,4,6,6] y) {
        q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)
        v = DequantizeLinear(w, scale, zero)  c = Conv(d, v)  g = Sigmoid(c)  y = Mul(c, g)
    }"""
    weights = (noise(4, 4, 1, 1) * 20).astype(np.int8)
    model = save(tmp_path, text, w=weights, scale=np.float32(0.03), zero=np.int8(0))
    inputs = samples(1, 4, 6, 6)
    bundle = build(model, target, calibration=inputs, no_fallback=True)
    assert worst_snr_db(model, bundle, inputs) > 30
    stored = onnx.load(bundle.path / bundle.manifest["files"]["qdq"]).graph.initializer
    assert any(np.array_equal(onnx.numpy_helper.to_array(x), weights) for x in stored)
    if target == "cpu":
        untouched = build(model)
        assert worst_snr_db(model, untouched, inputs) > 100
        assert not untouched.manifest["fallback"]
        assert any("MACs are not quantized" in note for note in untouched.manifest["notes"])


def test_a_pass_that_changes_the_result_is_undone(model, monkeypatch):
    def faulty(graph):
        return Graph(
            graph.inputs, {k: nodes.binary("mul", y, 1.1) for k, y in graph.outputs.items()}
        )

    monkeypatch.setattr(simplify, "GROUPS", {**simplify.GROUPS, "faulty": faulty})
    bundle = build(model, calibration=INPUTS)
    assert not step(bundle, "faulty")["kept"]
    assert step_db(bundle, "faulty") < 25 < step_db(bundle, "compile")


def test_attention_is_quantized_even_where_legalizing_is_undone(tmp_path, monkeypatch):
    def faulty(graph, _):
        return Graph(graph.inputs, {k: nodes.binary("mul", y, 2) for k, y in graph.outputs.items()})

    text = """(float[1,8,8] x) => (float[1,8,8] y) {
        k = Transpose<perm=[0,2,1]>(x)  q = MatMul(x, w)  s = MatMul(q, k)
        p = Softmax(s)  y = MatMul(p, x)
    }"""
    monkeypatch.setattr(simplify, "legal", faulty)
    bundle = build(save(tmp_path, text, w=kernel(8, 8) / 3), calibration=samples(1, 8, 8))
    assert not step(bundle, "legalize")["kept"]
    assert step_db(bundle, "compile") > 20


def test_an_artifact_that_computes_something_else_is_not_called_a_success(model, monkeypatch):
    real = Cpu.run_artifact
    monkeypatch.setattr(
        Cpu, "run_artifact", lambda *a: [{"logits": -x["logits"]} for x in real(*a)]
    )
    bundle = build(model, calibration=INPUTS)
    assert not bundle.met and not bundle.manifest["accuracy"]["exact"]
    assert "Do not deploy" in bundle.manifest["notes"][-1]


def test_a_board_of_ones_own_is_built_for_and_opens_without_its_files(model, tmp_path):
    (board := tmp_path / "board").mkdir()
    arm = (Path(str(files("ethosu.vela"))).parent / "config_files/Arm/vela.ini").read_text()
    mine = "[System_Config.Mine]\ninherit=System_Config.Ethos_U55_Deep_Embedded\ncore_clock=100e6"
    (board / "mine.ini").write_text(f"{arm}\n{mine}\n")
    (board / "mine.toml").write_text(
        'extends = "ethos-u55-128"\n[options]\nvela_ini = "mine.ini"\nsystem_config = "Mine"\n'
    )
    bundle = build(model, board / "mine.toml", calibration=INPUTS)
    latency = bundle.manifest["latency"]
    assert bundle.manifest["target"] == "mine"
    assert latency["ms"] == pytest.approx(latency["cycles"] / 100e3)
    shutil.rmtree(board)
    assert verify(bundle.path).ok
