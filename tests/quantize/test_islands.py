from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from camshaft.quantize.islands import InFp16, Islands

NODES = range(6)
groups = st.lists(
    st.tuples(st.frozensets(st.sampled_from(NODES), min_size=1, max_size=3), st.integers(0, 9)),
    max_size=8,
)


@given(groups, st.tuples(*[st.integers(0, 5)] * 6), groups, st.sampled_from([0.1, 0.5, 2]))
def test_no_other_choice_is_worth_more(gains, costs, boundaries, price):
    def worth(wide):
        cost = sum(costs[node] for node in wide)
        cost += sum(each for nodes, each in boundaries if nodes & wide and nodes - wide)
        return sum(gain for nodes, gain in gains if nodes <= wide) - price * cost

    most = max(worth(set(wide)) for size in range(7) for wide in combinations(NODES, size))
    found = Islands(gains, dict(enumerate(costs)), boundaries).best(price)
    assert worth(found) == pytest.approx(most, abs=1e-4)


def test_fp16_is_chosen_only_with_16_bits_and_pays_for_both():
    islands = Islands([([InFp16(0)], 3)], {0: 2, InFp16(0): 2}, [])
    assert islands.best(1) == set()
    assert islands.best(0.5) == {0, InFp16(0)}


def test_a_small_gain_is_not_lost_beside_a_huge_one():
    assert Islands([([0], 1e6), ([1], 1e-6)], {0: 1, 1: 1}, []).best(1e-7) == {0, 1}
