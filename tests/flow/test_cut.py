"""`--cut` ends a model at tensors of the source."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import camshaft
from camshaft.execute import reference
from camshaft.execute.source import Source
from camshaft.formats import tflite
from camshaft.formats.tflite import flatbuffer
from camshaft.ir import Graph, build
from tests.formats.onnx.making import noise, parse
from tests.models import snr_db

W, SAMPLES = noise(4, 3, 1, 1), noise(16, 1, 3, 8, 8)
TEXT = """(float[1,3,8,8] x, float[n,k] limit) => (int64[4,?] y) {
    [first] c = Conv(x, w)  r = Relu(c)  g = Greater(r, limit)  p = local.Plugin(g)
    y = NonZero(p) }"""


@pytest.fixture
def model(tmp_path):
    onnx.save(parse(TEXT, w=W), tmp_path / "whole.onnx")
    return tmp_path / "whole.onnx"


def test_what_follows_is_not_read_and_its_inputs_are_not_needed(model, tmp_path):
    options = {"input_shapes": {"limit": (1, 1)}, "preprocess": {"fill": {"limit": 0}}}
    bundle = camshaft.optimize(
        model,
        "cpu",
        tmp_path / "out",
        cut=["r", "c"],
        calibration=SAMPLES,
        effort="quick",
        **options,
    )
    outputs, wanted = bundle.run(SAMPLES[0]), np.einsum("oc,nchw->nohw", W[..., 0, 0], SAMPLES[0])
    assert list(outputs) == ["r", "c"] and bundle.manifest["sound"]
    assert snr_db(wanted, outputs["c"]) > 30 and snr_db(wanted.clip(0), outputs["r"]) > 30


def test_on_the_command_line_and_in_a_recipe(model, cli):
    np.save("samples.npy", SAMPLES)
    options = "--calibration", "samples.npy", "--effort", "quick", "--json"
    _, printed, _ = cli("optimize", model, "-t", "orin-gpu", "-o", "out", "--cut", "c", *options)
    assert [x["source"] for x in json.loads(printed)["io"]["outputs"]] == ["c"]
    assert "--cut=c" in json.loads(printed)["origin"]["command"]
    Path("recipe.toml").write_text('model = "whole.onnx"\ncut = "r"\ninput_shapes.limit = "1x1"')
    for arguments in (["recipe.toml"], [model, "--cut", "r", "--cut", "c"]):
        assert json.loads(cli("profile", *arguments, "--json")[1])["macs"] == 768


@pytest.mark.parametrize(
    ("name", "cause"),
    [("R", "Did you mean 'r'"), ("first", "is a node. Name its result: c"), ("x", "no node")],
)
def test_a_name_that_is_no_result_is_refused(name, cause, model):
    with pytest.raises(camshaft.InputError, match=f"--cut: .*{cause}"):
        Source(model, {}, [name])


def test_a_tflite_model(tmp_path):
    x, other = (build.placeholder(name, (1, 8, 8, 3)) for name in ("x", "other"))
    layer = build.conv(x, noise(3, 1, 1, 3))
    graph = Graph((x, other), {"y": build.binary("mul", layer, other)})
    (path := tmp_path / "model.tflite").write_bytes(tflite.write(graph))
    (main,) = flatbuffer.load(path).subgraphs
    name = flatbuffer.text(main.tensors[main.operators[0].outputs[0]].name)
    source, feeds = Source(path, {}, [name]), {"x": noise(1, 8, 8, 3)}
    assert [node.name for node in source.graph.inputs] == ["x"]
    wanted = reference.run(Graph((x,), {name: layer}), feeds)[name]
    for outputs in (source.run(feeds), reference.run(source.graph, feeds)):
        assert list(outputs) == [name]
        np.testing.assert_allclose(outputs[name], wanted, atol=1e-5)
