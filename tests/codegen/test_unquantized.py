"""The kernels for floats, plain integers and indices, against the reference interpreter."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from camshaft.codegen import host_isas, unsupported
from camshaft.execute import reference
from camshaft.execute.native import Native
from camshaft.ir import FLOAT, HALF, Window, build, ops, plain, rewrite
from camshaft.ir.attention import recognise_attention
from tests import zoo
from tests.passes.rewrites import networks
from tests.quantized_nodes import KINDS, PARAMETERS, Maker, as_float, graph_of, random_feeds

F32 = np.float32
ODD = np.array(
    [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e30, -1e30], F32
)
SIZES = [1, 3, 4, 5, 8, 15, 16, 17, 32, 33, 70, 255, 256, 257]
BIT_EXACT = {"abs", "ceil", "clip", "floor", "hardsigmoid", "hardswish", "leaky_relu"}
BIT_EXACT |= {"reciprocal", "round", "rsqrt", "sign", "sqrt"}


def results(*nodes, feeds=None):
    """Those of the kernels, which every instruction set must give alike, and the reference's."""
    graph = graph_of(*nodes)
    feeds = feeds or random_feeds(graph)
    assert not any(map(unsupported, graph.nodes))
    natives = [Native(graph, isa.name) for isa in host_isas()]
    assert not any(native.program.host_nodes for native in natives)
    first = natives[0].run(feeds, threads=2)
    for native in natives[1:]:
        np.testing.assert_equal(native.run(feeds), first)
    return list(zip(first.values(), reference.run(graph, feeds).values(), strict=True))


def check_equal(*nodes, feeds=None):
    for node, (found, wanted) in zip(nodes, results(*nodes, feeds=feeds), strict=True):
        np.testing.assert_array_equal(found, wanted, str(node), strict=True)


def check_close(*nodes, share=1e-5):
    for node, (found, wanted) in zip(nodes, results(*nodes), strict=True):
        tolerance = share * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, 0, tolerance, err_msg=str(node), strict=True)


def ulps(found, true):
    """The largest error in last places. Infinities and NaN must be as float32 has them."""
    rounded = true.astype(F32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    return np.max(np.abs(found - true)[finite] / np.spacing(np.abs(rounded[finite])))


@pytest.mark.parametrize("kind", [x for x in KINDS if x not in ops.UNARY and x != "convert"])
def test_every_operator_in_float(kind):
    m = Maker(0, 8)
    nodes = [as_float(KINDS[kind](m)) for _ in range(12)]
    sums = ("conv", "dense", "matmul", "softmax", "average", "mean", "sum")
    (check_close if any(word in kind for word in sums) else check_equal)(*nodes)


@pytest.mark.parametrize("function", ops.UNARY)
@np.errstate(all="ignore")
def test_a_function_is_within_one_last_place(function):
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 1 << 32, 3000, np.uint32).view(F32)
    values = np.concatenate([ODD, any_bits, np.arange(-1500, 1500) / 100], dtype=F32)
    x = build.placeholder("x", values.shape)
    for parameters in PARAMETERS.get(function, [()]):
        node = build.unary(function, x, *parameters)
        if function in BIT_EXACT:
            check_equal(node, feeds={"x": values})
            continue
        ((found, _),) = results(node, feeds={"x": values})
        true = node.op.evaluate(values.astype(np.float64))
        # Far below zero, the reference's own formula loses its digits, or is 0 x inf.
        gated = function in ("gelu", "gelu_tanh", "mish", "silu")
        far = gated & (values < -1)
        assert ulps(found[~far], true[~far]) < 1
        np.testing.assert_allclose(*(y[far & np.isfinite(values)] for y in (found, true)), 0, 5e-8)


