"""What the search places on the host runs there, beside the NPU's parts."""

from dataclasses import replace

import pytest

from camshaft.backends.legal import legal
from camshaft.partition.policy import SEARCHED
from camshaft.quantize.draft import draft, draft_quantizer
from camshaft.quantize.quantizer import PrecisionPlan
from tests.backends.hexagon.test_backend import build_and_compare, hexagon
from tests.needs import need_extra
from tests.passes.rewrites import scenes

SCENES = {
    "GridSample": lambda: scenes.sampled(8, 8, reach=1),
    "Take": lambda: scenes.gathered(8, 8, computed=True),
}


@pytest.mark.parametrize("kind", SCENES)
def test_a_kind_on_the_host_costs_its_call_and_computes_the_same(kind, tmp_path):
    need_extra("onnxruntime_qnn", "hexagon")
    backend = hexagon()
    quantizer = draft_quantizer(legal(SCENES[kind](), backend), backend.target.rules)
    graph = legal(draft(quantizer, PrecisionPlan()), backend)
    assert kind in backend.movable and not backend.predicted_placement(graph).on_host
    placed = replace(graph, host_kinds=frozenset({kind}))
    made = build_and_compare(backend, placed, tmp_path, 0.05, scenes.feeds(graph))
    assert [part.on_host for part in made.parts] == [False, True, False]
    assert {entry.kind for entry in made.fallback if entry.reason == SEARCHED} == {kind}
    assert made.latency.fallback_ms > backend.target.engine.call_ms
