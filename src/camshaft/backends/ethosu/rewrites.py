"""The rewrites that Vela can gain from, in the order in which they are applied."""

from functools import cache

from camshaft.passes.rewrites import Rewrite
from camshaft.passes.rewrites.depth_to_space import DEPTH_TO_SPACE
from camshaft.passes.rewrites.dilation import SPACE_TO_BATCH
from camshaft.passes.rewrites.linear import LINEAR_CHAINS
from camshaft.passes.rewrites.means import MEANS_AS_POOLS
from camshaft.passes.rewrites.pooling import CASCADED_POOLS
from camshaft.passes.rewrites.prelu import PRELU_BY_DEPTHWISE
from camshaft.passes.rewrites.sram_plan import Sram
from camshaft.passes.rewrites.sram_tiles import in_sram_tiles
from camshaft.passes.rewrites.staging import copy_by_maximum, copy_by_pool, staged_inputs
from camshaft.passes.rewrites.stem import FOLDED_STEM
from camshaft.targets import Engine

REWRITES = (
    LINEAR_CHAINS,
    PRELU_BY_DEPTHWISE,
    MEANS_AS_POOLS,
    CASCADED_POOLS,
    SPACE_TO_BATCH,
    DEPTH_TO_SPACE,
    FOLDED_STEM,
)
WHOLE_SHARES = (1 / 2, 2 / 3)
# Assumed for a tile's short transfers. By Vela's cycles, plans made at the DRAM's rate are slower.
TILE_BYTES_PER_CYCLE = 4
TILE_START_CYCLES = 1000
LEAST_MACS_PER_CYCLE = 512  # a smaller NPU is taken to move data more slowly too, in proportion


@cache
def rewrites_for(cache_bytes: int | None, engine: Engine, u85: bool) -> tuple[Rewrite, ...]:
    """Without a cache every tensor is in SRAM already, and copies gain nothing."""
    if cache_bytes is None:
        return REWRITES
    copy = copy_by_pool if u85 else copy_by_maximum  # the U85's elementwise reads are slow
    rates = {
        "macs_per_cycle": max(engine.macs_per_cycle, LEAST_MACS_PER_CYCLE),
        "bandwidth_gb_s": TILE_BYTES_PER_CYCLE * engine.clock_mhz / 1e3,
        "layer_cycles": TILE_START_CYCLES,
        "double_buffering": True,
    }
    engine = engine.model_copy(update=rates)
    tiles = (in_sram_tiles(Sram(cache_bytes, share, engine), copy) for share in WHOLE_SHARES)
    return (*REWRITES, *tiles, staged_inputs(copy))
