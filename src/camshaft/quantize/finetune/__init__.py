"""Quantization-aware fine-tuning, straight from the graph. Importing this imports PyTorch."""

from camshaft.quantize.finetune.training import Tuned, fine_tune
from camshaft.quantize.finetune.views import Picture

__all__ = ["Picture", "Tuned", "fine_tune"]
