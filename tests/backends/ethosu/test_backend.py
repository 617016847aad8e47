import json
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from camshaft.backends import backend_for, ports
from camshaft.errors import InputError, ToolError
from camshaft.execute import reference
from camshaft.formats import tflite
from camshaft.ir import FLOAT, Rounding, Window, build, exact, ops, plain, quantized
from camshaft.ir.litert_unary import fixed_output
from camshaft.passes import simplify
from camshaft.passes.legalize import legalize
from camshaft.targets import builtin_names, load_target
from tests import zoo
from tests.formats.tflite.sketch import Sketch
from tests.quantized_nodes import KINDS, Maker, graph_of, random_feeds

FAMILIES = ["ethos-u55-128", "ethos-u65-512", "ethos-u85-512"]


def compile_for(target, graph, folder, sram_bytes=None):
    backend = backend_for(load_target(target))
    graph = legalize(graph, backend.check_support, backend.lowerings)
    return backend, graph, backend.compile(graph, folder, sram_bytes)


def compile_exactly(target, graph, folder):
    backend, graph, built = compile_for(target, graph, folder)
    feeds = random_feeds(graph)
    (stored,) = backend.run_artifact(folder, built, [ports.encode(built.io.inputs, feeds, graph)])
    found = ports.decode(built.io.outputs, stored, graph)
    for name, expected in reference.run(graph, feeds).items():
        np.testing.assert_array_equal(found[name], expected)
    return built


def together(nodes):
    """One graph of many nodes, as Vela takes longer to start than to compile them."""
    names = iter(range(1 << 30))

    def renamed(node):
        if isinstance(node.op, ops.Input):
            return build.placeholder(f"x{next(names)}", node.shape, node.element)
        became = {x: renamed(x) for x in node.inputs}
        return node.on(*(became[x] for x in node.inputs))

    return graph_of(*map(renamed, nodes))


def conv(m, x, channels, window=Window((3, 3), pads=(1, 1, 1, 1))):  # noqa: B008
    return m.weighted(ops.Conv(window), x, (channels, *window.kernel, x.shape[3]))


def test_an_operator_that_tflite_lacks_is_a_part_in_our_c(tmp_path):
    graph = zoo.retyped(zoo.graph_of({"y": zoo.conv(zoo.operators()["grid_sample"])}), "int8")
    built = compile_exactly("ethos-u85-512", replace(graph, rounding=Rounding.TFLITE), tmp_path)
    assert [part.on_host for part in built.parts][-2:] == [True, False]


def test_a_mean_over_cameras_may_keep_more_values_than_vela_has_channels(tmp_path):
    x = build.placeholder("x", (2, 33, 32, 64), quantized("i1", 0.1))
    graph = graph_of(build.reduce("mean", x, [0]))
    assert not compile_exactly(
        "ethos-u85-512", replace(graph, rounding=Rounding.TFLITE), tmp_path
    ).fallback


def network(size=16):
    m = Maker(1, 8)
    x = build.convert(build.placeholder("image", (1, size, size, 3)), m.element())
    return graph_of(build.convert(conv(m, conv(m, conv(m, x, 32), 32), 4), FLOAT))


def board(folder, text, extends="ethos-u65-512"):
    path = folder / "board.toml"
    path.write_text(f'extends = "{extends}"\n{text}')
    return path


@pytest.mark.parametrize("target", FAMILIES)
def test_whatever_is_not_refused_runs_on_the_npu_exactly(target, tmp_path):
    backend = backend_for(load_target(target))
    seeds = enumerate(KINDS.items(), start=FAMILIES.index(target))
    made = [make(Maker(i, 8 if i % 3 else 16)) for i, (kind, make) in seeds if kind != "convert"]
    accepted = [node for node in made if backend.check_support(node) is None]
    assert len(accepted) > 0.8 * len(made)
    assert compile_exactly(target, together(accepted), tmp_path).fallback == ()


