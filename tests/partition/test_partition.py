"""Any graph, with any nodes unsupported, becomes parts that compute what it does."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.cost import cost_fallbacks
from camshaft.execute import reference
from camshaft.ir import FLOAT, INDEX, Graph, build, ops, quantized
from camshaft.partition import Policy, find_fault, partition
from camshaft.targets import load_target

SHAPE, INT8 = (1, 2, 2, 2), quantized("i1", 0.05)
X = build.placeholder("x", SHAPE)
WEIGHTS = np.array([[0.5, -1], [1, 0.25]], np.float32).reshape(2, 1, 1, 2)
MAKERS = (
    lambda a, b: build.binary("add", a, b),
    lambda a, b: build.unary("sin", a),
    lambda a, b: build.conv(a, WEIGHTS),
    lambda a, b: build.transpose(a, (0, 2, 1, 3)),
    lambda a, b: build.convert(build.convert(a, INT8), FLOAT),
)
POLICIES = st.builds(
    Policy,
    moves_conversions=st.booleans(),
    moves_layouts=st.booleans(),
    least_share=st.sampled_from([0, 0.3]),
    most_subgraphs=st.sampled_from([None, 1, 2]),
)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@st.composite
def cases(draw):
    """A graph, and its unsupported nodes. An output may be an input, a constant or a repeat."""
    inputs = (X, build.placeholder("Sin_out", SHAPE))
    nodes = [*inputs, build.constant(np.ones(SHAPE))]
    for make in draw(st.lists(st.sampled_from(MAKERS), max_size=14)):
        nodes.append(make(draw(st.sampled_from(nodes[-2:])), draw(st.sampled_from(nodes))))
    outputs = [nodes[-1], *draw(st.lists(st.sampled_from(nodes), max_size=3))]
    graph = Graph(inputs, {f"y{number}": node for number, node in enumerate(outputs)})
    return graph, {node: "why" for node in graph.operations if draw(st.booleans())}


def chain(*functions):
    nodes = [X]
    for function in functions:
        nodes.append(build.unary(function, nodes[-1]))
    return Graph((X,), {"y": nodes[-1]}), nodes[1:]


@quick
@given(cases(), POLICIES)
def test_the_parts_in_order_compute_the_graph(case, policy):
    graph, unsupported = case
    parts = partition(graph, unsupported.get, policy).parts
    assert find_fault(graph, parts, unsupported) is None
    assert all(a.on_host != b.on_host for a, b in pairwise(parts))
    random = np.random.default_rng(0)
    feeds = {x.name: random.standard_normal(SHAPE, np.float32) for x in graph.inputs}
    tensors = dict(feeds)
    for part in parts:
        tensors |= reference.run(part.extracted(graph), {x: tensors[x] for x in part.inputs})
    np.testing.assert_equal({x: tensors[x] for x in graph.outputs}, reference.run(graph, feeds))


@quick
@given(cases(), POLICIES)
def test_only_a_policy_moves_a_supported_node_and_its_limits_hold(case, policy):
    graph, unsupported = case
    assert partition(graph, unsupported.get).on_host == unsupported
    assert partition(graph, lambda node: None, forced=unsupported).on_host == unsupported
    on_host = partition(graph, unsupported.get, policy).on_host
    assert unsupported.keys() <= on_host.keys() and all(on_host.values())
    assert bool(on_host) == bool(unsupported)
    if on_host:
        subgraphs = policy.subgraphs(graph, on_host)
        assert len(subgraphs) <= (policy.most_subgraphs or len(subgraphs))
        assert all(sum(x.macs for x in s) >= policy.least_share * graph.macs for s in subgraphs)


@quick
@given(cases(), st.data())
def test_the_checker_misses_no_lost_node_or_tensor(case, data):
    graph, unsupported = case
    parts = list(partition(graph, unsupported.get).parts)
    number = data.draw(st.integers(0, len(parts) - 1))
    part = parts[number]
    damaged = [replace(part, nodes=tuple(x for x in part.nodes if x is not y)) for y in part.nodes]
    for side in ("inputs", "outputs"):
        tensors = getattr(part, side)
        fewer = ({x: tensors[x] for x in tensors if x != lost} for lost in tensors)
        damaged += [replace(part, **{side: each}) for each in fewer]
    for each in damaged:
        assert find_fault(graph, [*parts[:number], each, *parts[number + 1 :]], unsupported)


def test_the_checker_names_each_kind_of_fault():
    graph, (first, middle, last) = chain("abs", "sin", "cos")
    a, b, c = partition(graph, {middle: "why"}.get).parts
    assert "each operation once" in find_fault(graph, [a, b, b, c], {})
    assert "'Sin', which the target" in find_fault(
        graph, [a, replace(b, on_host=False), c], [middle]
    )
    inputs, outputs = {**a.inputs, **c.inputs}, {**a.outputs, **c.outputs}
    around = replace(a, nodes=(first, last), inputs=inputs, outputs=outputs)
    for cycle in ([around, b], [b, around]):
        assert "nothing before it gives" in find_fault(graph, cycle, {})


@pytest.mark.parametrize("moved", [False, True])
def test_conversions_follow_a_host_node_if_the_policy_says_so(moved):
    before = build.convert(build.unary("abs", build.convert(X, INT8)), FLOAT)
    middle = build.unary("sin", before)
    after = build.convert(middle, INT8)
    graph = Graph((X,), {"y": build.unary("abs", after)})
    placement = partition(graph, {middle: "why"}.get, Policy(moves_conversions=moved))
    assert placement.causes == ({before: middle, after: middle} if moved else {})
    (crossing,) = placement.parts[1].inputs.values()
    assert crossing.element == (INT8 if moved else FLOAT)


def test_the_host_starts_where_that_saves_a_call_to_the_target():
    early, aside = build.unary("abs", X), build.unary("sin", X)
    graph = Graph((X,), {"y": build.binary("add", early, aside)})
    placement = partition(graph, {aside: "why"}.get)
    assert [part.on_host for part in placement.parts] == [True, False]


@pytest.mark.parametrize(("function", "calls"), [("abs", 0), ("sin", 1), ("cos", 0)])
def test_only_an_island_between_two_parts_costs_a_further_call(function, calls):
    graph, _ = chain("abs", "sin", "cos")
    placed, target = replace(graph, host_kinds={function.title()}), load_target("sa8775p")
    (entry,) = cost_fallbacks(partition(placed, lambda node: None), target)
    wanted = target.host.call_ms + calls * target.engine.call_ms
    assert entry.cost_ms == pytest.approx(wanted, abs=0.005) and "search" in entry.reason


def test_the_results_of_one_operator_stay_together():
    values = build.apply(ops.TopK(3, 1), X)
    indices = build.apply(ops.TopK(3, 1, output=1), X, element=INDEX)
    graph = Graph((X,), {"values": values, "indices": indices})
    (part,) = partition(graph, {indices: "why"}.get).parts
    assert part.on_host and part.nodes == (values, indices)
    apart = [replace(part, nodes=(x,), outputs={name: x}) for name, x in graph.outputs.items()]
    assert "only some results" in find_fault(graph, apart, {})
