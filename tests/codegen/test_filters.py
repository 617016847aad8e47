"""The packing of weights."""

import numpy as np
import pytest

from camshaft.codegen.filters import unsaturated


@pytest.mark.parametrize("shape", [(16, 1, 64), (5, 1, 7), (9, 3, 4)])
def test_weights_may_lie_in_any_order_in_memory(shape):
    weights = np.random.default_rng(0).integers(-128, 128, shape, np.int8)
    taps = 100 * np.arange(shape[1])
    expected = unsaturated(weights, taps, 8)
    np.testing.assert_equal(unsaturated(np.asfortranarray(weights), taps, 8), expected)
