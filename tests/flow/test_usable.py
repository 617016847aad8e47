"""A quick build takes 16 bits only where 8 would make it useless."""

import numpy as np
import pytest

from tests.models import build, kernel, noise, samples, save, worst_snr_db

TARGET, SHAPE = "ethos-u85-512", (1, 8, 8, 8)
UNSEEN = samples(*SHAPE, count=4, seed=900)


def model(folder, size):
    """The signal rides through its first layers on a pattern of this size."""
    text = """(float[1,8,8,8] x) => (float[1,64,8,8] y) {
        lifted = Add(x, pattern)  carried = Conv(lifted, w0)  lowered = Sub(carried, echo)
        a = Conv<pads=[1,1,1,1]>(lowered, w1)  b = Relu(a)
        c = Conv<pads=[1,1,1,1]>(b, w2)  d = Relu(c)
        y = Conv<pads=[1,1,1,1]>(d, w2)
    }"""
    pattern, w0 = size * noise(*SHAPE, seed=1), np.eye(8, dtype=np.float32)[::-1, :, None, None]
    weights = {"w0": w0, "w1": kernel(64, 8, 3, 3), "w2": kernel(64, 64, 3, 3)}
    return save(folder, text, pattern=pattern, echo=pattern[:, ::-1], **weights)


def test_a_build_that_would_collapse_gets_the_few_wide_tensors_that_it_needs(tmp_path):
    bundle = build(path := model(tmp_path, 200), TARGET, calibration=samples(*SHAPE))
    assert worst_snr_db(path, bundle, UNSEEN) > 20
    assert bundle.manifest["precision"]["wide_nodes"] == ["lifted", "carried", "lowered"]


@pytest.mark.parametrize(
    ("size", "options"), [(3, {"max_drop": 0.01}), (200, {"precision": "w8a8"})]
)
def test_a_missed_budget_or_a_fixed_precision_stays_at_8_bits(tmp_path, size, options):
    bundle = build(model(tmp_path, size), TARGET, calibration=samples(*SHAPE), **options)
    assert bundle.manifest["precision"]["name"] == "w8a8"
    assert not bundle.manifest["met"]
