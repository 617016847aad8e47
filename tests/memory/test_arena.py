import csv
from dataclasses import astuple
from itertools import permutations
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.memory import Arena, Lifetime, find_fault, lifetimes, plan, plan_arena
from camshaft.memory.problem import FAR, Problem
from camshaft.memory.search import Search
from camshaft.memory.stack import Layout, Stack

AMPLE_WORK = 200_000

spans = st.builds(
    lambda start, length, size: Lifetime(start, start + length, size),
    st.integers(0, 12),
    st.integers(1, 6),
    st.integers(0, 300),
)


def peak_bytes(buffers):
    return max(sum(x.size_bytes for x in buffers if x.start <= y.start < x.stop) for y in buffers)


def least_bytes(buffers):
    """By brute force: any plan can be made by dropping the buffers in some order."""
    heights = []
    for order in permutations(buffers):
        tops = [0] * max(x.stop for x in buffers)
        for x in order:
            top = max(tops[x.start : x.stop]) + x.size_bytes
            tops[x.start : x.stop] = [top] * (x.stop - x.start)
        heights.append(max(tops))
    return min(heights)


def fits_somehow(buffers, capacity):
    """By brute force: every way to lay out the live buffers, step by step."""
    layouts = {frozenset()}
    for x in sorted(buffers, key=lambda x: x.start):
        live = {frozenset(span for span in layout if span[0] > x.start) for layout in layouts}
        layouts = {
            layout | {(x.stop, at, at + x.size_bytes)}
            for layout in live
            for at in range(capacity - x.size_bytes + 1)
            if all(at + x.size_bytes <= low or high <= at for _, low, high in layout)
        }
    return bool(layouts)


