"""A layer for queries, keys and values together is split in three."""

import pytest

from camshaft import passes
from camshaft.ir import build, ops
from camshaft.ir.attention import decompose_attention
from tests import zoo
from tests.passes.rewrites import networks as n
from tests.passes.rewrites.test_tokens import attend, dense, heads, joined, windows


def chunked(axis):
    """Three parts of the channels, or of each head's."""
    qkv = dense(build.placeholder("x", (1, 6, 8)), 24)
    qkv = heads(qkv) if axis == 3 else qkv
    third = qkv.shape[-1] // 3
    parts = [build.take(qkv, axis, range(i * third, (i + 1) * third)) for i in range(3)]
    return qkv, joined(attend(*(parts if axis == 3 else map(heads, parts))))


@pytest.mark.parametrize("output", [windows(), chunked(2)[1], chunked(3)[1]])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_each_operand_gets_its_own_layer(output, dtype):
    graph = zoo.graph_of({"out": output})
    graph = zoo.retyped(graph, dtype) if dtype == "int8" else graph
    simplified = decompose_attention(passes.simplify(graph))
    assert not any(isinstance(x.op, ops.Slice) for x in simplified.operations)
    n.assert_same(graph, simplified)


def test_a_layer_that_is_also_read_whole_is_not_computed_twice():
    whole, output = chunked(2)
    graph = zoo.graph_of({"out": output, "whole": whole})
    assert passes.simplify(graph).macs == graph.macs
