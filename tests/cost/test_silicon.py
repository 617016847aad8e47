"""The benchmark against published latencies, less the part that needs Qualcomm's compiler."""

import importlib
from pathlib import Path

import numpy as np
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


def test_a_family_that_is_left_out_shapes_neither_its_estimate_nor_its_band(benchmark):
    fitting = benchmark("silicon_fit")
    rows = [fitting.Row(str(i), str(i // 2), "w8a8", 2 if i < 8 else 2.4) for i in range(10)]
    study = fitting.Study("", rows, lambda fit: np.full(10, fit["ms"]), {("w8a8",): {"ms": 2}})
    ratios = study.left_out()
    assert ratios[8:] == pytest.approx(2 / 2.4) and not study.inside(ratios)[8:].any()


def test_every_kind_of_generated_network_can_be_made(benchmark):
    layers = benchmark("generated_layers")
    assert all(layers.generate(kind, 0).operations for kind in layers.KINDS)


def test_the_targets_hold_the_fit_and_it_meets_its_goals(corpus, benchmark, monkeypatch):
    need_extra("psutil", "bench")
    monkeypatch.setenv("CAMSHAFT_CORPUS", str(corpus))
    silicon, networks = benchmark("silicon"), benchmark("silicon_networks").QUALCOMM
    studies = list(silicon.studies(vendor=False))
    assert [miss for study in studies for miss in silicon.report(study)] == []
    graph, target = networks["resnet18"].graph(), load_target(studies[0].label)
    for row, ms in zip(studies[0].rows, studies[0].predict({}), strict=True):
        if row.model == "resnet18":
            assert ms == pytest.approx(estimate(graph, target, precision=row.precision).ms)
