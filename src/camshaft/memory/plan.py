"""First-fit placement in a few orders, of which the smallest arena is kept."""

from collections.abc import Callable, Sequence

from camshaft.memory.check import find_fault
from camshaft.memory.records import Arena, Lifetime

ORDERS: tuple[Callable[[Lifetime], tuple[int, ...]], ...] = (
    lambda buffer: (-buffer.size_bytes, buffer.start),
    lambda buffer: (-buffer.size_bytes, -buffer.stop),
    lambda buffer: (buffer.size_bytes * (buffer.start - buffer.stop),),
    lambda buffer: (buffer.start - buffer.stop, -buffer.size_bytes),
    lambda buffer: (buffer.start, -buffer.size_bytes),
    lambda buffer: (-buffer.stop, -buffer.size_bytes),
)


def plan_arena(buffers: Sequence[Lifetime], alignment: int = 1) -> Arena:
    rivals = _rivals(buffers)
    sizes = [-(-buffer.size_bytes // alignment) * alignment for buffer in buffers]
    plans = (
        _first_fit(sorted(range(len(buffers)), key=lambda i: order(buffers[i])), sizes, rivals)
        for order in ORDERS
    )
    best = min(plans, key=lambda plan: plan.size_bytes)
    if fault := find_fault(buffers, best, alignment):
        raise AssertionError(f"The arena's plan is wrong: {fault}.")
    return best


def _rivals(buffers: Sequence[Lifetime]) -> list[list[int]]:
    """For each buffer, those that are in use at the same time."""
    rivals: list[list[int]] = [[] for _ in buffers]
    live: list[int] = []
    for index in sorted(range(len(buffers)), key=lambda index: buffers[index].start):
        live = [other for other in live if buffers[other].stop > buffers[index].start]
        rivals[index] += live
        for other in live:
            rivals[other].append(index)
        live.append(index)
    return rivals


def _first_fit(order: list[int], sizes: list[int], rivals: list[list[int]]) -> Arena:
    spans: dict[int, tuple[int, int]] = {}
    for index in order:
        offset = 0
        for low, high in sorted(spans[other] for other in rivals[index] if other in spans):
            if offset + sizes[index] <= low:
                break
            offset = max(offset, high)
        spans[index] = (offset, offset + sizes[index])
    offsets = tuple(spans[index][0] for index in range(len(sizes)))
    return Arena(offsets, max((high for _, high in spans.values()), default=0))
