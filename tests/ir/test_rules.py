"""The rule record, its driver, and their log."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from camshaft.ir import Graph, Uses, build, ops, rewrite, rule
from camshaft.ir.trace import Pass
from camshaft.passes import simplify
from camshaft.passes.legalize import legalize
from camshaft.plugin import Rewrite, by_rule

X = build.placeholder("x", (1, 4, 4, 2))


def named(node, name):
    return replace(node, sources=(name,))


def graph_of(*nodes):
    return Graph((X,), {f"y{index}": node for index, node in enumerate(nodes)})


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "camshaft")
    return caplog


def test_a_rule_sees_only_what_matches_its_pattern_and_passes_its_guard(log):
    seen = []

    @rule("abs", "exp", guard=lambda node: "it is shy" if node.name == "shy" else None)
    def twice(node, op: ops.Unary, _: Uses):
        seen.append(node.name)
        return build.unary("abs", node)

    nodes = [named(build.unary(f, X), name) for f, name in [("abs", "bold"), ("exp", "shy")]]
    graph = graph_of(*nodes, build.unary("sin", X), build.binary("add", X, X))
    Pass("mine", lambda graph: rewrite(graph, twice))(graph)
    assert seen == ["bold"]
    assert [(x.levelname, x.message) for x in log.records] == [
        ("INFO", "mine: 5 operators (+1 Abs)"),
        ("INFO", "mine: twice rewrote bold"),
        ("DEBUG", "mine: twice declined shy: it is shy"),
    ]


def test_the_first_rule_that_does_not_decline_is_taken():
    rules = [lambda *_: "no", lambda *_: build.unary("sin", X), lambda *_: build.unary("cos", X)]
    (node,) = rewrite(graph_of(build.unary("abs", X)), *rules).operations
    assert node.op == ops.Unary("sin")


def test_the_simplifier_says_once_why_a_factor_stays(log):
    conv = named(build.conv(X, np.ones((2, 1, 1, 2))), "conv")
    simplify(graph_of(conv, named(build.binary("mul", conv, np.float32([2, 3])), "gain")))
    reason = "fuse: into_producer declined gain: the convolution has another reader"
    assert log.messages.count(reason) == 1


def test_legalize_names_the_lowering_that_it_took_and_the_node_that_stays(log):
    graph = graph_of(named(build.unary("silu", X), "act"), named(build.unary("sin", X), "wave"))
    legalize(graph, lambda node: "no table" if ops.applies(node.op, "silu", "sin") else None)
    assert "legalize: by_decomposition rewrote act" in log.messages
    assert "legalize: lower declined wave: it stays unsupported: no table" in log.messages


def test_a_back_ends_rewrite_is_a_named_pass_and_may_give_a_reason(log):
    def never(node, uses):
        return "the moon is wrong"

    graph = graph_of(*(named(build.unary("abs", X), name) for name in "abcde"))
    mine = replace(Rewrite("old name", by_rule(never), exact=True), name="mine")
    assert mine.apply(graph, lambda _: True) is graph
    assert log.messages == [
        "mine: no change",
        "mine: never declined a, b, c and 2 more: the moon is wrong",
    ]


def test_nothing_is_logged_unless_asked(caplog):
    simplify(graph_of(build.binary("sub", X, 1)))
    assert not caplog.records
