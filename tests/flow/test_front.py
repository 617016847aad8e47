from dataclasses import replace
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from camshaft.flow.front import Entry, Front
from camshaft.results import Budget

LIMITS = {"max_latency": 3, "max_drop": 1.0, "sram": 4}
triples = st.lists(st.tuples(*[st.integers(0, 6)] * 3), min_size=1, max_size=12)


def front_of(values):
    front = Front(LIMITS)
    for ms, drop, sram_bytes in values:
        latency, memory = SimpleNamespace(ms=ms, uncosted=0), SimpleNamespace(sram_bytes=sram_bytes)
        trial = SimpleNamespace(build=SimpleNamespace(latency=latency, memory=memory))
        front.add(Entry(None, drop, drop, trial))
    return front


def within(a, b):
    return all(x <= y for x, y in zip(a, b, strict=True))


@given(triples)
def test_it_keeps_just_what_nothing_betters_and_chooses_the_fastest_that_fits(values):
    front = front_of(values)
    kept = sorted(tuple(entry.values.values()) for entry in front.entries)
    assert kept == sorted({a for a in values if not any(within(b, a) and a != b for b in values)})
    if fitting := [each for each in values if within(each, LIMITS.values())]:
        assert tuple(front.best.values.values())[:2] == min(fitting)[:2]


@given(triples)
def test_builds_are_numbered_from_the_fastest(values):
    front = front_of(values)
    picked = [tuple(front.numbered(i + 1).values.values()) for i in range(len(front.entries))]
    assert picked == sorted(set(picked))


def test_budgets_that_can_each_be_met_but_not_together_say_so():
    front = front_of([(2, 9, 1), (4, 1, 1)])
    assert front.best.drop == 1
    assert front.binding_constraints([Budget(name="max_latency", limit=3, value=4, met=False)]) == [
        "The budgets bind together: the nearest build that meets the one for latency has accuracy "
        "at 9.00 points."
    ]


def test_a_budget_that_can_be_met_is_not_given_up_for_one_that_cannot():
    assert front_of([(30, 1.1, 1), (60, 1, 1)]).best.drop == 1


def test_the_bound_decides_and_not_the_drop_that_was_measured():
    front = front_of([(3, 0.5, 1)])
    (lucky,) = front_of([(2, 1.5, 1)]).entries
    front.add(replace(lucky, drop=0))
    assert front.best.bound == 0.5


def test_a_costed_build_beats_one_that_only_looks_faster():
    front = front_of([(3, 0.5, 1)])
    (unknown,) = front_of([(1, 0.5, 1)]).entries
    unknown.trial.build.latency.uncosted = 1
    front.add(unknown)
    assert front.best.values["max_latency"] == 3
