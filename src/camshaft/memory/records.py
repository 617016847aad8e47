"""The problem and its solution."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Lifetime:
    """A buffer that is in use from step `start` up to, but not including, step `stop`."""

    start: int
    stop: int
    size_bytes: int

    def __post_init__(self) -> None:
        if self.stop <= self.start or self.size_bytes < 0:
            raise ValueError(f"{self} must last a step or more, and have no negative size.")


@dataclass(frozen=True)
class Arena:
    """`offsets` are in the order of the lifetimes.

    No arena whose size is a multiple of the alignment is smaller than `lower_bound_bytes`.
    """

    offsets: tuple[int, ...]
    size_bytes: int
    lower_bound_bytes: int = 0


def lifetimes(
    steps: Iterable[Iterable[Key]], size_bytes: Callable[[Key], int]
) -> dict[Key, Lifetime]:
    """Each buffer's lifetime, from the buffers that each step touches."""
    spans: dict[Key, tuple[int, int]] = {}
    for index, touched in enumerate(steps):
        for key in touched:
            spans[key] = (spans[key][0] if key in spans else index, index + 1)
    return {key: Lifetime(*span, size_bytes(key)) for key, span in spans.items()}
