"""The checker of a plan. It shares no code with the planner."""

from collections.abc import Sequence

from camshaft.memory.records import Arena, Lifetime


def find_fault(buffers: Sequence[Lifetime], arena: Arena, alignment: int = 1) -> str | None:
    """What is wrong with the plan, or None."""
    if len(arena.offsets) != len(buffers):
        return f"{len(buffers)} buffers have {len(arena.offsets)} offsets"
    if arena.lower_bound_bytes > arena.size_bytes:
        return "the arena is smaller than its lower bound"
    live: list[tuple[int, int, int, int]] = []
    for index in sorted(range(len(buffers)), key=lambda index: buffers[index].start):
        low = arena.offsets[index]
        high = low + buffers[index].size_bytes
        if low < 0 or high > arena.size_bytes:
            return f"buffer {index} lies outside the arena"
        if low % alignment:
            return f"buffer {index} is not aligned to {alignment} bytes"
        if low == high:
            continue
        step = buffers[index].start
        live = [entry for entry in live if entry[0] > step]
        for _, other, other_low, other_high in live:
            if low < other_high and other_low < high:
                return f"buffers {other} and {index} overlap at step {step}"
        live.append((buffers[index].stop, index, low, high))
    return None
