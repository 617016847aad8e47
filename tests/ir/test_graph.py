"""Nodes, graphs, the builders and rewriting."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from camshaft.execute import reference
from camshaft.ir import Graph, build, ops, rewrite, with_provenance

X = build.placeholder("x", (2, 5))
FEEDS = {"x": np.arange(10, dtype=np.float32).reshape(2, 5) - 4}


def value(node):
    return reference.run(Graph((X,), {"y": node}), FEEDS)["y"]


@st.composite
def graphs(draw):
    nodes = [X]
    for index in range(draw(st.integers(1, 12))):
        a, b = draw(st.sampled_from(nodes)), draw(st.sampled_from(nodes))
        node = build.binary(draw(st.sampled_from(["add", "sub", "max"])), a, b)
        nodes.append(replace(node, sources=(f"node{index}",)))
    return Graph((X,), {"last": nodes[-1], "other": draw(st.sampled_from(nodes))})


def subtract_by_adding(node, uses):
    if node.op != ops.Binary("sub"):
        return None
    return build.binary("add", node.inputs[0], build.binary("mul", node.inputs[1], -1))


@given(graphs())
def test_each_node_comes_once_and_after_its_inputs(graph):
    position = {node: index for index, node in enumerate(graph.nodes)}
    assert len(position) == len(graph.nodes)
    assert all(position[x] < position[node] for node in graph.nodes for x in node.inputs)


@given(graphs())
def test_a_rewrite_keeps_values_and_source_names(graph):
    rewritten = rewrite(graph, subtract_by_adding)
    assert all(node.op != ops.Binary("sub") and node.sources for node in rewritten.operations)
    assert {x.sources for x in rewritten.operations} == {x.sources for x in graph.operations}
    np.testing.assert_equal(reference.run(rewritten, FEEDS), reference.run(graph, FEEDS))
    assert rewrite(rewritten, subtract_by_adding) is rewritten


@given(graphs())
def test_a_value_keeps_its_id_through_a_rewrite_and_no_other_takes_it(graph):
    def by_copies(node, uses):
        if node.op != ops.Binary("sub"):
            return None
        a, b = node.inputs
        negated = replace(node, op=ops.Binary("mul"), inputs=(b, build.constant([[-1]])))
        return build.binary("add", a, negated)

    rewritten = rewrite(graph, by_copies)
    assert len(rewritten.by_id) == len(rewritten.nodes)
    for node in graph.nodes:
        np.testing.assert_array_equal(value(rewritten.by_id[node.id]), value(node))


def test_a_copy_of_another_shape_is_another_value():
    node = build.unary("abs", X)
    assert node.on(build.unary("exp", X)).id == node.id
    assert node.on(build.take(X, 1, [0, 1])).id != node.id


@given(graphs())
def test_a_rule_is_told_how_many_read_each_input(graph):
    def check(node, uses):
        for x in node.inputs:
            assert uses[x] == len(graph.readers[x]) + [*graph.outputs.values()].count(x)

    rewrite(graph, check)


def test_a_rule_may_not_change_a_shape():
    graph = Graph((X,), {"y": build.unary("abs", X)})
    with pytest.raises(AssertionError):
        rewrite(graph, lambda node, uses: build.reshape(X, [10]))


def test_provenance_stops_at_known_nodes():
    known = build.unary("abs", X)
    root = with_provenance(build.unary("exp", build.unary("sin", known)), ["layer"], {known})
    assert root.sources == root.inputs[0].sources == ("layer",)
    assert root.inputs[0].inputs == (known,)


@given(st.lists(st.sampled_from(["x", "y", "y.1", "a b", "a_b", "*/"]), min_size=1))
def test_names_are_unique_and_plain(sources):
    node = X
    for source in sources:
        node = replace(build.unary("abs", node), sources=(source,))
    names = [*Graph((X,), {"y": node}).names.values(), "y"]
    assert len(set(names)) == len(names)
    assert not set("".join(names)) & set(" *")


def test_a_deep_graph_needs_no_recursion():
    node = X
    for _ in range(3000):
        node = build.unary("abs", node)
    np.testing.assert_array_equal(value(node), abs(FEEDS["x"]))


@given(st.lists(st.integers(0, 4), min_size=1, max_size=6))
def test_take_is_numpys(indices):
    np.testing.assert_array_equal(value(build.take(X, -1, indices)), FEEDS["x"][:, indices])


def test_dense_is_a_matrix_product():
    matrix, bias = np.arange(15).reshape(3, 5), np.array([1, 2, 3])
    np.testing.assert_array_equal(value(build.dense(X, matrix, bias)), FEEDS["x"] @ matrix.T + bias)


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match=r"Reshape cannot take inputs of shapes \(2, 5\)"):
        build.reshape(X, [3, 3])
