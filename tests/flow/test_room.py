"""Budgets cover the deployed program, and the search aims at what its other stages leave."""

import re

import numpy as np
import pytest

import camshaft
from camshaft.bundle.frame import Frame
from camshaft.deployment import project
from camshaft.flow.deployed import RANGE_CHECK_BYTES
from camshaft.flow.explore import Search, room
from tests.backends.ethosu.test_backend import board
from tests.flow.test_camera import images
from tests.models import build, classifier, kernel, samples, save

U55 = "ethos-u55-128"
CAMERA = {"format": "nv12", "width": 640, "height": 360, "fold": False}
FRAMES = {"calibration": images(8), "camera": CAMERA, "precision": "w8a8", "max_drop": 20}
DECODED = {"postprocess": {"kind": "segmentation"}, "metric": "agreement"}
TENSORS = {"calibration": samples(1, 3, 48, 48, count=8), "max_drop": 20}


def wide(folder):
    """Its middle tensor is most of its memory, and can be tiled."""
    text = """(float[1,3,48,48] x) => (float[1,4,24,24] y) {
        wide = Conv<pads=[1,1,1,1]>(x, w0)
        active = Relu(wide)
        y = Conv<pads=[1,1,1,1], strides=[2,2]>(active, w1)
    }"""
    return save(folder, text, w0=kernel(32, 3, 3, 3), w1=kernel(4, 32, 3, 3))


def cut(folder):
    """Quantized but for a mean. TFLite Micro lays the host's floats where the wide tensor was."""

    def rounded(name):
        quantize = f"{name}_q = QuantizeLinear({name}, scale, zero)"
        return f"{quantize} {name}_d = DequantizeLinear({name}_q, scale, zero)"

    text = f"""(float[1,3,48,48] x) => (float[1,8,24,24] y_d) {{
        {rounded("x")} {rounded("w0")} {rounded("w1")} {rounded("w2")}
        wide = Conv<pads=[1,1,1,1]>(x_d, w0_d) {rounded("wide")}
        narrow = Conv<pads=[1,1,1,1], strides=[2,2]>(wide_d, w1_d) {rounded("narrow")}
        mean = ReduceMean<axes=[1]>(narrow_d)
        centred = Sub(narrow_d, mean) {rounded("centred")}
        y = Conv<pads=[1,1,1,1]>(centred_d, w2_d) {rounded("y")}
    }}"""
    weights = {"w0": kernel(32, 3, 3, 3), "w1": kernel(8, 32, 3, 3), "w2": kernel(8, 8, 3, 3)}
    return save(folder, text, scale=np.float32(0.03), zero=np.int8(0), **weights)


def budget(bundle, name):
    return next(x for x in bundle.manifest["budgets"] if x["name"] == name)


@pytest.fixture
def header(monkeypatch, tmp_path):
    """Gives the text of a bundle's deployed headers, and compiles nothing."""
    monkeypatch.setattr(project, "build_program", lambda *given, edited: given[-1].touch())

    def read(bundle):
        path = camshaft.deploy(bundle.path, tmp_path / "project", name="net").path
        return "".join(x.read_text() for x in (path / "include").glob("net_*.h"))

    return read


def working_bytes(text):
    return sum(map(int, re.findall(r"#define NET_(?:SESSION|JOB)_BYTES (\d+)", text)))


@pytest.mark.parametrize(
    ("target", "make", "options"),
    [
        ("cpu", wide, FRAMES | DECODED),
        ("cortex-m55", wide, TENSORS | DECODED),
        (U55, wide, FRAMES | DECODED),
        (U55, cut, {}),
    ],
)
def test_the_sram_is_that_of_the_deployed_header(target, make, options, header, tmp_path):
    bundle = build(make(tmp_path), target, **options)
    memory = bundle.manifest["memory"]
    spare = memory["sram_bytes"] - working_bytes(header(bundle)) - (memory["stack_bytes"] or 0)
    assert 0 <= spare <= (0 if options else RANGE_CHECK_BYTES)


