"""A build's parts, each run from its own files as a board's runtime would, give its outputs."""

import ctypes
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from camshaft.aligned import aligned_bytes
from camshaft.backends import backend_for, ports
from camshaft.backends.ethosu.outline import outline_of
from camshaft.backends.hexagon import qnn
from camshaft.codegen import PORTABLE, Toolchain
from camshaft.codegen.toolchain import LINK_FLAGS
from camshaft.execute import reference
from camshaft.execute.calls import pointers
from camshaft.execute.litert_process import simulate
from camshaft.ir import FLOAT, INDEX, Rounding, Window, build, exact, ops
from camshaft.targets import load_target
from tests import zoo
from tests.backends.hexagon.test_backend import build_and_compare
from tests.models import run_onnx
from tests.needs import need_extra

GENERIC = Path(__file__).parents[2] / "examples" / "my_npu.toml"


def backend(name):
    if name == "sa8775p":
        need_extra("onnxruntime_qnn", "hexagon")
    found = backend_for(load_target(str(name)))
    return found.varied({"finalization_mode": 0}) if name == "sa8775p" else found


def cut_in_three(dtype="int8"):
    """Exact integer arithmetic between two layers, and a tensor that passes it by."""
    first = zoo.conv(build.placeholder("x", zoo.IMAGE))
    (first,) = zoo.retyped(zoo.graph_of({"y": first}), dtype).outputs["y"].inputs
    whole = build.convert(build.convert(first, FLOAT), INDEX)
    halved = replace(exact.apply("div", np.dtype("i4"), whole, 2), sources=("halved",))
    back = build.convert(build.convert(halved, FLOAT), first.element)
    return zoo.graph_of({"y": build.convert(build.binary("add", back, first), FLOAT)})


def run_c(folder, part, inputs):
    source, toolchain = folder / part.files["source"], Toolchain(PORTABLE)
    assert not list(source.parent.glob("*.onnx"))
    kernels = ["-DCAMSHAFT_KERNELS_APART", toolchain.entry_flag, toolchain.kernel_object()]
    toolchain.run([*LINK_FLAGS, *kernels, source.name, "-o", "part.so"], source.parent)
    run = ctypes.CDLL(str(source.parent / "part.so"))[f"{source.stem}_run"]
    run.argtypes = [ctypes.c_void_p] * 5
    outputs, arena = (
        [np.empty(y.shape, y.dtype) for y in part.outputs],
        aligned_bytes(part.arena_bytes),
    )
    assert run(pointers(inputs), pointers(outputs), arena.ctypes.data, None, None) == 0
    return outputs


def run_on_npu(folder, made, part, inputs):
    given = folder / part.files["compiler_input"]
    if "context_model" in part.files:
        return qnn.emulate(given.parent, made.compiler.options, [inputs])[0]
    if given.suffix == ".tflite":
        (operator,) = outline_of((folder / part.files["artifact"]).read_bytes()).operators
        assert operator.name == "ethos-u"
        return simulate(given, [inputs])[0]
    feeds = {x.name: value for x, value in zip(part.inputs, inputs, strict=True)}
    return list(run_onnx(given, feeds).values())


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("sa8775p", "int8"), ("sa8775p", "int16"), ("ethos-u55-128", "int8"), (GENERIC, "int8")],
)
def test_the_parts_in_order_give_what_the_artifact_does(target, dtype, tmp_path):
    chosen, graph = backend(target), cut_in_three(dtype)
    graph = replace(graph, rounding=Rounding(chosen.target.rules.rounding))
    made = chosen.compile(graph, tmp_path, None)
    made = chosen.export(graph, tmp_path, made, []) if chosen.exact else made
    assert [part.on_host for part in made.parts] == [False, True, False]
    assert "halved" in made.parts[1].nodes and len(made.parts[2].inputs) == 2

    stored = ports.encode(made.io.inputs, zoo.feeds(graph), graph)
    tensors = dict(stored)
    for part in made.parts:
        inputs = [tensors[x.name] for x in part.inputs]
        run = (
            run_c(tmp_path, part, inputs)
            if part.on_host
            else run_on_npu(tmp_path, made, part, inputs)
        )
        assert [(y.dtype, y.shape) for y in run] == [(y.dtype, y.shape) for y in part.outputs]
        tensors |= {y.name: value for y, value in zip(part.outputs, run, strict=True)}
    (whole,) = chosen.run_artifact(tmp_path, made, [stored])
    np.testing.assert_equal({name: tensors[name] for name in whole}, dict(whole))
    found, wanted = (
        ports.decode(made.io.outputs, whole, graph),
        reference.run(graph, zoo.feeds(graph)),
    )
    assert np.mean(np.abs(found["y"] - wanted["y"])) < 0.01 * np.ptp(wanted["y"])


def test_hexagons_wrapper_leaves_plain_nodes_to_the_host(tmp_path):
    """QNN would take this pool and miscount its padding."""
    window = Window((5, 5), (2, 2), pads=(2, 2, 2, 2))
    x = build.placeholder("x", zoo.IMAGE)
    y = zoo.conv(build.apply(ops.AveragePool(window), zoo.conv(x)))
    chosen, graph = backend("sa8775p"), zoo.retyped(zoo.graph_of({"y": y}), "int8")
    made = chosen.compile(graph, tmp_path, None)
    wrapper = onnx.load(tmp_path / made.files["context_model"])
    kinds = [node.op_type for node in wrapper.graph.node if "uantize" not in node.op_type]
    assert [x for x in kinds if x != "Transpose"] == ["EPContext", "AveragePool", "EPContext"]
    models = [(tmp_path / x.files["compiler_input"]).read_bytes() for x in made.parts[::2]]
    again = [qnn.compile_model(model, made.compiler.options).estimate for model in models]
    assert made.latency.cycles == sum(estimate.cycles for estimate in again)

    feeds = zoo.feeds(graph)
    (stored,) = chosen.run_artifact(tmp_path, made, [ports.encode(made.io.inputs, feeds, graph)])
    found, wanted = ports.decode(made.io.outputs, stored, graph), reference.run(graph, feeds)
    np.testing.assert_allclose(found["y"], wanted["y"], atol=0.02 * np.ptp(wanted["y"]))


def test_ethos_u_lists_the_copy_of_a_float_input_that_is_also_an_output(tmp_path):
    x = build.placeholder("x", (4,))
    made = backend("ethos-u55-128").compile(zoo.graph_of({"echo": x}), tmp_path, None)
    assert [(entry.node, entry.op) for entry in made.fallback] == [("echo", "Reshape")]
    assert [part.on_host for part in made.parts] == [True]


def test_carried_branches_in_two_host_parts_keep_their_names_apart(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        branch (float[1, 10, 12, 8] x) => (float[1, 10, 12, 8] y) <float zero = {0}> {
            total = ReduceSum<keepdims = 0>(x)  positive = Greater(total, zero)
            y = If(positive) <
                then_branch = a () => (float[1, 10, 12, 8] u) { u = Max(x, zero) },
                else_branch = b () => (float[1, 10, 12, 8] v) { v = Neg(x) }>
        }""").SerializeToString()
    y = build.placeholder("x", zoo.IMAGE)
    for _ in range(2):
        y = build.apply(ops.Opaque("onnx", "If", model, 0, y.shape, "why"), zoo.conv(y, 8, (1, 1)))
    graph = zoo.retyped(zoo.graph_of({"y": y}), "int8")
    made = build_and_compare(backend("sa8775p"), graph, tmp_path, 0.03)
    assert [part.on_host for part in made.parts] == [False, True, False, True]
    onnx.checker.check_model(tmp_path / made.files["context_model"])
