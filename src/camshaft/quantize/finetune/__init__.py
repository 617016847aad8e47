"""Quantization-aware fine-tuning, straight from the graph. Importing this imports PyTorch."""

from camshaft.quantize.finetune.training import Tuned, fine_tune
from camshaft.quantize.finetune.views import ImageInput

__all__ = ["ImageInput", "Tuned", "fine_tune"]