@pytest.mark.parametrize("target", FAMILIES[1:])
def test_sizes_and_forms_beyond_velas_limits(target, tmp_path):
    m = Maker(1, 8)
    probabilities = fixed_output("Softmax", 8)
    dilated = Window((3, 3), dilation=(16, 16), pads=(16,) * 4)
    asymmetric = conv(m, m.input((1, 5, 5, 4)), 2)
    x, weights, bias = asymmetric.inputs
    weights = replace(weights, element=quantized("i1", [0.01, 0.02], [90, -70]))
    nodes = [
        build.reduce("mean", m.input((1, 256, 400)), [1, 2]),
        build.reduce("mean", m.input((1, 5000, 2)), [1]),
        build.reduce("max", m.input((1, 300, 70)), [2]),
        build.transpose(m.input((70000, 2)), (1, 0)),
        build.apply(ops.Softmax(), m.input((1, 300, 300, 2)), element=probabilities),
        build.apply(ops.Softmax(), m.input((3, 9)), element=quantized("i1", 0.003, -128)),
        build.apply(
            ops.Softmax(), m.input((1, 1000), quantized("i1", 0.001)), element=probabilities
        ),
        build.apply(ops.MatMul(), m.input((1, 100, 1200)), m.input((1, 1200, 3))),
        build.apply(ops.AveragePool(Window((9, 9), pads=(4,) * 4)), m.input((1, 10, 10, 2))),
        build.convert(build.apply(ops.ArgMax(), m.input((2, 1000))), plain("i8")),
        build.apply(ops.ArgMax(), Maker(1, 16).input((2, 3, 9))),
        conv(m, m.input((1, 20, 21, 4)), 4, dilated),
        conv(m, m.input((1, 20, 21, 16)), 4, dilated),
        asymmetric.on(x, weights, bias),
    ]
    assert compile_exactly(target, together(nodes), tmp_path).fallback == ()


@pytest.mark.parametrize("target", FAMILIES[1:])
def test_a_large_batch_is_not_a_command_for_each_image(target, tmp_path):
    m, halved = Maker(1, 8), Window((2, 2), stride=(2, 2))
    nodes = [
        build.apply(ops.AveragePool(halved), m.input((300, 5, 6, 1))),
        build.apply(ops.MaxPool(halved), m.input((300, 4, 4, 3))),
        build.binary("add", m.input((300, 1, 1, 2)), m.input((1, 3, 3, 2))),
    ]
    built = compile_exactly(target, together(nodes), tmp_path)
    assert not built.fallback
    assert len(json.loads((tmp_path / built.files["layers"]).read_bytes())) < 30


def test_a_pool_keeps_a_batch_that_would_make_too_many_channels(tmp_path):
    pool = build.apply(ops.MaxPool(Window((1, 2))), Maker(1, 8).input((260, 1, 2, 256)))
    assert not compile_exactly(FAMILIES[0], graph_of(pool), tmp_path).fallback


def test_graphs_with_no_arithmetic(tmp_path):
    m = Maker(1, 8)
    x = m.input((2, 6))
    graph = graph_of(x, build.reshape(x, (3, 4)), build.constant([1, 2], x.element))
    graph = replace(graph, inputs=(*graph.inputs, m.input((3,))))
    assert compile_exactly("ethos-u55-128", graph, tmp_path).fallback == ()


def test_each_fallback_is_named_and_paid_for(tmp_path):
    m = Maker(1, 8)
    x = m.input((1, 8, 8, 4))
    for index in range(3):
        real = build.convert(conv(m, x, 4), FLOAT)
        named = (f"wave{index}",)
        wave = replace(build.unary("floor", replace(real, sources=named)), sources=named)
        x = replace(build.convert(wave, m.element()), sources=named)
    built = compile_exactly("ethos-u85-512", graph_of(conv(m, x, 4)), tmp_path)
    listed = [(entry.node, entry.op, entry.island) for entry in built.fallback]
    assert listed == [(f"wave{index}", "Floor", index) for index in range(3)]
    assert all("float" in entry.reason and entry.cost_ms > 0 for entry in built.fallback)
    paid_ms = sum(entry.cost_ms for entry in built.fallback)
    assert built.latency.ms == pytest.approx(built.latency.cycles / 1e6 + paid_ms)


