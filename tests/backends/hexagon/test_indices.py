"""Operators with indices or coordinates, on Qualcomm's compiler and emulator."""

import pytest

from tests import located
from tests.backends.hexagon.test_backend import build_and_compare, hexagon
from tests.needs import need_extra

ON_HOST = {"add": "Scatter", "max": "Scatter", "take_kept": "NonMaxSuppression"}
CASES = located.cases(channels=24)  # at which QNN has no cost for a GridSample


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("name", CASES)
def test_it_is_right_and_costed(name, bits, tmp_path):
    need_extra("onnxruntime_qnn", "hexagon")
    backend = hexagon()
    graph = located.quantized(CASES[name], bits, backend.target.rules)
    built = build_and_compare(backend, graph, tmp_path, feeds=located.feeds(graph))
    assert built.latency.uncosted == 0
    hosted = {x.op for x in built.fallback}
    assert ON_HOST[name] in hosted if name in ON_HOST else not hosted
