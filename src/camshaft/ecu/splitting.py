"""Where to split a model between its layers, so that its longest segment is shortest."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

from camshaft.ecu.times import LayerTime

Split = tuple[tuple[int, ...], tuple[str, ...]]  # the segments, and the layers that end them


def split(layers: Sequence[LayerTime], count: int, call_ns: int) -> Split:
    """Splits into at most `count` segments. Each after the first pays a call and a hand-over."""
    starts = starts_of(layers, [1] * count, call_ns)
    segments = tuple(
        max(1, sum(x.time_ns for x in layers[start:stop]))
        + (call_ns + layers[start - 1].spill_ns if start else 0)
        for start, stop in pairwise([*starts, len(layers)])
    )
    return segments, tuple(layers[start - 1].name for start in starts[1:])


def starts_of(layers: Sequence[LayerTime], slowness: Sequence[float], call_ns: int) -> list[int]:
    """The first layer of each segment, which runs so many times slower than the layers' times."""
    ends = [0, *accumulate(layer.time_ns for layer in layers)]
    entry = [0, *(call_ns + layer.spill_ns for layer in layers[:-1])]
    last = len(layers)

    def starts_within(limit: int) -> list[int] | None:
        """Each segment hands over where the next one then reaches furthest."""
        starts = [0]
        for slow in slowness:
            reach = bisect_right(ends, ends[starts[-1]] + (limit - entry[starts[-1]]) / slow)
            if reach > last:
                return starts
            if not (choices := range(starts[-1] + 1, reach)):
                break
            starts.append(max(choices, key=lambda start: ends[start] - entry[start]))
        return None

    limits = range(int(ends[-1] * slowness[0]))
    return starts_within(bisect_left(limits, True, key=lambda x: bool(starts_within(x)))) or [0]
