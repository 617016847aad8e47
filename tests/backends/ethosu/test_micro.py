"""Against the real TFLite Micro: which kernels it has, and how large an arena it needs."""

import re
from dataclasses import replace

import numpy as np
import pytest

from camshaft.backends.ethosu import micro
from camshaft.backends.ethosu.arena import arena_bytes
from camshaft.backends.ethosu.outline import outline_of
from camshaft.execute import reference
from camshaft.formats.tflite.writer import write
from camshaft.ir import FLOAT, build, ops
from tests import models
from tests.backends.ethosu import kernel_cases, real_micro
from tests.backends.ethosu.real_micro import AMPLE_BYTES
from tests.backends.ethosu.test_backend import board, compile_exactly, compile_for, conv, network
from tests.needs import need_extra
from tests.quantized_nodes import KINDS, Maker, as_float, graph_of, random_feeds

MODES = [
    ("ethos-u55-128", "Shared_Sram"),
    ("ethos-u55-128", "Sram_Only"),
    ("ethos-u65-512", "Dedicated_Sram_384KB"),
    ("ethos-u65-512", "Shared_Sram"),
    ("ethos-u65-512", "Sram_Only"),
    ("ethos-u85-512", "Dedicated_Sram_384KB"),
    ("ethos-u85-512", "Shared_Sram"),
    ("ethos-u85-512", "Sram_Only"),
]


@pytest.fixture(autouse=True)
def _wheel():
    need_extra("tflite_micro", "dev")


def in_mode(folder, target, mode):
    return board(folder, f'[options]\nmemory_mode = "{mode}"', target)


def lacking(content):
    return [kernel for x in outline_of(content).operators if (kernel := micro.lacks(x))]


def agrees(outcome, expected):
    """A dense layer and a 16-bit softmax round in their own way, and DIV stays finite."""
    if outcome.outputs is None:
        return False
    return all(
        np.allclose(
            np.nan_to_num(found).ravel().astype(float),
            np.nan_to_num(wanted).ravel().astype(float),
            rtol=1e-4,
            atol={"f": 1e-4, "b": 0}.get(wanted.dtype.kind, 1),
        )
        for found, wanted in zip(outcome.outputs, expected, strict=True)
    )


def with_fallbacks():
    """Three NPU operators, and between them kernels with scratch buffers and with tables."""
    m = Maker(1, 8)
    real = build.convert(conv(m, m.input((1, 24, 24, 4)), 16), FLOAT)
    rows = build.reshape(real, (1, 24, -1))
    mixed = build.apply(ops.MatMul(), rows, build.transpose(rows, (0, 2, 1)))
    x = conv(m, build.convert(build.reshape(mixed, (1, 24, 24, 1)), m.element()), 8)
    resized = build.apply(ops.Bilinear((31, 17), "asymmetric"), x)
    return graph_of(conv(m, resized, 4), build.reduce("mean", real, [1]))


def test_the_table_is_that_of_the_real_kernels_and_each_fits_its_arena():
    cases = {}
    for name, make in (kernel_cases.SPATIAL | kernel_cases.ANY_RANK).items():
        kernel = micro.KERNELS.get(re.match(r"\w+", name)[0])
        forms = [(dtype, 4) for dtype in kernel_cases.TYPES]
        if kernel and name in kernel_cases.ANY_RANK:
            forms += [(kernel.types[0], x) for x in (5, 6) if x >= kernel.most_axes]
        for form in forms:
            if case := kernel_cases.finished(make, *form):
                cases[name, *form] = case
    assert {re.match(r"\w+", name)[0] for name, *_ in cases} >= micro.KERNELS.keys()

    jobs = (
        (content, feeds, arena_bytes(outline_of(content))) for content, feeds, _ in cases.values()
    )
    wrong = {}
    for (key, (content, _, expected)), outcome in zip(
        cases.items(), real_micro.run(jobs), strict=True
    ):
        if agrees(outcome, expected) == bool(lacking(content)):
            wrong[key] = lacking(content) or outcome.log[:200]
    assert not wrong, str(wrong)


def test_whatever_is_written_and_not_refused_runs_and_agrees():
    nodes = [make(Maker(seed, 8 << seed % 2)) for make in KINDS.values() for seed in range(4)]
    nodes += [as_float(x) for x in nodes[::4] if not isinstance(x.op, ops.Convert)]
    files = ((graph, write(graph)) for graph in map(graph_of, nodes))
    accepted = [(graph, content) for graph, content in files if not lacking(content)]
    assert len(accepted) > len(nodes) / 2
    outcomes = real_micro.run(
        (content, list(random_feeds(graph).values()), AMPLE_BYTES) for graph, content in accepted
    )
    for (graph, _), outcome in zip(accepted, outcomes, strict=True):
        with np.errstate(all="ignore"):
            expected = reference.run(graph, random_feeds(graph)).values()
        assert agrees(outcome, expected), (graph.operations[-1].op, outcome.log)


@pytest.mark.parametrize(
    ("make", "kernel"),
    [
        (
            lambda m: build.apply(ops.Bilinear((13, 9), "asymmetric"), m.input((1, 5, 5, 2))),
            "RESIZE_BILINEAR of int16",
        ),
        (
            lambda m: build.concat([build.unary("floor", build.placeholder("x", (2,)))] * 11, 0),
            "CONCATENATION of over 10",
        ),
    ],
)
def test_a_fallback_that_would_fail_on_the_board_runs_in_our_c(make, kernel, tmp_path):
    node = replace(make(Maker(1, 16)), sources=("culprit",))
    graph = graph_of(node if node.element.quantized else build.unary("abs", node))
    assert any(kernel in str(micro.lacks(x)) for x in outline_of(write(graph)).operators)
    built = compile_exactly("ethos-u55-128", graph, tmp_path)
    assert "culprit" in [x.node for x in built.fallback] and not list(tmp_path.glob("*.tflite"))
    assert [part.files["source"] for part in built.parts] == ["parts/0/part_0.c"]


