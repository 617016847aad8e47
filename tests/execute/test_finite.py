"""NaN and infinite inputs to a bundle."""

import numpy as np
import pytest

from camshaft import InputError
from tests.formats.onnx.making import noise
from tests.models import build, kernel, samples, save


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    text = "(float[1,8] x) => (float[1,4] y) { y = Gemm<transB=1>(x, w) }"
    model = save(tmp_path_factory.mktemp("dense"), text, w=kernel(4, 8))
    return build(model, calibration=samples(1, 8))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, ".inf"), (-np.inf, "-inf")])
def test_the_input_and_the_place_are_named(dense, value, word, dtype):
    x = noise(1, 8).astype(dtype)
    dense.run(x)  # later runs may take the shortcut
    x[0, 5] = value
    for given in (x, {"x": x}):
        with pytest.raises(InputError, match=rf"'x' holds {word} at \[0, 5\]"):
            dense.run(given)


def test_a_value_whose_square_overflows_is_finite(dense):
    huge, large = (dense.run(np.full((1, 8), size, np.float32))["y"] for size in (3e38, 1e3))
    np.testing.assert_array_equal(huge, large)


def test_only_a_mask_may_hold_minus_infinity(tmp_path):
    text = """(float[4,8] x, float[1,4] mask) => (float[4,4] y) {
        logits = Gemm<transB=1>(x, w)  masked = Add(logits, mask)  y = Softmax(masked)
    }"""
    mask = np.float32([[0, 0, 0, -np.inf]])
    feeds = [{"x": x, "mask": np.roll(mask, i)} for i, x in enumerate(samples(4, 8))]
    bundle = build(save(tmp_path, text, w=kernel(4, 8)), calibration=feeds)
    assert bundle.run(feeds[0])["y"][:, 3].max() == 0
    for name, value in (("x", -np.inf), ("mask", np.nan), ("mask", np.inf)):
        with pytest.raises(InputError, match=f"'{name}' holds"):
            bundle.run(feeds[0] | {name: np.full_like(feeds[0][name], value)})
