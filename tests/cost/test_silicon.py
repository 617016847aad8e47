"""The benchmark against published latencies, less the part that needs Qualcomm's compiler."""

import importlib
from pathlib import Path

import pytest

from camshaft.cost import estimate
from camshaft.targets import load_target
from tests.needs import need_extra


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize(
    ("name", "giga_macs"),  # as torchvision gives them
    [("regnet_y_800mf", 0.834), ("googlenet", 1.498), ("mobilenet_v3_large", 0.217)],
)
def test_a_rebuilt_network_does_the_originals_work(benchmark, name, giga_macs):
    graph = benchmark("silicon_networks").QUALCOMM[name].graph()
    assert graph.macs / 1e9 == pytest.approx(giga_macs, abs=0.002)


def test_a_row_that_is_left_out_does_not_shape_its_estimate(benchmark):
    fitting = benchmark("silicon_fit")
    times = {"a": 2, "b": 2, "c": 2.2}
    rows = [fitting.Row(x, x, "w8a8", ms, lambda fit: fit["ms"]) for x, ms in times.items()]
    assert fitting.left_out(rows, {"w8a8": {"ms": 1}}, "model")[rows[2]] == 2


def test_the_targets_hold_the_fit_and_it_meets_its_goals(corpus, benchmark, monkeypatch):
    need_extra("psutil", "bench")
    monkeypatch.setenv("CAMSHAFT_CORPUS", str(corpus))
    silicon, graph = (
        benchmark("silicon"),
        benchmark("silicon_networks").QUALCOMM["resnet18"].graph(),
    )
    studies = list(silicon.studies(vendor=False))
    assert [miss for study in studies for miss in silicon.report(study)] == []
    for row in (row for row in studies[0].rows if row.model == "resnet18"):
        product = estimate(graph, load_target(studies[0].target), precision=row.precision)
        assert row.predict({}) == pytest.approx(product.ms)
