"""Met, missed or unproven."""

import json
from pathlib import Path

import numpy as np
import pytest

import camshaft
from camshaft.flow.budgets import budgets
from camshaft.flow.evaluator import Evaluation
from camshaft.results import Estimate
from tests.models import build, kernel, save

NPU = "cpu-aarch64"
RANDOM = np.random.default_rng(0)
FITTED, UNSEEN, FRESH = (RANDOM.standard_normal((n, 1, 16), np.float32) for n in (100, 200, 4000))
V, W = kernel(32, 16).T, kernel(6, 32, seed=1).T
BODY = "a = MatMul(x, v)  b = Relu(a)  z = MatMul(b, w)"


def answers(inputs):
    return (np.maximum(inputs @ V, 0) @ W).argmax(axis=-1).ravel()


def top1(run, inputs, labels):
    return 100 * np.mean([run(x)["y"].argmax() for x in inputs] == labels)


@pytest.fixture
def make(tmp_path):
    def make(tail="y = Identity(z)", labels=None, **options):
        model = save(tmp_path, f"(float[1,16] x) => (y) {{ {BODY} {tail} }}", v=V, w=W)
        if labels is not None:
            np.save(tmp_path / "labels.npy", labels)
            options["labels"] = tmp_path / "labels.npy"
        return build(model, NPU, **{"calibration": FITTED, "max_drop": 4, **options})

    return make


def doubt(bundle):
    assert (bundle.manifest["verdict"], bundle.met) == ("unproven", False)
    assert "UNPROVEN" in (bundle.path / "report.html").read_text()
    return " ".join(bundle.manifest["budgets"][0]["doubts"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"calibration": FITTED[:8], "precision": "w8a16"},
        {"validation": UNSEEN, "labels": answers(UNSEEN)},
        {"validation": np.concatenate([UNSEEN, FITTED[:1]])},
        {"evaluate": lambda run: top1(run, UNSEEN, answers(UNSEEN))},
    ],
)
def test_a_good_build_on_good_evidence_is_met(make, options):
    bundle = make(**options)
    assert (bundle.manifest["verdict"], bundle.met) == ("met", True)
    assert bundle.manifest["accuracy"]["conclusive"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"calibration": FITTED[:1]}, "too few"),
        ({"calibration": FITTED[:6]}, "at least 8 calibration samples"),
        ({"calibration": FITTED * 0}, "are constant"),
        ({"calibration": FITTED[:1].repeat(50, axis=0)}, "are constant"),
        ({"validation": np.ones_like(UNSEEN) * UNSEEN[..., :1]}, "200 are blank"),
        ({"validation": UNSEEN[:12], "labels": answers(UNSEEN[:12])}, "at least 30"),
        ({"validation": FITTED[::-1]}, "100 of the 100 validation samples are also calibration"),
        ({"validation": np.concatenate([UNSEEN[:40], FITTED[:20]])}, "20 of the 60"),
        ({"evaluate": lambda run: top1(run, FITTED, answers(FITTED))}, "also calibration"),
        ({"evaluate": lambda run: top1(run, UNSEEN, answers(UNSEEN)) / 100}, "from 0 to 1"),
        ({"evaluate": lambda run: top1(run, UNSEEN, answers(FRESH[:200]))}, "near chance"),
        ({"evaluate": lambda run: 80}, "too few"),
        ({"validation": UNSEEN, "labels": answers(FRESH[:200])}, "near chance"),
        ({"validation": UNSEEN, "labels": answers(UNSEEN), "max_drop": 100}, "no more than"),
        ({"tail": "y = Log(z)"}, "gives NaN"),
        ({"tail": "n = Neg(b)  r = Relu(n)  y = MatMul(r, w)"}, "outputs are constant"),
    ],
)
def test_evidence_that_cannot_show_a_loss_proves_nothing(make, options, cause):
    assert cause in doubt(make(**options))


def test_samples_that_are_sorted_by_class_do_not_look_like_chance(make):
    labels = answers(FRESH)
    rows = np.concatenate([np.flatnonzero(labels == each)[:16] for each in range(2)])
    assert make(validation=FRESH[rows], labels=labels[rows], precision="w8a16").met


def test_a_quantized_model_whose_numbers_are_kept_meets_a_budget_of_nothing(make, tmp_path):
    model = make(validation=UNSEEN, labels=answers(UNSEEN)).path / "model.qdq.onnx"
    options = {"validation": UNSEEN, "labels": tmp_path / "labels.npy", "max_drop": 0}
    assert build(model, NPU, tmp_path / "again", **options).met


def test_agreement_cannot_excuse_infinities_that_became_numbers(make):
    assert "infinite values in 'y'" in doubt(make("r = Relu(z)  y = Log(r)", max_drop=50))