@np.errstate(all="ignore")
def test_binary_functions_of_odd_values():
    values = np.concatenate([ODD, np.random.default_rng(0).normal(0, 9, 40)], dtype=F32)
    a, b = build.placeholder("a", (len(values), 1)), build.placeholder("b", (1, len(values)))
    feeds = {"a": values[:, None], "b": values[None]}
    plainly = (build.binary(function, a, b) for function in ops.BINARY if function != "pow")
    check_equal(*plainly, build.apply(ops.Select(), a, b, a), feeds=feeds)
    ((found, _),) = results(build.binary("pow", a, b), feeds=feeds)
    assert ulps(found, np.power(feeds["a"], feeds["b"], dtype=np.float64)) < 1


def test_broadcasts_and_rows_at_the_edges_of_a_block():
    m, equal, close = Maker(1, 8), [], []
    for size in SIZES:
        shape = (2, m.int(1, 5), m.pick([1, 3, 19]), size)
        x = m.input(shape, FLOAT)
        a, b, c = (m.operand([m.pick([1, n]) for n in shape], FLOAT) for _ in range(3))
        equal += [
            build.binary("div", build.binary("sub", a, x), b),
            build.apply(ops.Select(), build.unary("round", a), b, c),
            *(build.reduce(m.pick(["max", "min"]), x, axes) for axes in ([3], [2], [0, 2])),
        ]
        close += [build.apply(op, x) for op in (ops.Softmax(), ops.LayerNorm(1e-5))]
        close += [build.reduce("sum", x, axes) for axes in ([3], [1, 2])]
    check_equal(*equal)
    check_close(*close)


def test_a_reduction_keeps_nan():
    x = build.placeholder("x", (40, 40))
    values = np.where(np.eye(40) * (np.arange(40) % 2), np.nan, np.arange(40)).astype(F32)
    nodes = (build.reduce(f, x, [axis]) for f in ("max", "min", "sum") for axis in (0, 1))
    check_equal(*nodes, feeds={"x": values})


def test_float_layers_at_the_edges_of_their_tiles():
    m, nodes = Maker(2, 8), []
    for channels, pixels in zip(SIZES, [1, 5, 6, 7, 59, 60, 61] * 2, strict=True):
        x, window = m.input((2, 1, pixels, channels), FLOAT), Window(pads=(1, 1, 1, 1))
        right = build.unary("abs", m.input((1, 1, channels, m.pick(SIZES)), FLOAT))
        nodes += [
            build.conv(x, m.rng.normal(size=(m.pick(SIZES), 3, 3, channels)), window=window),
            build.conv(x, m.rng.normal(size=(channels, 3, 3, 1)), np.arange(channels), window),
            build.apply(ops.MatMul(), x, right),
            right,
        ]
    check_close(*nodes)


def test_halves_and_quantized_operands_go_by_way_of_float32():
    m = Maker(3, 8)
    half, byte = m.input((5, 9), HALF), m.input((5, 9))
    check_equal(
        build.binary("mul", half, m.input((1, 9), HALF)),
        build.apply(ops.ArgMax(), half),
        build.apply(ops.MaxPool(Window((2, 2))), m.input((1, 4, 4, 3), plain("u1"))),
        build.binary("div", m.input((5, 9), FLOAT), byte),
        build.apply(ops.Binary("add"), byte, m.input((5, 9), FLOAT), element=m.element()),
    )


