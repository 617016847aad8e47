from dataclasses import replace

import numpy as np
import pytest

from camshaft.ir import FLOAT, INDEX, Graph, Node, build, ops, quantized
from camshaft.ir.trace import named_pass
from camshaft.ir.verifier import InvalidGraphError, verify
from tests import zoo

BYTES, FINER, WORDS = quantized("i1", 0.5), quantized("i1", 0.25), quantized("i2", 0.5)
X = build.placeholder("x", (1, 2, 2, 4))
Q, COUNTS = build.convert(X, BYTES), build.convert(X, INDEX)

WRONG = {
    "an index is not": build.apply(ops.Take(0), X, Q),
    "exact arithmetic is given": build.apply(ops.Exact("add"), X, X),
    "arithmetic that rounds": build.binary("add", COUNTS, COUNTS),
    "types differ": build.concat([Q, build.convert(X, FINER)], 3),
    "does not follow": replace(build.reshape(Q, (16,)), element=FINER),
    "changes the width": replace(build.unary("exp", Q), element=WORDS),
    "weights are not int8": zoo.conv(Q, kernel=(1, 1)).on(
        Q, build.constant(np.ones((16, 1, 1, 4)), WORDS), build.constant(np.ones(16), WORDS)
    ),
    "holds float64": Node(ops.Constant(np.ones(2)), (), FLOAT),
    "several scales": build.convert(X, quantized("i1", [1, 2])),
    "not the graph's": build.placeholder("stray", (1,)),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_type_is_named_with_the_pass_and_the_node(fault):
    graph = Graph((X,), {"y": replace(WRONG[fault], sources=("culprit",))})
    with pytest.raises(InvalidGraphError, match=f"After fusing, .*{fault}") as raised:
        verify(graph, "fusing")
    assert str(raised.value).splitlines()[-1].lstrip().startswith(("%culprit: ", "%stray: "))


@pytest.mark.parametrize("dtype", ["float16", "int8", "int16"])
def test_every_operator_passes_in_every_type(dtype):
    graph = zoo.graph_of(zoo.operators())
    for valid in (graph, zoo.retyped(graph, dtype), zoo.graph_of(zoo.host_operators())):
        assert verify(valid, "the zoo") is valid


def test_a_named_pass_answers_for_the_graph_that_it_gives():
    spoil = named_pass("spoiling")(lambda graph: Graph((X,), {"y": WRONG["types differ"]}))
    with pytest.raises(InvalidGraphError, match="After the pass 'spoiling', the operands' types"):
        spoil(Graph((X,), {"y": Q}))


def test_a_graph_prints_its_types_and_attributes():
    pooled = build.apply(ops.MaxPool(zoo.Window((2, 2))), Q)
    y = build.binary("add", build.convert(pooled, FLOAT), 1.5)
    assert str(Graph((X,), {"y": y})).splitlines() == [
        "%x: float32[1,2,2,4] = Input()",
        "%Convert: int8(0.5, 0)[1,2,2,4] = Convert(%x)",
        "%MaxPool: int8(0.5, 0)[1,1,1,4] = MaxPool(%Convert, kernel=(2, 2))",
        "%Convert.1: float32[1,1,1,4] = Convert(%MaxPool)",
        "%Constant: float32[1,1,1,1] = Constant([1.5])",
        "%Add: float32[1,1,1,4] = Add(%Convert.1, %Constant)",
        "return y = %Add",
    ]
