"""The buffers as arrays, with time cut down to what matters, and their independent parts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

FAR = 1 << 60  # above every arena, and safe to add to


@dataclass(frozen=True, eq=False)
class Problem:
    """Buffer i is in use from `starts[i]` up to `stops[i]`. There is one at least, and none empty.

    Two buffers conflict if they are in use at once.
    """

    starts: Ints
    stops: Ints
    sizes: Ints

    def __len__(self) -> int:
        return len(self.sizes)

    def only(self, chosen: Ints) -> "Problem":
        return Problem(self.starts[chosen], self.stops[chosen], self.sizes[chosen])

    def in_sections(self) -> "Problem":
        """The same conflicts, with one step, a section, for each maximal clique of them."""
        starts, stops = np.sort(self.starts), np.sort(self.stops)
        fullest = np.unique(starts[np.searchsorted(starts, stops) - 1])
        return Problem(
            fullest.searchsorted(self.starts), fullest.searchsorted(self.stops), self.sizes
        )

    def loads(self) -> Ints:
        """The sum of the sizes in each section."""
        sections = self.in_sections()
        changes = np.zeros(sections.stops.max() + 1, np.int64)
        np.add.at(changes, sections.starts, self.sizes)
        np.subtract.at(changes, sections.stops, self.sizes)
        return changes.cumsum()[:-1]

    def height(self, offsets: Ints) -> int:
        return int((offsets + self.sizes).max())

    def parts(self) -> Iterator[tuple[Ints, int]]:
        """Sets of buffers that can be planned apart at no loss, each above the given offset.

        One that conflicts with all the others may go at the bottom. The rest may then fall apart.
        """
        pending = [(np.argsort(self.starts, kind="stable"), 0)]
        while pending:
            chosen, base = pending.pop()
            starts, stops = self.starts[chosen], self.stops[chosen]
            cuts = np.flatnonzero(np.maximum.accumulate(stops)[:-1] <= starts[1:]) + 1
            overlaps_all = (starts < stops.min()) & (stops > starts.max())
            if len(cuts):
                pending += [(part, base) for part in np.split(chosen, cuts)]
            elif overlaps_all.any() and not overlaps_all.all():
                yield chosen[overlaps_all], base
                above = base + int(self.sizes[chosen[overlaps_all]].sum())
                pending.append((chosen[~overlaps_all], above))
            else:
                yield chosen, base
