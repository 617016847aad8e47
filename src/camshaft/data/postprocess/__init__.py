"""The built-in decoders: worked out once from a model's outputs, and then only applied."""

from camshaft.data.postprocess.anchors import with_anchors
from camshaft.data.postprocess.decoding import decode
from camshaft.data.postprocess.resolving import fitting_kinds, resolve, size_fills, size_inputs
from camshaft.data.postprocess.seen import Seen
from camshaft.data.postprocess.settings import DETECTORS, LIMITS, METRIC_OF, Postprocess
from camshaft.data.postprocess.suppression import suppress

__all__ = [
    "DETECTORS",
    "LIMITS",
    "METRIC_OF",
    "Postprocess",
    "Seen",
    "decode",
    "fitting_kinds",
    "resolve",
    "size_fills",
    "size_inputs",
    "suppress",
    "with_anchors",
]
