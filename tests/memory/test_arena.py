import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from camshaft.memory import Arena, Lifetime, find_fault, lifetimes, plan, plan_arena

spans = st.builds(
    lambda start, length, size: Lifetime(start, start + length, size),
    st.integers(0, 12),
    st.integers(1, 6),
    st.integers(0, 300),
)


def peak_bytes(buffers):
    return max(sum(x.size_bytes for x in buffers if x.start <= y.start < x.stop) for y in buffers)


def test_lifetimes_run_from_first_use_to_last():
    found = lifetimes([["a"], ["a", "bb"], ["c"], ["bb"]], len)
    assert found == {"a": Lifetime(0, 2, 1), "bb": Lifetime(1, 4, 2), "c": Lifetime(2, 3, 1)}


@given(st.lists(spans, min_size=1, max_size=25), st.sampled_from([1, 16]))
def test_no_byte_has_two_owners(buffers, alignment):
    arena = plan_arena(buffers, alignment)
    owned = [
        (step, byte)
        for buffer, offset in zip(buffers, arena.offsets, strict=True)
        for step in range(buffer.start, buffer.stop)
        for byte in range(offset, offset + buffer.size_bytes)
    ]
    assert len(owned) == len(set(owned))
    assert arena.size_bytes >= peak_bytes(buffers)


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
    ],
)
def test_the_checker_names_the_fault(arena, fault):
    assert find_fault([Lifetime(0, 2, 8), Lifetime(1, 3, 8), Lifetime(2, 4, 8)], arena, 4) == fault


def test_every_plan_is_checked(monkeypatch):
    monkeypatch.setattr(plan, "_rivals", lambda buffers: [[] for _ in buffers])
    with pytest.raises(AssertionError, match="overlap"):
        plan_arena([Lifetime(0, 2, 8), Lifetime(1, 3, 8)])


def test_the_minimalloc_sets_fit_within_half_again_their_peak(corpus):
    paths = sorted((corpus / "data" / "minimalloc").rglob("*.csv"))
    assert paths
    for path in paths:
        rows = csv.DictReader(path.read_text().splitlines())
        buffers = [Lifetime(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in rows]
        assert plan_arena(buffers).size_bytes <= 1.5 * peak_bytes(buffers), path.name
