"""Running a TFLite model on LiteRT."""

from camshaft.formats.tflite.runtime import LiteRt

__all__ = ["LiteRt"]
