"""No value of an output hides behind a larger one, and ranked rows are compared as a set."""

import numpy as np
import pytest

from camshaft.execute import reference
from camshaft.execute.deviation import deviations
from camshaft.formats import onnx
from camshaft.passes import output_parts, separate_parts, simplify
from camshaft.passes.parts import parts_of
from tests.formats.onnx.making import noise
from tests.models import TARGETS, build, kernel, run_onnx, samples, save, snr_db, step, step_db

F32 = np.float32
PIXELS = F32([640, 640, 1, 640, 640, 1])
CONSTANTS = {
    "w": kernel(6, 8, 1, 1),
    "unlike_w": kernel(6, 8, 1, 1) * PIXELS[:, None, None, None],
    "gains": PIXELS[:, None, None],
    "offsets": F32([0, 0, 900, 0, 0, 900])[:, None, None],
    "rare": F32([0, -4, -8, -12, -16, -30]),
    "depthwise": kernel(6, 1, 3, 3) * PIXELS[:, None, None, None],
    "size": F32(640),
    "by_point": np.array([1, 2, 3, 16]),
    "by_row": np.array([1, 6, 4, 4]),
    "channels": np.array([1]),
    "sizes": np.array([2, 1]),
}
JOINS = {
    "layer": "y = Conv(x, unlike_w)",
    "gains": "c = Conv(x, w)  s = Sigmoid(c)  y = Mul(s, gains)",
    "softmax": "c = Conv(x, w)  s = Softmax<axis=1>(c)  y = Mul(s, gains)",
    "offsets": "c = Conv(x, w)  y = Add(c, offsets)",
    "depthwise": "c = Conv(x, w)  r = Relu(c)  y = Conv<group=6, pads=[1,1,1,1]>(r, depthwise)",
    "nested": """c = Conv(x, w)  p = Reshape(c, by_point)  a, b = Split<axis=2>(p, sizes)
        xy = Mul(a, size)  s = Sigmoid(b)  j = Concat<axis=2>(xy, s)  y = Reshape(j, by_row)""",
}


def head(folder, body):
    return save(folder, f"(float[1,8,4,4] x) => (y) {{ {body} }}", **CONSTANTS)


def analysed(model, inputs):
    graph, wanted = onnx.read(model), [run_onnx(model, x) for x in inputs]
    return graph, parts_of(graph, wanted), wanted


def agreement(parts, wanted, found):
    return min(x.agreement for x in deviations(parts, zip(wanted, found, strict=True)))


@pytest.mark.parametrize("join", JOINS)
def test_unlike_values_are_judged_and_computed_apart_however_they_were_joined(tmp_path, join):
    inputs = samples(1, 8, 4, 4)
    graph, parts, wanted = analysed(head(tmp_path, JOINS[join]), inputs)
    flat = [
        {"y": np.where(PIXELS[:, None, None] == 1, x["y"][:, 2].mean(), x["y"])} for x in wanted
    ]
    large, small = deviations(parts, zip(wanted, flat, strict=True))
    assert (large.label, small.label) == ("y[:, [0, 1, 3, 4]]", "y[:, 2:6:3]")
    assert large.agreement == 100
    assert small.agreement < 10

    apart = separate_parts(simplify(graph), parts)
    assert [x.shape[1] for x in output_parts(apart.outputs["y"])[1]] == [2, 1, 2, 1]
    assert apart.macs <= graph.macs + 96
    found = reference.run(apart, {"x": inputs[0]})["y"]
    np.testing.assert_allclose(found, wanted[0]["y"], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    "tail",
    [
        "y = Sigmoid(c)",
        "y = Softmax<axis=1>(c)",
        "s = Sigmoid(c)  m = GlobalAveragePool(s)  y = Flatten(m)",
        "s = Sigmoid(c)  p = Mul(s, s)  q = Mul(p, size)  y = Sqrt(q)",
        """s = Sigmoid(c)  m = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(s)
        peak = Equal(s, m)  mask = Cast<to=1>(peak)  y = Mul(s, mask)""",
        "e = Exp(c)  t = ReduceSum(e, channels)  y = Div(e, t)",
        "y = Relu(c)",
        "r = Relu(c)  m = GlobalAveragePool(r)  y = Flatten(m)",
    ],
)
def test_scores_of_classes_that_are_never_seen_stay_one_part(tmp_path, tail):
    _, parts, _ = analysed(head(tmp_path, f"c = Conv(x, w, rare)  {tail}"), samples(1, 8, 4, 4))
    assert len(parts) == 1


