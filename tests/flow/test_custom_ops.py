"""A custom operator runs by the user's library, or passes through to TensorRT."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import camshaft
from camshaft.bundle.verify import verify
from camshaft.codegen.toolchain import ZIG
from tests.backends.deployed import gives_the_vectors
from tests.formats.onnx.making import noise, parse
from tests.models import snr_db
from tests.needs import need_extra

W, V = noise(8, 3, 1, 1) / 2, noise(4, 8, 1, 1) / 3
SAMPLES = noise(16, 1, 3, 8, 8)
IN_THE_MIDDLE = """(float[1,3,8,8] x) => (float[1,4,8,8] y) {
    c = Conv(x, w)  s = test.Square(c)  y = Conv(s, v) }"""
AT_THE_END = """(float[1,3,8,8] x, int32[n,2] limit) => (int32[n,5] kept, float[1,4,8,8] y) {
    c = Conv(x, w)  r = Relu(c)  y = Conv(r, v)  shape = Constant<value_ints=[1,8,64]>()
    rows = Reshape(r, shape)  found = test.Keep<plugin_version="1", most=5>(rows, limit, w)
    kept = Abs(found) }"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "libsquare.so"
    mark, source = f'-DMARK="{path}.used"', Path(__file__).with_name("square.c")
    subprocess.run([*ZIG, "cc", "-shared", "-fPIC", "-O1", mark, source, "-o", path], check=True)
    return path


def saved(text, folder, opset=17):
    model = parse(text, opset, w=W, v=V)
    model.opset_import.append(helper.make_opsetid("test", 1))
    onnx.save(model, folder / "custom.onnx")
    return folder / "custom.onnx"


def build(path, target, **options):
    options = {"calibration": SAMPLES, "effort": "quick"} | options
    return camshaft.optimize(path, target, path.parent / "out", **options)


def given_to_tensorrt(bundle):
    return onnx.load(bundle.path / bundle.manifest["files"]["compiler_input"]).graph


@pytest.mark.parametrize("target", ["cpu", "orin-gpu", "orin-dla", "sa8775p"])
def test_it_runs_by_its_library(target, library, tmp_path):
    if target == "sa8775p":
        need_extra("onnxruntime_qnn", "hexagon")
    bundle = build(saved(IN_THE_MIDDLE, tmp_path), target, custom_ops=library)
    x = SAMPLES[0]
    wanted = np.einsum(
        "oc,nchw->nohw", V[..., 0, 0], np.einsum("oc,nchw->nohw", W[..., 0, 0], x) ** 2
    )
    assert bundle.manifest["sound"] and snr_db(wanted, bundle.run(x)["y"]) > 25
    if target.startswith("orin"):
        assert ("test", "Square") in [(x.domain, x.op_type) for x in given_to_tensorrt(bundle).node]


@pytest.mark.parametrize("target", ["orin-gpu", "sa8775p"])
def test_a_deployed_program_takes_its_library_along(target, library, tmp_path):
    if target == "sa8775p":
        need_extra("onnxruntime_qnn", "hexagon")
    bundle = build(saved(IN_THE_MIDDLE, tmp_path), target, custom_ops=library).path
    with pytest.raises(camshaft.InputError, match=r"test\.Square.*--custom-ops"):
        camshaft.deploy(bundle, tmp_path / "project")
    project = camshaft.deploy(bundle, tmp_path / "project", custom_ops=library)
    assert "lib/libsquare.so" in project.files
    gives_the_vectors(project.program, bundle)


def test_only_the_caller_makes_a_library_load(library, cli, tmp_path):
    saved(IN_THE_MIDDLE, tmp_path)
    np.save("samples.npy", SAMPLES)
    recipe = f'model = "custom.onnx"\ncalibration = "samples.npy"\ncustom_ops = "{library}"'
    Path("recipe.toml").write_text(recipe)
    assert cli("optimize", "recipe.toml", "-t", "orin-gpu", "-o", "out", "--effort", "quick")[1]
    (mark := Path(f"{library}.used")).unlink()

    bundle = camshaft.load("out")
    assert library.name in bundle.manifest["origin"]["recipe"]
    with pytest.raises(camshaft.InputError, match=r"test\.Square.*--custom-ops"):
        bundle.run(SAMPLES[0])
    for command in (["verify", "out"], ["run", "out", "samples.npy", "-o", "y.npz"]):
        status, _, errors = cli(*command)
        assert status == 2 and "--custom-ops" in errors
    assert cli("profile", "out")[0] == 0
    assert not mark.exists()

    assert cli("verify", "out", "--custom-ops", library)[0] == 0
    assert camshaft.load("out", custom_ops=[library]).run(SAMPLES[0])["y"].shape == (1, 4, 8, 8)
    assert json.loads(cli("profile", "custom.onnx", "--custom-ops", library, "--json")[1])["macs"]


@pytest.mark.parametrize(
    ("name", "cause"), [("lost.so", "not a file"), ("custom.onnx", "cannot load")]
)
def test_a_library_that_is_none_is_named(name, cause, tmp_path):
    with pytest.raises(camshaft.InputError, match=cause):
        build(saved(IN_THE_MIDDLE, tmp_path), "cpu", custom_ops=tmp_path / name)


def test_without_a_library_the_ways_out_are_named(tmp_path):
    with pytest.raises(camshaft.InputError, match=r"'s' \(test.Square\).*--custom-ops.*--cut"):
        build(saved(IN_THE_MIDDLE, tmp_path), "cpu")


@pytest.mark.parametrize("target", ["orin-gpu", "orin-dla"])
def test_without_a_library_it_passes_through_to_tensorrt(target, tmp_path):
    bundle = build(saved(AT_THE_END, tmp_path, opset=13), target, max_latency="1s")
    graph, manifest = given_to_tensorrt(bundle), bundle.manifest
    (plugin,) = (x for x in graph.node if x.domain == "test")
    assert {x.name: helper.get_attribute_value(x) for x in plugin.attribute}["most"] == 5
    made = {*(x.name for x in (*graph.input, *graph.initializer))}
    for node in graph.node:
        assert made.issuperset(filter(None, node.input))
        made.update(node.output)
    for side, edges in (("inputs", graph.input), ("outputs", graph.output)):
        ports = (*manifest["io"][side], *manifest["plugin_io"][side])
        assert [port["name"] for port in ports] == [x.name for x in edges]
    (kept,) = manifest["plugin_io"]["outputs"]
    assert (kept["name"], kept["dtype"], kept["shape"]) == ("kept", "int32", [1, 5])

    assert manifest["sound"] and verify(bundle.path).ok
    assert list(bundle.run(SAMPLES[0])) == ["y", "rows"]
    assert {x["name"]: x["verdict"] for x in manifest["budgets"] if x["name"] != "sram"} == {
        "max_drop": "unproven",
        "max_latency": "unproven",
    }
    assert "passes through as a plugin" in manifest["budgets"][0]["doubts"][0]
