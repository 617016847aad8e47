"""The rewrites that QNN can gain from, in the order in which they are applied."""

from camshaft.passes.rewrites.channel_order import SHUFFLES_INTO_WEIGHTS
from camshaft.passes.rewrites.channel_padding import padded_channels
from camshaft.passes.rewrites.linear import LINEAR_CHAINS, MERGED_CONVS
from camshaft.passes.rewrites.pooling import CASCADED_POOLS
from camshaft.passes.rewrites.taps import dilation_by_shifts
from camshaft.passes.rewrites.thin_layers import folded_width

BLOCK_CHANNELS = 32  # of the NPU's tensor layout

REWRITES = (
    LINEAR_CHAINS,
    MERGED_CONVS,
    SHUFFLES_INTO_WEIGHTS,
    folded_width(BLOCK_CHANNELS),
    padded_channels(BLOCK_CHANNELS),
    dilation_by_shifts(BLOCK_CHANNELS),
    CASCADED_POOLS,
)
