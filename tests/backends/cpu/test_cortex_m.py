"""The target cortex-m55, run on qemu."""

import re
from dataclasses import replace

import numpy as np
import pytest

import camshaft
from camshaft.bundle.verify import verify
from camshaft.codegen import PORTABLE, generate
from camshaft.codegen.footprint import deepest_stack
from camshaft.execute.litert_process import simulate
from camshaft.formats import tflite
from camshaft.ir import Rounding, Window, ops
from camshaft.passes import simplify
from camshaft.runtime import cortex_m
from tests import models
from tests.backends.cpu.test_cpu import every_operator, rectified_conv
from tests.bare_metal import Project, need_qemu, run
from tests.codegen.test_kernels import with_wide_output
from tests.quantized_nodes import Maker, graph_of, random_feeds


def test_every_operator(tmp_path):
    Project("cortex-m55", every_operator(Rounding.TFLITE), tmp_path).check()


def convolutions(bits):
    """Below, at and above a vector of channels or of depth, a tile of pixels, and a block."""
    m, nodes = Maker(bits, bits), []
    m.count = 1000 * bits
    for index, channels in enumerate([1, 3, 4, 5, 7, 8, 9, 16, 17] * 3):
        depth = m.pick([1, 3, 15, 16, 17, 32, 80, 131])
        x = m.input((m.pick([1, 2]), m.pick([3, 4, 7]), m.pick([3, 4, 5, 8, 23, 26]), depth))
        steps = {"stride": (m.pick([1, 2]), m.pick([1, 2])), "dilation": (1, m.pick([1, 1, 2]))}
        window = m.pick([Window(), Window((3, 3), pads=(1, 2, 1, 1), **steps), Window((2, 3))])
        nodes.append(m.weighted(ops.Conv(window), x, (channels, *window.kernel, depth)))
        if index % 4:  # otherwise its factors may be over 1
            nodes[-1] = with_wide_output(nodes[-1])
        nodes.append(m.weighted(ops.Conv(window, depth), x, (depth, *window.kernel, 1)))
    padded = ops.Conv(Window((3, 3), pads=(1,) * 4))
    for groups in (1, 12):  # the next layer has them write within its padding
        nodes.append(m.weighted(padded, rectified_conv(m, 12, groups), (5, 3, 3, 12)))
    return nodes


@pytest.mark.parametrize("rounding", Rounding)
def test_convolutions_at_the_edges_of_their_tiles(rounding, tmp_path):
    project = Project(
        "cortex-m55", graph_of(*convolutions(8), *convolutions(16), rounding=rounding), tmp_path
    )
    feeds = random_feeds(project.graph)
    project.check(feeds=feeds)
    (rebuilt_here,) = project.backend.run_artifact(tmp_path, project.build, [feeds])
    for i, value in enumerate(rebuilt_here.values()):
        assert value.tobytes() == (tmp_path / f"results/output-{i}.raw").read_bytes()


def test_a_program_that_was_packed_for_any_core_runs_on_helium_too(tmp_path):
    m = Maker(1, 8)
    wide_panels = m.weighted(ops.Conv(), m.input((1, 3, 5, 7)), (21, 1, 1, 7))
    project = Project("cortex-m55", graph_of(with_wide_output(wide_panels)), tmp_path)
    program = generate(project.graph, "model", tmp_path / "source", PORTABLE)
    library = tmp_path / "source/library.json"
    size = f'"arena_bytes": {program.arena_bytes}'
    library.write_text(re.sub(r'"arena_bytes": \d+', size, library.read_text()))
    project.check()


def test_a_public_model_equals_litert_within_the_stated_stack(corpus, tmp_path, monkeypatch):
    path = corpus / "models/mlperf_tiny/kws_int8.tflite"
    project = Project("cortex-m55", simplify(tflite.read(path)), tmp_path)
    limit = f"stack_end - {project.build.memory.stack_bytes + 512};"  # and the runtime's own
    platform = cortex_m.platform

    def with_a_small_stack(request):
        made, script = platform(request), "qemu/an547.ld"
        text = made.system.files[script].read_text() + f"stack_limit = {limit}"
        return replace(made, system=replace(made.system, files=made.system.files | {script: text}))

    monkeypatch.setattr(cortex_m, "platform", with_a_small_stack)
    feeds = random_feeds(project.graph)
    project.check(feeds=feeds)
    ((expected,),) = simulate(path, [list(feeds.values())])
    assert (tmp_path / "results/output-0.raw").read_bytes() == expected.tobytes()


def test_the_stack_is_that_of_the_deepest_chain_of_calls():
    def function(name, *lines):
        return "\n".join([f"{name}:  @ it", "\t.fnstart", *(f"\t{x}" for x in lines), "\t.fnend\n"])

    listing = function("leaf", ".save {r4, lr}", ".vsave {d8, d9}", ".pad #100")
    listing += function("wide", ".pad #110")
    listing += function("top", ".pad #8", ".pad #4", "bl wide", "bne .L1", "b.w leaf", "bl memcpy")
    assert deepest_stack(listing) == 12 + 8 + 16 + 100


def test_sram_counts_the_ports_and_the_stack_and_is_kept_by_tiling(tmp_path):
    need_qemu()
    text = """(float[1,3,64,64] x) => (float[1,4,32,32] y) {
        wide = Conv<pads=[1,1,1,1]>(x, w0)
        active = Relu(wide)
        y = Conv<pads=[1,1,1,1], strides=[2,2]>(active, w1)
    }"""
    model = models.save(
        tmp_path, text, w0=models.kernel(32, 3, 3, 3), w1=models.kernel(4, 32, 3, 3)
    )
    inputs = models.samples(1, 3, 64, 64, count=4)
    bundle = models.build(model, "cortex-m55", calibration=inputs, sram="64KiB")
    memory, latency = bundle.manifest["memory"], bundle.manifest["latency"]
    port_bytes = 3 * 64 * 64 + 4 * 32 * 32
    assert memory["sram_bytes"] == memory["arena_bytes"] + port_bytes + memory["stack_bytes"]
    assert memory["sram_bytes"] <= 64 << 10 and memory["flash_bytes"] > memory["weight_bytes"]
    assert latency["source"] == "model-estimate" and verify(bundle.path).ok

    deployed = camshaft.deploy(bundle.path, tmp_path / "project")
    assert deployed.session_bytes + deployed.job_bytes <= memory["sram_bytes"]
    inputs[0].tofile(tmp_path / "x.raw")
    done = run(deployed.program, tmp_path / "x.raw", "-o", tmp_path)
    assert "not a board's times" in done.stdout
    found = np.fromfile(tmp_path / "output-0.raw", np.float32)
    np.testing.assert_array_equal(found, bundle.run(inputs[0])["y"].ravel())
