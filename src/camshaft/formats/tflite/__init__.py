"""TFLite flatbuffers, in and out."""

# Importing these fills OPERATORS.
from camshaft.formats.tflite import (  # noqa: F401
    lower_indexing,
    lower_layers,
    lower_math,
    lower_movement,
    lower_recurrent,
)
from camshaft.formats.tflite.call import OPERATORS
from camshaft.formats.tflite.cut import runnable
from camshaft.formats.tflite.reader import declared_inputs, read
from camshaft.formats.tflite.state import has_state
from camshaft.formats.tflite.writer import write

__all__ = ["OPERATORS", "declared_inputs", "has_state", "read", "runnable", "write"]
