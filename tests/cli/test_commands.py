import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import camshaft
from camshaft.backends.hexagon import backend as hexagon
from camshaft.codegen import PORTABLE, Toolchain
from camshaft.flow.explore import Search

OPTIMIZE = ("optimize", "model.onnx", "--calibration", "samples.npy", "--effort", "quick")


def test_the_demo_builds_for_two_targets_and_ends_with_a_deployed_program(cli, tmp_path):
    status, out, _ = cli("demo")
    assert status == 0 and len(out.splitlines()) < 80
    built, ran = out.split("$ build/demo/deployed/run build/demo/frame.nv12")
    assert f"Report: {tmp_path}/build/demo/bundles/ethos-u65-512/report.html\n" in built
    assert "preprocess" in ran and "class: 4, pixels: " in ran and "out of" not in ran
    page = (Path(__file__).parents[2] / "docs/deploy.md").read_text(encoding="utf-8")
    (tmp_path / "mine.c").write_text(page.split("```c\n")[1].split("```")[0])
    options = "-Wall", "-Wextra", "-Werror", "-Ibuild/demo/deployed/include"
    Toolchain(PORTABLE).run(["-c", *options, "mine.c", "-o", "mine.o"], tmp_path)
    assert "demo ECU: at 85 °C, every deadline holds" in out
    assert "surround view" in (tmp_path / "build/demo/ecu.html").read_text()
    for target in ("cpu", "ethos-u65-512"):
        folder = f"build/demo/bundles/{target}"
        assert camshaft.load(folder).manifest["accuracy"]["result"] > 98
        assert cli("verify", folder)[0] == 0

    image = next((tmp_path / "build/demo/validation/images").iterdir())
    assert cli("run", folder, image, "-o", "out.npz")[0] == 0
    mask = np.asarray(Image.open(image.parents[1] / "masks" / image.name))
    assert np.mean(np.load("out.npz")["logits"][0].argmax(0) == mask) > 0.98
    timings = json.loads(cli("bench", folder, "--json", "--runs", 2)[1])
    spread = timings["preprocess"]["percentiles_ms"]
    assert 0 < spread["p50"] <= spread["p90"] <= spread["p99"]
    assert timings["inference"].pop("percentiles_ms") == {}
    assert timings["inference"] == camshaft.load(folder).manifest["latency"]
    assert "1280x720" in timings["preprocess"]["method"]


def test_each_command_gives_one_json_document(cli):
    status, out, _ = cli(*OPTIMIZE, "-t", "cpu", "-o", "out", "--json")
    assert (status, json.loads(out)["met"]) == (0, True)
    assert json.loads(cli("verify", "out", "--json")[1])["ok"]
    assert json.loads(cli("bench", "out", "--json")[1])["inference"]["source"] == "measured"
    assert json.loads(cli("targets", "sa8775p", "--json")[1])["options"]["soc_model"] == 52
    assert "cpu" in [
        target["name"] for target in json.loads(cli("targets", "--json")[1])["targets"]
    ]
    ran = json.loads(cli("run", "out", "samples.npy", "-o", "y.npz", "--json")[1])
    assert ran["outputs"] == {"logits": [16, 5]}
    last = camshaft.load("out").run(np.load("samples.npy")[-1:])["logits"]
    assert np.array_equal(np.load("y.npz")["logits"][-1:], last)


def test_a_missed_budget_exits_1_and_still_writes(cli):
    status, out, _ = cli(*OPTIMIZE, "-t", "cpu", "-o", "out", "--max-latency", "1us")
    assert status == 1
    assert "the latency budget is MISSED" in out
    assert not camshaft.load("out").met


def test_targets_that_ctrl_c_leaves_out_are_named_and_do_not_pass(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Search, "_explore", interrupt)
    targets = ("-t", "cpu", "-t", "ethos-u55-128")
    status, out, errors = cli(*OPTIMIZE, "--effort", "normal", *targets, "-o", "out", "--json")
    assert (status, json.loads(out)["met"]) == (130, False)
    assert [each["target"] for each in json.loads(out)["bundles"]] == ["cpu"]
    assert "before the build for ethos-u55-128" in errors


def test_vela_refuses_a_memory_mode_in_its_own_words(cli, tmp_path):
    board = tmp_path / "board.toml"
    board.write_text('extends = "ethos-u55-128"\n[options]\nmemory_mode = "Dedicated_Sram"')
    status, _, errors = cli(*OPTIMIZE, "-t", board, "-o", "out")
    assert status == 2
    assert "status 1: Invalid configuration of arena_mem_area" in errors.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("optimize", "nothing.onnx"), "nothing.onnx: No such file"),
        (("optimize", "cut.onnx"), "cut.onnx is not a whole ONNX model"),
        (("optimize", "samples.npy"), "samples.npy is not a whole ONNX model"),
        (("optimize", "weights.pt"), "Export it"),
        (("optimize", "model.onnx"), "--calibration"),
        (("optimize", "model.onnx", "--calibration", "small.npy"), "1x3x16x16"),
        (("optimize", "model.onnx", "--calibration", "nowhere"), "nowhere"),
        ((*OPTIMIZE, "-t", "ethos-u56-128"), "Did you mean 'ethos-u"),
        ((*OPTIMIZE, "--sram", "lots"), "sram"),
        ((*OPTIMIZE, "--input-shape", "1x3x16x16"), "NAME=1x3x16x16"),
        ((*OPTIMIZE, "--labels", "samples.npy"), "--validation"),
    ],
)
def test_bad_input_exits_2_with_the_cause(cli, tmp_path, arguments, message):
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "model.onnx").read_bytes()[:3000])
    np.save("small.npy", np.zeros((4, 3, 8, 8), np.float32))
    status, out, errors = cli(*arguments, "-t", "cpu", "-o", "out")
    assert (status, out) == (2, "")
    assert message in errors.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_hexagon_without_the_extra_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setattr(hexagon, "find_spec", lambda _: None)
    status, _, errors = cli(*OPTIMIZE, "-t", "sa8775p", "-o", "out")
    assert status == 2
    assert 'pip install ".[hexagon]"' in errors


def test_names_stay_text_on_the_page_and_the_terminal(cli, tmp_path):
    name = "<script>[/bold]\x1b[2J"
    model = onnx.load("model.onnx")
    model.graph.node[-1].name = model.graph.node[-1].output[0] = model.graph.output[0].name = name
    onnx.save(model, "model.onnx")
    status, out, _ = cli(*OPTIMIZE, "-t", "cpu", "-o", "out")
    page = (tmp_path / "out/report.html").read_text()
    assert status == 0 and "\x1b" not in out
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert list(camshaft.load("out").run(np.load("samples.npy")[:1])) == [name]
