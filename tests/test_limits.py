"""Input past a limit is refused by name, under a cap on memory and time."""

import os
import resource
import subprocess
import sys
import zipfile
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from camshaft import InputError, limits
from camshaft.config import read_json, read_toml
from camshaft.formats import onnx as onnx_format
from tests.formats.tflite.sketch import Sketch
from tests.models import build, classifier, kernel, save

CAP_BYTES, CAP_CPU_S = 3 << 30, 30
HUGE = 10**6


def chain(op_type, count, domain=""):
    names = ["x", *map(str, range(count - 1)), "y"]
    return [helper.make_node(op_type, [a], [b], domain=domain) for a, b in pairwise(names)]


def of_nodes(folder, nodes, **more):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    graph = helper.make_graph(nodes, "g", [x], [y], **more.pop("graph", {}))
    onnx.save(helper.make_model(graph, opset_imports=opsets, **more), path := folder / "m.onnx")
    return path


def functions(folder, levels, calls):
    def function(level):
        body = chain(f"f{level - 1}", calls, "own") if level else chain("Relu", 1)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
        return helper.make_function("own", f"f{level}", ["x"], ["y"], body, opsets)

    return of_nodes(
        folder, chain(f"f{levels}", 1, "own"), functions=map(function, range(levels + 1))
    )


def branches(folder, levels):
    text = "y = Relu(x)"
    for _ in range(levels):
        text = f"y = If<then_branch = t () => (y) {{ {text} }}, else_branch = e () => (x) {{}}>(c)"
    return save(folder, f"(float[1] x, bool c) => (float[1] y) {{ {text} }}")


def computing(body, **constants):
    arrays = {name: np.array(value) for name, value in constants.items()}
    text = f"(float[1,1,4,4] x) => (y) {{ {body} }}"
    return lambda folder: save(folder, text, **arrays)


def looping(step):
    graph = f"b (int64 i, bool c, float[n] v) => (bool d, float[m] w) {{ d = Identity(c) {step} }}"
    body = f"k = Loop<body = {graph}>(trips, go, one) s = ReduceSum(k) y = Add(x, s)"
    return computing(body, trips=10**15, go=True, one=np.ones(1, np.float32))


def sparse_weights(folder):
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [1.0])
    indices = helper.make_tensor("i", TensorProto.INT64, [1], [0])
    weights = [helper.make_sparse_tensor(values, indices, [HUGE, HUGE])]
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    return of_nodes(folder, nodes, graph={"sparse_initializer": weights})


def hollow(path, size_bytes):
    path.touch()
    os.truncate(path, size_bytes)
    return path


def with_external_data(folder, location):
    weights = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[1])
    weights.data_location = TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=str(location))
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    return of_nodes(folder, nodes, graph={"initializer": [weights]})


def large_external_data(folder):
    return with_external_data(folder, hollow(folder / "w.bin", 8 << 30).name)


def tflite(name, *operands, shape=(1, 4, 4, 1)):
    def make(folder):
        model = Sketch()
        x = model.input(*shape)
        one = model.constant(1.0, "float32")
        model.op(name, [{"x": x, "one": one}.get(str(each), each) for each in operands])
        return model.save(folder)

    return make


def tflite_calling_itself(folder):
    model = Sketch()
    for _ in range(2):
        inputs = [model.constant([True], "bool"), model.input(3)]
        model.op("IF", inputs, "If", thenSubgraphIndex=1, elseSubgraphIndex=1)
        model.begin_subgraph()
    model.model.subgraphs.pop()
    return model.save(folder)