def test_weights_count_where_they_lie_in_sram(header, tmp_path):
    target = board(tmp_path, '[options]\nmemory_mode = "Sram_Only"', U55)
    bundle = build(wide(tmp_path), target, **FRAMES)
    text = header(bundle)
    constant_bytes = int(re.search(r"which has (\d+) bytes", text)[1])
    assert bundle.manifest["memory"]["sram_bytes"] == working_bytes(text) + constant_bytes


def test_a_dedicated_sram_holds_only_the_fast_memory(header, tmp_path):
    bundle = build(cut(tmp_path), "ethos-u65-256", camera=CAMERA)
    fast_bytes = int(re.search(r"NET_FAST_MEMORY_BYTES (\d+)", header(bundle))[1])
    memory = bundle.manifest["memory"]
    assert bundle.manifest["fallback"]
    assert fast_bytes <= memory["sram_bytes"] and "deployed" not in memory["method"]


@pytest.mark.parametrize(
    ("target", "make", "options"), [("cortex-m55", wide, FRAMES), (U55, cut, {})]
)
def test_the_inference_makes_room_for_the_rest(target, make, options, header, tmp_path):
    model = make(tmp_path)
    limit = build(model, target, **options).manifest["memory"]["sram_bytes"] - 1000
    bundle = build(model, target, sram=limit, **options)
    assert budget(bundle, "sram")["met"] and working_bytes(header(bundle)) <= limit
    front = bundle.manifest["search"]["front"]
    assert [x["sram_bytes"] for x in front if x["chosen"]] == [budget(bundle, "sram")["value"]]


def test_an_overhead_that_only_the_written_bundle_shows_starts_a_search(monkeypatch, tmp_path):
    monkeypatch.setattr(room, "overhead_of", lambda *_: {})
    model = wide(tmp_path)
    limit = build(model, U55, **FRAMES).manifest["memory"]["sram_bytes"] - 1000
    assert budget(build(model, U55, sram=limit, **FRAMES), "sram")["met"]


def test_a_miss_that_preprocessing_causes_starts_a_further_search(monkeypatch, tmp_path):
    def slow(*given):
        first, *others = stages(*given)
        return (first.model_copy(update={"ms": 1000}), *others)

    def explore(search):
        limits_ms.append(search.context.job.recipe.max_latency)
        return explored(search)

    limits_ms, explored, stages = [], Search._explore, Frame.stages
    monkeypatch.setattr(Search, "_explore", explore)
    monkeypatch.setattr(Frame, "stages", slow)
    options = FRAMES | {"effort": "normal", "max_latency": "1000.001ms"}
    build(classifier(tmp_path), "cpu", **options)
    assert limits_ms == pytest.approx([1000.001, 0.001])


def test_a_miss_names_the_least_that_a_whole_frame_needs(tmp_path):
    bundle = build(classifier(tmp_path), U55, sram="10KiB", max_latency="1ms", **FRAMES)
    notes = " ".join(bundle.manifest["notes"])
    assert "The SRAM budget binds" in notes and "The latency budget binds" in notes
    assert not any(x["met"] for x in bundle.manifest["search"]["front"])


def test_pruning_makes_up_for_the_time_of_the_other_stages(tmp_path):
    model, options = classifier(tmp_path), FRAMES | {"max_drop": 90}
    whole = build(model, U55, **options).manifest["latency"]
    limit_ms = whole["frame_ms"] - 0.2 * whole["ms"]
    assert whole["ms"] < limit_ms
    bundle = build(model, U55, max_latency=f"{limit_ms}ms", prune=True, **options)
    search = bundle.manifest["search"]
    assert budget(bundle, "max_latency")["met"] and not search["unpruned"]["met"]
    assert [x["pruned"] for x in search["front"] if x["chosen"]] == [True]
