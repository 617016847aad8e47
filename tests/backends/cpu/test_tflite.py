import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from tests.models import build, kernel, run_onnx, samples, save, snr_db

INPUTS = samples(1, 3, 16, 16)
TEXT = """(float[1,3,16,16] x) => (float[1,5] y) {
    a = Conv<pads=[1,1,1,1]>(x, w0)  gate = Sigmoid(a)  b = Mul(a, gate)
    c = AveragePool<kernel_shape=[4,4], strides=[4,4]>(b)
    flat = Flatten(c)  logits = Gemm<transB=1>(flat, w1)  y = Softmax(logits)
}"""


@pytest.fixture
def model(tmp_path):
    return save(tmp_path, TEXT, w0=kernel(8, 3, 3, 3), w1=kernel(5, 128))


@pytest.mark.parametrize("precision", ["w8a8", "w8a16"])
def test_litert_runs_it_in_the_source_models_place(model, precision):
    bundle = build(model, "cpu-aarch64", calibration=INPUTS, precision=precision)
    stored = (bundle.path / bundle.manifest["files"]["qdq"]).read_bytes()
    assert (b"camshaft.by_spline" in stored) == (precision == "w8a16")
    interpreter = Interpreter(str(bundle.path / bundle.manifest["files"]["tflite"]))
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert (x["name"], y["name"]) == ("x", "y")
    found = []
    for value in INPUTS:
        interpreter.set_tensor(x["index"], value)
        interpreter.invoke()
        found.append(interpreter.get_tensor(y["index"]))
    assert snr_db(np.stack([run_onnx(model, x)["y"] for x in INPUTS]), np.stack(found)) > 25
    assert any("In LiteRT" in note for note in bundle.manifest["notes"])
    floats = [x for x in interpreter.get_tensor_details() if x["dtype"] == np.float32]
    assert {np.prod(x["shape"]) for x in floats} == {3 * 16 * 16, 5}  # only at the edges


def test_an_operator_that_tflite_lacks_costs_only_that_file(tmp_path):
    text = "(float[1,3,16,16] x) => (float[1,4,4,4] y) { c = Conv(x, w)  y = GridSample(c, grid) }"
    model = save(tmp_path, text, w=kernel(4, 3, 1, 1), grid=np.tanh(samples(1, 4, 4, 2)[0]))
    bundle = build(model, "cpu-aarch64", calibration=INPUTS)
    assert "tflite" not in bundle.manifest["files"] and not list(bundle.path.glob("*.tflite"))
    assert any("no model.tflite" in x and "GridSample" in x for x in bundle.manifest["notes"])
