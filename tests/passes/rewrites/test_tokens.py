"""Tokens as an image keep every integer, however an exporter wrote the transformer."""

import itertools

import numpy as np
import pytest

from camshaft import passes
from camshaft.backends.hexagon.grids import in_columns, in_rows
from camshaft.ir import Window, build, ops
from camshaft.ir.attention import decompose_attention
from camshaft.passes.rewrites import everywhere
from camshaft.passes.rewrites.tokens import tokens_as_image
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.quantize.statistics import calibrate
from camshaft.targets import load_target
from tests import zoo
from tests.passes.rewrites import networks as n

IN_COLUMNS, IN_ROWS = tokens_as_image("columns", in_columns), tokens_as_image("rows", in_rows)
HEADS, SEEDS = 2, itertools.cycle(range(7))


def dense(x, width=None):
    draws = np.random.default_rng(next(SEEDS))  # equal layers would be merged
    return build.dense(x, draws.normal(0, x.shape[-1] ** -0.5, (width or x.shape[-1], x.shape[-1])))


def norm(x):
    return build.apply(ops.LayerNorm(1e-5), x)


def add(a, b):
    return build.binary("add", a, b)


def heads(x, count=HEADS):
    return build.transpose(build.reshape(x, (*x.shape[:2], count, -1)), (0, 2, 1, 3))


def attend(q, k, v, biased=lambda scores: scores):
    scores = build.apply(ops.MatMul(), q, build.move_axis(k, -1, -2))
    return build.apply(ops.MatMul(), build.apply(ops.Softmax(), biased(scores)), v)


def joined(x):
    return dense(build.reshape(build.move_axis(x, 1, 2), (x.shape[0], x.shape[2], -1)))


def attention(queries, keys, biased=lambda scores: scores, count=HEADS):
    q, k, v = (heads(dense(x), count) for x in (queries, keys, keys))
    return joined(attend(q, k, v, biased))


def block(x, count=HEADS):
    y = norm(x)
    x = add(x, attention(y, y, count=count))
    return add(x, dense(build.unary("gelu", dense(norm(x), 2 * x.shape[-1])), x.shape[-1]))


def tokens(count=37, width=8, batch=1):
    return dense(build.placeholder("x", (batch, count, width)))


def class_token():
    x = build.concat([build.constant(zoo.noise(1, 1, 8)), tokens(36)], 1)
    return dense(build.take(norm(block(block(add(x, zoo.noise(*x.shape))))), 1, [0]))


def decoder():
    """Constant queries, positions, a mask that is an input, and a gated layer."""
    memory, x = norm(tokens()), build.constant(zoo.noise(1, 19, 8))
    mask = build.placeholder("mask", (1, 1, 1, 37))
    for _ in range(2):
        x = norm(add(x, attention(add(x, zoo.noise(1, 19, 8)), memory, lambda y: add(y, mask))))
    gate, value = (build.take(dense(x, 16), 2, range(i, i + 8)) for i in (0, 8))
    y = build.binary("mul", build.unary("sigmoid", gate), value)
    return build.concat([y, build.reduce("mean", y, [2])], 2)


def sequence_first():
    """As torch.nn.MultiheadAttention has them, with a bias that is an input."""
    x, bias = norm(build.reshape(tokens(), (37, 1, 8))), build.placeholder("bias", (2, 37, 37))
    q, k, v = (build.move_axis(build.reshape(dense(x), (37, HEADS, -1)), 0, 1) for _ in range(3))
    y = attend(q, k, v, lambda scores: add(scores, bias))
    return norm(add(x, dense(build.reshape(build.move_axis(y, 0, 1), x.shape))))


def windows():
    """One layer for queries, keys and values; a bias for each head and a mask for each window."""

    def biased(scores):
        by_window = build.reshape(add(scores, zoo.noise(HEADS, 25, 25)), (1, *scores.shape))
        return build.reshape(add(by_window, zoo.noise(4, 1, 25, 25)), scores.shape)

    x = norm(tokens(25, batch=4))
    qkv = build.transpose(build.reshape(dense(x, 24), (4, 25, 3, HEADS, -1)), (2, 0, 3, 1, 4))
    q, k, v = (build.reshape(build.take(qkv, 0, [i]), qkv.shape[1:]) for i in range(3))
    return add(x, joined(attend(build.binary("mul", q, 0.5), k, v, biased)))


