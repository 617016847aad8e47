"""A recipe's [postprocess] table."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, FiniteFloat, PositiveInt, field_validator, model_validator

from camshaft.config import Settings
from camshaft.results.decoder import Activation, Kind

YOLOS = ("yolox", "yolov5", "yolov8")
DETECTORS = (*YOLOS, "detr", "centernet")
METRIC_OF = dict.fromkeys(DETECTORS, "map") | {
    "centerpoint": "map3d",
    "segmentation": "miou",
    "classification": "top1",
    "depth": "depth",
    "disparity": "disparity",
    "flow": "flow",
}
LIMITS = {"score_threshold", "nms_iou", "max_boxes"}
_SCORED = (*DETECTORS, "centerpoint", "segmentation", "classification")
_ONLY_FOR = {
    "score_threshold": _SCORED,
    "activation": _SCORED,
    "nms_iou": DETECTORS,
    "max_boxes": (*DETECTORS, "centerpoint"),
    "boxes": DETECTORS,
    "classes": DETECTORS,
    "normalized": (*DETECTORS, "disparity", "flow"),
    "strides": (*YOLOS, "centernet"),
    "anchors": ("yolov5",),
    "range": ("centerpoint",),
}


class Postprocess(Settings):
    """What is left out is worked out from the model."""

    kind: Kind
    score_threshold: float | None = Field(default=None, ge=0, lt=1)
    nms_iou: float | None = Field(default=None, gt=0, le=1)
    max_boxes: PositiveInt | None = None
    outputs: tuple[str, ...] | None = Field(default=None, min_length=1)
    activation: Activation | None = None
    boxes: Literal["raw", "centre", "corners"] | None = None
    normalized: bool | None = None
    classes: PositiveInt | None = None
    strides: tuple[PositiveInt, ...] | None = Field(default=None, min_length=1)
    anchors: tuple[tuple[FiniteFloat, ...], ...] | None = Field(default=None, min_length=1)
    range: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None

    @field_validator("kind", "activation", "boxes", mode="before")
    @classmethod
    def _normalise(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        plain = "".join(filter(str.isalnum, value.lower())).replace("centre", "center")
        return "centre" if plain == "center" else plain

    @field_validator("outputs", "strides", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str | int) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, kinds in _ONLY_FOR.items():
            if getattr(self, key) is not None and self.kind not in kinds:
                raise ValueError(f"'{key}' has no effect with kind = \"{self.kind}\"")
        counts = {len(level) for level in self.anchors or [(1, 1)]}
        if len(counts) > 1 or min(counts) % 2 or not min(counts):
            raise ValueError("'anchors' takes equally many widths and heights for each stride")
        if self.range and not (self.range[0] < self.range[2] and self.range[1] < self.range[3]):
            raise ValueError("'range' is the least x and y, and then the greatest")
        return self

    def check_against(self, metric: Mapping[str, Any]) -> None:
        """`metric` has the keys that a recipe gives under [metric]."""
        if metric.get("decode"):
            raise ValueError("[postprocess] and 'decode' under [metric] do one job. Remove one")
        name = metric.get("name")
        if name in METRIC_OF.values() and name != METRIC_OF[self.kind]:
            raise ValueError(
                f'kind = "{self.kind}" is scored by {METRIC_OF[self.kind]}, not by {name}'
            )
        for key in LIMITS:
            if getattr(self, key) not in (None, metric.get(key, getattr(self, key))):
                raise ValueError(f"'{key}' differs under [postprocess] and [metric]. Remove one")
