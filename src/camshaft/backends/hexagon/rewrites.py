"""The rewrites that QNN can gain from, in the order in which they are applied."""

from camshaft.backends.hexagon.grids import in_columns, in_rows
from camshaft.passes.rewrites.atlas import STACKED_IMAGES
from camshaft.passes.rewrites.attention import attention_in_tiles
from camshaft.passes.rewrites.channel_order import SHUFFLES_INTO_WEIGHTS
from camshaft.passes.rewrites.channel_padding import padded_channels
from camshaft.passes.rewrites.deformable import DEFORMABLE_BY_HEADS
from camshaft.passes.rewrites.factors import SPREAD_FACTORS
from camshaft.passes.rewrites.gathers import GATHERS_INTO_IMAGES, INVERTED_SCATTERS
from camshaft.passes.rewrites.linear import LINEAR_CHAINS, MERGED_CONVS
from camshaft.passes.rewrites.normalisation import NORMALISATION_INTO_WEIGHTS
from camshaft.passes.rewrites.pillars import FOLDED_PILLARS
from camshaft.passes.rewrites.pooling import CASCADED_POOLS, SLICES_BY_POOLS, STRIDES_BY_POOLS
from camshaft.passes.rewrites.resizes import RESIZES_BY_FILTERS
from camshaft.passes.rewrites.rms_norm import RMS_AS_LAYER_NORM
from camshaft.passes.rewrites.sparse import TABLES_AS_SUMS
from camshaft.passes.rewrites.taps import dilation_by_shifts
from camshaft.passes.rewrites.thin_layers import PIXEL_PAIRS, folded_width
from camshaft.passes.rewrites.tokens import tokens_as_image
from camshaft.passes.rewrites.volumes import folded_depth

BLOCK_CHANNELS = 32  # of the NPU's tensor layout
TILE_SCORES = 1 << 19  # half of the smallest VTCM

REWRITES = (
    STACKED_IMAGES,
    DEFORMABLE_BY_HEADS,
    TABLES_AS_SUMS,
    NORMALISATION_INTO_WEIGHTS,
    RMS_AS_LAYER_NORM,
    LINEAR_CHAINS,
    MERGED_CONVS,
    INVERTED_SCATTERS,
    GATHERS_INTO_IMAGES,
    FOLDED_PILLARS,
    folded_depth(2 * BLOCK_CHANNELS),
    SPREAD_FACTORS,
    tokens_as_image("in columns", in_columns, usual=True),
    tokens_as_image("in rows", in_rows),
    SLICES_BY_POOLS,
    SHUFFLES_INTO_WEIGHTS,
    folded_width(BLOCK_CHANNELS),
    PIXEL_PAIRS,
    padded_channels(BLOCK_CHANNELS),
    dilation_by_shifts(BLOCK_CHANNELS),
    STRIDES_BY_POOLS,
    CASCADED_POOLS,
    RESIZES_BY_FILTERS,
    attention_in_tiles(TILE_SCORES),
)
