"""Indices and coordinates keep their precision on every target, and a sort is done once."""

import numpy as np
import onnx
import pytest

from tests.models import build, kernel, run_onnx, samples, save, snr_db

RANKED = """(float[1,3,8,8] x) => (float[1,5] top, float[1,5,4] rows) {
    s = Conv(x, w0)  p = Sigmoid(s)  flat = Reshape(p, row)  top, best = TopK(flat, k)
    b = Conv(x, w1)  planes = Reshape(b, boxes)  table = Transpose<perm=[0,2,1]>(planes)
    column = Unsqueeze(best, last)  places = Expand(column, wide)
    rows = GatherElements<axis=1>(table, places)
}"""


@pytest.mark.parametrize("target", ["cpu", "sa8775p", "orin-dla", "orin-gpu"])
def test_a_sort_with_two_results_is_exported_once(tmp_path, target):
    constants = {"row": [1, 64], "k": [5], "boxes": [1, 4, 64], "last": [2], "wide": [1, 5, 4]}
    model = save(tmp_path, RANKED, w0=kernel(1, 3, 1, 1), w1=kernel(4, 3, 1, 1), **constants)
    inputs = samples(1, 3, 8, 8)
    bundle = build(model, target, tmp_path / "out", calibration=inputs)
    files = [onnx.load(path).graph.node for path in (tmp_path / "out").rglob("*.onnx")]
    assert max([node.op_type for node in nodes].count("TopK") for nodes in files) == 1
    assert snr_db(run_onnx(model, {"x": inputs[0]})["top"], bundle.run(inputs[0])["top"]) > 15


WARPED = """(float[1,2,4,400] x, float[1,2,8,8] m) => (float[1,2,8,8] y) {
    features = Conv(x, w0)  flow = Conv(m, w1)  last = Transpose<perm=[0,2,3,1]>(flow)
    offsets = Mul(last, pixel)  grid = Add(offsets, base)  y = GridSample(features, grid)
}"""


@pytest.mark.parametrize("target", ["cpu", "sa8775p"])
def test_a_coordinate_is_finer_than_a_pixel(tmp_path, target):
    """At 8 bits, a grid over 400 pixels would move in steps of 1.6 of them."""
    base = np.random.default_rng(0).uniform(-0.95, 0.95, (1, 8, 8, 2)).astype(np.float32)
    weights = {"w0": kernel(2, 2, 1, 1), "w1": kernel(2, 2, 1, 1, seed=1)}
    model = save(tmp_path, WARPED, pixel=np.float32(1 / 200), base=base, **weights)
    pairs = zip(samples(1, 2, 4, 400), samples(1, 2, 8, 8), strict=True)
    inputs = [{"x": x, "m": m} for x, m in pairs]
    bundle = build(model, target, calibration=inputs, precision="w8a8")
    assert snr_db(run_onnx(model, inputs[0])["y"], bundle.run(inputs[0])["y"]) > 20