@pytest.mark.parametrize("step", [0.0213, 0.0371, 0.0598])
def test_an_imported_hardsigmoid_is_one_exact_convolution(step, tmp_path):
    x = build.placeholder("x", (1, 16, 16, 8), quantized("int8", step, 5))
    gate = build.unary("hardsigmoid", x, 1 / 6, 0.5)
    graph = graph_of(replace(gate, element=quantized("int8", 1 / 255, -128)))
    built = compile_exactly("ethos-u55-128", graph, tmp_path)
    written = tflite.read(tmp_path / built.files["compiler_input"])
    assert [node.op.label for node in written.operations] == ["Conv"]


def test_an_unpredicted_fallback_has_velas_reason(tmp_path):
    m = Maker(1, 8)
    node = m.weighted(ops.Conv(), m.input((1, 1, 1, 65800)), (1, 1, 1, 65800))
    x, weights, bias = node.inputs
    heavy = build.constant(np.full(weights.shape, 127), weights.element)
    graph = graph_of(replace(node, op=ops.Conv(), inputs=(x, heavy, bias), sources=("heavy",)))
    (entry,) = compile_for("ethos-u55-128", graph, tmp_path)[2].fallback
    assert (entry.node, entry.macs) == ("heavy", 65800)
    assert "weight" in entry.reason.lower()


def test_a_node_that_tflite_micro_lacks_runs_in_our_c(tmp_path):
    node = replace(build.unary("atan", build.placeholder("x", (4,))), sources=("angle",))
    backend, _, built = compile_for("ethos-u85-512", graph_of(node), tmp_path)
    assert [(x.node, x.op) for x in built.fallback] == [("angle", "Atan")]
    assert built.latency.ms == built.latency.fallback_ms > 0 and "artifact" not in built.files
    x = np.float32([-3, 0, 0.5, 9])
    (found,) = backend.run_artifact(tmp_path, built, [{"x": x}])
    np.testing.assert_allclose(*found.values(), np.arctan(x), rtol=1e-6)


@pytest.mark.parametrize("target", FAMILIES[::2])
@pytest.mark.parametrize("function", ["add", "mul", "less", "max", "cast"])
def test_vela_is_not_trusted_with_int64(target, function, tmp_path):
    a, b = (build.placeholder(name, (4,), exact.INT64) for name in "ab")
    if function == "cast":
        node = exact.apply("add", np.dtype("i4"), build.convert(a, plain("i4")), 1)
    else:
        node = exact.apply(function, np.dtype("i8"), a, b)
    backend, graph, built = compile_for(target, graph_of(node), tmp_path)
    assert all(part.on_host for part in built.parts)
    feeds = {"a": 2**60 + np.arange(4), "b": 2**60 + np.array([1, 0, 3, -9])}
    feeds = {x.name: feeds[x.name] for x in graph.inputs}
    (found,) = backend.run_artifact(tmp_path, built, [feeds])
    np.testing.assert_equal(found, reference.run(graph, feeds))


def test_a_carried_operator_that_tflite_micro_lacks_is_an_error(tmp_path):
    model = Sketch()
    model.op("CUMSUM", [model.input(3, 4, dtype="int32"), [1]], "Cumsum", out={"dtype": "int32"})
    graph = tflite.read(model.save(tmp_path))
    with pytest.raises(
        InputError, match=r"\(CUMSUM\).*TFLite Micro has no CUMSUM of int32.*Export"
    ):
        compile_for("ethos-u85-512", graph, tmp_path)


def test_litert_aborting_does_not_end_this_process(tmp_path):
    x = build.placeholder("x", (1, 1000), quantized("i1", 0.1))
    graph = graph_of(build.apply(ops.Softmax(), x, element=fixed_output("Softmax", 8)))
    backend, _, built = compile_for("ethos-u55-128", graph, tmp_path)
    with pytest.raises(ToolError, match="LiteRT failed"):
        backend.run_artifact(tmp_path, built, [{"x": np.zeros(x.shape, "i1")}])


