import json
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest

from camshaft.bundle.measured import build_digest, store
from camshaft.bundle.store import read_manifest
from camshaft.results import Latency
from camshaft.results.measurement import MeasuredLayer, Measurement
from tests.models import build, classifier, kernel, samples, save

MACS = 8 * 8 * 16 * 27 + 8 * 8 * 32 * 144 + 16 * 32 * 288 + 2560
EXAMPLE = Path(__file__).parents[3] / "examples" / "my_npu.toml"
TARGETS = (
    "cpu",
    "cpu-aarch64",
    "ethos-u55-128",
    "ethos-u85-512",
    "sa8295p",
    "orin-dla",
    "orin-gpu",
)


@pytest.fixture
def profile(cli):
    def run(*arguments):
        status, out, err = cli("profile", *arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    model = classifier(tmp_path_factory.mktemp("built"))
    return build(model, "ethos-u65-512", calibration=samples(1, 3, 16, 16, count=4)).path


def by_name(document):
    return {layer["name"]: layer for layer in document["layers"]}


def options_of(document):
    return {option for advice in document["advice"] for option in advice["options"]}


@pytest.mark.parametrize("target", TARGETS)
def test_a_float_model_needs_no_data_and_no_tool(profile, monkeypatch, target):
    monkeypatch.setattr("subprocess.Popen.__init__", None)
    found = profile("model.onnx", "-t", target)
    latency = found["latency"]
    assert (found["macs"], latency["source"]) == (MACS, "model-estimate")
    assert sum(x["macs"] for x in found["layers"]) == MACS
    assert sum(x["ms"] for x in found["layers"]) + latency["call_ms"] == pytest.approx(
        latency["ms"]
    )
    middle = by_name(found)["middle"]
    assert middle["sources"] == ["middle", "b"] and middle["on_target"]
    rate = middle["macs"] / middle["ms"] * 1e3
    assert middle["utilisation"] == pytest.approx(rate / found["peak_macs_per_s"])


def test_bytes_and_live_memory_are_those_of_the_precision(profile, tmp_path):
    text = """(float[1,16,8,8] x) => (float[1,16,8,8] y) {
        wide = Conv(x, w0)  narrow = Conv(wide, w1)  y = Add(narrow, x)
    }"""
    save(tmp_path, text, w0=kernel(64, 16, 1, 1), w1=kernel(16, 64, 1, 1))
    for precision, width in ("w8a8", 1), ("w8a16", 2):
        layers = by_name(profile("model.onnx", "-t", "ethos-u55-128", "--precision", precision))
        assert [x["live_bytes"] // width for x in layers.values()] == [5120, 6144, 3072]
        assert [x["handed_on_bytes"] // width for x in layers.values()] == [5120, 2048, 1024]
        assert layers["wide"]["bytes"] == 5120 * width + 1024 + 4 * 64
        assert layers["wide"]["intensity"] == 64 * 1024 / layers["wide"]["bytes"]


def test_the_advice_for_heavy_weights_helps_when_it_is_taken(profile, tmp_path):
    text = """(float[1,512] x) => (float[1,16] y) {
        a = Gemm<transB=1>(x, w0)  b = Relu(a)  c = Gemm<transB=1>(b, w1)  d = Relu(c)
        y = Gemm<transB=1>(d, w2)
    }"""
    save(tmp_path, text, w0=kernel(512, 512), w1=kernel(512, 512), w2=kernel(16, 512))
    model = ("model.onnx", "-t", "ethos-u65-512")
    before = profile(*model)
    first = before["advice"][0]
    assert "waiting for weights" in first["finding"] and first["share"] > 0.9
    assert by_name(before)[first["layers"][0]]["bound"] == "memory"
    assert "--precision w4a8" in first["options"]
    assert "--precision w4a8" not in options_of(profile(*model, "--precision", "w4a8"))
    assert "--precision w4a8" not in options_of(profile("model.onnx", "-t", "cpu"))
    plain, narrow = (profile(*model, "--compile", *x) for x in ((), ("--precision", "w4a8")))
    assert narrow["latency"]["cycles"] < 0.9 * plain["latency"]["cycles"]


def test_sparsity_is_advised_where_the_array_gains_by_it(profile, tmp_path):
    text = """(float[1,64,16,16] x) => (float[1,64,10,10] y) {
        a = Conv(x, w0)  b = Relu(a)  c = Conv(b, w1)  d = Relu(c)  y = Conv(d, w2)
    }"""
    shapes = [(64, 64, 3, 3), (64, 64, 5, 5), (64, 64, 1, 1)]
    save(tmp_path, text, **{f"w{i}": kernel(*shape) for i, shape in enumerate(shapes)})
    assert "--sparsity" not in options_of(profile("model.onnx", "-t", "ethos-u65-512"))
    dense, sparse = (profile("model.onnx", "-t", "ethos-u85-512", *x) for x in ((), ["--sparsity"]))
    assert {"--sparsity", "--prune"} <= options_of(dense)
    assert by_name(sparse)["c"]["ms"] < 0.7 * by_name(dense)["c"]["ms"]


def test_a_rewrite_is_named_only_for_the_layers_that_it_changes(profile, tmp_path):
    text = """(float[1,3,96,96] x) => (float[1,16,48,48] y) {
        y = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)
    }"""
    save(tmp_path, text, w=kernel(16, 3, 3, 3))
    (advice,) = profile("model.onnx", "-t", "ethos-u65-512")["advice"]
    assert "'stem folded'" in advice["remedy"] and "max pools" not in advice["remedy"]


@pytest.mark.parametrize(
    ("target", "source"), [("cpu", "measured"), (TARGETS[2], "vendor-estimate")]
)
def test_compiling_gives_the_compilers_figures(profile, target, source):
    found = profile("model.onnx", "-t", target, "--compile")
    assert {x["source"] for x in found["layers"]} == {found["latency"]["source"]} == {source}
    assert found["macs"] == MACS


def test_an_fp16_build_is_costed_as_fp16(profile, tmp_path):
    (tmp_path / "npu.toml").write_text(
        EXAMPLE.read_text().replace("[rules]", "[rules]\nfp16 = true")
    )
    narrow, half, compiled = (
        profile("model.onnx", "-t", "npu.toml", *options)["latency"]["ms"]
        for options in ([], ["--precision", "fp16"], ["--precision", "fp16", "--compile"])
    )
    assert narrow < half == compiled


def test_a_carried_operators_work_is_counted(profile, tmp_path):
    text = "(float[1,4,6,6,6] x) => (float[1,4,4,4,4] y) { y = Conv(x, w) }"
    save(tmp_path, text, w=kernel(4, 4, 3, 3, 3))
    for options in ([], ["--compile"]):
        found = profile("model.onnx", "-t", "orin-gpu", *options)
        assert found["macs"] == sum(x["macs"] for x in found["layers"]) == 4**4 * 4 * 27
        assert found["latency"]["uncosted"] == 0


def test_the_dla_and_the_gpu_take_turns_as_they_are_costed(profile, tmp_path):
    text = """(float[1,8,8,8] x) => (float[1,8,8,8] y) {
        a = Conv(x, w)  p = Exp(a)  b = Conv(x, v)  q = Exp(b)  y = Add(p, q)
    }"""
    save(tmp_path, text, w=kernel(8, 8, 1, 1), v=kernel(8, 8, 1, 1, seed=1))
    found = profile("model.onnx", "-t", "orin-dla")
    assert [key for key, _ in groupby(x["on_target"] for x in found["layers"])] == [True, False]
    exps = [x for x in found["layers"] if x["sources"][0] in ("p", "q")]
    assert len(exps) > 2 and {x["reason"] for x in exps} == {"the DLA has no Exp layer"}


def test_a_name_stays_in_its_row(cli, tmp_path):
    model = onnx.load(tmp_path / "model.onnx")
    model.graph.node[0].name = "one\ntwo"
    onnx.save(model, tmp_path / "model.onnx")
    assert "one two" in cli("profile", "model.onnx")[1].split("\n\n")[0]


def test_targets_stand_side_by_side(cli, profile):
    arguments = ("model.onnx", "-t", "sa8295p", "-t", "ethos-u55-32")
    found = profile(*arguments)
    assert found["macs"] == MACS
    assert found["profiles"] == [profile("model.onnx", "-t", x) for x in arguments[2::2]]
    header, *rows = cli("profile", *arguments, "--top", 2)[1].split("\n\n")[0].splitlines()[1:]
    assert header.split()[3:] == ["sa8295p", "ms", "Bound", "ethos-u55-32", "ms", "Bound"]
    name, *cells = rows[0].split()
    assert len(rows) == 2
    for each, cell in zip(found["profiles"], cells[-4::2], strict=True):
        parts = [x["ms"] for x in each["layers"] if x["sources"][0] == name]
        assert float(cell) == pytest.approx(sum(parts), abs=1e-4)


def test_a_bundle_gives_its_own_figures_and_serves_other_targets(profile, bundle):
    stored = json.loads((bundle / "manifest.json").read_text())
    assert profile(bundle) == profile(bundle, "-t", "ethos-u65-512") == stored["profile"]
    own, other = profile(bundle, "-t", "sa7255p")["profiles"]
    assert own == stored["profile"]
    assert (other["target"], other["model"], other["macs"]) == ("sa7255p", "model.onnx", MACS)
    assert by_name(other)["middle"]["macs"] == by_name(own)["middle"]["macs"]
    assert not any(x.startswith(("--precision", "--prune")) for x in options_of(other))


def test_a_boards_figures_take_the_place_of_estimates(profile, bundle, tmp_path):
    before = by_name(profile(bundle))
    (copy := tmp_path / "copy").mkdir()
    (copy / "manifest.json").write_bytes((bundle / "manifest.json").read_bytes())
    rows = [
        MeasuredLayer(name="a", ms=2, sources=before["stem"]["sources"]),
        MeasuredLayer(
            name="b", ms=3, sources=before["middle"]["sources"] + before["deep"]["sources"]
        ),
        MeasuredLayer(name="a copy", ms=0.5),
    ]
    latency = Latency(ms=6, cycles=None, source="measured", method="a log")
    digest = build_digest(read_manifest(copy))
    store(copy, Measurement(build=digest, logs=(), latency=latency, span="call", layers=rows))
    found = profile(copy)
    after = by_name(found)
    assert (found["latency"]["ms"], found["latency"]["source"]) == (6, "measured")
    assert (after["stem"]["ms"], after["stem"]["source"]) == (2, "measured")
    rate = after["stem"]["macs"] / 2e-3
    assert after["stem"]["utilisation"] == pytest.approx(rate / found["peak_macs_per_s"])
    assert after["middle"]["ms"] + after["deep"]["ms"] == pytest.approx(3)
    assert after["middle"]["source"] == "model-estimate"  # only their sum was measured
    assert after["logits"] == before["logits"]
    assert "0.500 ms" in found["notes"][-1]


def test_the_trace_has_each_layer_in_turn(profile):
    for _ in range(2):  # an earlier trace is replaced
        found = profile("model.onnx", "-t", "sa8295p", "--trace", "new/trace.json")
    events = json.loads(Path("new/trace.json").read_text())["traceEvents"]
    spans = [x for x in events if x["ph"] == "X"]
    assert [x["name"] for x in spans] == ["the call", *by_name(found)]
    assert all(a["ts"] + a["dur"] == b["ts"] for a, b in pairwise(spans))
    assert spans[-1]["ts"] + spans[-1]["dur"] == pytest.approx(
        found["latency"]["ms"] * 1e3, abs=0.1
    )
    levels = [x["args"]["value"] for x in events if x["ph"] == "C"]
    assert levels == [*(x["live_bytes"] for x in found["layers"]), 0]


@pytest.mark.parametrize(
    "text",
    [
        "(float[1,4] x) => (float[1,4] y) { y = Identity(x) }",
        "(float[1,4] x) => (float[2,2] y) { y = Reshape(x, square) }",
        "(float[1,4] x) => (int64[2] y) { y = Identity(square) }",
    ],
)
def test_a_model_that_does_no_work(cli, tmp_path, text):
    save(tmp_path, text, square=np.array([2, 2]))
    for targets in ("-t", "sa8295p"), ("-t", "cpu", "-t", "ethos-u65-512"):
        status, out, err = cli("profile", "model.onnx", *targets, "--trace", "trace.json")
        assert status == 0 and "In all" in out, err


def test_a_dynamic_shape_must_be_given(cli, profile, tmp_path):
    save(
        tmp_path,
        "(float[1,3,H,W] x) => (float[1,8,H,W] y) { y = Conv(x, w) }",
        w=kernel(8, 3, 1, 1),
    )
    status, _, err = cli("profile", "model.onnx")
    assert status == 2 and "--input-shape x=" in err
    assert profile("model.onnx", "--input-shape", "x=1x3x10x20")["macs"] == 4800


def test_bad_input_is_named_and_nothing_is_lost(cli, bundle):
    model = Path("model.onnx").read_bytes()
    Path("empty").mkdir()
    for arguments, message in {
        ("gone.onnx",): "Cannot read the model gone.onnx",
        ("empty",): "empty is not a bundle",
        ("model.onnx", "-t", "sa8775"): "Did you mean 'sa8775p'",
        ("model.onnx", "-t", "ethos-u55-128", "--precision", "fp16"): "has no FP16",
        ("model.onnx", "--sram", "lots"): "'lots' is not a size",
        ("model.onnx", "--trace", "model.onnx"): "model.onnx exists and is not a trace",
        (bundle, "--input-shape", "x=1x3x8x8"): "--input-shape cannot change it",
    }.items():
        status, out, err = cli("profile", *arguments)
        assert (status, out) == (2, "") and message in err
    assert Path("model.onnx").read_bytes() == model


@pytest.mark.parametrize(
    ("name", "millions"),
    [("yolox_nano.onnx", 523), ("yolox_nano_fp16.tflite", 523), ("mobilenet_v2_int8.tflite", 301)],
)
def test_the_macs_of_public_models(profile, corpus, name, millions):
    found = profile(corpus / "models" / name, "-t", "sa8295p")
    assert round(found["macs"] / 1e6) == millions
    assert round(sum(x["macs"] for x in found["layers"]) / 1e6) == millions
