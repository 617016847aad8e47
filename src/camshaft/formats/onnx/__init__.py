"""Reading and writing ONNX."""

from camshaft.formats.onnx.call import LOWERINGS
from camshaft.formats.onnx.halves import read_as_compiled, read_with_halves
from camshaft.formats.onnx.prepare import declared_inputs, runnable
from camshaft.formats.onnx.reader import read
from camshaft.formats.onnx.writer import write, write_lending

OPERATORS = tuple(sorted({*LOWERINGS, "If"}))
"""The operators that the reader lowers itself. It also expands the standard's functions."""

__all__ = [
    "OPERATORS",
    "declared_inputs",
    "read",
    "read_as_compiled",
    "read_with_halves",
    "runnable",
    "write",
    "write_lending",
]