def test_each_part_has_an_arena_that_is_enough_and_all_are_counted(tmp_path):
    m = Maker(1, 16)
    first = conv(m, m.input((1, 5, 5, 2)), 4)
    resized = build.apply(ops.Bilinear((13, 9), "asymmetric"), first)
    graph = graph_of(conv(m, resized, 4), build.concat([conv(m, first, 4), first], 3))
    built = compile_exactly("ethos-u55-128", graph, tmp_path)
    assert [part.on_host for part in built.parts] == [False, True, False]
    jobs = [
        ((tmp_path / part.files["artifact"]).read_bytes(), None, part.arena_bytes - less)
        for part in built.parts[::2]
        for less in (0, 256)
    ]
    assert [x.outputs is not None for x in real_micro.run(jobs)] == [True, False] * 2
    least = sum(part.arena_bytes for part in built.parts) + first.nbytes + resized.nbytes
    assert least <= built.memory.sram_bytes == built.memory.arena_bytes < least + 48


@pytest.mark.parametrize(("target", "mode"), MODES)
def test_the_arena_is_enough_and_no_more(target, mode, tmp_path):
    jobs = []
    for graph in (network(32), with_fallbacks()):
        built = compile_for(in_mode(tmp_path, target, mode), graph, tmp_path)[2]
        content, memory = (tmp_path / built.files["artifact"]).read_bytes(), built.memory
        slack_bytes = 256 + 192 * len(outline_of(content).on_host)
        jobs += [(content, None, memory.arena_bytes - less) for less in (0, slack_bytes)]
        if mode.startswith("Dedicated"):
            fast = next(x for x in outline_of(content).tensors if x.name.endswith("scratch_fast"))
            assert memory.sram_bytes == built.firmware.fast_memory_bytes == fast.nbytes
            assert memory.dram_bytes == memory.arena_bytes
        else:
            model_bytes = len(content) if mode == "Sram_Only" else 0
            assert memory.sram_bytes == memory.arena_bytes + model_bytes
            assert (built.firmware.fast_memory_bytes, memory.dram_bytes) == (0, None)
    assert len(built.fallback) > 2
    assert [x.outputs is not None for x in real_micro.run(jobs)] == [True, False] * 2


def test_a_limit_that_only_velas_own_part_would_keep_is_kept_whole(tmp_path):
    compile_for("ethos-u55-128", network(64), tmp_path)
    velas = max(x.nbytes for x in outline_of((tmp_path / "model_vela.tflite").read_bytes()).tensors)
    built = compile_for("ethos-u55-128", network(64), tmp_path, velas)[2]
    assert velas / 2 < built.memory.sram_bytes <= velas
    (outcome,) = real_micro.run([((tmp_path / "model_vela.tflite").read_bytes(), None, velas)])
    assert outcome.outputs is not None


def test_the_sram_budget_counts_the_whole_arena(tmp_path):
    model = models.save(tmp_path, "(float[1,8,8,16] x) => (float[1,8,8,16] y) { y = Relu(x) }")
    options = {"calibration": models.samples(1, 8, 8, 16, count=8)}
    bundle = models.build(model, "ethos-u55-128", **options, sram=1024 + 256)
    content = (bundle.path / "model_vela.tflite").read_bytes()
    assert (
        max(x.nbytes for x in outline_of(content).tensors) == 1024
    )  # which is all that Vela counts
    assert real_micro.run([(content, None, 1024 + 256)])[0].outputs is None
    assert not next(x["met"] for x in bundle.manifest["budgets"] if x["name"] == "sram")


@pytest.mark.parametrize(
    ("target", "mode", "regions"),
    [
        ("ethos-u55-128", "Shared_Sram", [3, 3, 0, 0]),
        ("ethos-u55-128", "Sram_Only", [0, 0, 0, 0]),
        ("ethos-u85-512", "Dedicated_Sram_384KB", [3, 3, 3, 0]),
    ],
)
def test_each_region_uses_the_port_of_its_memory(target, mode, regions, tmp_path):
    firmware = compile_for(in_mode(tmp_path, target, mode), with_fallbacks(), tmp_path)[2].firmware
    assert list(firmware.driver_defines.values()) == regions
    assert {"AddEthosU", "AddBatchMatMul", "AddDequantize", "AddMean"} < set(firmware.resolver)


def test_the_header_and_the_instructions_state_what_the_manifest_does(tmp_path):
    inputs = models.samples(1, 3, 16, 16, count=8)
    bundle = models.build(models.classifier(tmp_path), "ethos-u85-512", calibration=inputs)
    arena, firmware = bundle.manifest["memory"]["arena_bytes"], bundle.manifest["firmware"]
    header, steps = ((bundle.path / x).read_text() for x in ("model_io.h", "vectors/README.md"))
    assert f"#define CAMSHAFT_TENSOR_ARENA_BYTES {arena}\n" in header
    assert f"#define CAMSHAFT_FAST_MEMORY_BYTES {firmware['fast_memory_bytes']}\n" in header
    assert (
        f"arena of {arena} bytes" in steps and f"of {firmware['fast_memory_bytes']} bytes" in steps
    )
    assert "resolver.AddEthosU();" in steps and "-DNPU_REGIONCFG_1=3" in steps
    content = (bundle.path / "model_vela.tflite").read_bytes()
    assert real_micro.run([(content, None, arena)])[0].outputs is not None
