"""The benchmarks' results file, the tables that come from it, and how a build is measured."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.needs import need_extra

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def test_the_pages_hold_the_figures_of_the_results_file(benchmark):
    tables, rows = benchmark("tables"), benchmark("figures").read()
    for page in tables.PAGES:
        text = page.read_text("utf-8")
        assert tables.BLOCK.search(text)
        assert text == tables.filled(text, rows), "run python benchmarks/tables.py"


def test_a_new_row_replaces_only_its_own_and_the_table_names_both_runs(
    benchmark, monkeypatch, tmp_path
):
    figures = benchmark("figures")
    monkeypatch.setattr(figures, "FILE", tmp_path / "results.jsonl")
    for model, cycles, commit in (("a", 1000, "old"), ("b", 2000, "old"), ("a", 3000, "new")):
        row = {"allowed_kib": 9, "used_kib": 8.0, "cycles": cycles, "commit": commit}
        figures.save("sram", ("ethos-u55-128", model), row | {"machine": "a PC"})
    assert benchmark("tables").block("sram", figures.read()).splitlines()[2:] == [
        "| a | 9 | 8 | 3 |",
        "| b | 9 | 8 | 2 |",
        "",
        "Run at `new` and `old` on a PC.",
    ]


# The worker spends half a CPU second, says so, and then outlives its parent.
WORKER = """
import os, time
read, write = os.pipe()
if os.fork():
    os.read(read, 1)
else:
    while time.process_time() < 0.5:
        pass
    os.write(write, b"!")
    time.sleep(600)
"""
MEASURE = """
import os, sys, usage
usage.GRACE_S = 0.1
print(usage.run([sys.executable, "-c", sys.argv[1]], os.environ, None)[1]["cpu_s"])
"""


def test_a_worker_that_outlives_its_command_is_counted_and_ended():
    need_extra("psutil", "bench")
    environment = os.environ | {"PYTHONPATH": str(BENCHMARKS)}
    cpu_s = subprocess.check_output([sys.executable, "-c", MEASURE, WORKER], env=environment)
    assert float(cpu_s) >= 0.45
