"""Samples as a model takes them, and metrics that score its outputs against labels."""

from camshaft.data import drop
from camshaft.data.metric import Metric, MetricSettings, SelfLabelling, draws, drop_interval
from camshaft.data.preprocess import Placement, Preprocess
from camshaft.data.samples import Sample, Samples, open_samples
from camshaft.data.scoring import NoDecoderError, open_metric
from camshaft.data.shapes import sample_shapes
from camshaft.data.sources import hold, split_slice
from camshaft.data.spill import Spill
from camshaft.feeds import InputSpec, as_feeds

__all__ = [
    "InputSpec",
    "Metric",
    "MetricSettings",
    "NoDecoderError",
    "Placement",
    "Preprocess",
    "Sample",
    "Samples",
    "SelfLabelling",
    "Spill",
    "as_feeds",
    "draws",
    "drop",
    "drop_interval",
    "hold",
    "open_metric",
    "open_samples",
    "sample_shapes",
    "split_slice",
]
