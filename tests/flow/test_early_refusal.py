"""What no device of a target can run is refused before anything is quantized."""

import pytest

import camshaft
from camshaft import InputError
from camshaft.backends import backend_for
from camshaft.flow.profile.request import profiles
from camshaft.flow.progress import Progress
from camshaft.ir import build, ops
from camshaft.quantize.quantizer import Quantizer
from camshaft.targets import load_target
from tests import zoo
from tests.backends.test_parts import GENERIC
from tests.models import kernel, samples, save

DETERMINANT = "(float[1,4,4,4] x) => (float[1,4] y) { c = Conv(x, w)  y = Det(c) }"


def test_neither_optimize_nor_profile_starts_to_quantize(tmp_path, monkeypatch):
    monkeypatch.setattr(Quantizer, "__init__", lambda *_, **__: pytest.fail("It quantized."))
    model = save(tmp_path, DETERMINANT, w=kernel(4, 4, 1, 1))
    words = r"'y' \(Det\) has no TFLite form"
    inputs = samples(1, 4, 4, 4, count=2)
    with pytest.raises(InputError, match=words):
        camshaft.optimize(model, "ethos-u55-128", tmp_path / "out", calibration=inputs)
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match=words):
        profiles(model, {"target": ["ethos-u55-128"]}, False, Progress())


@pytest.mark.parametrize("target", ["sa8775p", "orin-dla", "orin-gpu", str(GENERIC)])
def test_a_carried_tflite_operator_has_no_place_beside_an_onnx_target(target):
    x = build.placeholder("x", zoo.IMAGE)
    scan = build.apply(ops.Opaque("tflite", "CUMSUM", b"", 0, x.shape, "it is a scan"), x)
    backend = backend_for(load_target(target))
    backend.require_runnable(zoo.graph_of({"y": zoo.conv(x)}))
    with pytest.raises(InputError, match=r"\(CUMSUM\).*Export the model as"):
        backend.require_runnable(zoo.graph_of({"y": zoo.conv(scan)}))
