"""Convolutions by Arm's i8mm: on qemu, and as any other processor imitates them."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np

from camshaft.codegen import PORTABLE, Toolchain, find_isa, generate, lower
from camshaft.execute import native, reference
from camshaft.ir import Window, ops
from tests.backends.cpu.test_cpu import BARE_PROGRAM
from tests.codegen.test_kernels import with_wide_output
from tests.needs import need
from tests.quantized_nodes import Maker, graph_of, random_feeds

# Pixels, depth and channels at the edges of a pair of rows, of eight bytes and of a panel.
LAYERS = [(2, 8, 1), (5, 5, 4), (6, 9, 7), (7, 16, 12), (13, 12, 16), (24, 3, 17), (61, 24, 35)]


def layers():
    m, nodes = Maker(0, 8), []
    for pixels, depth, channels in LAYERS:
        for side in (1, 3):
            x, window = m.input((1, 1, pixels, depth)), Window((side, side), pads=(side // 2,) * 4)
            nodes.append(m.weighted(ops.Conv(window), x, (channels, side, side, depth)))
    return graph_of(*map(with_wide_output, nodes))


def uses_squares(program):
    return any(step.arguments.get("mode") == "S8S8_2X2" for step in program.steps)


def test_it_equals_the_reference_and_refuses_a_processor_without_it(tmp_path):
    need(shutil.which("qemu-aarch64"), "needs qemu-aarch64")
    graph, isa = layers(), find_isa("neon-i8mm")
    feeds = random_feeds(graph)
    assert uses_squares(generate(graph, "model", tmp_path, isa))
    offsets = np.cumsum([0, *(x.nbytes for x in (*graph.inputs, *graph.outputs.values()))])
    (tmp_path / "main.c").write_text(BARE_PROGRAM.replace("OFFSETS", ",".join(map(str, offsets))))
    Toolchain(isa, "aarch64").run(["-nostdlib", "main.c", "model.c", "-o", "main"], tmp_path)
    given = b"".join(value.tobytes() for value in feeds.values())
    found = subprocess.check_output(["qemu-aarch64", tmp_path / "main"], input=given)
    assert found == b"".join(value.tobytes() for value in reference.run(graph, feeds).values())
    older = ["qemu-aarch64", "-cpu", "cortex-a76", tmp_path / "main"]
    assert subprocess.run(older, input=b"", check=False).returncode == 77


def test_portable_c_takes_the_same_weights(monkeypatch):
    def with_squares(graph, isa, tuning):
        return lower(graph, replace(isa, squares=True), tuning=tuning)

    monkeypatch.setattr(native, "lower", with_squares)
    graph = layers()
    made, feeds = native.Native(graph, PORTABLE.name), random_feeds(graph)
    assert uses_squares(made.program)
    np.testing.assert_equal(made.run(feeds), reference.run(graph, feeds))
