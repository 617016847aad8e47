"""The closed forms against plain time stepping, and against hand arithmetic."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.strategies import floats

from camshaft.ecu.thermal.drive import Profile, follow
from camshaft.ecu.thermal.governor import Governor
from camshaft.ecu.thermal.physics import Heater


def heater(working_w, leakage_w=0.0):
    return Heater((0.5, 1.5), (2.0, 10.0), working_w, leakage_w, 85, 25)


def held(governor, ambient_c, duration_s=400):
    return follow(governor, Profile(np.array([0, duration_s]), np.full(2, ambient_c)))


def test_one_branch_without_leakage_is_an_exponential():
    board = Heater((2.0,), (30.0,), 10, 0, 85, 25)
    assert board.steady_c(85) == 105
    assert board.time_to_s(100, 85) == pytest.approx(30 * math.log(4), rel=1e-5)
    assert board.time_to_s(106, 85) is None
    course = held(Governor((board,), (-math.inf,), (-math.inf,), 200), 85, 60)
    np.testing.assert_allclose(course.temperature_c, 105 - 20 * np.exp(-course.time_s / 30))


def test_leakage_runs_away_just_past_the_turning_point():
    board = heater(10, leakage_w=4)
    governor = Governor((board,), (-math.inf,), (-math.inf,), 250)
    temperatures_c = np.linspace(0, 250, 100_001)
    limit_c = (temperatures_c - 2 * (10 + 4 * 2 ** ((temperatures_c - 85) / 25))).max()
    assert governor.runaway_above_c(0) == pytest.approx(limit_c, abs=1e-6)
    assert governor.settle(limit_c + 1).condition == "runaway"
    assert held(governor, limit_c + 1).temperature_c[-1] >= 250
    steady_c = governor.settle(limit_c - 1).temperature_c
    assert held(governor, limit_c - 1).temperature_c[-1] == pytest.approx(steady_c, abs=0.01)


@settings(max_examples=40)
@given(floats(40, 120), floats(0, 2), floats(1, 6))
def test_the_governors_outcome_is_what_stepping_gives(ambient_c, leakage_w, hysteresis_k):
    heaters = tuple(heater(watts, leakage_w) for watts in (16, 10, 4))
    trips_c = (-math.inf, 95, 105)
    governor = Governor(heaters, trips_c, tuple(x - hysteresis_k for x in trips_c), 120)
    if min(abs(ambient_c - limit_c) for limit_c in governor.holds_to_c) < 0.01:
        return
    outcome, course = governor.settle(ambient_c), held(governor, ambient_c)
    if outcome.level is None:
        assert course.time_s[-1] < 400
        return
    late = course.time_s > 200
    assert course.level.max() == outcome.level
    assert course.temperature_c[late].max() == pytest.approx(outcome.temperature_c, abs=0.3)
    assert course.power_w[late].mean() == pytest.approx(outcome.power_w, rel=0.08)
    throttling_s = next(iter(course.time_s[course.level > 0]), -1)
    solved_s = heaters[0].time_to_s(95, ambient_c)
    assert throttling_s == pytest.approx(-1 if solved_s is None else solved_s, rel=0.02, abs=0.15)


def test_hysteresis_makes_a_board_cycle_between_trip_and_release():
    governor = Governor((heater(16), heater(4)), (-math.inf, 95), (-math.inf, 90), 120)
    assert governor.settle(75).condition == "cycling"
    late_c = held(governor, 75).temperature_c[2000:]
    assert (late_c.min(), late_c.max()) == pytest.approx((90, 95), abs=0.4)
    assert governor.recovers_below_c(1) == 82
    assert governor.settle(83).condition == "throttled"
