import struct
import zipfile

import numpy as np
import onnx

from camshaft.backends.hexagon.dlc import with_dlc
from tests.models import build, classifier, kernel, samples, save

INPUTS = samples(1, 3, 16, 16, count=4)


def entry(path, name):
    """The writer leaves the checksums at zero, so `ZipFile.read` refuses it."""
    with zipfile.ZipFile(path) as archive:
        info = archive.getinfo(name)
    content = path.read_bytes()[info.header_offset :]
    start = 30 + sum(struct.unpack_from("<HH", content, 26))
    return content[start : start + info.file_size]


def test_it_holds_the_builds_ports_and_weights_and_repeats(tmp_path):
    bundle = build(classifier(tmp_path), "sa8775p", calibration=INPUTS)
    files, io = bundle.manifest["files"], bundle.manifest["io"]
    path = bundle.path / files["dlc"]
    for port in (*io["inputs"], *io["outputs"]):
        name = port["name"].encode()
        assert struct.pack("<I", len(name)) + name + b"\0" in entry(path, "model")
        assert np.float32(port["scale"]).tobytes() in entry(path, "model")
    constants = onnx.load(bundle.path / files["compiler_input"]).graph.initializer
    weights = [x for x in map(onnx.numpy_helper.to_array, constants) if x.ndim == 4]
    stored = entry(path, "model.params.bin")
    assert len(weights) == 4 and all(x.transpose(2, 3, 1, 0).tobytes() in stored for x in weights)

    first = path.read_bytes()
    assert b"1980-01-01" in entry(path, "dlc.metadata2.3.0")
    path.unlink()
    with_dlc(bundle.path, bundle._record)
    assert path.read_bytes() == first


def test_a_host_node_cuts_it_in_two(tmp_path):
    text = """(float[1,3,16,16] image) => (float[1,4,4,4] result) {
        c = Conv(image, w0)  s = GridSample<mode="bicubic">(c, grid)  result = Conv(s, w1)
    }"""
    constants = {"w0": kernel(4, 3, 1, 1), "w1": kernel(4, 4, 1, 1)}
    model = save(tmp_path, text, grid=np.tanh(samples(1, 4, 4, 2)[0]), **constants)
    bundle = build(model, "sa8775p", calibration=INPUTS)
    first, second = (
        entry(bundle.path / bundle.manifest["files"][x], "model") for x in ("dlc", "dlc_2")
    )
    assert b"image" in first and b"image" not in second
    assert any("only NPU nodes" in note for note in bundle.manifest["notes"])
