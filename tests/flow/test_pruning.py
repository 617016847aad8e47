"""`--prune` as part of the search, on the real Vela."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from camshaft import InputError, cache
from camshaft.flow import compress
from camshaft.flow import optimize as flow
from camshaft.flow.explore import measuring
from camshaft.flow.ledger import Probe
from camshaft.flow.progress import Progress
from camshaft.flow.raced import Raced
from camshaft.flow.recipe import read_recipe
from camshaft.formats.onnx import write
from camshaft.ir import Window
from camshaft.ir import build as nodes
from camshaft.ir.digest import digest
from tests import zoo
from tests.board.boards import write_board
from tests.compress.test_order import SAME, SHAPE, X, dense, relu
from tests.models import build, kernel, samples, step, worst_snr_db
from tests.needs import need_extra

TARGET = "ethos-u85-512"
INPUTS = samples(*SHAPE, count=24)
OPTIONS = {"calibration": INPUTS[:12], "precision": "w8a8", "prune": True}


def saved(folder, weak):
    """Its 96 hidden channels count for less and less, down to `weak` times the first."""
    gains = weak ** (np.arange(96, dtype="f") / 95)
    hidden = relu(nodes.conv(X, kernel(96, 3, 3, 8), window=SAME))
    y = nodes.conv(hidden, kernel(32, 3, 3, 96, seed=1) * gains, window=SAME)
    onnx.save(write(zoo.graph_of({"y": dense(y, 32)})), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("model"), 1e-4)


@pytest.fixture(scope="module")
def bundle(model):
    return build(model, TARGET, model.parent / "pruned", training=INPUTS[12:], **OPTIONS)


def cuts(bundle):
    return [x for x in bundle.manifest["accuracy"]["steps"] if x["step"] == "prune"]


def test_a_pruned_build_is_faster_and_is_judged_against_the_source(model, bundle):
    manifest, search = bundle.manifest, bundle.manifest["search"]
    assert manifest["verdict"] == "met"
    assert 1.3 * manifest["latency"]["cycles"] < search["unpruned"]["cycles"]
    assert "refitted on 12 samples" in step(bundle, "prune")["detail"]
    assert {(x["pruned"], x["chosen"]) for x in search["front"]} >= {(True, True), (False, False)}
    assert worst_snr_db(model, bundle, samples(*SHAPE, count=2, seed=500)) > 15
    assert "This build is pruned" in (bundle.path / manifest["files"]["report"]).read_text("utf-8")
    assert "prune=True" in manifest["origin"]["command"]


def test_a_model_with_nothing_to_spare_gets_the_build_that_it_would_have(tmp_path):
    model = saved(tmp_path, 1)
    asked = build(model, TARGET, max_drop=0.1, **OPTIONS)
    plain = build(model, TARGET, tmp_path / "plain", max_drop=0.1, **OPTIONS | {"prune": False})
    assert not cuts(asked)
    assert asked.manifest["latency"] == plain.manifest["latency"]
    assert any("Nothing is pruned" in note for note in asked.manifest["notes"])


def test_a_latency_budget_gives_the_most_accurate_model_that_fits(model, bundle):
    whole_ms, least_ms = (
        bundle.manifest["search"]["unpruned"]["ms"],
        bundle.manifest["latency"]["ms"],
    )

    def within(ms):
        found = build(model, TARGET, max_latency=f"{ms}ms", training=INPUTS[12:], **OPTIONS)
        assert found.manifest["latency"]["ms"] <= ms
        return found

    assert not cuts(within(1.01 * whole_ms))
    mild, hard = within(0.9 * whole_ms), within(0.6 * least_ms)
    assert mild.manifest["accuracy"]["drop"] < bundle.manifest["accuracy"]["drop"]
    assert (mild.manifest["verdict"], hard.manifest["verdict"]) == ("met", "missed")


def test_smooth_images_get_fewer_rows(tmp_path):
    """Each row of a sample is like the next, and every channel matters."""
    x = nodes.placeholder("x", (1, 32, 32, 16))
    weights = np.pad(kernel(16, 1, 15, 16), ((0, 0), (1, 1), (0, 0), (0, 0)))
    y = nodes.conv(x, weights, window=Window(pads=(1, 7, 1, 7)))
    onnx.save(write(zoo.graph_of({"y": y})), path := tmp_path / "model.onnx")
    stripes = [row.repeat(x.shape[1], axis=1) for row in samples(1, 1, 32, 16, count=14)]
    found = build(path, TARGET, **OPTIONS | {"calibration": stripes[2:]})
    whole, left = found.manifest["search"]["unpruned"], found.manifest["latency"]
    assert found.met and "rows: 1 in" in step(found, "prune")["detail"]
    assert left["cycles"] < whole["cycles"]
    assert worst_snr_db(path, found, stripes[:2]) > 15


class Interrupted(Progress):
    """As the second level is being refitted."""

    refits = 0

    def track(self, items, label, total):
        self.refits += label == "Refitting"
        if label == "Refitting" and self.refits == 2:
            raise KeyboardInterrupt
        return items


def test_ctrl_c_gives_the_whole_model_and_the_same_command_goes_on(model, tmp_path, monkeypatch):
    fitted, refit, measured, noise = [], compress.refit, [], Probe.noise

    def counted(student, *rest):
        weights = refit(student, *rest)
        fitted.append(digest(student.graph))
        return weights

    monkeypatch.setattr(compress, "refit", counted)
    monkeypatch.setattr(Probe, "noise", lambda *x: measured.append(x[1]) or noise(*x))
    monkeypatch.setattr(cache, "code_hash", lambda: str(tmp_path))
    options = {"target": TARGET, "output": tmp_path / "out", "effort": "quick", **OPTIONS}
    (stopped,) = flow.optimize(*read_recipe(model, options), None, Interrupted())
    assert stopped.manifest["search"]["interrupted"]
    assert not cuts(stopped)

    assert cuts(build(model, **options))
    assert len(fitted) == len(set(fitted)) > 1
    floats = [digest(x) for x in measured if not x.quantized]
    assert len(floats) == len(set(floats)) > 1


def test_the_whole_model_ships_if_every_pruned_artifact_disappoints(model, monkeypatch):
    written = flow.write_bundle

    def write_bundle(context, choice, folder):
        shipped = written(context, choice, folder)
        return replace(shipped, sound=False) if choice.quantized.pruned else shipped

    monkeypatch.setattr(flow, "write_bundle", write_bundle)
    found = build(model, TARGET, **OPTIONS)
    assert found.met
    assert not cuts(found)


def test_distilling_is_in_the_ledger_and_is_not_repeated(model, tmp_path, monkeypatch):
    need_extra("torch", "train")
    monkeypatch.setitem(compress.DISTILLING_WORK, "quick", 1e10)
    monkeypatch.setattr(cache, "code_hash", lambda: str(tmp_path))
    first = build(model, TARGET, tmp_path / "out", training=INPUTS[12:], **OPTIONS)
    assert first.met and "distilled on 48" in step(first, "prune")["detail"]

    monkeypatch.setattr("camshaft.compress.distil.distil", None)
    again = build(model, TARGET, tmp_path / "again", training=INPUTS[12:], **OPTIONS)
    assert again.manifest["accuracy"]["drop"] == first.manifest["accuracy"]["drop"]


class RacedError(Exception):
    """Ends a build once its board has chosen."""


def test_a_board_chooses_the_most_accurate_build_that_it_finds_in_time(
    model, bundle, tmp_path, monkeypatch
):
    """By the estimate only a pruned build is in time. The board runs all of them twice as fast."""

    def timed(context, entrants, most):
        return {x.entry: x.entry.trial.build.latency.ms / 2 for x in entrants}

    def chose(board, results, limit_ms):
        raise RacedError(chosen(board, results, limit_ms).chosen, list(results))

    chosen = Raced.of
    monkeypatch.setattr("camshaft.flow.on_board._try_out", lambda *_: None)
    monkeypatch.setattr("camshaft.flow.raced._latency", lambda ms: SimpleNamespace(frame_ms=ms))
    monkeypatch.setattr(measuring, "timed", timed)
    monkeypatch.setattr(Raced, "of", chose)
    monkeypatch.setitem(measuring.TIMED, "quick", 6)
    limit = f"{0.9 * bundle.manifest['search']['unpruned']['ms']}ms"
    board = write_board(tmp_path, commands={"start": ["{project}/run", "{arguments}"]}, folder=None)
    with pytest.raises(RacedError) as stop:
        build(model, TARGET, max_latency=limit, board=board, training=INPUTS[12:], **OPTIONS)
    winner, (estimated, *_) = stop.value.args
    assert estimated.quantized.pruned and not winner.quantized.pruned


def test_what_cannot_be_pruned_is_refused(model, bundle):
    with pytest.raises(InputError, match="already quantized"):
        build(bundle.path / bundle.manifest["files"]["qdq"], output=model.parent / "q", prune=True)
    with pytest.raises(InputError, match="Pruning needs samples"):
        build(model, "sa8775p", precision="fp16", prune=True)
