"""The lowerings, one file a family. Importing a file registers its operators."""

from camshaft.formats.onnx.lower import (
    elementwise,
    linear,
    movement,
    quantized,
    recurrent,
    reductions,
    resize,
    spatial,
)
from camshaft.formats.onnx.lower.movement import MOVE_ONLY
from camshaft.formats.onnx.lower.quantized import input_element

KEEP_CONSTANTS = frozenset(
    {
        "Constant",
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
    "input_element",
    "linear",
    "movement",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
    "spatial",
]
