"""Operators with indices or coordinates, quantized: in our C, in QDQ ONNX and on every target."""

import numpy as np
import pytest

from camshaft.execute import reference
from camshaft.execute.native import Native
from camshaft.formats import onnx
from camshaft.ir import integer, ops
from camshaft.targets import load_target
from tests import located

CASES = located.cases(channels=19)
LOCATED = ops.GridSample | ops.Take | ops.GatherElements | ops.Scatter


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("name", CASES)
def test_the_data_is_quantized_and_every_form_gives_the_same_bits(name, bits):
    graph, feeds = CASES[name], located.feeds(CASES[name])
    quantized = located.quantized(graph, bits, load_target("cpu").rules)
    wanted, real = (reference.run(x, feeds)["y"] for x in (quantized, graph))
    np.testing.assert_allclose(wanted, real, atol=(0.03 if bits == 8 else 0.01) * np.ptp(real))
    again, native = onnx.read(onnx.write(quantized)), Native(quantized)
    for each in (quantized, again):
        (node,) = (x for x in each.operations if isinstance(x.op, LOCATED))
        assert integer.is_integer(node) and node.element.width == bits
        assert {x.element.width for x in node.operands(ops.Role.COORDINATE)} <= {16}
    assert not native.program.host_nodes
    for found in (reference.run(again, feeds), native.run(feeds)):
        np.testing.assert_array_equal(found["y"], wanted)


def test_a_grid_far_outside_the_image_costs_the_rest_no_precision():
    graph, feeds = CASES["linear"], located.feeds(CASES["linear"])
    quantized = located.quantized(graph, 16, load_target("cpu").rules)
    feeds["grid"][0, 0, :4, 0] = 1e9, -np.inf, np.inf, np.nan
    real = reference.run(graph, feeds)["y"]
    np.testing.assert_allclose(Native(graph).run(feeds)["y"], real, atol=1e-5)
    np.testing.assert_allclose(Native(quantized).run(feeds)["y"], real, atol=0.01 * np.ptp(real))
