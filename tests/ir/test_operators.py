"""Walks the operators, and holds each part of each definition against its float meaning.

An operator must have a case in `zoo.py`. That also puts it through the tests of the gradients, of
the PyTorch rules and of each vendor's compiler.
"""

import inspect
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from camshaft import InputError
from camshaft.backends import backend_for
from camshaft.execute import reference
from camshaft.execute.floating import Floating
from camshaft.execute.native import Native
from camshaft.formats import onnx, tflite
from camshaft.formats.tflite.runtime import LiteRt
from camshaft.ir import build, integer, ops, rewrite, walk
from camshaft.ir.attention import recognise_attention
from camshaft.passes.legalize import legalize
from camshaft.targets import load_target
from camshaft.targets.engine import Passes
from tests import zoo
from tests.passes.rewrites import networks

ACCELERATED, HOSTED = zoo.operators(), zoo.host_operators()
ATTENTION = rewrite(zoo.graph_of({"attention": networks.attention(6, 2, 6)}), recognise_attention)
CASES = ACCELERATED | HOSTED | dict(ATTENTION.outputs)  # which every back end is given decomposed
NOT_COMPUTED = {"Constant", "Input", "Opaque"}
NOT_IN_TFLITE = {"GatherElements", "GridSample", "NonMaxSuppression", "Scatter"}
LEFT_TO_THE_HOST = {  # of the accelerated cases
    "ethos-u65-512": "grid_sample grid_sample_nearest",
    "orin-dla": """arg_max atan ceil concat cos div elu exp floor grid_sample grid_sample_nearest
        instance_norm layer_norm log matmul max_pool_dilated mish pow reciprocal reduce_min round
        rsqrt select sign sin softplus sqrt transpose""",
    "sa8775p": "",
}
every_case = pytest.mark.parametrize("name", CASES)


def definitions(base=ops.Op):
    """The classes under `ir/ops` that can be made."""
    for kind in base.__subclasses__():
        if kind.__module__.startswith(ops.__name__):
            yield from definitions(kind)
            if not inspect.isabstract(kind):
                yield kind


def traced(name):
    """The node, its operands' values and its own."""
    graph = zoo.graph_of({"y": CASES[name]})
    values = dict(reference.trace(graph, zoo.feeds(graph)))
    return CASES[name], [values[x] for x in CASES[name].inputs], values[CASES[name]]


def assert_computes(name, run, atol=1e-5):
    graph = zoo.graph_of({"out": CASES[name]})
    feeds = zoo.feeds(graph)
    wanted, found = reference.run(graph, feeds)["out"], run(graph, feeds)["out"]
    assert found.dtype == wanted.dtype
    np.testing.assert_allclose(found.astype(float), wanted, rtol=1e-4, atol=atol)


def test_every_operator_is_exported_and_has_a_case():
    assert [x for x in definitions() if getattr(ops, x.__name__, None) is not x] == []
    tables = (ops.Unary, ops.UNARY), (ops.Binary, ops.BINARY), (ops.Exact, ops.EXACT)
    kinds = {x.__name__ for x in definitions() if "function" not in x.__dataclass_fields__}
    kinds |= {kind(function).kind for kind, table in tables for function in table}
    kinds |= {ops.Reduce(function, ()).kind for function in ops.REDUCTIONS}
    assert kinds - NOT_COMPUTED - {"Convert"} == {x.op.kind for x in CASES.values()}


def test_an_operator_that_lacks_a_part_cannot_be_made():
    parts = {"shape", "role", "evaluate", "integer_form", "gradient", "coupling", "halo"}
    assert ops.Op.__abstractmethods__ == parts | {"macs", "work"}
    assert set(ops.Work) - {ops.Work.ARITHMETIC} <= set(Passes.model_fields)


@pytest.mark.parametrize("name", ACCELERATED)
def test_the_integer_form_follows_the_float_meaning(name):
    graph = zoo.retyped(zoo.graph_of({"y": CASES[name]}), "int16")
    values = dict(reference.trace(graph, zoo.feeds(graph)))
    node = [x for x in graph.operations if not isinstance(x.op, ops.Convert)][-1]
    assert node.inputs[0].element.quantized == integer.has_integer_form(node.op)
    wanted = node.op.evaluate(*(x.element.real(values[x]) for x in node.inputs))
    errors = np.abs(node.element.real(values[node]) - wanted)
    assert np.quantile(errors, 0.99) <= 2e-3 * np.ptp(wanted)  # a step function may flip


@every_case
def test_a_channel_reaches_only_those_that_it_is_coupled_to(name):
    node, inputs, y = traced(name)
    for index, (made, read) in node.op.coupling(node).items():
        changed = inputs[index].copy()
        changed[..., read[-1]] = np.flip(changed[..., read[-1]]) + 1
        after = node.op.evaluate(*inputs[:index], changed, *inputs[index + 1 :])
        reached = np.flatnonzero((after != y).reshape(-1, y.shape[-1]).any(axis=0))
        assert set(reached) <= set(made[read == read[-1]])


