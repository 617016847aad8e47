import json

import numpy as np
import onnx
import pytest

from camshaft.errors import InputError
from camshaft.flow.optimize import optimize
from camshaft.flow.progress import Progress
from camshaft.flow.recipe import read_recipe
from camshaft.formats.onnx import write
from camshaft.ir import build, remap
from tests import zoo
from tests.needs import need_extra


class Interrupted(Progress):
    def track(self, items, label, total):
        for number, item in enumerate(items):
            if label == "Fine-tuning" and number == 7:
                raise KeyboardInterrupt
            yield item


def make(folder, output, progress, **more):
    y = build.placeholder("x", (1, 6, 6, 8))
    for width in (8, 12, 16):
        y = zoo.conv(y, out=width, pads=(1, 1, 1, 1), clamp=(0.0, np.inf))
    onnx.save(write(zoo.graph_of({"y": zoo.conv(y, out=4)})), folder / "model.onnx")
    options = {
        "target": "cpu",
        "output": folder / output,
        "calibration": zoo.noise(48, 6, 6, 8),
        "effort": "quick",
        "sparsity": True,
        "fine_tune": 40,
        **more,
    }
    optimize(*read_recipe(folder / "model.onnx", options), None, progress)
    return (folder / output / "manifest.json").read_text()


def test_an_interrupted_build_resumes_says_so_and_leaves_nothing_behind(tmp_path):
    need_extra("torch", "train")
    with pytest.raises(KeyboardInterrupt):
        make(tmp_path, "out", Interrupted())
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "model.onnx",
        "out.camshaft-checkpoint",
    ]
    manifest = make(tmp_path, "out", Progress())
    assert '"fine-tune"' in manifest
    assert "resumed at step 7; step " in manifest
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "out"]


def test_without_pytorch_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("camshaft.quantize.extra.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[train\]"):
        make(tmp_path, "out", Progress())


def zeroed(graph):
    def zero(x, _):
        return build.constant(np.zeros_like(x.value), x.element) if x.constant else x

    return remap(graph, zero)


def test_a_distillation_that_gains_only_by_its_own_loss_is_undone(tmp_path, monkeypatch):
    need_extra("torch", "train")
    from camshaft.quantize.finetune import Tuned

    def flattering(_, student, *__):
        return Tuned(zeroed(student), 1, 1.0, 0.5, 0, "CPU")

    monkeypatch.setattr("camshaft.quantize.finetune.fine_tune", flattering)
    steps = json.loads(make(tmp_path, "out", Progress()))["accuracy"]["steps"]
    by_name = {x["step"]: x for x in steps}
    assert not by_name["fine-tune"]["kept"]
    assert by_name["fine-tune"]["detail"].endswith("below the untrained build's")
    assert by_name["store"]["outputs"] == by_name["reconstruct"]["outputs"]


@pytest.mark.parametrize("more", [{}, {"sram": "1MiB"}], ids=["bare", "compiled ahead"])
def test_training_is_undone_if_it_misses_a_budget_that_was_met(tmp_path, monkeypatch, more):
    need_extra("torch", "train")
    from camshaft.quantize.finetune import Tuned

    def flattering(_, student, *__):
        return Tuned(zeroed(student), 1, 1.0, 0.5, 0, "CPU")

    monkeypatch.setattr("camshaft.quantize.finetune.fine_tune", flattering)
    monkeypatch.setattr("camshaft.flow.ledger.Probe.noise", lambda *_: 0.0)
    manifest = json.loads(make(tmp_path, "out", Progress(), sparsity=False, **more))
    (stage,) = (x for x in manifest["accuracy"]["steps"] if x["step"] == "fine-tune")
    assert manifest["met"] and not stage["kept"]
    assert stage["detail"].endswith("a budget that the untrained one meets")


def test_a_reconstruction_that_does_harm_is_undone(tmp_path, monkeypatch):
    need_extra("torch", "train")
    steps = json.loads(make(tmp_path, "good", Progress()))["accuracy"]["steps"]
    assert [x["kept"] for x in steps if x["step"] == "reconstruct"] == [True]

    def harmful(floats, converted, *_):
        return zeroed(converted.graph)

    monkeypatch.setattr("camshaft.quantize.finetune.reconstruct", harmful)
    steps = json.loads(make(tmp_path, "bad", Progress()))["accuracy"]["steps"]
    by_name = {x["step"]: x for x in steps}
    assert not by_name["reconstruct"]["kept"]
    after, before = (by_name[x]["outputs"][0]["snr_db"] for x in ("fine-tune", "make sparse"))
    assert after > before - 0.5
