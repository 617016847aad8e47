import numpy as np
import pytest

from camshaft.cost import cost_fallbacks, node_ms
from camshaft.ir import Graph, build
from camshaft.partition import Placement
from camshaft.targets import Engine, load_target


def engine(**changes):
    rates = {"clock_mhz": 1, "macs_per_cycle": 4, "elements_per_cycle": 1, "bandwidth_gb_s": 1}
    return Engine(name="test", **rates | changes)


def test_a_node_takes_the_slower_of_its_work_and_its_traffic():
    node = build.conv(build.placeholder("x", (1, 10, 10, 8)), np.ones((16, 1, 1, 8)))
    activation_bytes, weight_bytes = 4 * 100 * (8 + 16), 4 * (16 * 8 + 16)
    assert node_ms(node, engine()) == pytest.approx(4 * 100 * 16 * 8 / 4 / 1e3)
    starved = engine(clock_mhz=1e9)
    assert node_ms(node, starved) == pytest.approx((activation_bytes + weight_bytes) / 1e6)


def test_a_fallback_on_orins_gpu_pays_for_its_launch():
    node = build.unary("exp", build.placeholder("x", (4,)))
    gpu = load_target("orin-gpu").engine
    launch_ms = gpu.layer_cycles / (gpu.clock_mhz * 1e3)
    assert node_ms(node, load_target("orin-dla").host) == pytest.approx(launch_ms, rel=0.01)


def test_host_nodes_that_do_not_wait_for_the_target_share_an_island():
    x = build.placeholder("x", (4,))
    left, right = build.unary("sin", x), build.unary("cos", build.unary("abs", x))
    after = build.unary("tanh", build.binary("add", left, right))
    placement = Placement(Graph((x,), {"y": after}), dict.fromkeys([left, right, after], "why"))
    found = {entry.op: entry.island for entry in cost_fallbacks(placement, load_target("sa8775p"))}
    assert found == {"Sin": 0, "Cos": 0, "Tanh": 1}
