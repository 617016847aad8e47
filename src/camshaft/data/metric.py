"""What every metric offers, its settings, and the confidence interval of a drop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from camshaft.config import Settings
from camshaft.data.hooks import open_hook
from camshaft.data.postprocess import decode
from camshaft.data.samples import Sample, Samples
from camshaft.data.views import InputImage, Views
from camshaft.errors import InputError, suggest
from camshaft.results.decoder import Decoder

Outputs = Mapping[str, np.ndarray]
METRIC_NAMES = ("top1", "miou", "map", "map3d", "depth", "disparity", "flow", "agreement")


class MetricSettings(Settings):
    """A recipe's [metric] table."""

    name: str | None = None
    output: str | None = None
    decode: str | None = None
    reduce: str | None = None
    label_column: str | None = None
    label_offset: int = 0
    label_scale: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    label_map: dict[str, int] = Field(default_factory=dict)
    other_labels: int | None = None
    class_names: tuple[str, ...] | Path | None = None
    ignore: tuple[int, ...] | None = None
    classes_are_ids: bool = False
    nms_iou: float = Field(default=0.65, gt=0, le=1)
    score_threshold: float = Field(default=0.01, ge=0, lt=1)
    max_boxes: int = Field(default=100, gt=0)
    tolerance: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    align: Literal["none", "median", "inverse"] = "none"

    @field_validator("name")
    @classmethod
    def _normalise(cls, name: str | None) -> str | None:
        if name is None or ":" in name:
            return name
        plain = "".join(filter(str.isalnum, name.lower()))
        if plain not in METRIC_NAMES:
            raise ValueError(
                f"there is no metric '{name}'. {suggest(name, METRIC_NAMES)} A metric of your own "
                'is written "module:function"'
            )
        return plain

    @field_validator("label_map", mode="before")
    @classmethod
    def _keys_as_in_toml(cls, value: Any) -> Any:
        return {str(key): x for key, x in value.items()} if isinstance(value, Mapping) else value

    @field_validator("ignore", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int) else value


class Metric(ABC):
    """Keeps a small record of each sample, and scores records in points from 0 to 100."""

    name: str
    least_samples = 10  # fewer prove nothing
    labelled = True  # or else the source model's predictions are the labels

    def __init__(
        self, settings: MetricSettings, samples: Samples, folder: Path, decoder: Decoder | None
    ) -> None:
        self.settings, self.samples, self.decoder = settings, samples, decoder
        self.decode = open_hook(settings.decode, folder) if settings.decode else None

    @abstractmethod
    def record(self, sample: Sample, outputs: Outputs) -> Any: ...

    @abstractmethod
    def weighted_scores(self, records: Sequence[Any], counts: np.ndarray) -> np.ndarray:
        """A score for each row of `counts`, which says how many times each record is drawn."""

    def score(self, records: Sequence[Any]) -> float:
        return float(self.weighted_scores(records, np.ones((1, len(records)), np.int32))[0])

    def record_against(self, sample: Sample, wanted: Outputs, found: Outputs) -> Any:
        """The record of `found`, with the prediction in `wanted` as the label."""
        raise NotImplementedError

    def counted(self, records: Sequence[Any]) -> int | None:
        """How many things the score counts, if each is either found or lost."""
        return None

    def class_scores(self, records: Sequence[Any], counts: np.ndarray) -> dict[int, np.ndarray]:
        """As `weighted_scores`, for each class. It is NaN where a row draws none of the class."""
        return {}

    def class_sizes(self, record: Any) -> Mapping[int, int]:
        """How many cases of each class a sample's label holds: objects, or else one."""
        return {}

    def class_name(self, number: int) -> str:
        return str(number)

    def attributes(self, index: int) -> Mapping[str, str]:
        """What the labels say of a whole sample, such as its weather."""
        return {}

    def figures(self, records: Sequence[Any]) -> dict[str, float]:
        """The field's usual measures of error beside the score, by their names."""
        return {}

    def prior_score(self) -> float | None:
        """What guesses score that know only how the labels usually lie, if this metric can tell."""
        return None

    def views(self, sample: Sample, image: InputImage, wanted: Outputs, found: Outputs) -> Views:
        """The source model's result beside the build's, if this metric knows how to draw them."""
        return ()

    def prediction(self, sample: Sample, outputs: Outputs) -> Any:
        """What the decode hook or [postprocess] makes of the outputs, or else the chosen one."""
        if self.decode:
            # Copies, as decoders tend to work in place and others still need the outputs.
            copies = {name: np.array(value) for name, value in outputs.items()}
            return self.decode(sample.name, copies, self.samples.input_size)
        if self.decoder:
            return decode(self.decoder, outputs)
        name = self.settings.output or next(iter(outputs))
        if name not in outputs:
            raise InputError(
                f"[metric]: the model has no output '{name}'. {suggest(name, outputs)}"
            )
        return outputs[name]


class SelfLabelling(Metric):
    """A metric for which one model's predictions can stand as another's labels."""

    gains: tuple[int, ...]  # by which a build's errors are amplified, to make them countable

    @abstractmethod
    def predict(self, sample: Sample, outputs: Outputs) -> Any: ...

    @abstractmethod
    def label(self, sample: Sample) -> Any: ...

    @abstractmethod
    def as_label(self, predicted: Any) -> Any: ...

    @abstractmethod
    def match(self, sample: Sample, predicted: Any, label: Any) -> Any:
        """The record of a prediction against a label."""

    def record(self, sample: Sample, outputs: Outputs) -> Any:
        return self.match(sample, self.predict(sample, outputs), self.label(sample))

    def record_against(self, sample: Sample, wanted: Outputs, found: Outputs) -> Any:
        label = self.as_label(self.predict(sample, wanted))
        return self.match(sample, self.predict(sample, found), label)


def percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where the whole is nothing."""
    return np.asarray(100 * part / np.where(whole > 0, whole, np.nan))


def draws(samples: int | np.ndarray) -> np.ndarray:
    """A seeded bootstrap: how many times each sample is drawn, in a row a resample.

    `samples` is their number or, as `Samples.blocks` has it, the block that each is drawn with.
    """
    blocks = np.arange(samples) if isinstance(samples, int) else samples
    count, resamples = blocks[-1] + 1, int(np.clip(250_000 // len(blocks), 200, 1000))
    counts = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
    return counts.astype(np.int32).take(blocks, axis=1)


def drop_interval(
    metric: Metric,
    reference_records: Sequence[Any],
    records: Sequence[Any],
    blocks: np.ndarray | None = None,
) -> tuple[float, float]:
    """The 95% interval of (reference's score - the other's), by a seeded, paired bootstrap."""
    if len(records) != len(reference_records):
        raise ValueError("a paired bootstrap needs records of the same samples")
    counts = draws(len(records) if blocks is None else blocks)
    drops = metric.weighted_scores(reference_records, counts)
    drops = drops - metric.weighted_scores(records, counts)
    low, high = np.percentile(drops, [2.5, 97.5])
    return float(low), float(high)
