"""The heuristic: first-fit placement in a few orders, of which the lowest is kept."""

import numpy as np

from camshaft.memory.problem import FAR, Ints, Problem


def first_fit(problem: Problem) -> Ints:
    starts, stops, sizes = problem.starts, problem.stops, problem.sizes
    orders = (  # the last key leads
        (starts, -sizes),
        (-stops, -sizes),
        (sizes * (starts - stops).astype(float),),
        (-sizes, starts - stops),
        (-sizes, starts),
        (-sizes, -stops),
    )
    best, height, peak = np.zeros_like(sizes), FAR, problem.loads().max()
    for keys in orders:
        order = np.lexsort(keys)
        if (offsets := _in_order(problem.only(order), height)) is not None:
            best[order] = offsets
            height = problem.height(best)
            if height == peak:
                break
    return best


def _in_order(problem: Problem, to_beat: int) -> Ints | None:
    # Entry 0 conflicts with all. It puts a gap's start at 0, and a gap's end far above.
    starts, stops = np.append(-FAR, problem.starts), np.append(FAR, problem.stops)
    lows, highs = np.full_like(starts, FAR), np.zeros_like(starts)
    for index, size in enumerate(problem.sizes.tolist(), 1):
        (conflicts,) = ((starts[:index] < stops[index]) & (stops[:index] > starts[index])).nonzero()
        gap_starts, gap_ends = highs[conflicts], lows[conflicts]
        gap_starts.sort()
        gap_ends.sort()
        offset = gap_starts[(gap_ends - gap_starts >= size).argmax()]
        if offset + size >= to_beat:
            return None
        lows[index], highs[index] = offset, offset + size
    return lows[1:]