def test_parts_that_a_concat_joins_with_no_transpose_have_a_scale_each(tmp_path):
    text = "(float[1,64] x) => (y) { a = Mul(x, size)  b = Tanh(x)  y = Concat<axis=1>(a, b) }"
    model, inputs = save(tmp_path, text, size=F32(640)), samples(1, 64)
    assert step_db(build(model, calibration=inputs), "compile") > 30


def regressor(folder, gains, offsets=0):
    text = "(float[1,16] x) => (y) { h = Gemm(x, v)  r = Tanh(h)  y = Gemm(r, w, b) }"
    w, b = noise(32, len(gains)) / 4 * F32(gains), np.zeros(len(gains), F32) + F32(offsets)
    return save(folder, text, v=noise(16, 32) / 4, w=w, b=b)


def test_a_few_values_are_held_against_the_variance_on_the_samples(tmp_path):
    _, parts, wanted = analysed(regressor(tmp_path, [1], 100), samples(1, 16, count=32))
    error = np.std([x["y"] for x in wanted]) / 10
    (part,) = deviations(parts, [(wanted[0], {"y": wanted[0]["y"] + error})])
    assert part.snr_db == pytest.approx(20, abs=0.01)


def worst_column_db(model, bundle, inputs):
    wanted = np.concatenate([run_onnx(model, x)["y"] for x in inputs])
    found = np.concatenate([bundle.run(x)["y"] for x in inputs])
    return min(map(snr_db, wanted.T, found.T))


@pytest.mark.parametrize("target", [*TARGETS, "orin-dla"])
def test_steering_beside_distance_has_a_scale_of_its_own(tmp_path, target):
    model, inputs = regressor(tmp_path, [100, 0.001]), samples(1, 16, count=64)
    bundle = build(model, target, calibration=inputs)
    assert worst_column_db(model, bundle, inputs) > 25
    assert step_db(bundle, "compile") > 25
    assert not bundle.manifest["fallback"]
    assert bundle.manifest["precision"]["name"] == "w8a8"
    if target != "cpu":
        distance, steering = bundle.manifest["io"]["outputs"]
        assert (distance["slice"], steering["slice"]) == ([1, 0, 1], [1, 1, 2])
        assert distance["scale"] > 1e4 * steering["scale"]


@pytest.mark.parametrize(
    ("gains", "offsets", "ports"),
    [([1], 300, ["int16"]), ([60, 1] * 12, 0, ["int16"]), ([1e4, 1] * 9, 0, ["int8"] * 18)],
    ids=["offset", "interleaved", "too-unlike-for-16-bits"],
)
def test_values_that_few_ports_cannot_carry(tmp_path, gains, offsets, ports):
    model, inputs = regressor(tmp_path, gains, offsets), samples(1, 16, count=64)
    bundle = build(model, "ethos-u55-128", calibration=inputs)
    assert [port["dtype"] for port in bundle.manifest["io"]["outputs"]] == ports
    assert worst_column_db(model, bundle, inputs) > 25
    assert not bundle.manifest["fallback"]


def test_a_value_that_8_bits_lose_misses_the_budget(tmp_path):
    model, inputs = regressor(tmp_path, [1, 1], [1000, 0]), samples(1, 16, count=64)
    bundle = build(model, calibration=inputs, precision="w8a8")
    assert bundle.manifest["accuracy"]["drop"] > 20
    assert not bundle.met


def test_the_float_tail_of_a_quantized_model_keeps_its_small_values(tmp_path):
    text = """(float[1,8,4,4] x) => (y) {
        q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)  y = Mul(d, gains)
    }"""
    gains = F32([1e4] * 4 + [1] * 4)[:, None, None]
    model = save(tmp_path, text, step=F32(1 / 32), zero=np.int8(0), gains=gains)
    inputs = samples(1, 8, 4, 4)
    bundle = build(model, calibration=inputs)
    assert snr_db(run_onnx(model, inputs[0])["y"][:, 4:], bundle.run(inputs[0])["y"][:, 4:]) > 30
    assert [x["slice"] for x in step(bundle, "store")["outputs"]] == [[1, 0, 4], [1, 4, 8]]


