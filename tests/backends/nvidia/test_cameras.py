"""Several cameras on one axis, which are the DLA's batch."""

import numpy as np
import onnx
import pytest

import camshaft
from tests.formats.onnx.making import noise, parse


@pytest.mark.parametrize("kind", ["float", "uint8"])
def test_they_need_no_gpu(kind, tmp_path):
    text = f"""({kind}[1,6,3,8,8] x) => (float[1,6,4,6,6] y) {{
        real = Cast<to=1>(x)  centred = Sub(real, mean)  images = Reshape(centred, batch)
        c = Conv(images, w)  y = Reshape(c, cameras) }}"""
    shapes = {"batch": [6, 3, 8, 8], "cameras": [1, 6, 4, 6, 6]}
    model = parse(text, w=noise(4, 3, 3, 3), mean=noise(3, 1, 1), **shapes)
    onnx.save(model, path := tmp_path / "cameras.onnx")
    samples = (abs(noise(8, 1, 6, 3, 8, 8)) * 50).astype("uint8")
    options = {"calibration": samples, "effort": "quick", "no_fallback": True}
    manifest = camshaft.optimize(path, "orin-dla", tmp_path / "out", **options).manifest
    ports = *manifest["io"]["inputs"], *manifest["io"]["outputs"]
    assert [port["shape"] for port in ports] == [[6, 3, 8, 8], [6, 4, 6, 6]]
    assert manifest["accuracy"]["steps"][-1]["outputs"][0]["snr_db"] > 25


def test_a_constant_table_that_sums_their_pixels_stays_indices_on_the_gpu(tmp_path):
    text = """(float[6,3,4,4] x) => (float[5,4] y) {
        c = Conv(x, w)  last = Transpose<perm=[0,2,3,1]>(c)  rows = Reshape(last, shape)
        y = ScatterElements<reduction="add">(empty, table, rows) }"""
    table = (np.arange(96) % 5)[:, None].repeat(4, 1)
    constants = {"w": noise(4, 3, 1, 1), "empty": np.zeros((5, 4), "f4"), "table": table}
    onnx.save(parse(text, 17, shape=[96, 4], **constants), path := tmp_path / "splat.onnx")
    options = {"calibration": noise(8, 6, 3, 4, 4), "effort": "quick"}
    manifest = camshaft.optimize(path, "orin-dla", tmp_path / "out", **options).manifest
    assert manifest["accuracy"]["steps"][-1]["outputs"][0]["snr_db"] > 25
