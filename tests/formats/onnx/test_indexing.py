"""Look-ups and sorts whose indices are computed, against ONNX Runtime."""

import numpy as np
import pytest

from camshaft.execute import host, reference
from camshaft.execute.native import Native
from camshaft.formats import onnx, tflite
from camshaft.formats.tflite.runtime import LiteRt
from camshaft.ir import ops
from tests.formats.onnx.making import labels, noise, parse, single

TABLES = {
    "float": noise(5, 4, 3),
    "int64": (1 << 60) + np.arange(60).reshape(5, 4, 3),
    "uint8": np.arange(60, dtype=np.uint8).reshape(5, 4, 3),
    "bool": noise(5, 4, 3) > 0,
}


def assert_exact(model, feeds):
    graph = onnx.read(model)
    assert labels(graph, ops.Opaque) == []
    wanted = host.onnx_session(model.SerializeToString()).run(None, feeds)
    for runs in (graph, onnx.read(onnx.write(graph))):
        for found, value in zip(reference.run(runs, feeds).values(), wanted, strict=True):
            np.testing.assert_array_equal(found, value, strict=True)
    return graph


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("dtype", TABLES)
@pytest.mark.parametrize(
    ("operator", "shape"), [("Gather", ()), ("Gather", (2, 3)), ("GatherElements", (4, 6, 2))]
)
def test_a_look_up_keeps_every_bit(operator, shape, dtype, fixed):
    feeds = {"i": np.asarray(np.random.default_rng(0).integers(-4, 4, shape))}
    declared = f"int64{list(shape) or ''} i" + ("" if fixed else f", {dtype}[5,4,3] x")
    result = [5, *shape, 3] if operator == "Gather" else list(shape)
    text = f"({declared}) => ({dtype}{result} y) {{ y = {operator}<axis=1>(x, i) }}"
    table = {"x": TABLES[dtype]}
    assert_exact(parse(text, **table) if fixed else parse(text), feeds if fixed else feeds | table)


@pytest.mark.parametrize("dtype", TABLES)
@pytest.mark.parametrize(
    ("batch", "shape"),
    [(0, [1]), (0, [3]), (0, [6, 2]), (1, [5, 2]), (1, [5, 7, 1]), (2, [5, 4, 1])],
)
def test_a_look_up_by_tuples_keeps_every_bit(batch, shape, dtype):
    result = shape[:-1] + [5, 4, 3][batch + shape[-1] :]
    text = f"""({dtype}[5,4,3] x, int64{shape} i) => ({dtype}{result or ""} y) {{
        y = GatherND<batch_dims={batch}>(x, i) }}"""
    feeds = {"x": TABLES[dtype], "i": np.random.default_rng(0).integers(-3, 3, shape)}
    graph = assert_exact(parse(text), feeds)
    assert not Native(graph).program.host_nodes


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_top_k_puts_the_earlier_of_equal_values_first(dtype, largest):
    text = f"""({dtype}[6,9] x) => ({dtype}[4,9] y, int64[4,9] i) {{
        y, i = TopK<axis=0, largest={largest}>(x, k) }}"""
    x = np.rint(noise(6, 9))
    x = x if dtype == "float" else np.iinfo(np.int64).min + 8 + x.astype(np.int64)
    graph = assert_exact(parse(text, k=[4]), {"x": x})
    assert [node.op_type for node in onnx.write(graph).graph.node].count("TopK") == 1


def test_tflite_reads_nothing_beyond_a_table():
    text = "(int32[5] i) => (float[5,4,3] y) { y = Gather(x, i) }"
    graph = onnx.read(parse(text, x=TABLES["float"]))
    feeds = {"i": np.array([1, -1, 99, -99, 0], np.int32)}
    for found in (reference.run(graph, feeds), LiteRt(tflite.write(graph)).run(feeds)):
        np.testing.assert_array_equal(found["y"], TABLES["float"][[1, 4, 4, 0, 0]])


def test_a_carried_operator_runs_once_for_all_of_its_results(monkeypatch):
    graph = onnx.read(single("MaxPool", (1, 2, 4, 4), outputs=2, kernel_shape=[2, 2]))
    runs, runner = [], host._runner
    monkeypatch.setattr(host, "_runner", lambda *x: runs.append(x) or runner(*x))
    native = Native(graph)
    for seed in range(2):
        x = noise(1, 2, 4, 4, seed=seed)
        for found in (reference.run(graph, {"x": x}), native.run({"x": x})):
            np.testing.assert_array_equal(found["y0"], x.ravel()[found["y1"]])
    assert len(runs) == 4


@pytest.mark.parametrize("dtype", ["float", "int64"])
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize(
    ("operator", "indices", "expanded", "updates"),
    [
        ("ScatterND<", [7, 1], [7, 1], [7, 4, 3]),
        ("ScatterND<", [2, 3, 2], [2, 3, 2], [2, 3, 3]),
        ("ScatterElements<axis=1,", [4, 6, 2], [4, 6, 2], [4, 6, 2]),
        ("ScatterElements<axis=0,", [7, 1, 1], [7, 4, 3], [7, 4, 3]),
        ("ScatterElements<axis=-1,", [5, 1, 6], [5, 4, 6], [5, 4, 6]),
    ],
)
def test_a_scatter_keeps_every_bit(operator, indices, expanded, updates, reduction, dtype):
    text = f"""({dtype}[5,4,3] x, int64{indices} i, {dtype}{updates} u) => ({dtype}[5,4,3] y) {{
        at = Expand(i, shape)  y = {operator} reduction="{reduction}">(x, at, u) }}"""
    rng, table = np.random.default_rng(0), TABLES[dtype]
    feeds = {"x": table, "i": rng.integers(-3, 3, indices), "u": rng.choice(table.ravel(), updates)}
    graph = assert_exact(parse(text, shape=expanded), feeds)
    native = Native(graph)
    assert not native.program.host_nodes
    np.testing.assert_array_equal(native.run(feeds)["y"], reference.run(graph, feeds)["y"])


def test_indices_that_repeat_along_the_channels_name_whole_rows():
    text = """(float[1,9,8] x, int64[1,5,1] i) => (float[1,9,8] y) { at = Expand(i, shape)
        few = GatherElements<axis=1>(x, at)  y = ScatterElements<axis=1>(x, at, few) }"""
    graph = onnx.read(parse(text, shape=[1, 5, 8]))
    found = {type(x.op): x.inputs[1].shape for x in graph.nodes if isinstance(x.op, ops.Indexing)}
    assert found == {ops.Take: (5,), ops.Scatter: (5,)}


@pytest.mark.parametrize(("channels", "rows"), [([0, 1, 2], 5), ([0, 2, 1], 15)])
def test_an_assignment_to_every_channel_of_some_cells_scatters_whole_rows(channels, rows):
    text = """(float[3,8] x, int64[5] i, float[3,5] u) => (float[3,8] y) { all = Expand(i, shape)
        cells = Unsqueeze(all, last)  at = Concat<axis=-1>(lanes, cells)  y = ScatterND(x, at, u)
    }"""
    lanes = np.repeat(channels, 5).reshape(3, 5, 1)
    feeds = {"x": noise(3, 8), "i": np.array([7, -2, 0, 3, 1]), "u": noise(3, 5)}
    graph = assert_exact(parse(text, shape=[3, 5], last=[-1], lanes=lanes), feeds)
    assert [x.inputs[1].size for x in graph.nodes if isinstance(x.op, ops.Scatter)] == [rows]