DETECTORS = {
    "apart": ("(boxes, scores, labels)", ""),
    "no scores": ("(boxes)", ""),
    "joined": ("(y)", "s = Unsqueeze(scores, one)  y = Concat<axis=1>(boxes, s)"),
    "flattened": ("(y, labels)", "t = Transpose(boxes)  y = Reshape(t, flat)"),
}


def detector(folder, layout):
    """Its input is the rows themselves: a box, a logit and a class."""
    outputs, tail = DETECTORS[layout]
    text = f"""(float[200,4] b, float[200] logits, int64[200] classes) => {outputs} {{
        p = Sigmoid(logits)  scores, best = TopK(p, k)  pixels = Mul(b, size)
        boxes = Gather(pixels, best)  labels = Gather(classes, best)  {tail}
    }}"""
    lists = {"k": [40], "one": [1], "flat": [-1]}
    model = save(folder, text, size=F32(100), **{k: np.array(v) for k, v in lists.items()})
    inputs = [
        {"b": noise(200, 4, seed=n), "logits": noise(200, seed=50 + n), "classes": np.arange(200)}
        for n in range(8)
    ]
    return model, inputs, *analysed(model, inputs)[1:]


@pytest.mark.parametrize("layout", DETECTORS)
def test_rows_that_swap_or_tie_at_the_cut_off_are_no_loss(tmp_path, layout):
    model, inputs, parts, wanted = detector(tmp_path, layout)
    jitter = [x | {"logits": x["logits"] + noise(200, seed=9) / 60} for x in inputs]
    found = [run_onnx(model, x) for x in jitter]
    best = [[set(np.argsort(x["logits"])[-40:]) for x in each] for each in (inputs, jitter)]
    assert best[0] != best[1]
    assert agreement([(name, None) for name in wanted[0]], wanted, found) < 80
    assert agreement(parts, wanted, found) > 99.5


@pytest.mark.parametrize("layout", DETECTORS)
@pytest.mark.parametrize("rank", [0, 25])
@pytest.mark.parametrize("fault", ["logits", "b"])
def test_one_lost_or_wrong_row_is_a_loss(tmp_path, layout, rank, fault):
    model, inputs, parts, wanted = detector(tmp_path, layout)
    for x in inputs:
        x[fault][np.argsort(-x["logits"])[rank]] -= 3
    assert 60 < agreement(parts, wanted, [run_onnx(model, x) for x in inputs]) < 98


def test_labels_must_stay_with_their_boxes(tmp_path):
    _, _, parts, wanted = detector(tmp_path, "apart")
    assert agreement(parts, wanted, [x | {"labels": x["labels"][::-1]} for x in wanted]) < 50


@pytest.mark.parametrize("target", ["cpu", "sa8775p"])
def test_scores_beside_pixels_survive_a_gather_on_the_host(tmp_path, target):
    text = """(float[200,16] x) => (y) {
        b = MatMul(x, wb)  unit = Sigmoid(b)  boxes = Mul(unit, size)
        s = MatMul(x, ws)  p = Sigmoid(s)  rows = Concat<axis=1>(boxes, p)
        all = Reshape(p, flat)  top, best = TopK(all, k)  y = Gather(rows, best)
    }"""
    weights = {"wb": noise(16, 4) / 4, "ws": noise(16, 1, seed=1) / 4}
    model = save(tmp_path, text, **weights, size=F32(640), flat=np.array([-1]), k=np.array([30]))
    inputs = samples(200, 16, count=24)
    bundle = build(model, target, calibration=inputs)
    assert bundle.manifest["accuracy"]["drop"] < 1
    assert snr_db(run_onnx(model, inputs[0])["y"][:, 4], bundle.run(inputs[0])["y"][:, 4]) > 20


@pytest.mark.parametrize("target", ["ethos-u55-128", "orin-dla", "sa8775p"])
def test_a_value_too_far_from_zero_for_16_bits_gets_its_offset_on_the_host(tmp_path, target):
    model, inputs = regressor(tmp_path, [1, 0.001], [0, 48.1]), samples(1, 16, count=64)
    bundle = build(model, target, calibration=inputs)
    assert bundle.met and worst_column_db(model, bundle, inputs) > 25 < step_db(bundle, "compile")
    assert len(bundle.manifest["fallback"]) == 1


def test_among_few_values_a_smaller_difference_counts(tmp_path):
    _, parts, _ = analysed(regressor(tmp_path, [8, 8, 8, 1]), samples(1, 16, count=32))
    assert [part.span for part in parts] == [(1, 0, 3), (1, 3, 4)]