def extremes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    small = np.array([0, 1, 2, 7, -1, -2, -7, 100, -100]).astype(dtype)
    return np.concatenate([np.array([low, low + 1, high // 3, high - 1, high], dtype), small])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("function", ops.EXACT)
def test_integers_are_exact(function, dtype):
    values, element = extremes(dtype), plain(dtype)
    a = build.placeholder("a", (len(values), 1), element)
    b = build.placeholder("b", (1, len(values)), element)
    p, q = (build.apply(ops.Exact("less"), *pair) for pair in [(a, b), (b, b)])
    if function in ("sum", "largest", "smallest"):
        table = build.apply(ops.Exact("mul"), a, b)
        nodes = [build.apply(ops.Exact(function, axes), table) for axes in [(0,), (1,), (0, 1)]]
        nodes.append(build.apply(ops.ArgMax(), table))
    else:
        operands = {"and": (p, p), "or": (p, q), "not": (p,), "select": (p, a, b)}.get(
            function, (a, b)
        )
        nodes = [build.apply(ops.Exact(function), *operands)]
    check_equal(*nodes, feeds={"a": values[:, None], "b": values[None]})


def test_casts_of_the_largest_integers_and_of_doubles_near_a_halfs_tie():
    for before, after in product(["i4", "i8", "u8"], ["f4", "f8", "i4", "i8", "u8", "?"]):
        x = build.placeholder("x", extremes(before).shape, plain(before))
        check_equal(build.convert(x, plain(after)), feeds={"x": extremes(before)})
    x = build.placeholder("x", (6,), plain("f8"))
    near_ties = np.outer([1, -1], 1 + 2.0**-11 + np.array([-1e-12, 0, 1e-12])).ravel()
    check_equal(build.convert(x, HALF), feeds={"x": near_ties})
    check_equal(build.convert(x, plain("u8")), feeds={"x": np.linspace(0, 1.8e19, 6)})


@pytest.mark.parametrize("index_type", ["i4", "i8"])
@pytest.mark.parametrize("dtype", ["f4", "f2", "?", "i8"])
def test_an_index_out_of_range_takes_the_nearest_place(dtype, index_type):
    x = Maker(4, 8).input((3, 7, 2, 5), plain(dtype))
    feeds, nodes = random_feeds(graph_of(x)), []
    for axis in range(4):
        whole = (*x.shape[:axis], 14, *x.shape[axis + 1 :])
        for op, shape in [(ops.Take, ()), (ops.Take, (2, 7)), (ops.GatherElements, whole)]:
            indices = build.placeholder(f"i{len(nodes)}", shape, plain(index_type))
            feeds[indices.name] = np.resize(np.roll(extremes(index_type), axis), shape)
            nodes.append(build.apply(op(axis), x, indices))
    check_equal(*nodes, feeds=feeds)


@pytest.mark.parametrize("dtype", ["f4", "f2", "u1", "i4", "i8", "u8"])
@np.errstate(over="ignore")
def test_top_k_is_stable(dtype):
    choices = ODD.astype(dtype) if dtype[0] == "f" else extremes(dtype)
    x = build.placeholder("x", (2, 300, 7), plain(dtype))
    feeds = {"x": np.random.default_rng(0).choice(choices, x.shape)}
    for (axis, k), largest in product([(0, 1), (1, 1), (1, 37), (1, 300), (2, 2)], [False, True]):
        both = [build.apply(ops.TopK(axis, k, largest, output), x) for output in (0, 1)]
        check_equal(*both, feeds=feeds)
    for node in both:
        check_equal(node, feeds=feeds)


def test_top_k_sorts_once_for_both_results():
    x = build.placeholder("x", (2, 9))
    both = (build.apply(ops.TopK(1, 3, output=output), x) for output in (0, 1))
    steps = Native(graph_of(*both)).program.steps
    assert [step.kernel for step in steps].count("top_k") == 1


def test_every_operator_of_the_host_has_a_kernel():
    check_equal(*zoo.host_operators().values())


def test_attention_needs_no_callback():
    graph = rewrite(zoo.graph_of({"y": networks.attention(6, 2, 6)}), recognise_attention)
    assert any(isinstance(x.op, ops.Attention) for x in graph.nodes)
    check_close(graph.outputs["y"])


def test_an_empty_operand_needs_no_callback():
    x = build.placeholder("x", (3, 0))
    padded = build.pad(x, [(0, 0), (1, 1)], 2.5)
    check_equal(padded, build.apply(ops.Reduce("sum", (1,)), x))


def test_a_node_without_a_kernel_is_named_and_left_to_the_callback():
    x = build.placeholder("x", (3,), plain("f8"))
    node = replace(build.binary("add", x, x), sources=("doubles",))
    assert unsupported(node) == "no kernel takes its types"
    assert [x.name for x in Native(graph_of(node)).program.host_nodes] == ["doubles"]
