"""Look-ups in a correlation volume, as optical flow networks spell them."""

import json

import numpy as np
import pytest

from camshaft.backends.hexagon.indices import with_qnn_indexing
from camshaft.formats import onnx
from camshaft.ir import ops
from camshaft.passes import simplify
from camshaft.passes.rewrites import everywhere
from camshaft.passes.rewrites.atlas import STACKED_IMAGES
from camshaft.quantize.draft import draft, draft_quantizer
from camshaft.quantize.quantizer import PrecisionPlan
from camshaft.quantize.unquantized import around_grids
from camshaft.targets import load_target
from tests.formats.onnx.making import noise, parse
from tests.models import build, run_onnx, samples, snr_db
from tests.needs import need_extra
from tests.passes.rewrites.networks import assert_same

HEIGHT, WIDTH = 15, 18
PIXELS = HEIGHT * WIDTH
GRIDS = {
    "whole": "scaled = Mul(places, gains)  grid = Sub(scaled, one)",
    "by parts": """px, py = Split<axis=3, num_outputs=2>(places)  gx = Div(px, half_width)
        gy = Div(py, half_height)  joined = Concat<axis=3>(gx, gy)  grid = Sub(joined, one)""",
    "not linear": "scaled = Mul(places, gains)  bent = Sin(scaled)  grid = Sub(bent, one)",
    "constant": "grid = Identity(fixed)",
}


def model_of(grid, attributes=""):
    text = f"""(float[1,4,{HEIGHT},{WIDTH}] x) => (float[1,18,{HEIGHT},{WIDTH}] y) {{
        first = Conv(x, w0)  second = Conv(x, w1)  flow = Conv(x, w2)
        a = Reshape(first, flat)  b = Reshape(second, flat)  rows = Transpose<perm=[0,2,1]>(a)
        product = MatMul(rows, b)  images = Reshape(product, volume)  fine = Div(images, root)
        coarse = AveragePool<kernel_shape=[2,2], strides=[2,2]>(fine)
        moved = Add(flow, own)  last = Transpose<perm=[0,2,3,1]>(moved)
        centres = Reshape(last, points)  places = Add(centres, window)  {GRIDS[grid]}
        near = GridSample{attributes}(fine, grid)  far = GridSample{attributes}(coarse, grid)
        both = Concat<axis=1>(near, far)  pixels = Reshape(both, image)
        y = Transpose<perm=[0,3,1,2]>(pixels) }}"""
    constants = {
        "w0": noise(8, 4, 1, 1),
        "w1": noise(8, 4, 1, 1, seed=1),
        "w2": noise(2, 4, 1, 1),
        "own": np.indices((HEIGHT, WIDTH))[None, ::-1],
        "window": np.moveaxis(np.indices((3, 3)) - 1, 0, -1),
        "gains": [2 / WIDTH, 2 / HEIGHT],
        "fixed": noise(PIXELS, 3, 3, 2),
        "half_width": WIDTH / 2,
        "half_height": HEIGHT / 2,
        "one": 1,
        "root": 8**0.5,
    }
    shapes = {"flat": [1, 8, -1], "volume": [-1, 1, HEIGHT, WIDTH], "points": [-1, 1, 1, 2]}
    floats = {name: np.float32(value) for name, value in constants.items()}
    return parse(text, image=[1, HEIGHT, WIDTH, -1], **shapes, **floats)


@pytest.mark.parametrize("attributes", ["", "<align_corners=1>", '<padding_mode="border">'])
@pytest.mark.parametrize("grid", GRIDS)
def test_stacked_images_give_the_same_samples(grid, attributes):
    graph = simplify(onnx.read(model_of(grid, attributes)))
    changed = STACKED_IMAGES.apply(graph, everywhere)
    assert_same(graph, changed)
    assert STACKED_IMAGES.apply(changed, everywhere) is changed
    kinds = ops.GridSample | ops.AveragePool | ops.Pad
    assert max(x.shape[0] for x in changed.operations if isinstance(x.op, kinds)) <= 10
    if grid != "not linear":  # no grid is computed for each image
        assert all(x.shape[0] < PIXELS for x in changed.operations if isinstance(x.op, ops.Binary))


def test_an_8_bit_volume_is_widened_before_it_is_stacked():
    graph = STACKED_IMAGES.apply(simplify(onnx.read(model_of("whole"))), everywhere)
    narrow = draft(draft_quantizer(graph, load_target("sa8775p").rules), PrecisionPlan())
    told = with_qnn_indexing(narrow)
    stacks = [x.inputs[0] for x in told.operations if isinstance(x.op, ops.GridSample)]
    assert [(x.op.kind, x.element.width) for x in stacks] == [("Reshape", 16)] * 2


def test_no_place_in_a_stack_is_offered_fp16():
    graph = STACKED_IMAGES.apply(simplify(onnx.read(model_of("whole"))), everywhere)
    kept = around_grids(graph)
    assert {
        x for x in graph.operations if x.shape[-1] == 2 and isinstance(x.op, ops.Binary)
    } <= kept
    assert [x.shape[-1] for x in kept if x.macs] == [18, 18]  # those that spread the centres


def test_a_profile_has_the_stacks_that_every_build_has(cli, tmp_path):
    (path := tmp_path / "flow.onnx").write_bytes(model_of("whole").SerializeToString())
    layers = json.loads(cli("profile", path, "-t", "sa8775p", "--json")[1])["layers"]
    assert max(x["shape"][0] for x in layers if x["op"] == "GridSample") <= 10


def test_hexagon_runs_it_all_even_at_quick_effort(tmp_path):
    need_extra("onnxruntime_qnn", "hexagon")
    (path := tmp_path / "model.onnx").write_bytes(model_of("whole").SerializeToString())
    inputs = samples(1, 4, HEIGHT, WIDTH, count=4)
    bundle = build(path, "sa8775p", calibration=inputs, precision="w8a16")
    assert not bundle.manifest["fallback"] and not bundle.manifest["latency"]["uncosted"]
    stored = onnx.read(bundle.path / "model.qdq.onnx")
    assert max(x.shape[0] for x in stored.operations if isinstance(x.op, ops.GridSample)) <= 10
    assert snr_db(run_onnx(path, {"x": inputs[0]})["y"], bundle.run(inputs[0])["y"]) > 30
