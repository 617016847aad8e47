import numpy as np
import pytest

from camshaft.codegen import Tuning, host_isas
from camshaft.execute import reference, tuning
from camshaft.execute.native import Native
from camshaft.ir import Window, ops
from tests.quantized_nodes import Maker, graph_of, random_feeds


def size_of(native):
    return max(step.arguments.get("tiles", {}).get("size", 1) for step in native.program.steps)


@pytest.mark.parametrize("fastest", [1, 2, 4])
def test_the_fastest_algorithm_is_kept_and_timed_only_once(fastest, monkeypatch, tmp_path):
    """The clock is replaced, so that the test does not depend on this host's speed."""
    timed = []

    def time_steps(native, feeds, runs):
        timed.append(native)
        count = len(native.program.steps)
        return [(1 if size_of(native) == fastest else 2) / count] * count

    monkeypatch.setattr(Native, "time_steps", time_steps)
    monkeypatch.setattr(tuning, "CACHE", tmp_path)
    m, isa = Maker(0, 8), host_isas()[0]
    node = m.weighted(ops.Conv(Window((3, 3))), m.input((1, 20, 20, 32)), (32, 3, 3, 32))
    graph = graph_of(node)
    tuning.tune(graph, isa, Tuning())
    timed.clear()
    tuning.tune(graph, isa, Tuning())
    assert not timed
    native, feeds = Native(graph, tuning=tuning.recalled(isa, graph.rounding)), random_feeds(graph)
    assert size_of(native) == fastest
    np.testing.assert_equal(native.run(feeds), reference.run(graph, feeds))


def test_the_fastest_unrolling_is_kept(monkeypatch, tmp_path):
    isa = host_isas()[0]
    fastest = isa.panel_vectors // 2

    def time_steps(native, feeds, runs):
        return [1 + (step.arguments.get("panel") != fastest) for step in native.program.steps]

    monkeypatch.setattr(Native, "time_steps", time_steps)
    monkeypatch.setattr(tuning, "CACHE", tmp_path)
    m = Maker(0, 8)
    graph = graph_of(m.weighted(ops.Conv(), m.input((1, 20, 20, 64)), (128, 1, 1, 64)))
    tuning.tune(graph, isa, Tuning())
    native = Native(graph, tuning=tuning.recalled(isa, graph.rounding))
    assert native.program.steps[-1].arguments["panel"] == fastest


def test_every_step_is_timed():
    m = Maker(0, 8)
    graph = graph_of(m.weighted(ops.Conv(), m.image(4), (4, 1, 1, 4)))
    native = Native(graph)
    times_ms = native.time_steps(random_feeds(graph), runs=1)
    assert len(times_ms) == len(native.program.steps)
    assert np.all(np.isfinite(times_ms))
