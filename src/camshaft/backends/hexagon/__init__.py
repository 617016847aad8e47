"""Qualcomm's Hexagon NPU, through ONNX Runtime's QNN provider."""

from camshaft.backends.hexagon.backend import Hexagon

__all__ = ["Hexagon"]
