"""Operators that rank values, or whose indices are computed while the model runs."""

import numpy as np

from camshaft.formats.tflite.call import TfliteCall, lowers, require
from camshaft.ir import FLOAT, INDEX, Node, build, exact, ops


@lowers("TOPK_V2")
def _top_k(call: TfliteCall) -> list[Node]:
    """Quantized values are ranked as their real ones, which keeps their order and their bits."""
    x, (k,) = call.like_output(), call.ints(1)
    real = build.convert(x, FLOAT) if x.element.quantized else x
    values, indices = (build.apply(ops.TopK(x.rank - 1, k, output=i), real) for i in (0, 1))
    return [build.convert(values, x.element), indices]


@lowers("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _suppression(call: TfliteCall) -> list[Node]:
    """Its results end in zeros, and it suppresses at an overlap that equals the threshold too."""
    boxes, scores, (most,) = call.real(), call.real(1), call.ints(2)
    iou, least_score = (call.real_values(index).item() for index in (3, 4))
    soft = call.op_type.endswith("5")
    require(not soft or not call.real_values(5).any(), "it is a soft suppression")
    require(most > 0, "it keeps no box")
    op = ops.NonMaxSuppression(
        most, float(np.nextafter(np.float32(iou), np.float32(-1))), least_score
    )
    rows = build.apply(op, build.with_rank(boxes, 3), build.with_rank(scores, 3))
    kept = build.reshape(build.take(rows, 1, [2]), [-1])
    is_kept = exact.cast(exact.apply("less", INDEX.dtype, -1, kept), INDEX)
    count = exact.apply("sum", INDEX.dtype, is_kept, axes=[0])
    indices, count = exact.apply("max", INDEX.dtype, kept, 0), build.reshape(count, ())
    if not soft:
        return [indices, count]
    return [indices, build.apply(ops.Take(0), build.pad(scores, [(0, 1)]), kept), count]
