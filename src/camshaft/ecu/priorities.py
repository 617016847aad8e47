"""Priorities for the tasks that have none. They take the numbers that the given ones leave."""

from collections.abc import Callable, Sequence
from itertools import pairwise

Given = Sequence[int | None]


def unused(given: Given) -> list[int]:
    """The free priorities: in each gap between the given ones, as many as could be needed."""
    free = given.count(None)
    taken = sorted({0, *filter(None, given)})
    gaps = pairwise([*taken, taken[-1] + free + 1])
    return [level for low, high in gaps for level in range(low + 1, min(high, low + free + 1))]


def in_order_of(given: Given, keys: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """The least key first, as far as the given priorities allow."""
    levels, found = iter(unused(given)), list(given)
    for task in sorted(range(len(given)), key=keys.__getitem__):
        if given[task] is None:
            sooner = (x for x, key in zip(given, keys, strict=True) if key <= keys[task])
            floor = max(filter(None, sooner), default=0)
            found[task] = next(level for level in levels if level > floor)
    return tuple(level or 0 for level in found)


def lowest_first(
    given: Given, deadlines: Sequence[int], meets: Callable[[tuple[int, ...], int], bool]
) -> tuple[int, ...] | None:
    """Audsley's method: each number from the lowest goes to a task that can bear all the rest
    above it. For tasks of one stage it finds an order whenever there is one."""
    found, levels = list(given), unused(given)
    waiting = sorted((n for n, x in enumerate(given) if x is None), key=lambda n: -deadlines[n])
    while waiting and len(levels) >= len(waiting):
        level = levels.pop()
        for task in waiting:
            trial = [-waiting.index(n) if x is None else x for n, x in enumerate(found)]
            trial[task] = level
            if meets(tuple(trial), task):
                found[task] = level
                waiting.remove(task)
                break
    return None if waiting else tuple(level or 0 for level in found)


def moved(given: Given, priorities: Sequence[int], task: int, place: int) -> tuple[int, ...]:
    """Moves `task` to this place among the unused priorities. The others make room."""
    levels = unused(given)
    holders = {level: n for n, level in enumerate(priorities) if given[n] is None}
    order = [holders.get(level) for level in levels]
    order.remove(task)
    order.insert(place, task)
    new = dict(zip(order, levels, strict=True))
    return tuple(new.get(n, level) for n, level in enumerate(priorities))
