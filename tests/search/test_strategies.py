from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from camshaft.search.bisection import Bisection
from camshaft.search.config import Config
from camshaft.search.hill_climbing import HillClimbing
from camshaft.search.moves import variants
from camshaft.search.trial import Trial


@given(st.lists(st.floats(0.01, 50), min_size=2, max_size=40, unique=True), st.booleans())
def test_bisection_finds_the_noisiest_level_within_the_budget(drops, from_the_widest):
    drops = sorted(drops, reverse=True)
    search, tried = Bisection(np.square(drops), 1.0, tries=len(drops)), []
    level = len(drops) - 1 if from_the_widest else 0
    while level is not None:
        tried.append(level)
        search.tell(level, 0, drops[level])
        level = search.propose()
    assert search.passed == sum(drop > 1 for drop in drops)
    assert len(set(tried)) == len(tried)


@pytest.mark.parametrize("power", [0.5, 0.75, 1])
@pytest.mark.parametrize("tolerated", [0.002, 0.01, 0.05])
def test_four_tries_land_near_the_cheapest_level_from_a_collapsed_one(power, tolerated):
    noises = np.geomspace(400, 1e-5, 80)
    drops = np.minimum((noises / tolerated) ** power, 20)
    search, level = Bisection(noises, 1.0, tries=4), 0
    while level is not None:
        search.tell(level, drops[level], drops[level])
        level = search.propose()
    assert search.passed - np.sum(drops > 1) <= 1


def test_bisection_keeps_to_its_tries():
    search = Bisection(np.geomspace(1, 1e-3, 50), 1.0, tries=2)
    search.tell(0, 5, 5)
    for _ in range(2):
        search.tell(search.propose(), 5, 5)
    assert search.propose() is None


def test_a_level_that_only_the_validation_sets_luck_fails_is_followed_by_its_neighbour():
    for bound, wanted in ((0.8, [21]), (1.4, range(25, 40))):
        search = Bisection(np.geomspace(1, 1e-3, 50), 1.0, tries=2)
        search.tell(49, 0, 0.1)
        search.tell(20, 1.4, bound)
        assert search.propose() in wanted


def trial(config, ms):
    latency = SimpleNamespace(ms=ms, call_ms=0, uncosted=0)
    return Trial(config, None, SimpleNamespace(latency=latency), 0)


@given(st.lists(st.integers(1, 100), min_size=1, max_size=8))
def test_hill_climbing_ends_on_the_best_of_alternatives(times):
    by_name = {str(number): ms for number, ms in enumerate(times)}
    search = HillClimbing(trial(Config(), 50), lambda *_: variants(by_name))
    while move := search.propose():
        config = move.make(search.best.config)
        search.tell(trial(config, by_name[config.variant]))
    assert search.best.own_ms == min(50, *times)