MODELS = {
    "file": (lambda x: hollow(x / "m.onnx", 8 << 30), "limit is 2,048 MiB"),
    "tflite file": (lambda x: hollow(x / "m.tflite", 8 << 30), "limit is 2,048 MiB"),
    "pipe": (lambda x: os.mkfifo(x / "m.onnx") or x / "m.onnx", "is not a file"),
    "external data": (large_external_data, "limit is 2,048 MiB"),
    "nodes": (lambda x: of_nodes(x, chain("Relu", limits.NODES + 1)), "100,000 nodes"),
    "functions that multiply": (lambda x: functions(x, 12, 10), "100,000 nodes"),
    "functions that nest": (lambda x: functions(x, 2000, 1), "16 levels"),
    "branches": (lambda x: branches(x, 20), "16 levels"),
    "input": (lambda x: save(x, f"(float[1,{HUGE},{HUGE}] x) => (y) {{y = Relu(x)}}"), "Input 'x'"),
    "axes": (lambda x: save(x, f"(float[{'1,' * 70}1] x) => (y) {{y = Relu(x)}}"), "71 axes"),
    "resize": (computing("y = Resize(x,,,s)", s=[1, 1, 10**10, 4]), "'y' (Resize) is too large"),
    "pad": (computing('y = Pad<mode="edge">(x, p)', p=[0, 0, 0, 10**11] * 2), "(Pad) is too large"),
    "tile": (computing("y = Tile(x, r)", r=[1, 1, HUGE, HUGE]), "(Tile) is too large"),
    "fill": (computing("k = ConstantOfShape(s) y = Add(x, k)", s=[9 * 10**8]), "computes past"),
    "range": (computing("y = Range(a, b, c)", a=0, b=10**12, c=1), "(Range) is too large"),
    "sparse": (sparse_weights, "computes past"),
    "growing loop": (looping("w = Concat<axis=0>(v, v)"), "(Loop) cannot be read"),
    "tflite input": (tflite("TANH", "x", shape=(HUGE, HUGE)), "'t0' is too large"),
    "tflite fill": (tflite("FILL", [HUGE, HUGE], "one"), "computes past"),
    "tflite tile": (tflite("TILE", "x", [1, HUGE, HUGE, 1]), "computes past"),
    "tflite pad": (tflite("PAD", "x", [[0, 0], [0, HUGE], [0, HUGE], [0, 0]]), "is too large"),
    "tflite recursion": (tflite_calling_itself, "16 levels"),
}
READ_EACH = """
import pathlib, sys
from camshaft import InputError
from camshaft.execute.source import Source
for path in sys.argv[1:]:
    try:
        Source(pathlib.Path(path), {})
    except InputError as error:
        pathlib.Path(path + ".said").write_text(str(error))
"""


def test_a_model_past_a_limit_is_refused_under_a_cap(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CAP_CPU_S, CAP_CPU_S))

    paths = {}
    for name, (make, _) in MODELS.items():
        (tmp_path / name).mkdir()
        paths[name] = make(tmp_path / name)
    subprocess.run([sys.executable, "-c", READ_EACH, *paths.values()], preexec_fn=cap, check=True)
    for name, (_, words) in MODELS.items():
        assert words in paths[name].with_suffix(paths[name].suffix + ".said").read_text(), name


def test_a_loop_without_end_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LOOP_S", 0.2)
    with pytest.raises(InputError, match=r"\(Loop\).*loops past the limit"):
        onnx_format.read(looping("w = Identity(v)")(tmp_path))


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder"])
def test_external_data_stays_in_the_models_folder(tmp_path, way):
    (folder := tmp_path / "model").mkdir()
    (outside := tmp_path / "w.bin").write_bytes(np.float32(1).tobytes())
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    (folder / "own").write_bytes(outside.read_bytes())
    assert onnx_format.read(with_external_data(folder, "own")).outputs
    location = {"parent": "../w.bin", "absolute": outside, "link": "link"}.get(way, "up/w.bin")
    with pytest.raises(InputError, match="external data"):
        onnx_format.read(with_external_data(folder, location))


@pytest.mark.parametrize(("read", "start"), [(read_toml, "a = "), (read_json, "")])
def test_text_that_nests_too_deeply_or_is_too_long(tmp_path, read, start):
    (path := tmp_path / "deep").write_text(start + "[" * 100_000 + "]" * 100_000)
    with pytest.raises(InputError, match="too deeply"):
        read(path)
    with pytest.raises(InputError, match="too large"):
        read(hollow(path, 2 << 30))


def test_samples_are_not_unpickled(tmp_path):
    class Marks:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "ran",)

    np.save(path := tmp_path / "x.npy", np.array([Marks()]))
    with pytest.raises(InputError, match="never loaded"):
        build(classifier(tmp_path), calibration=path)
    assert not (tmp_path / "ran").exists()


def test_an_archive_that_would_fill_the_disk_is_not_unpacked(tmp_path):
    path = tmp_path / "x.npz"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w") as member:
            np.save(member, kernel(64, 3, 16, 16))
        archive.getinfo("x.npy").file_size = 1 << 60
    with pytest.raises(InputError, match="unpacks to more than"):
        build(classifier(tmp_path), calibration=path)
