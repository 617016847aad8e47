"""Where to split a model between its layers, so that its longest segment is shortest."""

from bisect import bisect_left
from collections.abc import Sequence

from camshaft.ecu.times import LayerTime

Split = tuple[tuple[int, ...], tuple[str, ...]]  # the segments, and the layers that end them


def split(layers: Sequence[LayerTime], count: int, call_ns: int) -> Split:
    """Splits into at most `count` segments. Each after the first pays a call and a hand-over."""
    ends = [0]
    for layer in layers:
        ends.append(ends[-1] + layer.time_ns)
    entry = [0, *(call_ns + layer.spill_ns for layer in layers[:-1])]
    last = len(layers)

    def length(start: int, stop: int) -> int:
        return entry[start] + ends[stop] - ends[start]

    def starts_within(limit: int) -> list[int] | None:
        """Each segment hands over where the next one then reaches furthest."""
        starts = [0]
        while length(starts[-1], last) > limit:
            reach = bisect_left(ends, ends[starts[-1]] + limit - entry[starts[-1]] + 1)
            choices = range(starts[-1] + 1, min(reach, last))
            if not choices or len(starts) == count:
                return None
            starts.append(max(choices, key=lambda start: ends[start] - entry[start]))
        return starts

    least = bisect_left(range(ends[-1]), True, key=lambda limit: bool(starts_within(limit)))
    starts = starts_within(least) or [0]
    segments = tuple(
        max(1, length(*span)) for span in zip(starts, [*starts[1:], last], strict=True)
    )
    return segments, tuple(layers[start - 1].name for start in starts[1:])
