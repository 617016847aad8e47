"""Reading and writing ONNX."""

from camshaft.formats.onnx.writer import write

__all__ = ["write"]
