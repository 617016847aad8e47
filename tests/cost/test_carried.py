"""The work of operators that are only carried: counted from their shapes, or else unknown."""

import numpy as np
import pytest

from camshaft import cost
from camshaft.formats import onnx, tflite
from camshaft.ir import ops
from camshaft.targets import load_target
from tests.formats.onnx.making import noise, parse, single
from tests.formats.tflite.sketch import Sketch
from tests.models import build, kernel, samples, save

VOLUME = (1, 4, 6, 6, 6)
STEP = """body = step (int64 turn, bool go, float[8,16] h) => (bool on, float[8,16] next) {{
    next = MatMul(h, w)  {}
}}"""
ALWAYS = STEP.format("on = Identity(go)")
UNTIL_SMALL = STEP.format("top = ReduceMax<keepdims=0>(next)  on = Greater(top, one)")
STEP_MACS = 8 * 16 * 16


def workload(graph):
    (found,) = {x.op.workload for x in graph.operations if isinstance(x.op, ops.Opaque)}
    return found


def flow(nodes, trips=5):
    text = f"(float[8,16] x) => (float[8,16] y) {{ {nodes} }}"
    constants = {"trips": trips, "yes": True, "one": np.float32(1), "w": noise(16, 16) / 8}
    return onnx.read(parse(text, **constants))


