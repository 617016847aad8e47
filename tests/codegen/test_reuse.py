"""Results that lie in their operands' memory, or in their readers'."""

import numpy as np
import pytest

from camshaft.aligned import ALIGNMENT
from camshaft.codegen import find_isa, lower
from camshaft.execute import reference
from camshaft.execute.native import Native
from camshaft.ir import Graph, build
from tests.passes.tiling.images import Maker, sample

SIZE = 16 * 16 * 16


def run(make):
    """The arena, in tensors of SIZE bytes, for a graph of `make` between two thin layers."""
    m = Maker()
    source = m.image(16, 16, 1)
    outputs = make(m, m.conv(source, 16, 1))
    graph = Graph((source,), {f"y{i}": m.conv(y, 1, 1) for i, y in enumerate(outputs)})
    native, feeds = Native(graph), sample(graph)
    for threads in (1, 2):
        np.testing.assert_equal(native.run(feeds, threads), reference.run(graph, feeds))
    # AVX2 would add its unsigned or 16-bit copy of each convolution's input.
    return (lower(graph, find_isa("portable")).arena_bytes - ALIGNMENT) / SIZE


def rows(x, start, stop):
    return build.take(x, 1, range(start, stop))


def test_elementwise_results_overwrite_their_operands():
    assert run(lambda m, x: [build.unary("tanh", x)]) < 1.5
    assert run(lambda m, x: [build.binary("add", x, m.conv(x, 16, 1))]) < 2.5


def test_rows_are_sliced_and_joined_in_place():
    def halves(m, x):
        return [build.concat([m.conv(rows(x, i, i + 8), 32, 1) for i in (0, 8)], 1)]

    assert run(halves) < 3.5


@pytest.mark.parametrize(
    "make",
    [
        lambda m, x: [build.unary("tanh", x), x],
        lambda m, x: [build.unary("tanh", build.reshape(x, (1, 8, 32, 16))), x],
        lambda m, x: [build.binary("add", x, rows(x, 0, 1))],
        lambda m, x: [build.binary("add", rows(x, 1, 16), rows(x, 0, 15))],
        lambda m, x: [build.concat([x, x], 1)],
        lambda m, x: [build.unary("tanh", build.concat([x, m.conv(x, 16)], 1)), x],
        lambda m, x: [build.concat([x, build.unary("tanh", x)][::i], 1) for i in (1, -1)],
    ],
)
def test_what_is_still_needed_is_not_overwritten(make):
    run(make)
