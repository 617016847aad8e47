"""Source, passes, writers and back ends, held against each other on random models.

CAMSHAFT_SEEDS=500 runs more models, and CAMSHAFT_SEEDS=500:600 runs those seeds.
"""

import os
from functools import cache

import numpy as np
import pytest

from camshaft import passes
from camshaft.backends import backend_for, ports
from camshaft.execute import reference
from camshaft.execute.host import onnx_session
from camshaft.execute.native import Native
from camshaft.formats import onnx, tflite
from camshaft.formats.tflite.runtime import LiteRt
from camshaft.ir import Graph, build, ops
from camshaft.passes.legalize import legalize
from camshaft.quantize import convert, scales, statistics
from camshaft.targets import load_target
from tests.graphs import FIRST_LOCATED, random_model
from tests.needs import need_extra

SEEDS = range(*map(int, os.environ.get("CAMSHAFT_SEEDS", "24").split(":")))
LOCATED = [
    FIRST_LOCATED + seed for seed in SEEDS[: len(SEEDS) // 2]
]  # TFLite lacks their operators
ETHOS_U = ("ethos-u55-128", "ethos-u85-512")
TARGETS = ("cpu", "sa8775p", *ETHOS_U)
WIDTHS = ((8,), (16,), (8, 16))


def every(seeds, targets):
    return pytest.mark.parametrize(("seed", "target"), [(x, y) for x in seeds for y in targets])


def in_turn(seeds, targets):
    """One target for each seed, where a case needs a compiler."""
    cases = [(seed, targets[seed % len(targets)]) for seed in seeds]
    return pytest.mark.parametrize(("seed", "target"), cases)


def on_onnx_runtime(model, feeds):
    session = onnx_session(model.SerializeToString(), optimize=False, threads=1)
    return dict(zip((x.name for x in model.graph.output), session.run(None, feeds), strict=True))


@cache
def source(seed):
    """The model, one sample and what ONNX Runtime makes of it."""
    model, feeds = random_model(seed)
    return model, feeds(), on_onnx_runtime(model, feeds())


@cache
def simplified(seed):
    return passes.simplify(onnx.read(source(seed)[0]))


def legal(graph, target):
    backend = backend_for(load_target(target))
    return legalize(graph, backend.check_support, backend.lowerings)


@cache
def legalized(seed, target):
    return legal(simplified(seed), target)


@cache
def quantized(seed, target):
    """At 8 bits, 16 bits or a mix, with ranges that hold the sample."""
    graph, rules = passes.split_outputs(legalized(seed, target)), load_target(target).rules
    seen = statistics.calibrate(graph, [source(seed)[1]])
    random = np.random.default_rng(seed)
    choices = WIDTHS[seed % len(WIDTHS)]
    widths = {node: int(random.choice(choices)) for node in scales.integer_nodes(graph, seen)}

    def whole_range(nodes):
        lows, highs = zip(*(seen[node].bounds for node in nodes), strict=True)
        return min(lows), max(highs)

    groups = scales.share_scales(graph, widths, seen, rules)
    elements = scales.assign(groups, seen, whole_range, rules)
    graph = legal(convert.convert(graph, widths, elements, {}, rules).graph, target)
    return graph, reference.run(graph, source(seed)[1])


def assert_close(results, expected, share=1e-4):
    assert list(results) == list(expected)
    for name, wanted in expected.items():
        tolerance = share * abs(wanted).max()
        np.testing.assert_allclose(results[name], wanted, 0, tolerance, err_msg=name, strict=True)


def assert_alike(results, expected, share):
    """Rounding may move single values far, so this judges the error's mean size."""
    for name, wanted in expected.items():
        assert results[name].shape == wanted.shape
        assert abs(results[name] - wanted).mean() <= share * abs(wanted).mean(), name


@pytest.mark.parametrize("seed", [*SEEDS, *LOCATED])
def test_reading_and_simplifying_keep_the_function(seed):
    model, feeds, expected = source(seed)
    graph = onnx.read(model)
    assert not any(isinstance(node.op, ops.Opaque) for node in graph.nodes)
    assert_close(reference.run(graph, feeds), expected)
    assert_close(reference.run(simplified(seed), feeds), expected)
    assert all(node.sources for node in simplified(seed).operations)


def test_an_image_made_from_an_input_of_another_rank():
    x = build.placeholder("x", (1, 6, 4))
    image = build.reshape(build.transpose(x, (0, 2, 1)), (1, 4, 2, 3))
    graph = Graph(
        (x,), {"y": build.conv(build.transpose(image, build.TO_NHWC), np.ones((2, 1, 1, 4)))}
    )
    feeds = {"x": np.arange(24, dtype=np.float32).reshape(x.shape)}
    assert_close(reference.run(passes.simplify(graph), feeds), reference.run(graph, feeds))


@every(SEEDS, TARGETS)
def test_legalizing_and_writing_keep_the_function(seed, target):
    graph, (_, feeds, expected) = legalized(seed, target), source(seed)
    assert_close(reference.run(graph, feeds), expected)
    assert_close(on_onnx_runtime(onnx.write(graph), feeds), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_float_survives_tflite(seed, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(tflite.write(simplified(seed)))
    _, feeds, expected = source(seed)
    assert_close(LiteRt(path.read_bytes()).run(feeds), expected)
    assert_close(reference.run(passes.simplify(tflite.read(path)), feeds), expected)


@every(SEEDS, TARGETS)
def test_quantizing_stays_near_float(seed, target):
    assert_alike(quantized(seed, target)[1], source(seed)[2], share=0.1)


@every(SEEDS, TARGETS)
def test_qdq_keeps_every_bit(seed, target):
    graph, expected = quantized(seed, target)
    reread = passes.simplify(onnx.read(onnx.write(graph)))
    assert_close(reference.run(reread, source(seed)[1]), expected, share=0)


@every(SEEDS, ETHOS_U)
def test_tflite_keeps_every_bit(seed, target, tmp_path):
    (graph, expected), feeds = quantized(seed, target), source(seed)[1]
    (path := tmp_path / "model.tflite").write_bytes(tflite.write(graph))
    assert_close(LiteRt(path.read_bytes()).run(feeds), expected, share=0)
    assert_close(reference.run(passes.simplify(tflite.read(path)), feeds), expected, share=0)


@in_turn(SEEDS[: len(SEEDS) // 3], TARGETS)
def test_generated_c_gives_the_references_bits(seed, target):
    graph, expected = quantized(seed, target)
    assert_close(Native(graph).run(source(seed)[1]), expected, share=0)


@in_turn(SEEDS[: len(SEEDS) // 6], TARGETS)
def test_the_compiled_artifact_agrees(seed, target, tmp_path):
    if target == "sa8775p":
        need_extra("onnxruntime_qnn", "hexagon")
    (graph, expected), backend = quantized(seed, target), backend_for(load_target(target))
    built = backend.compile(graph, tmp_path, None)
    stored = ports.encode(built.io.inputs, source(seed)[1], graph)
    (results,) = backend.run_artifact(tmp_path, built, [stored])
    results = ports.decode(built.io.outputs, results, graph)
    assert_alike(results, expected, share=0 if backend.exact else 0.05)


@in_turn(LOCATED, TARGETS)
def test_located_operators_pass_every_stage(seed, target, tmp_path):
    test_legalizing_and_writing_keep_the_function(seed, target)
    test_quantizing_stays_near_float(seed, target)
    test_qdq_keeps_every_bit(seed, target)
    test_generated_c_gives_the_references_bits(seed, target)
    if target == "sa8775p":
        test_the_compiled_artifact_agrees(seed, target, tmp_path)
