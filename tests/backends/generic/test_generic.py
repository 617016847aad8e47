"""An NPU from a user's file, through the public interface."""

import json
from pathlib import Path

import pytest

from camshaft import InputError
from camshaft.backends import backend_for
from camshaft.backends.generic.limits import KINDS
from camshaft.ir import Graph
from camshaft.targets import load_target
from tests import zoo
from tests.models import build, classifier, kernel, samples, save, step_db, worst_snr_db

EXAMPLE = Path(__file__).parents[3] / "examples" / "my_npu.toml"
INPUTS = samples(1, 3, 16, 16)


def board(folder, text):
    (path := folder / "board.toml").write_text(f"extends = '{EXAMPLE}'\n{text}")
    return path


@pytest.mark.parametrize(("precision", "least_db"), [("w8a8", 25), ("w8a16", 35), ("fp16", 50)])
def test_it_builds_a_model_that_runs(tmp_path, precision, least_db):
    model, target = classifier(tmp_path), board(tmp_path, "rules.fp16 = true")
    bundle = build(model, target, calibration=INPUTS, precision=precision, no_fallback=True)
    assert worst_snr_db(model, bundle, INPUTS) > least_db
    assert step_db(bundle, bundle.manifest["accuracy"]["steps"][-1]["step"]) > least_db
    latency = bundle.manifest["latency"]
    assert (latency["source"], latency["band_ms"]) == ("model-estimate", None)
    layers = json.loads((tmp_path / "bundle" / bundle.manifest["files"]["plan"]).read_text())
    assert sum(x["ms"] for x in layers["layers"]) + 0.05 == pytest.approx(latency["ms"])


def test_the_budget_for_sram_sets_the_tiles(tmp_path):
    def built(name, **options):
        bundle = build(model, EXAMPLE, tmp_path / name, calibration=INPUTS, **options)
        layers = json.loads((tmp_path / name / "plan.json").read_text())["layers"]
        return bundle.manifest, [layer["tile"] for layer in layers if layer["tile"]]

    model = classifier(tmp_path)
    (roomy, no_tiles), (tight, tiles) = built("roomy"), built("tight", sram="4KiB")
    assert tiles and not no_tiles
    assert tight["memory"]["sram_bytes"] == 4096
    assert tight["latency"]["ms"] > roomy["latency"]["ms"]


@pytest.mark.parametrize("target", [EXAMPLE, "sa7255p"], ids=lambda x: Path(x).stem)
def test_the_search_runs_on_the_model(tmp_path, target):
    text = """(float[1,8,64,64] x) => (float[1,8,64,64] y) {
        a = Conv<pads=[1,1,1,1]>(x, w)  b = Relu(a)
        c = Conv<pads=[1,1,1,1]>(b, w)  d = Relu(c)
        y = Conv<pads=[1,1,1,1]>(d, w)
    }"""
    model, inputs = save(tmp_path, text, w=kernel(8, 8, 3, 3)), samples(1, 8, 64, 64, count=4)
    plain, searched = (
        build(model, target, tmp_path / x, calibration=inputs, precision="w8a8", effort=x).manifest
        for x in ("quick", "normal")
    )
    before, after = (x["latency"]["ms"] - x["latency"]["call_ms"] for x in (plain, searched))
    assert after < 0.8 * before
    assert searched["latency"]["source"] == "model-estimate"


def test_what_the_file_rules_out_is_rewritten_or_falls_back(tmp_path):
    text = """(float[1,3,16,16] x) => (float[1,8,8,8] y) {
        a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)  y = Sin(a)
    }"""
    model = save(tmp_path, text, w=kernel(8, 3, 3, 3))
    target = board(tmp_path, '[options]\noperators = ["Conv", "Slice", "Pad"]\nmax_stride = 1')
    bundle = build(model, target, calibration=INPUTS)
    (entry,) = bundle.manifest["fallback"]
    assert (entry["node"], entry["reason"]) == ("y", "Sin is not among the target's operators")
    assert bundle.manifest["latency"]["fallback_ms"] == entry["cost_ms"] > 0
    assert worst_snr_db(model, bundle, INPUTS) > 20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('options.operators = ["Conv", "Gemm"]', "no operator 'Gemm'. Write 'Conv'"),
        ('engine.fuses = ["SiLU"]', "Did you mean 'Silu'"),
        ('engine.dataflow = "weight stationary"', "Did you mean 'weight-stationary'"),
        ("engine.array.inputs = 0", "'engine.array.inputs' should be greater"),
        ("engine.bandwidth_gb_s = 0", "'engine.bandwidth_gb_s' should be greater"),
        ("rules.weight_bits = [4]", "add 8 to the list"),
        ("sram = 2", "'sram' must give"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        backend_for(load_target(board(tmp_path, text)))


def test_a_file_can_name_every_operator():
    assert {node.op.kind for node in Graph((), zoo.operators()).nodes} <= set(KINDS)
