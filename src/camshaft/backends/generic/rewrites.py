"""The rewrites that an NPU of this shape can gain from, in the order in which they are applied."""

from functools import cache

from camshaft.passes.rewrites import Rewrite
from camshaft.passes.rewrites.attention import attention_in_tiles
from camshaft.passes.rewrites.channel_order import SHUFFLES_INTO_WEIGHTS
from camshaft.passes.rewrites.channel_padding import padded_channels
from camshaft.passes.rewrites.linear import LINEAR_CHAINS, MERGED_CONVS
from camshaft.passes.rewrites.normalisation import NORMALISATION_INTO_WEIGHTS
from camshaft.passes.rewrites.pooling import CASCADED_POOLS, SLICES_BY_POOLS
from camshaft.passes.rewrites.prelu import PRELU_BY_DEPTHWISE
from camshaft.passes.rewrites.stem import FOLDED_STEM
from camshaft.passes.rewrites.thin_layers import folded_width
from camshaft.passes.rewrites.volumes import folded_depth


@cache  # the search tells rewrites apart by their identity
def rewrites_for(array_channels: int, block_channels: int, sram_bytes: int) -> tuple[Rewrite, ...]:
    return (
        NORMALISATION_INTO_WEIGHTS,
        LINEAR_CHAINS,
        MERGED_CONVS,
        PRELU_BY_DEPTHWISE,
        folded_depth(max(array_channels, block_channels)),
        SLICES_BY_POOLS,
        SHUFFLES_INTO_WEIGHTS,
        folded_width(max(array_channels, block_channels)),
        FOLDED_STEM,
        padded_channels(block_channels),
        CASCADED_POOLS,
        attention_in_tiles(max(sram_bytes // 4, 1)),
    )