def rotary():
    x = norm(tokens())
    q, k, v = (heads(dense(x)) for _ in range(3))
    q, k = (build.binary("mul", build.take(y, 3, [1, 0, 3, 2]), zoo.noise(37, 4)) for y in (q, k))
    return add(x, joined(attend(q, k, v)))


def reduced():
    """Keys from a strided layer, and a depthwise layer on the tokens."""
    x = norm(tokens(6 * 10))
    image = build.reshape(x, (1, 6, 10, 8))
    fewer = build.conv(image, zoo.noise(8, 2, 2, 8), window=Window(stride=(2, 2)))
    x = norm(add(x, attention(x, norm(build.reshape(fewer, (1, -1, 8))))))
    return zoo.conv(build.reshape(dense(x), image.shape), 8, groups=8, pads=(1, 1, 1, 1))


FAMILIES = (class_token, decoder, sequence_first, windows, rotary, reduced)


def quantized(output, is_wide=lambda _: False):
    graph = decompose_attention(passes.simplify(zoo.graph_of({"out": output})))
    known = calibrate(graph, [zoo.feeds(graph)])
    quantizer = Quantizer(graph, known, Sensitivity(), load_target("sa8775p").rules)
    wide = frozenset(filter(is_wide, quantizer.nodes))
    return quantizer.convert(PrecisionPlan(wide), clip=False).graph


def products(graph):
    return [x for x in graph.operations if isinstance(x.op, ops.MatMul)]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rewrite", [IN_COLUMNS, IN_ROWS], ids=lambda x: x.variant)
def test_every_integer_stays_at_any_precisions_and_places(rewrite, family):
    draws = np.random.default_rng(0)
    for share in (0, 0.5):
        graph = quantized(family(), lambda _, share=share: draws.random() < share)
        assert rewrite.apply(graph, lambda _: False) is graph
        changed = rewrite.apply(graph, everywhere)
        assert all(x.inputs[1].shape[1] == 1 for x in products(changed))
        n.assert_same(graph, changed)
        n.assert_same(graph, rewrite.apply(graph, lambda _: draws.random() < 0.5))


@pytest.mark.parametrize("wide", [(), ops.MatMul, ops.LayerNorm])
def test_tokens_are_padded_once_and_only_keys_and_values_are_transposed(wide):
    graph = quantized(block(block(tokens())), lambda x: isinstance(x.op, wide))
    changed = IN_COLUMNS.apply(graph, everywhere)
    assert (n.count(changed, "Pad"), n.count(changed, "Transpose")) == (1, 4)
    layers = [x for x in changed.operations if isinstance(x.op, ops.Conv | ops.LayerNorm)]
    assert {x.shape[:3] for x in layers[1:]} == {(1, 5, 8)}


def test_tokens_that_a_convolution_reads_keep_its_grid():
    changed = IN_COLUMNS.apply(quantized(reduced()), everywhere)
    norms = [x.shape[1:3] for x in changed.operations if isinstance(x.op, ops.LayerNorm)]
    assert norms.count((6, 10)) == 2


def test_each_window_is_an_image_from_the_first_layer_to_the_last():
    changed = IN_COLUMNS.apply(quantized(windows()), everywhere)
    layers = [x.shape for x in changed.operations if isinstance(x.op, ops.Conv)]
    assert layers[1:] == [(4, 5, 5, 8)] * 4
    assert (n.count(changed, "Pad"), n.count(changed, "Transpose")) == (0, 1)


def test_a_convolutional_network_is_left_alone():
    image = zoo.conv(build.placeholder("x", (1, 7, 9, 4)), 8)
    graph = quantized(dense(build.reshape(image, (1, -1, 8))))
    assert IN_COLUMNS.apply(graph, everywhere) is graph