def test_sram_is_asked_for_and_reported_as_used(tmp_path):
    free = compile_for("ethos-u55-128", network(64), tmp_path)[2]
    held = compile_for("ethos-u55-128", network(64), tmp_path, 100_000)[2]
    missed = compile_for("ethos-u55-128", network(64), tmp_path, 1000)[2]
    assert free.memory.sram_bytes > 100_000 >= held.memory.sram_bytes
    assert not held.notes
    assert held.memory.sram_bytes >= missed.memory.sram_bytes > 1000
    assert str(missed.memory.sram_bytes) in missed.notes[0]


def test_a_boards_own_settings_take_effect_and_repeat_from_the_bundle(tmp_path):
    arm = Path(str(files("ethosu.vela"))).parent / "config_files/Arm/vela.ini"
    section = "\n[System_Config.Mine]\ninherit=System_Config.Ethos_U65_Mid_End\n"
    (tmp_path / "mine.ini").write_text(arm.read_text() + section, encoding="utf-8-sig")
    options = '[options]\nvela_ini = "mine.ini"\nsystem_config = "Mine"\n'
    bundle = tmp_path / "bundle"
    bundle.mkdir()

    built = compile_for(board(tmp_path, options), network(64), bundle)[2]
    assert built.latency.ms == pytest.approx(built.latency.cycles / 500e3)
    assert built.memory.sram_bytes > 64 * 1024
    changed = board(tmp_path, f'sram = "64KiB"\n[engine]\nclock_mhz = 250\n{options}')
    built = compile_for(changed, network(64), bundle)[2]
    assert built.latency.ms == pytest.approx(built.latency.cycles / 250e3)
    assert built.memory.sram_bytes <= 64 * 1024

    command = [sys.executable, "-m", "ethosu.vela", built.files["compiler_input"]]
    subprocess.run([*command, *built.compiler.options], cwd=bundle, check=True, capture_output=True)
    artifact = (bundle / built.files["artifact"]).read_bytes()
    assert (bundle / "output" / built.files["artifact"]).read_bytes() == artifact
    written = b"".join((bundle / name).read_bytes() for name in built.files.values())
    assert str(tmp_path).encode() not in written + built.model_dump_json().encode()


def test_another_memory_mode_is_not_held_to_the_built_in_size(tmp_path):
    path = board(tmp_path, '[options]\nmemory_mode = "Shared_Sram"')
    backend, _, built = compile_for(path, network(128), tmp_path)
    assert built.memory.sram_bytes > load_target("ethos-u65-512").sram
    assert backend.target.sram is None


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ('memory_mode = "Shared_Ram"', "Did you mean 'Shared_Sram'"),
        ('system_config = "Ethos_U65_HighEnd"', "Did you mean 'Ethos_U65_High_End'"),
        ('accelerator = "ethos-u65-51"', "Did you mean 'ethos-u65-512'"),
        ('memory_mod = "Shared_Sram"', "Did you mean 'memory_mode'"),
        ('vela_ini = "gone.ini"', "gone.ini: No such file"),
        ('vela_ini = "board.toml"', "not a Vela configuration file"),
    ],
)
def test_mistaken_options(option, message, tmp_path):
    with pytest.raises(InputError, match=message):
        backend_for(load_target(board(tmp_path, f"[options]\n{option}")))


def test_velas_accelerators_are_targets_and_run_at_their_clocks(tmp_path):
    from ethosu.vela.architecture_features import Accelerator

    names = [name for name in builtin_names() if name.startswith("ethos")]
    assert set(names) == set(Accelerator.member_list())
    for name in ("ethos-u55-32", "ethos-u65-256", "ethos-u85-2048"):
        backend, _, built = compile_for(name, network(), tmp_path)
        clock_khz = backend.target.engine.clock_mhz * 1e3
        assert built.latency.ms == pytest.approx(built.latency.cycles / clock_khz)


def test_a_quantized_model_takes_no_longer_than_its_own_file(corpus, tmp_path):
    from camshaft.backends.ethosu.vela import run_vela

    path = corpus / "models/mlperf_tiny/kws_int8.tflite"
    built = compile_for("ethos-u55-128", simplify(tflite.read(path)), tmp_path)[2]
    assert built.fallback == ()
    assert built.latency.cycles <= run_vela(tmp_path, str(path), built.compiler.options).cycles
