"""What a deployed program says of a frame: its objects, and whether it is out of range."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import camshaft
from camshaft.bundle.probe import stored_samples
from camshaft.codegen import toolchain
from camshaft.data.camera.feed import camera_of, frame_placement
from camshaft.data.camera.frames import to_frame
from camshaft.data.postprocess import decode
from camshaft.data.saturation import is_out_of_range
from camshaft.deployment.pipeline import Signature
from camshaft.deployment.ranges import saturation_of
from tests.bare_metal import STRICT, need_qemu
from tests.models import build, kernel, save
from tests.runtime.test_saturation import photograph

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """A raw YOLOX head of three classes, on a camera's frames."""
    folder = tmp_path_factory.mktemp("detector")
    text = "(float[1,3,32,48] x) => (y) { y = Conv<strides=[8,8]>(x, w) }"
    model = save(folder, text, w=kernel(8, 3, 8, 8))
    (folder / "images").mkdir()
    for number in range(12):
        photograph(RANDOM, (96, 54)).save(folder / f"images/{number}.png")
    tables = {
        "camera": {"format": "nv12", "width": 96, "height": 54},
        "preprocess": {"resize": "letterbox"},
        "postprocess": {"kind": "yolox", "boxes": "raw", "activation": "sigmoid", "max_boxes": 20},
    }
    return lambda target: build(
        model, target, folder / target, calibration=folder / "images", max_drop=100, **tables
    )


def run(program, frame, folder):
    frame.tofile(folder / "frame.nv12")
    line = [program, folder / "frame.nv12", "--json", "-o", folder / "out"]
    return json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("target", ["cpu", "cortex-m55"])
def test_a_frame_gives_the_scored_objects_in_its_own_pixels(
    detector, target, tmp_path, monkeypatch, cli
):
    if target == "cortex-m55":
        need_qemu()
    manifest = (bundle := detector(target))._record
    if target == "cortex-m55":  # the other's kernels would take long to compile again
        monkeypatch.setattr(toolchain, "FLAGS", (*toolchain.FLAGS, *STRICT))
    program = camshaft.deploy(bundle.path, tmp_path / "deployed").program
    camera = camera_of(manifest.camera)
    found = run(program, frame := to_frame(camera, photograph(RANDOM)), tmp_path)
    outputs = {"y": np.fromfile(tmp_path / "out/output-0.raw", np.float32)}
    boxes, scores, classes = decode(manifest.postprocess, outputs)
    detections = found["detections"]
    assert len(detections) == 20 and found["out_of_range"] is False
    assert [x["class"] for x in detections] == classes.tolist()
    np.testing.assert_array_equal(np.float32([x["score"] for x in detections]), scores)
    in_frame = frame_placement(manifest.camera).boxes_to_image(boxes)
    np.testing.assert_allclose([x["box"] for x in detections], in_frame, atol=1e-4)

    white = to_frame(camera, Image.new("RGB", (96, 54), "white"))
    np.concatenate([frame, white, RANDOM.permutation(frame), frame]).tofile("clip.nv12")
    status, out, errors = cli("monitor", "deployed", "clip.nv12", "--deadline", "1us", "--json")
    assert status == 0, errors
    (model,) = json.loads(out)["models"]
    assert (model["frames"], model["missed_deadlines"], model["out_of_range"]) == (4, 4, 2)
    assert {"preprocess", "range check", "decode"} < {x["name"] for x in model["stages"]}


@pytest.mark.parametrize("name", ["bundle", "host_nodes_in_loops"])
def test_a_bundle_of_format_1_goes_by_its_ports_ranges(name):
    bundle = camshaft.load(Path(__file__).parents[1] / "released/format_1" / name)
    manifest = bundle._record
    inputs = Signature.of_file(bundle.path / manifest.files["qdq"]).inputs
    (record,) = saturation_of(bundle.path, manifest, inputs, manifest.io.inputs).values()
    (feed,) = stored_samples(bundle.path, manifest, ["x"])[0].values()
    assert not is_out_of_range(record, feed) and not is_out_of_range(record, feed[..., ::-1] * 0.9)
    assert is_out_of_range(record, feed * 255)
