"""How a build tells that it is getting on. This one is silent; the command line draws bars."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


class Progress:
    def track(self, items: Iterable[Item], label: str, total: int) -> Iterable[Item]:
        return items

    @contextmanager
    def doing(self, label: str) -> Iterator[None]:
        yield