def full_to_the_brim(random, steps, load):
    """Every step has the same load, so that the peak is hard to reach, and at times impossible."""
    buffers = []
    for step in range(steps):
        while free := load - sum(x.size_bytes for x in buffers if x.stop > step):
            size = min(free, random.randint(2, load * 2 // 3))
            buffers.append(Lifetime(step, min(step + random.randint(1, 3), steps), size))
    return buffers


def network(count):
    """A chain in which some buffers live on, as skip connections do."""
    random = Random(count)
    lengths = random.choices([2, 3, 5, 12], [12, 4, 2, 1], k=count)
    return [Lifetime(i, i + n, random.randint(1, 1000)) for i, n in enumerate(lengths)]


def read_instance(path):
    rows = csv.DictReader(path.read_text().splitlines())
    return [Lifetime(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in rows]


def test_lifetimes_run_from_first_use_to_last():
    found = lifetimes([["a"], ["a", "bb"], ["c"], ["bb"]], len)
    assert found == {"a": Lifetime(0, 2, 1), "bb": Lifetime(1, 4, 2), "c": Lifetime(2, 3, 1)}


@pytest.mark.parametrize("fields", [(3, 3, 8), (3, 2, 8), (0, 1, -1)])
def test_a_lifetime_must_make_sense(fields):
    with pytest.raises(ValueError, match="must last a step"):
        Lifetime(*fields)


def test_nothing_takes_no_room():
    assert plan_arena([], work=10) == Arena((), 0, 0)
    assert plan_arena([Lifetime(0, 1, 0)], work=10) == Arena((0,), 0, 0)


@given(st.lists(spans, min_size=1, max_size=25), st.sampled_from([1, 16]), st.integers(0, 300))
def test_no_byte_has_two_owners(buffers, alignment, work):
    arena = plan_arena(buffers, alignment, work=work)
    owned = [
        (step, byte)
        for buffer, offset in zip(buffers, arena.offsets, strict=True)
        for step in range(buffer.start, buffer.stop)
        for byte in range(offset, offset + buffer.size_bytes)
    ]
    assert len(owned) == len(set(owned))
    assert peak_bytes(buffers) <= arena.lower_bound_bytes <= arena.size_bytes
    assert arena.size_bytes <= plan_arena(buffers, alignment).size_bytes


@settings(max_examples=60)
@given(st.lists(spans, min_size=1, max_size=6))
def test_ample_work_finds_the_smallest_arena(buffers):
    arena = plan_arena(buffers, work=AMPLE_WORK)
    assert arena.lower_bound_bytes == arena.size_bytes == least_bytes(buffers)


def test_the_search_agrees_with_brute_force_where_there_is_no_room_to_spare():
    random, impossible, improved = Random(0), 0, 0
    for _ in range(150):
        load = random.randint(7, 10)
        buffers = full_to_the_brim(random, 20, load)
        arena = plan_arena(buffers, work=AMPLE_WORK)
        assert arena.lower_bound_bytes == arena.size_bytes
        if arena.size_bytes > load:
            assert not fits_somehow(buffers, arena.size_bytes - 1), buffers
        impossible += arena.size_bytes > load
        improved += arena.size_bytes < plan_arena(buffers).size_bytes
    assert impossible >= 3
    assert improved >= 30


@settings(max_examples=50)
@given(st.randoms(use_true_random=False))
def test_a_known_packing_is_found_again(random):
    tops, rows = [0] * 10, []
    while (floor := min(tops)) < 12:
        start = stop = tops.index(floor)
        while stop == start or (tops[stop : stop + 1] == [floor] and random.random() < 0.6):
            stop += 1
        size = random.randint(1, min(5, 12 - floor))
        tops[start:stop] = [floor + size] * (stop - start)
        rows.append((start, stop, size))
    search = Search(Problem(*np.array(rows).T))
    search.fit(12, AMPLE_WORK)
    assert search.height == search.bound == 12


def test_no_plan_is_lost_however_badly_the_search_chooses():
    random = Random(0)

    class Careless(Search):
        def _choose(self, stack, *_):
            return random.choice(np.flatnonzero((stack.rests < FAR) & ~stack.waits).tolist())

    for _ in range(120):
        buffers = full_to_the_brim(random, 8, 7)
        search = Careless(Problem(*np.array([astuple(x) for x in buffers]).T))
        search.height = FAR  # forget the heuristic's plan
        search.fit(7, AMPLE_WORK)
        assert (search.height == 7) == (search.bound == 7) == fits_somehow(buffers, 7), buffers


def test_a_buffer_that_waits_is_bounded_by_and_blames_all_that_it_waits_for():
    starts, sizes = np.arange(4), np.array([1, 2, 4, 8])
    stack = Stack(Layout(Problem(starts, starts + 2, sizes)), 20)
    stack.waits[:2] = True
    assert stack.lowest_offsets().tolist() == [6, 4, 0, 0]
    assert stack.culprits(starts == 0).tolist() == [True, True, True, False]


def test_the_search_stops_at_the_capacity():
    buffers = full_to_the_brim(Random(1), 60, 1000)
    quick, best = plan_arena(buffers), plan_arena(buffers, work=2000)
    assert plan_arena(buffers, capacity_bytes=quick.size_bytes, work=AMPLE_WORK) == quick
    enough = plan_arena(buffers, capacity_bytes=quick.size_bytes - 1, work=AMPLE_WORK)
    assert best.size_bytes < enough.size_bytes < quick.size_bytes


def test_an_impossible_capacity_gives_the_nearest_plan_and_a_bound_above_it():
    buffers = full_to_the_brim(Random(1), 60, 1000)
    arena = plan_arena(buffers, capacity_bytes=999, work=2000)
    assert 999 < arena.lower_bound_bytes <= arena.size_bytes < plan_arena(buffers).size_bytes


def test_a_search_that_is_cut_short_repeats_and_claims_no_proof():
    buffers = full_to_the_brim(Random(1), 60, 1000)
    arena = plan_arena(buffers, work=2000)
    assert arena == plan_arena(buffers, work=2000)
    assert arena.lower_bound_bytes < arena.size_bytes < plan_arena(buffers).size_bytes


def test_five_thousand_buffers_are_searched():
    buffers = network(5000)
    assert plan_arena(buffers, work=20_000).size_bytes < plan_arena(buffers).size_bytes


def test_a_chain_needs_only_its_peak():
    chain = [Lifetime(i, i + 2, size) for i, size in enumerate([100, 400, 200, 200, 50])]
    assert plan_arena(chain).size_bytes == 600


@pytest.mark.parametrize(
    ("arena", "fault"),
    [
        (Arena((0, 8, 0), 16), None),
        (Arena((0, 4, 12), 20), "buffers 0 and 1 overlap at step 1"),
        (Arena((0, 8, 0), 15), "buffer 1 lies outside the arena"),
        (Arena((0, 9, 0), 20), "buffer 1 is not aligned to 4 bytes"),
        (Arena((0, 8), 16), "3 buffers have 2 offsets"),
        (Arena((0, 8, 0), 16, 20), "the arena is smaller than its lower bound"),
    ],
)
def test_the_checker_names_the_fault(arena, fault):
    assert find_fault([Lifetime(0, 2, 8), Lifetime(1, 3, 8), Lifetime(2, 4, 8)], arena, 4) == fault


def test_every_plan_is_checked(monkeypatch):
    monkeypatch.setattr(plan, "first_fit", lambda problem: np.array([0, 0, 17]))
    with pytest.raises(AssertionError, match="overlap"):
        plan_arena([Lifetime(0, 2, 8), Lifetime(1, 3, 9), Lifetime(3, 4, 1)])


def test_the_minimalloc_sets_fit_within_half_again_their_peak(corpus):
    paths = sorted((corpus / "data" / "minimalloc").rglob("*.csv"))
    assert paths
    for path in paths:
        buffers = read_instance(path)
        assert plan_arena(buffers).size_bytes <= 1.5 * peak_bytes(buffers), path.name


@pytest.mark.parametrize("name", "AEF")
def test_the_search_fits_minimalloc_sets_that_have_no_byte_to_spare(corpus, name):
    buffers = read_instance(corpus / "data" / "minimalloc" / f"{name}.1048576.csv")
    arena = plan_arena(buffers, capacity_bytes=1 << 20, work=AMPLE_WORK)
    assert arena.size_bytes == arena.lower_bound_bytes == 1 << 20
