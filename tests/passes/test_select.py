from contextlib import suppress

import numpy as np

from camshaft.execute import reference
from camshaft.formats import onnx
from camshaft.ir import FLOAT, Graph
from camshaft.passes import simplify
from camshaft.passes.select import InseparableError, select
from tests.graphs import random_model


def test_a_selection_computes_the_values_that_it_names():
    rng, selected = np.random.default_rng(0), 0
    for seed in range(30):
        model, feeds = random_model(seed)
        graph = simplify(onnx.read(model))
        cases = {}
        for node in (x for x in graph.operations if x.element == FLOAT and x.size > 1):
            axis = int(rng.choice(np.flatnonzero(np.array(node.shape) > 1)))
            kept = np.flatnonzero(rng.permutation(node.shape[axis]) % 2)
            with suppress(InseparableError):
                cases[node] = axis, kept, select(node, axis, tuple(kept.tolist()))
        nodes = [*cases, *(case[2] for case in cases.values())]
        both = Graph(graph.inputs, {str(n): node for n, node in enumerate(nodes)})
        values = dict(reference.trace(both, feeds()))
        for node, (axis, kept, fewer) in cases.items():
            wanted = values[node].take(kept, axis)
            np.testing.assert_allclose(values[fewer], wanted, 1e-4, 1e-4 * np.abs(wanted).max())
        selected += len(cases)
    assert selected > 50
