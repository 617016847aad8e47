"""Fitting an engine's figures."""

import numpy as np
import pytest

from camshaft.backends import backend_for
from camshaft.backends.cpu import host
from camshaft.cost import estimate
from camshaft.cost.fit import Table, changed, demands, fit, refitted
from camshaft.partition import Placement
from camshaft.targets import load_target


@pytest.fixture(scope="module")
def graphs():
    return host.probes(load_target("cpu"))


def table_of(graphs, target):
    return Table(demands(Placement(graph, {}), target) for graph in graphs)


@pytest.mark.parametrize("name", ["cpu", "ethos-u85-512", "sa8295p", "orin-dla"])
def test_a_table_gives_the_estimates_of_other_figures_without_counting_again(graphs, name):
    target = load_target(name)
    figures = {"passes.softmax": 7, "speed.dense_3x3": 0.4, "transfers.weights": 9, "call_ms": 1}
    other = changed(target, {"engine": changed(target.engine, figures)})
    wanted = [estimate(graph, other).ms for graph in graphs]
    assert table_of(graphs, target).networks_ms(other.engine) == pytest.approx(wanted)


def test_a_wild_time_does_not_steer_a_fit_and_an_idle_figure_stays():
    times_ms = np.array([2, 2, 2, 2, 40])
    found = fit(lambda x: np.log(x["ms"] / times_ms), {"ms": 1, "idle": 5}, pull=0.01)
    assert found == pytest.approx({"ms": 2, "idle": 5}, rel=0.01)


def test_a_refit_finds_the_rate_that_differs(graphs):
    target = load_target("cpu")
    table, engine = table_of(graphs, target), target.engine
    slower = changed(engine, {"macs_per_cycle": engine.macs_per_cycle / 4})
    found = changed(engine, refitted(engine, table.networks_ms, table.networks_ms(slower), 0.02))
    assert table.networks_ms(found) == pytest.approx(table.networks_ms(slower), rel=0.03)
    assert found.macs_per_cycle == pytest.approx(slower.macs_per_cycle, rel=0.1)


def test_a_profile_goes_by_this_hosts_rates_unless_the_user_gave_others(tmp_path):
    backend = backend_for(load_target("cpu"))
    backend.toolchain.kernel_library()
    here = backend.modelled_target()
    assert here.engine != backend.target.engine and here == backend.modelled_target()
    (path := tmp_path / "slow.toml").write_text('extends = "cpu"\nengine.macs_per_cycle = 3')
    for name in (path, "cpu-aarch64"):
        assert backend_for(load_target(name)).modelled_target() == load_target(name)


def test_a_profile_compiles_no_kernels_and_goes_by_their_width(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMSHAFT_CACHE", str(tmp_path))
    backend = backend_for(load_target("cpu")).varied({"isa": "portable"})
    rate = backend.modelled_target().engine.macs_per_cycle
    assert rate == backend.target.engine.macs_per_cycle / 4 and not list(tmp_path.iterdir())
