"""What each region would take and cost in each grid, without building its tiles.

Distances are shares of a tensor's height or width, so that layers of any stride can be compared.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from camshaft.cost import Work, serial_ms
from camshaft.ir import Array, Node
from camshaft.passes.tiling.cut import Grid
from camshaft.passes.tiling.footprint import Footprint
from camshaft.passes.tiling.halos import DIRECTIONS, ROWS, Halos, tiled_operands

LONGEST_REGION = 128  # nodes
MOST_STEPS = 4096  # that a region's tiles may come to
# How far the outputs have come, at the moments at which a stream's memory is worked out.
MOMENTS = np.arange(-8, 1, 1 / 8)


@dataclass(frozen=True)
class Estimates:
    """For the regions that end with step `end`: a row for each length, and a column for each grid.

    The tables are infinite where the grid cannot be used.
    """

    end: int
    whole_bytes: Array  # of the tensors that stay whole meanwhile
    tile_bytes: Array
    extra_time: Array

    @property
    def peak_bytes(self) -> Array:
        return np.asarray(self.whole_bytes[:, None] + self.tile_bytes)


@dataclass
class _Demand:
    """What a tile reads of a node, beyond its own share, in each direction."""

    behind: list[float] = field(default_factory=lambda: [0.0, 0.0])
    ahead: list[float] = field(default_factory=lambda: [0.0, 0.0])
    oldest: float = np.inf  # how far ahead the first row lies that the next tile reads
    last: int = -1  # the last step of the region that reads it


def estimate(
    footprint: Footprint, halos: Halos, end: int, grids: Sequence[Grid]
) -> Estimates | None:
    nodes, demands = _look_back(footprint, halos, end)
    if not nodes or nodes[0] in footprint.rolling:
        return None
    counts = np.array([(grid.rows, grid.columns) for grid in grids])
    streamed, tiles = np.array([grid.streamed for grid in grids]), counts.prod(axis=1)
    steps = range(end, end - len(nodes), -1)
    sizes = np.array([footprint.sizes[x] for x in nodes])
    is_output = np.array([footprint.last[x] > end for x in nodes])
    lengths = np.array([[x.shape[h.axis] if h else 1 for h in halos[x]] for x in nodes])[:, None]
    behind = np.array([demands[x].behind for x in nodes])[:, None]
    ahead = np.array([demands[x].ahead for x in nodes])[:, None]

    # From here on, the axes are the node, the grid and the direction.
    halo = np.where(counts == 2, np.maximum(behind, ahead), behind + ahead) * ~streamed[:, None]
    shares = np.minimum(-(-lengths // counts) / lengths + halo, 1)
    shares[[x in footprint.rolling for x in nodes], :, ROWS] = 1
    repeats = np.minimum(1 + (counts - 1) * (behind + ahead), counts).prod(axis=2)
    lags = np.array([max(demands[x].ahead[ROWS] - demands[x].oldest, 0) for x in nodes])
    kept = _kept_rows(sizes * ~is_output, ahead[:, 0, ROWS], lags, counts[streamed, ROWS])

    scratch = np.take(footprint.scratch, steps)
    # The padding that the generated C adds to its copy is alike for any tile.
    margins = np.maximum(scratch - [x.inputs[0].nbytes for x in nodes], 0) * footprint.runtime.ours
    areas = shares.prod(axis=2)
    own = (scratch - margins)[:, None] * areas + margins[:, None]
    peaks = _working_bytes(footprint, nodes, demands, areas, own)
    peaks[:, streamed] += kept

    nbytes = np.array([x.nbytes for x in nodes])
    weights = np.array([sum(y.size for y in x.inputs if y.constant) for x in nodes])
    byte_ms = serial_ms(Work(traffic_bytes=1), engine := footprint.runtime.engine)
    copies = (byte_ms * nbytes * (lags > 0))[:, None]
    times = np.where(streamed, copies, np.take(footprint.times_ms, steps)[:, None] * (repeats - 1))
    start = Work(traffic_bytes=weights + 2 * margins, launches=1)  # of each further tile
    times += np.outer(serial_ms(start, engine), tiles - 1)
    times += np.outer(byte_ms * nbytes * is_output, counts.min(axis=1) > 1)

    usable = np.logical_and.accumulate((counts <= lengths).all(axis=2))
    usable &= np.outer(np.arange(len(nodes)) + 1, tiles) <= MOST_STEPS
    usable &= np.maximum.accumulate(ahead[:, :, ROWS]) < -MOMENTS[0]
    usable[[step > 0 and footprint.order[step - 1] in footprint.rolling for step in steps]] = False
    peaks, times = (np.where(usable, x, np.inf) for x in (peaks, times.cumsum(axis=0)))
    whole = np.take(footprint.held, steps) + np.cumsum(sizes * is_output)
    return Estimates(end, whole, peaks, times)


def _look_back(
    footprint: Footprint, halos: Halos, end: int
) -> tuple[list[Node], dict[Node, _Demand]]:
    """The longest region that ends there, from its last node back."""
    nodes: list[Node] = []
    demands: dict[Node, _Demand] = {}
    for step in range(end, max(end - LONGEST_REGION, -1), -1):
        node = footprint.order[step]
        # A depth-first runtime would finish one output, and hold every tile for the next.
        barred = node in footprint.edges or (step < end < footprint.last[node])
        if not any(halos[node]) or (barred and not footprint.runtime.ours):
            break
        if node in footprint.edges and footprint.runtime.stripped:
            break
        nodes.append(node)
        own = demands.setdefault(node, _Demand())
        for x in tiled_operands(node):
            theirs = demands.setdefault(x, _Demand())
            theirs.last = max(theirs.last, step)
            for way in DIRECTIONS:
                if halo := halos[node][way]:
                    places = x.shape[halo.operand_axis] * halo.repeat
                    behind = halo.before / places
                    ahead = (halo.extent - halo.stride) / places - behind
                    theirs.behind[way] = max(theirs.behind[way], own.behind[way] + behind)
                    theirs.ahead[way] = max(theirs.ahead[way], own.ahead[way] + ahead)
                    if way == ROWS:
                        theirs.oldest = min(theirs.oldest, own.ahead[way] - behind)
    return nodes, demands


def _working_bytes(
    footprint: Footprint,
    nodes: Sequence[Node],
    demands: dict[Node, _Demand],
    areas: Array,
    scratch: Array,
) -> Array:
    """The most that the parts of one tile take at once. Operands from outside are read in place."""
    end, sizes = footprint.step[nodes[0]], footprint.sizes
    in_use, peaks = scratch.copy(), np.zeros_like(scratch)
    for i, x in enumerate(nodes):
        last = footprint.last[x] if footprint.last[x] <= end else demands[x].last
        if last >= 0:
            reused = footprint.overwrites(footprint.order[last], x)
            in_use[end - last + reused : i + 1] += sizes[x] * areas[i]
        # A part of one of the caller's buffers is copied.
        in_use[i] += sum(y.nbytes for y in (x, *x.inputs) if sizes.get(y) == 0) * areas[i]
        peaks[i] = in_use[: i + 1].max(axis=0)
    return peaks


def _kept_rows(sizes: Array, leads: Array, lags: Array, tiles: Array) -> Array:
    """The most bytes that a stream keeps from one round to the next. A tile is kept whole."""
    kept = np.zeros((len(sizes), len(tiles)))
    keeping = np.flatnonzero(lags > 1e-9)
    newest = MOMENTS + leads[keeping, None, None]
    oldest = newest - (np.ceil(np.outer(lags[keeping], tiles) - 1e-9) / tiles)[..., None]
    held = sizes[keeping, None, None] * (newest.clip(0, 1) - oldest.clip(0, 1))
    kept[keeping] = held.cumsum(axis=0).max(axis=2)
    return np.maximum.accumulate(kept)