def test_a_loss_that_even_poor_evidence_shows_is_a_miss(make):
    assert make(validation=FITTED, max_drop=1e-4).manifest["verdict"] == "missed"


def test_a_lucky_validation_set_does_not_pass_a_build(make):
    first = make(calibration=FITTED * 8)
    labels = answers(FRESH)
    kept = np.array([first.run(x)["y"].argmax() for x in FRESH]) == labels
    truth = 100 * (1 - kept.mean())
    lucky = {"validation": FRESH[kept][:100], "labels": labels[kept][:100]}
    bundle = make(calibration=FITTED * 8, max_drop=truth / 3, **lucky)
    assert bundle.manifest["accuracy"]["drop"] == 0 and not bundle.met
    assert truth / 3 < bundle.manifest["accuracy"]["expected"]["high"] < 2 * truth


def test_a_model_that_gives_only_its_class_needs_more_samples(make):
    tail, options = "y = ArgMax<axis=1>(z)", {"precision": "w8a16", "max_drop": 2}
    assert "too few to tell" in doubt(make(tail, calibration=FITTED[:40], **options))
    assert make(tail, validation=FRESH[:1000], **options).met


def test_the_search_spends_no_budget_that_it_cannot_check(tmp_path):
    chain = " ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(4))
    model = save(tmp_path, f"(float[1,256] x0) => (x4) {{ {chain} }}", w=kernel(256, 256))
    inputs = RANDOM.standard_normal((32, 1, 256), np.float32)
    options = {"calibration": inputs[:16], "effort": "normal", "max_drop": 50}
    checked = build(model, "ethos-u55-128", validation=inputs[16:], **options)
    assert checked.met and checked.manifest["precision"]["weight_bits"]
    unchecked = build(model, "ethos-u55-128", validation=inputs[:16], **options)
    assert doubt(unchecked) and not unchecked.manifest["precision"]["weight_bits"]


def test_the_worst_sample_is_reported_beside_the_mean(make):
    validation = UNSEEN.copy()
    validation[131] *= 6
    bundle = make(validation=validation)
    (output,) = bundle.manifest["accuracy"]["outputs"]
    assert output["worst_snr_db"] < output["snr_db"] - 15
    assert f"{output['worst_snr_db']:.1f} dB there" in (bundle.path / "report.html").read_text()


def test_a_hook_that_refuses_amplified_outputs_still_scores(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("strict.py").write_text(
        "def decode(outputs, size):\n    assert outputs['y'].min() >= 0\n    return outputs['y']\n"
    )
    options = {"validation": UNSEEN, "metric": {"decode": "strict:decode"}, "max_drop": 8}
    assert make("y = Softmax(z)", answers(UNSEEN), **options).met


def test_unknown_time_meets_no_latency_budget(make):
    built, exact = make()._record, Estimate(drop=0, low=0, high=0, method="")
    unknown = built.model_copy(update={"latency": built.latency.model_copy(update={"uncosted": 2})})

    def verdict(build, limit_ms):
        limits = {"max_drop": 1, "max_latency": limit_ms}
        return budgets(limits, build, Evaluation(100, 0, exact), ())[1].verdict

    found = verdict(built, 100), verdict(unknown, 100), verdict(unknown, 1e-9)
    assert found == ("met", "unproven", "missed")


def test_an_unproven_build_is_written_and_exits_with_1(cli):
    options = ["--calibration", "samples.npy", "--validation", "samples.npy", "--effort", "quick"]
    status, out, _ = cli("optimize", "model.onnx", "-t", NPU, "-o", "out", *options)
    assert status == 1 and "the accuracy budget is UNPROVEN" in out and "two sets apart" in out
    assert json.loads(Path("out/manifest.json").read_text())["verdict"] == "unproven"
    assert not camshaft.load("out").met


def test_a_segmenter_that_is_worse_than_another_samples_mask_proves_nothing(tmp_path):
    text = "(float[1,2,8,8] x) => (float[1,2,8,8] y) { y = Conv(x, w) }"
    model = save(tmp_path, text, w=np.eye(2, dtype="f")[..., None, None])
    masks = (np.arange(8)[:, None] + 3 * RANDOM.random((40, 8, 8)) > 5).astype(np.uint8)
    np.save(tmp_path / "masks.npy", masks)
    noisy = RANDOM.standard_normal((80, 1, 2, 8, 8), np.float32)
    noisy[:40, 0, 1] += masks - 0.5
    given = {"validation": noisy[:40], "labels": tmp_path / "masks.npy", "metric": "miou"}
    bundle = build(model, NPU, calibration=noisy[40:], **given)
    assert bundle.manifest["accuracy"]["reference"] > 43 and "near chance" in doubt(bundle)
