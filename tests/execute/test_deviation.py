import numpy as np
import pytest

from camshaft.execute.deviation import deviations


@pytest.mark.parametrize("wrong", [2, 900])
def test_indices_count_by_the_share_that_differs(wrong):
    wanted = np.arange(100) % 2
    found = np.where(np.arange(100) == 7, wrong, wanted)
    (part,) = deviations([("y", None)], [({"y": wanted}, {"y": found})])
    assert (part.snr_db, part.agreement) == pytest.approx((20, 99))
