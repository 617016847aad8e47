from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from camshaft.errors import InputError
from camshaft.execute import reference
from camshaft.formats.tflite import write
from camshaft.formats.tflite.runtime import LiteRt
from camshaft.ir import FLOAT, Graph, Rounding, Window, build, ops, quantized
from tests.quantized_nodes import KINDS, Maker, as_float, graph_of, random_feeds

SEEDS = range(12)


def assert_exact(graph):
    feeds = random_feeds(graph)
    found = LiteRt(write(graph)).run(feeds)
    assert list(found) == list(graph.outputs)
    for name, expected in reference.run(graph, feeds).items():
        np.testing.assert_array_equal(found[name], expected, strict=True)


def operators(graph):
    model = schema.ModelT.InitFromPackedBuf(write(graph))
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    codes = [model.operatorCodes[op.opcodeIndex] for op in model.subgraphs[0].operators]
    return [names[code.builtinCode] for code in codes]


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("kind", KINDS)
def test_litert_gives_the_reference_bits(kind, bits):
    for seed in SEEDS:
        assert_exact(graph_of(KINDS[kind](Maker(seed, bits))))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "convert"])
def test_float_nodes(kind):
    for seed in range(4):
        graph = graph_of(as_float(KINDS[kind](Maker(seed, 8))))
        feeds = random_feeds(graph)
        found, expected = LiteRt(write(graph)).run(feeds), reference.run(graph, feeds)
        # LiteRT's arithmetic holds an infinity to the largest float.
        np.testing.assert_allclose(
            *(np.nan_to_num(x["y0"]) for x in (found, expected)), rtol=1e-4, atol=1e-4
        )


def test_float_islands_between_both_widths():
    narrow, wide = Maker(1, 8), Maker(1, 16)
    x = narrow.input((4, 9))
    a = build.convert(x, FLOAT)
    picked = build.apply(
        ops.Select(), build.unary("floor", a), build.binary("div", a, 3.0), build.unary("abs", a)
    )
    y = build.binary("add", *(build.convert(part, wide.element()) for part in (picked, x)))
    assert_exact(graph_of(build.convert(y, narrow.element())))


def test_layer_norm_is_written_in_float():
    m = Maker(1, 8)
    graph = graph_of(build.apply(ops.LayerNorm(1e-5), m.input((5, 24)), element=m.element()))
    feeds = random_feeds(graph)
    found, expected = LiteRt(write(graph)).run(feeds)["y0"], reference.run(graph, feeds)["y0"]
    assert np.abs(found.astype(int) - expected).max() <= 1


def test_a_chain_of_legacy_layers_stays_unsigned():
    m = Maker(1, 8)

    def layer(x):
        node = m.weighted(ops.Conv(), x, (4, 1, 1, 4), legacy=True)
        return replace(node, op=ops.Conv())

    first = layer(m.input((1, 5, 5, 4)))
    graph = graph_of(layer(build.binary("add", first, layer(first))))
    assert operators(graph) == ["QUANTIZE", "CONV_2D", "CONV_2D", "ADD", "CONV_2D", "QUANTIZE"]
    assert_exact(graph)


@pytest.mark.parametrize(
    ("size", "clamp", "expected"),
    [
        (9, (0.0, 6.0), ["CONV_2D"]),
        (8, (0.0, 6.0), ["PAD", "CONV_2D"]),
        (9, (0.0, 100.0), ["CONV_2D"]),
        (9, (0.0, 2.0), ["CONV_2D", "MAXIMUM", "MINIMUM"]),
    ],
)
def test_pads_and_clamps_cost_an_operator_only_where_they_must(size, clamp, expected):
    m = Maker(1, 8)
    op = ops.Conv(Window((3, 3), (2, 2), pads=(1, 1, 1, 1)), clamp=clamp)
    node = m.weighted(op, m.input((1, size, size, 2)), (2, 3, 3, 2))
    assert operators(graph_of(replace(node, op=op, element=quantized("i1", 0.1)))) == expected


def test_outputs_that_are_inputs_constants_or_repeated():
    m = Maker(1, 8)
    x, unused = m.input((2, 3)), m.input((4,))
    y = build.unary("abs", x)
    outputs = {"same": x, "fixed": build.constant([1, 2], x.element), "a": y, "b\n'é": y}
    assert_exact(Graph((unused, x), outputs, Rounding.TFLITE))


def test_a_foreign_tflite_operator_is_copied_in_once():
    x = build.placeholder("x", (2, 3))
    inner = write(graph_of(build.unary("sin", x), build.unary("floor", x)))
    parts = [build.apply(ops.Opaque("tflite", "Pair", inner, i, x.shape, "no"), x) for i in (0, 1)]
    graph = graph_of(build.binary("add", *parts))
    assert operators(graph) == ["SIN", "FLOOR", "ADD"]
    assert_exact(graph)


def test_a_foreign_onnx_operator_is_refused_by_name():
    op = ops.Opaque("onnx", "TopK", b"", 0, (3,), "Camshaft has no TopK")
    node = replace(build.apply(op, build.placeholder("x", (9,))), sources=("best",))
    with pytest.raises(InputError, match=r"'best' \(TopK\).*no TopK.*Export"):
        write(graph_of(node))


def test_a_float_convolution_that_kept_its_integer_weights():
    stored = build.constant(np.arange(-6, 6).reshape(4, 1, 1, 3), quantized(np.int8, 0.25))
    x, bias = build.placeholder("x", (1, 2, 2, 3)), build.constant(np.ones(4))
    graph = graph_of(build.apply(ops.Conv(), x, build.convert(stored, FLOAT), bias))
    feeds = random_feeds(graph)
    (found,) = LiteRt(write(graph)).run(feeds).values()
    np.testing.assert_allclose(found, *reference.run(graph, feeds).values(), atol=1e-4)
