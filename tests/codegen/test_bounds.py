"""No kernel touches a byte outside the buffers that it is given."""

import ctypes
import mmap
import subprocess
import sys
from pathlib import Path

import numpy as np

from camshaft.codegen import Tuning, host_isas
from camshaft.codegen.program import MATRICES
from camshaft.execute import native, reference
from camshaft.execute.calls import RunArguments, pointers
from camshaft.ir import FLOAT, INDEX, Rounding, Window, build, ops
from tests.quantized_nodes import KINDS, Maker, as_float, graph_of, random_feeds, splined

FORBID = ctypes.CDLL(None).mprotect
FORBID.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def fenced(array):
    """A copy that ends where memory that must not be touched begins."""
    fence = (array.nbytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    room = np.frombuffer(mmap.mmap(-1, fence + mmap.PAGESIZE), np.uint8)
    assert FORBID(room.ctypes.data + fence, mmap.PAGESIZE, 0) == 0
    copy = room[fence - array.nbytes : fence].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_fenced(graph, isa, tuning):
    """The arena starts full of noise, on which no result may depend."""
    made, feeds = native.Native(graph, isa.name, tuning), random_feeds(graph)
    exact = any(x.element.quantized for x in graph.nodes)  # float sums are only near the reference
    expected = reference.run(graph, feeds) if exact else made.run(feeds)
    noise = np.random.default_rng(0).integers(0, 256, made.program.arena_bytes, np.uint8)
    results = [np.zeros_like(value) for value in expected.values()]
    spaces = [fenced(x) for x in (noise, made.program.constants, *feeds.values(), *results)]
    call = RunArguments(made._steps.ctypes.data, len(made._steps), pointers(spaces))
    assert made._execute(ctypes.byref(call)) == 0
    np.testing.assert_equal(spaces[-len(results) :], list(expected.values()))


def run_all(seeds):
    for seed in seeds:
        m = Maker(seed, [8, 16][seed % 2])
        nodes = [node for make in KINDS.values() if not isinstance((node := make(m)).op, ops.Unary)]
        x = m.input((1, 3, m.int(1, 400)))
        nodes += [build.unary("abs", x), build.convert(x, FLOAT), build.transpose(x, (0, 2, 1))]
        window, image = Window((3, 3), pads=(1, 1, 1, 1)), m.image(m.int(1, 40))
        nodes.append(m.weighted(ops.Conv(window), image, (m.int(1, 40), 3, 3, image.shape[3])))
        nodes += [splined(y) for y in (x, nodes[-1]) if seed % 2]
        nodes += [as_float(node) for node in nodes if seed % 2 and node.op != ops.Convert()]
        table = m.input((3, 5, 4), FLOAT)
        far = build.convert(build.binary("mul", m.input(table.shape, FLOAT), 3), INDEX)
        nodes += [build.apply(op(seed % 3), table, far) for op in (ops.Take, ops.GatherElements)]
        nodes.append(build.apply(ops.TopK(seed % 3, 3), table))
        size = [2, 4, 1][seed // 2 % 3]
        tuning = Tuning(tile_size=lambda node, size=size: size, unit=lambda node: MATRICES)
        for node in nodes:
            for isa in host_isas():
                run_fenced(graph_of(node, rounding=m.pick(list(Rounding))), isa, tuning)


def test_kernels_stay_within_their_buffers():
    """In a child process, which a stray access ends."""
    code = "from tests.codegen.test_bounds import run_all; run_all(range(8))"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
