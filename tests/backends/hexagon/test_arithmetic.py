"""What the simulator says of the NPU's coarser arithmetic, against Qualcomm's emulator."""

from math import inf

import numpy as np
import pytest

from camshaft.backends import ports
from camshaft.execute import reference
from camshaft.ir import FLOAT, Graph, Window, build, ops, quantized
from tests import models, zoo
from tests.backends.hexagon.test_backend import hexagon
from tests.needs import need_extra


def three_ways(backend, graph, feeds, folder):
    """The reference's outputs, the simulator's and the emulator's."""
    need_extra("onnxruntime_qnn", "hexagon")
    made = backend.compile(graph, folder, None)
    assert not made.fallback
    (stored,) = backend.run_artifact(folder, made, [ports.encode(made.io.inputs, feeds, graph)])
    runs = (reference.run(each, feeds) for each in (graph, backend.simulated(graph)))
    return *runs, ports.decode(made.io.outputs, stored, graph)


def test_a_16_bit_layer_drops_the_low_byte_of_its_sums(tmp_path):
    random = np.random.default_rng(0)
    x = build.placeholder("x", (1, 8, 8, 32))
    faint = build.convert(x, quantized("i2", 0.1, -1234))

    def layer(kernel, groups, clamp=ops.UNCLAMPED):
        steps = random.integers(-127, 128, (32, kernel, kernel, 32 // groups))
        scales = np.geomspace(1e-5, 1e-2, 32)
        weights = build.constant(steps, quantized("i1", scales))
        bias = build.constant(random.integers(-3000, 3000, 32), quantized("i4", 0.1 * scales))
        op = ops.Conv(Window((kernel, kernel), pads=(kernel // 2,) * 4), groups, clamp=clamp)
        stored = build.apply(op, faint, weights, bias, element=quantized("i2", 0.002, 300))
        return build.convert(stored, FLOAT)

    graph = Graph(
        (x,), {"dense": layer(1, 1), "depthwise": layer(3, 32), "relu": layer(3, 1, (0, inf))}
    )
    plain, simulated, real = three_ways(hexagon(), graph, {"x": zoo.noise(*x.shape)}, tmp_path)
    for name in graph.outputs:
        steps, missed = ((run[name] - real[name]) / 0.002 for run in (plain, simulated))
        assert np.abs(steps).max() > 50 and np.mean(np.abs(missed) > 2.5) < 0.02  # ties
        assert abs(steps.mean()) < 4  # with the biases left as they are, it is about 10


def test_a_float_node_in_an_integer_build_runs_in_fp16(tmp_path):
    x = build.placeholder("x", (1, 4, 4, 8))
    offset = build.convert(build.convert(x, quantized("i2", 0.0337)), FLOAT)
    graph = Graph((x,), {"y": build.binary("mul", build.binary("add", offset, -1000), 0.5)})
    feeds = {"x": 1000 + zoo.noise(*x.shape)}
    plain, simulated, real = three_ways(hexagon(), graph, feeds, tmp_path)
    found_db, real_db = (models.snr_db(plain["y"], run["y"]) for run in (simulated, real))
    assert found_db == pytest.approx(real_db, abs=3) and real_db < 20


def test_attention_at_16_bits_is_scored_as_the_npu_runs_it(tmp_path):
    text = """(float[1,24,16] x) => (float[1,24,16] y) {
        turned = Transpose<perm=[0,2,1]>(x)  logits = MatMul(x, turned)
        scaled = Mul(logits, gain)  weights = Softmax(scaled)  y = MatMul(weights, x)
    }"""
    model, inputs = models.save(tmp_path, text, gain=np.float32(0.1)), models.samples(1, 24, 16)
    bundle = models.build(model, "sa8775p", calibration=inputs, precision="w8a16")
    real_db = models.step_db(bundle, "compile")
    assert real_db < 45  # with 16 bits throughout, it would be over 60
    assert models.worst_snr_db(model, bundle, inputs) == pytest.approx(real_db, abs=1)
    assert models.step_db(bundle, "correct biases") == pytest.approx(real_db, abs=1)
