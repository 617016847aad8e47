"""Choosing the regions and their grids: a shortest path over the steps of a graph."""

from dataclasses import dataclass, field
from math import inf

import numpy as np

from camshaft.ir import Graph, Node
from camshaft.passes.tiling.cut import Grid, Region
from camshaft.passes.tiling.estimate import estimate
from camshaft.passes.tiling.footprint import Footprint
from camshaft.passes.tiling.halos import find_halos

MOST_ENDS = 256  # the places at which a region may end
_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64)
# In the generated C a row tile is one run of memory, and so is sliced and joined without a copy.
OUR_GRIDS = tuple(Grid(count, streamed=streamed) for streamed in (False, True) for count in _COUNTS)
# A stream needs its order kept.
OTHER_GRIDS = (
    *(Grid(count) for count in _COUNTS),
    *(Grid(1, count) for count in _COUNTS[:6]),
    *(Grid(count + more, count) for count in _COUNTS[:6] for more in (0, 1, count) if more != 2),
)


@dataclass(frozen=True)
class TilePlan:
    graph: Graph
    order: tuple[Node, ...]
    regions: tuple[Region, ...]
    time: float = field(compare=False)


class Chooser:
    def __init__(self, footprint: Footprint) -> None:
        self.footprint, self._halos = footprint, find_halos(footprint.graph)
        self._grids = OUR_GRIDS if footprint.runtime.ours else OTHER_GRIDS
        steps = range(len(footprint.order))
        every = -(-len(steps) // MOST_ENDS)
        ends = (min(steps[i : i + every], key=self._held_after) for i in steps[::every])
        found = (estimate(footprint, self._halos, end, self._grids) for end in ends)
        self._estimates = {x.end: x for x in found if x}
        self.least_bytes = self._least_bytes()

    def within(self, limit_bytes: float) -> TilePlan:
        """The one that takes the least time. The limit is `least_bytes` or more."""
        untiled = [0 if peak <= limit_bytes else inf for peak in self.footprint.peaks]
        times = np.zeros(len(untiled) + 1)  # the least for the steps before each
        choices: dict[int, tuple[int, Grid]] = {}
        for end, time in enumerate(untiled):
            times[end + 1] = times[end] + time
            if found := self._estimates.get(end):
                tiled = np.where(found.peak_bytes <= limit_bytes, found.extra_time, inf)
                totals = tiled + times[end::-1][: len(found.tile_bytes), None]
                back, grid = divmod(int(totals.argmin()), len(self._grids))
                if totals[back, grid] < times[end + 1]:
                    times[end + 1] = totals[back, grid]
                    choices[end] = end - back, self._grids[grid]

        regions: list[Region] = []
        end = len(untiled) - 1
        while end >= 0:
            if end in choices:
                regions.insert(0, self._region(end, *choices[end]))
                end = choices[end][0]
            end -= 1
        order = tuple(self.footprint.order)
        return TilePlan(
            self.footprint.graph, order, tuple(regions), times[-1] + sum(self.footprint.times_ms)
        )

    def _least_bytes(self) -> float:
        least = np.zeros(len(self.footprint.peaks) + 1)
        for end, peak in enumerate(self.footprint.peaks):
            least[end + 1] = max(least[end], peak)
            if found := self._estimates.get(end):
                peaks = found.peak_bytes.min(axis=1)
                tiled = np.maximum(peaks, least[end::-1][: len(peaks)]).min()
                least[end + 1] = min(least[end + 1], tiled)
        return float(least[-1])

    def _region(self, end: int, start: int, grid: Grid) -> Region:
        nodes = tuple(self.footprint.order[start : end + 1])
        outputs = tuple(x for x in nodes if self.footprint.last[x] > end)
        return Region(nodes, outputs, grid, self._halos)

    def _held_after(self, step: int) -> tuple[float, int]:
        return self.footprint.held[step + 1], -step
