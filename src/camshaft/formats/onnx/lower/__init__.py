"""The lowerings, one file a family. Importing a file registers its operators."""

from camshaft.formats.onnx.lower import (
    elementwise,
    fused,
    indexing,
    integers,
    linear,
    movement,
    own,
    quantized,
    recurrent,
    reductions,
    resize,
    sampling,
    spatial,
)
from camshaft.formats.onnx.lower.movement import MOVE_ONLY
from camshaft.formats.onnx.lower.quantized import input_element

KEEP_CONSTANTS = frozenset(
    {
        "Cast",
        "Constant",
        "ai.camshaft.LiteRT",
        "Identity",
        "If",
        "Shape",
        "Size",
        "DequantizeLinear",
        "com.microsoft.DequantizeLinear",
    }
)
"""Their lowerings take known inputs themselves: that is quicker, or keeps more, than folding."""

__all__ = [
    "KEEP_CONSTANTS",
    "MOVE_ONLY",
    "elementwise",
    "fused",
    "indexing",
    "input_element",
    "integers",
    "linear",
    "movement",
    "own",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
    "sampling",
    "spatial",
]
