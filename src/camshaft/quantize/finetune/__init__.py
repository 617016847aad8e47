"""Training a quantized graph, with no code of the model's own. Importing this imports PyTorch."""

from camshaft.quantize.finetune.reconstruction import Views, reconstruct, view_count
from camshaft.quantize.finetune.review import Review
from camshaft.quantize.finetune.training import SAMPLES_PER_STEP, Tuned, fine_tune
from camshaft.quantize.finetune.views import ImageInput

__all__ = [
    "SAMPLES_PER_STEP",
    "ImageInput",
    "Review",
    "Tuned",
    "Views",
    "fine_tune",
    "reconstruct",
    "view_count",
]
