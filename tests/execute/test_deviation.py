import numpy as np
import pytest

from camshaft.execute.deviation import deviations


@pytest.mark.parametrize("wrong", [2, 900])
def test_indices_count_by_the_share_that_differs(wrong):
    wanted = np.arange(100) % 2
    found = np.where(np.arange(100) == 7, wrong, wanted)
    (part,) = deviations([("y", None)], [({"y": wanted}, {"y": found})])
    assert (part.snr_db, part.agreement) == pytest.approx((20, 99))


def test_the_worst_sample_is_held_against_the_variance_of_all():
    wanted = [np.full(4, value) for value in (-1.0, 1.0) * 5]
    errors = [0.1] + [0.0] * 9
    pairs = [({"y": x}, {"y": x + error}) for x, error in zip(wanted, errors, strict=True)]
    (part,) = deviations([("y", None)], pairs)
    assert (part.snr_db, part.worst_snr_db) == pytest.approx((30, 20))
