from random import Random

import pytest

from camshaft.aligned import ALIGNMENT
from camshaft.backends import backend_for
from camshaft.backends.cpu import backend
from camshaft.memory import Lifetime
from camshaft.report.tables import _memory_in_words
from camshaft.results import Memory
from camshaft.targets import load_target
from tests.backends.cpu.test_cpu import network
from tests.memory.test_arena import full_to_the_brim


def test_a_build_reports_the_bound_of_its_arena(tmp_path):
    memory = backend_for(load_target("cpu")).compile(network(), tmp_path, None).memory
    assert memory.lower_bound_bytes == memory.sram_bytes


def test_the_long_search_is_only_for_a_budget_within_reach(monkeypatch):
    monkeypatch.setattr(backend, "PLANNING_WORK", 0)
    small = full_to_the_brim(Random(1), 60, 1000)
    buffers = [Lifetime(x.start, x.stop, x.size_bytes * ALIGNMENT) for x in small]
    short = backend._plan(buffers, ALIGNMENT, None)
    for sram_bytes in (short.lower_bound_bytes + ALIGNMENT - 1, short.size_bytes + ALIGNMENT):
        assert backend._plan(buffers, ALIGNMENT, sram_bytes) == short
    assert backend._plan(buffers, ALIGNMENT, short.size_bytes).size_bytes < short.size_bytes


@pytest.mark.parametrize(
    ("bound", "ending"), [(None, "of weights"), (900, "is smaller"), (800, "needs 800 B")]
)
def test_the_bound_in_words(bound, ending):
    memory = Memory(sram_bytes=900, weight_bytes=1, lower_bound_bytes=bound)
    assert _memory_in_words(memory).endswith(ending)