@every_case
def test_a_factor_passes_where_it_is_said_to(name):
    node, inputs, y = traced(name)
    if scaled := node.op.homogeneous_in(node):
        doubled = (2 * x if index in scaled else x for index, x in enumerate(inputs))
        np.testing.assert_allclose(node.op.evaluate(*doubled), 2 * y, rtol=1e-6)


@every_case
def test_a_tile_needs_no_more_than_its_halo(name):
    node, inputs, y = traced(name)
    for axis, size in enumerate(node.shape):
        if size < 4 or not (halo := node.op.halo(node, axis)):
            continue
        for wanted in (range(2), range(1, size - 1), range(size - 2, size)):
            tiled = [i for i in range(len(inputs)) if node.op.role(i) is not ops.Role.WEIGHTS]
            spans = {i: halo.span(wanted, node.inputs[i]) for i in tiled if i not in halo.whole}
            op, first = node.op.tile(node, halo, wanted, max(spans.values(), key=len))
            parts = (
                x.take(spans[i], halo.operand_axis) if i in spans else x
                for i, x in enumerate(inputs)
            )
            found = op.evaluate(*parts).take(np.array(wanted) - first, axis)
            np.testing.assert_allclose(found.astype(float), y.take(wanted, axis), atol=1e-5)


@pytest.mark.parametrize("name", [k for k, x in CASES.items() if x.op.decompose(x)])
def test_a_decomposition_gives_the_same_in_other_operators(name):
    node = CASES[name]
    if isinstance(node.op, ops.Select):  # whose mask must be 0 or 1
        node = node.on(build.unary("clip", node.inputs[0], 0, 1), *node.inputs[1:])
    parts = node.op.decompose(node)
    assert node.op not in [x.op for x in walk([parts], node.inputs)]
    graph = zoo.graph_of({"whole": node, "parts": parts})
    found = reference.run(graph, zoo.feeds(graph))
    np.testing.assert_allclose(found["parts"], found["whole"], rtol=1e-4, atol=2e-4)


@every_case
def test_onnx_writes_it_and_reads_it_back(name):
    assert_computes(name, lambda graph, feeds: Floating(graph).run(feeds))
    again = onnx.read(onnx.write(zoo.graph_of({"out": CASES[name]})))
    assert [x.op.label for x in again.nodes if isinstance(x.op, ops.Opaque)] == []


@every_case
def test_tflite_writes_it_or_names_it(name):
    if CASES[name].op.kind in NOT_IN_TFLITE or name in ("top_k", "top_k_indices"):
        with pytest.raises(InputError, match=f"{CASES[name].op.label}.* has no TFLite form"):
            tflite.write(zoo.graph_of({"out": CASES[name]}))
    else:
        assert_computes(name, lambda graph, feeds: LiteRt(tflite.write(graph)).run(feeds), 2e-4)


@every_case
def test_our_own_c_runs_it(name):
    assert Native(zoo.graph_of({"out": CASES[name]})).program.host_nodes == ()
    assert_computes(name, lambda graph, feeds: Native(graph).run(feeds))


@pytest.mark.parametrize("target", LEFT_TO_THE_HOST)
def test_each_npu_takes_it_or_is_known_not_to(target):
    backend = backend_for(load_target(target))

    def is_refused(node):
        graph = legalize(zoo.graph_of({"y": node}), backend.check_support, backend.lowerings)
        return any(map(backend.check_support, graph.operations))

    refused = sorted(name for name, node in ACCELERATED.items() if is_refused(node))
    assert refused == LEFT_TO_THE_HOST[target].split()
    for node in HOSTED.values():
        assert not backend.predicted_placement(zoo.graph_of({"y": node})).runs(node)


@pytest.mark.parametrize("target", LEFT_TO_THE_HOST)
def test_no_npu_takes_an_operator_that_it_has_not_heard_of(target):
    @dataclass(frozen=True)
    class Newcomer(ops.Elementwise):
        integer_form, work = ops.IntegerForm.RESCALES, ops.Work.ARITHMETIC
        evaluate = gradient = None

    node = replace(CASES["softmax"], op=Newcomer())
    assert "Newcomer" in backend_for(load_target(target)).check_support(node)


def test_no_code_decides_by_a_label():
    decides = re.compile(r"op\.label\s*(==|!=|(not )?in |\.startswith)|\[[\w.]*op\.label\]")
    sources = Path(ops.__file__).parents[2].rglob("*.py")
    assert [path.name for path in sources if decides.search(path.read_text("utf-8"))] == []
