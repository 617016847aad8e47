"""The proposals, as the real back ends judge them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.backends import backend_for
from camshaft.codegen import ISAS, lower
from camshaft.execute import reference
from camshaft.execute.native import Native
from camshaft.formats import tflite
from camshaft.ir import Graph, Rounding, Window, build, ops, plain, quantized
from camshaft.ir.digest import digest
from camshaft.passes.tiling import tilings
from camshaft.targets import load_target
from tests.passes.tiling.images import Maker, as_float, random_network, sample

ENDS = {"Softmax": quantized("i1", 1 / 256, -128), "ArgMax": plain("i4")}
GENERATED_C, VELA = (backend_for(load_target(x)).runtime for x in ("cpu-aarch64", "ethos-u55-128"))


@pytest.fixture(params=ISAS, ids=lambda isa: isa.name)
def isa(request):
    """Each has scratch of its own, and none is needed on the host to plan an arena."""
    return request.param


def arena_bytes(graph, isa=ISAS[-1]):
    return lower(graph, isa).arena_bytes


def first_that_fits(graph, limit, isa):
    options = {"isa": isa.name, "machine": isa.machine or "x86_64"}
    backend = backend_for(load_target("cpu")).varied(options)
    proposals = tilings(graph, limit, backend.runtime)
    words, tiled = next(x for x in proposals if backend._lower(x[1], limit).arena_bytes <= limit)
    np.testing.assert_equal(Native(tiled).run(sample(graph)), Native(graph).run(sample(graph)))
    return words, tiled


def hourglass(rounding=Rounding.FLOAT):
    """Wide at both ends, with a narrow waist that cannot be cut."""
    m = Maker()
    source, x = m.float_image(64, 64, 3)
    x = m.conv(x, 32)
    x = build.binary("add", x, m.conv(m.conv(x, 32), 32))
    x = m.conv(build.apply(ops.MaxPool(Window((3, 3), (2, 2), pads=(1,) * 4)), x), 16, stride=2)
    x = build.binary("mul", x, build.reduce("mean", x, [1, 2]))
    x = m.weighted(ops.ConvTranspose(Window((2, 2), (2, 2))), x, 32)
    x = build.apply(ops.Upsample((2, 2)), x)
    x = m.conv(build.concat([m.conv(x, 16, 1), m.conv(x, 16, dilation=2)], 3), 2)
    return Graph((source,), {"mask": as_float(x)}, rounding)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.floats(0, 1), st.sampled_from([GENERATED_C, VELA]))
def test_proposals_are_few_distinct_and_exact(seed, share, runtime):
    graph = random_network(seed)
    proposals = [tiled for _, tiled in tilings(graph, int(share * arena_bytes(graph)), runtime)]
    assert len({digest(x) for x in proposals}) == len(proposals) <= 8
    expected = reference.run(graph, sample(graph))
    for tiled in proposals:
        assert tiled.inputs == graph.inputs
        np.testing.assert_equal(Native(tiled).run(sample(graph)), expected)


def test_proposals_repeat():
    first, second = (
        [(a, digest(b)) for a, b in tilings(hourglass(), 150_000, GENERATED_C)] for _ in range(2)
    )
    assert first == second != []


def test_a_graph_that_fits_or_cannot_be_cut_is_left_alone():
    assert not [*tilings(hourglass(), 1 << 30, GENERATED_C)]
    m = Maker()
    x = m.image(32, 32, 8)
    for y in (x, build.reduce("mean", x, [1, 2])):
        assert not [*tilings(Graph((x,), {"y": y}), 1, GENERATED_C)]


def test_a_stem_and_a_decoder_both_shrink_on_the_cpu(isa):
    graph = hourglass()
    _, tiled = first_that_fits(graph, arena_bytes(graph, isa) // 4, isa)
    assert lower(tiled, isa).constants.nbytes < 1.2 * lower(graph, isa).constants.nbytes


def test_a_limit_out_of_reach_still_gives_the_smallest():
    graph = hourglass()
    *_, (_, smallest) = tilings(graph, 1, GENERATED_C)
    assert arena_bytes(smallest) < arena_bytes(graph) / 4


def test_wide_halos_are_streamed(isa):
    m = Maker()
    source = x = m.image(96, 32, 4)
    x = m.conv(x, 32)
    for _ in range(2):
        x = build.binary("add", x, m.conv(m.conv(x, 4, 1), 32, dilation=12))
    graph = Graph((source,), {"y": m.conv(x, 1, 1)})
    words, tiled = first_that_fits(graph, arena_bytes(graph, isa) // 2, isa)
    assert "streamed" in words
    assert tiled.macs == graph.macs


def test_a_cheap_skip_connection_is_computed_twice(isa):
    m = Maker()
    source = m.image(32, 32, 1)
    skip = m.conv(source, 64, 1)
    x = m.conv(skip, 32)
    for _ in range(3):
        x = m.conv(x, 32)
        x = build.binary("mul", x, build.reduce("mean", x, [1, 2]))
    graph = Graph((source,), {"y": m.conv(build.concat([x, skip], 3), 1, 1)})
    words, _ = first_that_fits(graph, skip.nbytes + x.nbytes, isa)
    assert "computed twice" in words


def test_branches_are_reordered(isa):
    m = Maker()
    source = m.image(1, 1, 8)
    idle = m.conv(source, 4096, 1)
    busy = m.conv(m.conv(m.conv(source, 4096, 1), 8, 1), 1, 1)
    graph = Graph((source,), {"y": m.conv(build.binary("mul", idle, busy), 1, 1)})
    words, _ = first_that_fits(graph, arena_bytes(graph, isa) - 2048, isa)
    assert "another order" in words


def test_a_long_graph_is_cut_only_where_it_is_wide(isa):
    m = Maker()
    source = m.image(24, 24, 4)
    x = m.conv(source, 4, 1)
    for block in range(100):
        x = build.binary("add", x, m.conv(m.conv(x, 64 if block == 50 else 4, 1), 4, 1))
    graph = Graph((source,), {"y": x})
    _, tiled = first_that_fits(graph, arena_bytes(graph, isa) // 2, isa)
    assert len(tiled.operations) < len(graph.operations) + 50


def test_vela_fits_what_it_cannot_fit_alone(tmp_path):
    graph, limit = hourglass(Rounding.TFLITE), 128 << 10
    backend = backend_for(load_target("ethos-u55-128"))
    whole = backend.compile(graph, tmp_path, limit)
    assert whole.memory.sram_bytes > 1.5 * limit
    builds = ((x, backend.compile(x, tmp_path, limit)) for _, x in tilings(graph, limit, VELA))
    tiled, built = next((x, y) for x, y in builds if y.memory.sram_bytes <= limit)
    assert not built.fallback
    assert built.io == whole.io
    np.testing.assert_equal(Native(tiled).run(sample(graph)), Native(graph).run(sample(graph)))


@pytest.mark.parametrize(("op", "limit"), [(ops.Softmax(), 160 << 10), (ops.ArgMax(), 80 << 10)])
def test_what_vela_does_in_wide_steps_is_tiled(op, limit, tmp_path):
    m = Maker()
    source, x = m.float_image(48, 48, 3)
    x = build.apply(op, m.weighted(ops.Conv(), x, 4), element=ENDS[op.label])
    graph = Graph((source,), {"y": as_float(x) if x.element.quantized else x}, Rounding.TFLITE)
    backend = backend_for(load_target("ethos-u55-128"))
    assert backend.compile(graph, tmp_path, limit).memory.sram_bytes > limit
    builds = (backend.compile(x, tmp_path, limit) for _, x in tilings(graph, limit, VELA))
    assert not next(x for x in builds if x.memory.sram_bytes <= limit).fallback


def test_tiles_share_their_weights_in_a_tflite_file():
    m = Maker()
    x = m.image(32, 8, 16)
    graph = Graph((x,), {"y": m.conv(m.conv(x, 256), 16)}, Rounding.TFLITE)
    _, tiled = next(tilings(graph, 32 << 10, VELA))
    assert len(tflite.write(tiled)) < 1.5 * len(tflite.write(graph))


def test_turns_set_the_order_but_never_before_an_operand():
    x = build.placeholder("x", (4,))
    a, b = (replace(build.unary("abs", x), turn=turn) for turn in (2, 1))
    total = replace(build.binary("add", a, b), turn=3)
    assert Graph((x,), {"y": total}).operations == (b, a, total)
    early = replace(total, turn=-1)
    assert Graph((x,), {"y": early}).operations == (a, b, early)
