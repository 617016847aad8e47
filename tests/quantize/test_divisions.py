"""Divisions by nearly zero, and coordinates, which 8 or even 16 bits cannot hold."""

import numpy as np
import pytest

from camshaft.ir import FLOAT, Graph, build, ops
from camshaft.quantize.draft import draft_quantizer
from camshaft.quantize.quantizer import PrecisionPlan
from camshaft.targets import load_target
from tests import models, zoo

INPUTS = models.samples(1, 4, 16, 16)
GUARDED = {
    "sum": "total = ReduceSum(r, axes)  safe = Add(total, eps)  y = Div(r, safe)",
    "norm": "size = ReduceL2<axes=[1]>(r)  safe = Clip(size, eps)  y = Div(r, safe)",
}


def shares(folder, steps, eps):
    """Where all four channels are negative, the divisor is only its guard."""
    text = f"""(float[1,4,16,16] x) => (float[1,4,16,16] y) {{
        c = Conv(x, w)  r = Relu(c)  {steps}
    }}"""
    constants = {"w": models.kernel(4, 4, 1, 1), "axes": np.array([1]), "eps": np.float32(eps)}
    return models.save(folder, text, **constants)


@pytest.mark.parametrize(
    ("form", "eps", "target", "precision"),
    [
        ("sum", 1e-6, "cpu", "w8a16"),
        ("norm", 1e-12, "sa8775p", "w8a16"),
        ("norm", 1e-12, "sa8775p", "fp16"),
        ("sum", 1e-9, "orin-gpu", "fp16"),
        ("sum", 1e-2, "cpu", "auto"),
    ],
)
def test_a_guarded_division_keeps_its_quotient(form, eps, target, precision, tmp_path):
    model = shares(tmp_path, GUARDED[form], eps)
    bundle = models.build(model, target, calibration=INPUTS, precision=precision)
    assert models.worst_snr_db(model, bundle, models.samples(1, 4, 16, 16, seed=0)) > 15
    manifest = bundle.manifest
    assert manifest["sound"] and models.step_db(bundle, "compile") > 15
    assert not manifest["latency"]["uncosted"] and (target != "sa8775p" or not manifest["fallback"])


def test_a_division_by_values_far_from_zero_stays_at_8_bits(tmp_path):
    bundle = models.build(shares(tmp_path, GUARDED["sum"], 1), calibration=INPUTS)
    assert bundle.manifest["precision"]["name"] == "w8a8" and not bundle.manifest["fallback"]


@pytest.mark.parametrize(("target", "dtype"), [("sa8775p", "int16"), ("orin-gpu", "float32")])
def test_the_steps_from_a_layer_to_a_grid_never_have_8_bits(target, dtype):
    x = build.placeholder("x", (1, 8, 8, 4))
    grid = build.binary("add", zoo.conv(x, 2, (1, 1)), zoo.noise(1, 8, 8, 2))
    graph = Graph((x,), {"y": build.apply(ops.GridSample(), x, grid)})
    forms = draft_quantizer(graph, load_target(target).rules).convert(PrecisionPlan(), clip=False)
    assert grid.element == FLOAT and forms.quantized_of[grid].element.dtype == dtype
    assert forms.quantized_of[grid.inputs[0]].element.width == 8