@pytest.mark.parametrize(
    ("model", "macs"),
    [
        (single("Conv", (*VOLUME, 3), noise(6, 2, 3, 3, 3, 3), group=2), 6 * 4**3 * 2 * 81),
        (single("ConvTranspose", VOLUME, noise(4, 5, 2, 2, 2), strides=[2] * 3), 6**3 * 4 * 5 * 8),
        (single("GridSample", (1, 3, 8, 8), noise(1, 5, 7, 2), mode="cubic"), 3 * 5 * 7 * 16),
        (single("GridSample", (1, 4, 20, 6, 6), noise(1, 2, 2, 2, 3)), 4 * 8 * 8),
        (single("Einsum", (2, 3, 3), noise(3, 5), equation="...ii,ij->...j"), 2 * 3 * 5),
        (single("Det", (2, 6, 6)), 2 * 6**3 // 3),
        (single("Acosh", (2, 6, 6)), 0),
    ],
    ids=lambda x: x.graph.node[0].op_type if not isinstance(x, int) else "",
)
def test_macs_follow_from_the_shapes(model, macs):
    graph = onnx.read(model)
    assert graph.macs == workload(graph).macs == macs
    assert cost.uncosted(graph.operations) == []


def test_an_operator_with_two_outputs_counts_once():
    text = """(float[5,1,3] x, int32[1] lengths) => (float[5,1,1,4] y, float[1,1,4] h) {
        y, h = GRU<hidden_size=4>(x, w, r, "", lengths)
    }"""
    graph = onnx.read(parse(text, w=noise(1, 12, 3), r=noise(1, 12, 4)))
    assert graph.macs == workload(graph).macs == 5 * 12 * (3 + 4)


def test_a_pool_pays_for_its_windows():
    def ms(side):
        graph = onnx.read(single("MaxPool", (1, 4, 24, 24, 24), kernel_shape=[side] * 3, outputs=2))
        return max(cost.node_ms(x, load_target("sa8775p").host) for x in graph.operations)

    assert ms(5) / ms(2) == pytest.approx((20 * 5 / (23 * 2)) ** 3, rel=0.01)


@pytest.mark.parametrize(
    ("nodes", "trips", "macs", "data_dependent"),
    [
        (f"y = Loop<{ALWAYS}>(trips, yes, x)", 7, 7 * STEP_MACS, False),
        (f"y = Loop<{UNTIL_SMALL}>(trips, yes, x)", 7, 7 * STEP_MACS, True),
        (
            """y, sums = Scan<num_scan_inputs=1, scan_input_axes=[1], body = step (float[8,16] h,
                float[8] column) => (float[8,16] next, float[8] same) {
                next = MatMul(h, w)  same = Identity(column)
            }>(x, x)""",
            0,
            16 * STEP_MACS,
            False,
        ),
        (
            f"""top = ReduceMax<keepdims=0>(x)  large = Greater(top, one)
            y = If<then_branch = a () => (float[8,16] u) {{ u = Loop<{ALWAYS}>(trips, yes, x) }},
                else_branch = b () => (float[8,16] v) {{ v = MatMul(x, w) }}>(large)""",
            3,
            3 * STEP_MACS,
            True,
        ),
    ],
    ids=["for", "for with a break", "scan", "a loop in a branch"],
)
def test_bodies_count_as_often_as_they_can_run(nodes, trips, macs, data_dependent):
    graph = flow(nodes, trips)
    assert graph.macs == macs
    assert cost.uncosted(graph.operations) == []
    assert len(cost.uncosted(graph.operations, measured=True)) == data_dependent


@pytest.mark.parametrize("limit", ['""', "trips"])
def test_a_while_loop_is_unknown(limit):
    graph = flow(f"y = Loop<{UNTIL_SMALL}>({limit}, yes, x)", trips=2**63 - 1)
    assert len(cost.uncosted(graph.operations)) == 1


def test_tflite_operators_are_counted_and_a_bundle_keeps_the_count(tmp_path):
    m = Sketch()
    steps = {f"stride{axis}": 1 for axis in "DWH"}
    m.op("CONV_3D", [m.input(1, 6, 6, 6, 4), m.input(3, 3, 3, 4, 5)], "Conv3D", padding=1, **steps)
    graph = tflite.read(m.save(tmp_path))
    assert graph.macs == 4**3 * 5 * 4 * 27
    assert workload(onnx.read(onnx.write(graph))) == workload(graph)


@pytest.mark.parametrize("target", ["sa8775p", "orin-dla", "orin-gpu"])
def test_a_heavy_carried_layer_takes_its_time(target, tmp_path):
    text = """(float[1,16,8,16,16] x) => (float[1,16,8,16,16] y) {
        a = Conv<pads=[3,3,3,3,3,3]>(x, w)  y = Relu(a)
    }"""
    macs, model = 16 * 8 * 16 * 16 * 16 * 7**3, save(tmp_path, text, w=kernel(16, 16, 7, 7, 7))
    manifest = build(model, target, calibration=samples(1, 16, 8, 16, 16, count=2)).manifest
    engine = getattr(load_target(target), "host" if manifest["fallback"] else "engine")
    assert manifest["macs"] == macs
    latency = manifest["latency"]
    assert (
        latency["ms"] - latency["call_ms"] > macs / engine.macs_per_cycle / engine.clock_mhz / 1e3
    )
    assert latency["uncosted"] == 0


@pytest.mark.parametrize(
    ("target", "uncosted"), [("cpu", 0), ("cpu-aarch64", 1), ("orin-gpu", 1), ("sa8775p", 1)]
)
def test_an_unknown_operator_is_uncosted_unless_it_was_measured(target, uncosted, tmp_path):
    text = """(float[1,4,8,8] x) => (float[1,4,8,8] y) {
        a = Conv(x, w)  odd = com.microsoft.Inverse(a)  y = Tanh(odd)
    }"""
    model = save(tmp_path, text, w=kernel(4, 4, 1, 1))
    manifest = build(model, target, calibration=samples(1, 4, 8, 8)).manifest
    assert manifest["latency"]["uncosted"] == uncosted
    assert sum("'odd' (Inverse)" in note for note in manifest["profile"]["notes"]) == uncosted


def test_a_loop_that_was_timed_on_zeros_stays_uncosted(tmp_path):
    text = f'(float[8,16] x) => (float[8,16] y) {{ y = Loop<{UNTIL_SMALL}>("", yes, x) }}'
    model = save(tmp_path, text, yes=True, one=np.float32(1), w=noise(16, 16) / 8)
    latency = build(model, calibration=samples(8, 16)).manifest["latency"]
    assert (latency["source"], latency["uncosted"]) == ("measured", 1)
