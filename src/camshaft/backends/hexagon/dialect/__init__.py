"""The graph as QNN must be told it: workarounds for nodes that the NPU does run.

They come after the last graph that is simulated, so each keeps the bits, or is as close to the
reference as the NPU's own kernel would be.
"""

from camshaft.backends.hexagon.dialect import borders, functions, layers
from camshaft.backends.hexagon.indices import with_qnn_indexing
from camshaft.backends.hexagon.support import check_support
from camshaft.ir import Graph
from camshaft.ir.rules import Rule
from camshaft.ir.trace import named_pass
from camshaft.passes.driver import in_turn

_WORKAROUNDS: tuple[Rule, ...] = (
    functions.requantize_as_product,
    functions.separate_clamp,
    functions.clip_as_max_and_min,
    borders.no_output_padding,
    borders.tall_padding_apart,
    borders.pad_channels_by_conv,
    borders.copy_before_padding,
    borders.copy_cropped_columns,
    borders.copy_before_one_column,
    borders.copy_shifted_crop,
    borders.copy_before_skipping,
    layers.staged_pool_in_input_type,
    functions.max_by_row_blocks,
    layers.depthwise_as_grouped,
    layers.channel_scale_as_grouped,
    layers.int4_only_per_channel,
    layers.narrow_operand,
    functions.short_softmax_at_16_bits,
    functions.fixed_output,
    functions.square_as_product,
    functions.silu_as_product,
    functions.unfused_silu,
    functions.by_formula,
    functions.by_formula,  # again, for the Softplus in a Mish
    functions.log_in_float16,
    functions.requantize_as_product,  # again, for those that the others made
    functions.requantize_as_clip,
)


@named_pass("QNN's dialect")
def in_qnn_dialect(graph: Graph) -> Graph:
    return layers.distinct_biases(in_turn(with_qnn_indexing(graph), _WORKAROUNDS, check_support))
