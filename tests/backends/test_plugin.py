"""A back end in a package of its own goes through the whole job."""

import ast
import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from camshaft import plugin
from tests.models import kernel, samples, save

TOY = Path(__file__).parent / "out_of_tree"
PAGE = Path(__file__).parents[2] / "docs/backends.md"
TEXT = """(float[1,3,16,16] x) => (float[1,4,4,4] y) {
    stem = Conv<pads=[1,1,1,1]>(x, w0)  a = Relu(stem)
    skip = MaxPool<kernel_shape=[1,1], strides=[2,2]>(a)
    head = Conv(skip, w1)  normal = LayerNormalization(head, gain)
    y = GridSample<mode="bicubic">(normal, grid)
}"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves the record that pip would: by default, with the toy's own entry points."""

    def run(entries=None):
        project = tomllib.loads((TOY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        entries = entries or project["entry-points"]["camshaft.backends"]
        (record := tmp_path / "site/toy_npu-1.0.dist-info").mkdir(parents=True)
        (record / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-npu\nVersion: 1.0\n")
        lines = [f"{name} = {value}" for name, value in entries.items()]
        (record / "entry_points.txt").write_text("\n".join(["[camshaft.backends]", *lines]))
        monkeypatch.syspath_prepend(record.parent)
        monkeypatch.syspath_prepend(TOY)

    return run


def test_it_is_profiled_searched_bundled_and_verified(cli, install, tmp_path):
    install()
    constants = {"gain": np.ones(8, np.float32), "grid": np.tanh(samples(1, 4, 4, 2)[0])}
    save(tmp_path, TEXT, w0=kernel(16, 3, 3, 3), w1=kernel(4, 16, 1, 1), **constants)
    np.save("samples.npy", np.concatenate(samples(1, 3, 16, 16)))
    model = ("model.onnx", "-t", TOY / "toy.toml", "--json")

    predicted = json.loads(cli("profile", *model)[1])
    assert [x["op"] for x in predicted["layers"] if not x["on_target"]] == ["GridSample"]
    assert "LayerNorm" not in {x["op"] for x in predicted["layers"]}  # refused, and so decomposed
    assert any("'pools as slices'" in advice["remedy"] for advice in predicted["advice"])

    options = ("--calibration", "samples.npy", "--max-drop", 10, "-o", "toy")
    status, out, err = cli("optimize", *model, *options)
    assert status == 0, err
    manifest = json.loads(out)
    assert {"pools as slices", "16 lanes"} <= {x["step"] for x in manifest["search"]["steps"]}
    assert [entry["node"] for entry in manifest["fallback"]] == ["y"]
    stem = manifest["profile"]["layers"][0]
    assert (stem["name"], stem["source"]) == ("stem", "vendor-estimate")
    assert stem["ms"] == pytest.approx(16 * 16 * 16 * 27 / 128 / 100e3)
    assert cli("verify", "toy")[0] == 0


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"other": "toy_npu:Toy"}, "the back end 'toy', which is not installed"),
        ({"toy": "toy_sdk:Toy"}, "'toy' cannot be loaded: No module named 'toy_sdk'"),
        ({"toy": "toy_npu:Gone"}, "'toy' cannot be loaded"),
        ({"toy": "toy_npu:PROGRAM"}, "toy_npu:PROGRAM is not a subclass of"),
        (
            {"toy": "camshaft.plugin:Backend"},
            "lacks check_support, compile, exact, executor, run_artifact",
        ),
    ],
)
def test_a_back_end_that_cannot_be_used_is_named(cli, install, entries, message):
    install(entries)
    status, _, err = cli("profile", "model.onnx", "-t", TOY / "toy.toml")
    assert status == 2 and message in err


def test_the_example_needs_only_the_public_module():
    tree = ast.parse((TOY / "toy_npu.py").read_text(encoding="utf-8"))
    modules = {x.module for x in ast.walk(tree) if isinstance(x, ast.ImportFrom)}
    assert {name for name in modules if name.startswith("camshaft")} == {"camshaft.plugin"}


def test_every_public_name_and_every_member_of_the_protocol_is_documented():
    members = {*vars(plugin.Backend), *plugin.Backend.__annotations__}
    names = {*plugin.__all__, *(name for name in members if not name.startswith("_"))}
    assert names - set(re.findall(r"`(\w+)", PAGE.read_text(encoding="utf-8"))) == set()
