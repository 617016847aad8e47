from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from camshaft.quantize.islands import Islands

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
