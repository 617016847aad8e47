"""Choosing the metric that the settings or the labels call for."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from camshaft.data.centres import CentreDistance
from camshaft.data.classification import Top1
from camshaft.data.dense import DENSE_METRICS
from camshaft.data.detection import MeanAveragePrecision
from camshaft.data.hooks import Hook, open_hook
from camshaft.data.labels import (
    Classes,
    Maps,
    folder_labels,
    label_kind,
    open_boxes,
    open_centres,
    read_class_names,
    read_labels,
)
from camshaft.data.metric import Metric, MetricSettings, Outputs
from camshaft.data.postprocess import METRIC_OF
from camshaft.data.samples import Sample, Samples
from camshaft.data.segmentation import MeanIou
from camshaft.data.sources import require_path
from camshaft.errors import InputError
from camshaft.results.decoder import Decoder


class NoDecoderError(InputError):
    """Boxes are to be scored, and nothing says how to get them from the outputs."""


class OwnMetric(Metric):
    """A user's function scores each sample; the mean, or their `reduce` hook, gives the total."""

    def __init__(
        self,
        settings: MetricSettings,
        samples: Samples,
        folder: Path,
        labels: Path | None,
        decoder: Decoder | None = None,
    ) -> None:
        super().__init__(settings, samples, folder, decoder)
        self.name, self.labels = str(settings.name), labels
        self.measure = open_hook(self.name, folder)
        self.reduce = open_hook(settings.reduce, folder) if settings.reduce else None

    def record(self, sample: Sample, outputs: Outputs) -> Any:
        copies = {name: np.array(value) for name, value in outputs.items()}
        prediction = self.prediction(sample, outputs) if self.decode else copies
        result = self.measure(sample.name, prediction, sample, self.labels)
        return result if self.reduce else _points(self.measure, result)

    def weighted_scores(self, records: Sequence[Any], counts: np.ndarray) -> np.ndarray:
        if not self.reduce:
            return np.asarray(counts @ np.array(records) / counts.sum(axis=1))
        draws = ([records[i] for i in np.arange(len(row)).repeat(row).tolist()] for row in counts)
        return np.array([_points(self.reduce, self.reduce("the records", draw)) for draw in draws])


def _points(hook: Hook, result: Any) -> float:
    try:
        points = float(np.asarray(result).item())
    except (TypeError, ValueError):
        points = math.nan
    if not math.isfinite(points):
        raise InputError(f"Hook '{hook.name}' returned {result!r:.60}. It should return a number.")
    return points


def open_metric(
    settings: MetricSettings,
    labels: str | Path | None,
    samples: Samples,
    folder: Path | None = None,
    output_shapes: Mapping[str, tuple[int, ...]] | None = None,
    decoder: Decoder | None = None,
    *,
    by_folder: bool = True,
) -> Metric | None:
    """The metric for these samples, or None if neither labels nor the settings tell the task.

    Subfolders that cannot be the classes of the first of `output_shapes` (day/, night/) are none.
    """
    folder = folder or Path.cwd()
    path = None if labels is None else Path(labels).expanduser()
    if path:
        require_path(path)
    if settings.name == "agreement":
        return None
    if settings.name and ":" in settings.name:
        return OwnMetric(settings, samples, folder, path, decoder)

    name = settings.name or (METRIC_OF[decoder.kind] if decoder else None)
    if path is None or path.resolve() == Path(samples.source_name).resolve():
        classes = folder_labels(samples) if by_folder and name in (None, "top1") else None
        if classes:
            metric = Top1(settings, samples, folder, classes, samples.source_name, decoder)
            guessed = path is None and settings == MetricSettings()
            shape = next(iter((output_shapes or {}).values()), None)
            if not (guessed and shape and metric.misfit(shape)):
                return metric

    name = name or (label_kind(path, samples, settings.label_column) if path else None)
    if name is None:
        return None
    if name == "miou":
        return MeanIou(settings, samples, folder, path, decoder)
    if name in ("map", "map3d") and not (decoder or settings.decode):
        raise NoDecoderError(
            'Scoring boxes needs decode = "module:function" under [metric], or else a built-in '
            "decoder as 'kind' under [postprocess]."
        )
    if name in ("map", "map3d"):
        total = decoder.class_count if decoder else None
        known = Classes(read_class_names(settings, folder), total and total - settings.label_offset)
        if name == "map3d":
            centres = open_centres(path, samples, known) if path else None
            return CentreDistance(settings, samples, folder, centres, decoder)
        boxes = open_boxes(path, samples, known) if path else None
        return MeanAveragePrecision(settings, samples, folder, boxes, decoder)
    if name in DENSE_METRICS:
        column, scale = settings.label_column, settings.label_scale
        maps = Maps(path, samples, name, column, scale) if path else None
        return DENSE_METRICS[name](settings, samples, folder, maps, decoder)
    if path is None:
        return Top1(settings, samples, folder, {}, samples.source_name, decoder)
    if path.is_dir():
        raise InputError(
            f"{path} is a folder, but top1 takes a table of labels. Give one, or keep the samples "
            "in a subfolder for each class."
        )
    classes = read_labels(path, samples, settings.label_column)
    return Top1(settings, samples, folder, classes, str(path), decoder)
