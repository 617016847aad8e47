"""The usual ways to prepare an image, and to read a model's outputs. The commonest come first."""

from typing import Any, TypeAlias

from camshaft.data import InputSpec
from camshaft.data.labels import VOID
from camshaft.data.postprocess import METRIC_OF, Seen, fitting_kinds
from camshaft.data.preprocess import Size

Table: TypeAlias = dict[str, Any]
Reading: TypeAlias = tuple[Table, Table]  # [postprocess] and [metric]

_MOST_LABELS = 40  # that are each tried as the one class of a model
_CROPS = (0.875, 0.95)  # of the short side, as torchvision and timm train
_SCALES: tuple[Table, ...] = (
    {},
    {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},  # ImageNet's
    {"divide": 1},
    {"mean": 0.5, "std": 0.5},
    {"divide": 1, "mean": [123.68, 116.78, 103.94]},  # Caffe's
)
INTERPOLATIONS: tuple[Table, ...] = ({}, {"interpolation": "bicubic"}, {"antialias": False})


def colours(spec: InputSpec, channels: int) -> list[Table]:
    """An integer input takes raw pixels."""
    scales = _SCALES if spec.dtype.kind == "f" else _SCALES[:1]
    if channels == 1:
        return [x for x in scales if not isinstance(x.get("mean"), list)]
    reversed_ = [{k: v[::-1] if isinstance(v, list) else v for k, v in x.items()} for x in scales]
    return [*scales, *({"channels": "bgr"} | each for each in reversed_)]


def resizes(metric: str, size: Size) -> list[Table]:
    if metric == "top1":
        sides = [{"short_side": int(min(size) / share)} for share in _CROPS]
        return [*({"resize": "center-crop"} | side for side in (*sides, {})), {}]
    return [{}, {"resize": "letterbox"}, {"resize": "letterbox", "align": "top-left"}]


def readings(metric: str, seen: Seen) -> list[Reading]:
    if metric == "map":
        return [(x.model_dump(exclude_none=True), {}) for x in fitting_kinds(seen)]
    kind: Table = {"kind": next(kind for kind, name in METRIC_OF.items() if name == metric)}
    outputs = [kind | {"outputs": [name]} for name in seen.shapes if len(seen.shapes) > 1] or [kind]
    settings: list[Table] = [{}]
    if metric == "top1":
        settings += [{"label_offset": 1}, {"label_offset": -1}]
    elif metric == "depth":
        settings += [{"align": "median"}, {"align": "inverse"}]
    elif metric in ("disparity", "flow"):
        outputs += [each | {"normalized": True} for each in outputs]
    elif metric == "miou" and len(outputs) > 1:
        outputs.append(kind | {"outputs": list(seen.shapes)})
    return [(each, more) for each in outputs for more in settings]


def mask_settings(labels: set[int], classes: int | None) -> list[Table]:
    """Ways to score masks with these labels by a model with so many classes."""
    beyond = sorted(x for x in labels - {VOID} if classes and x >= classes)
    if not beyond or labels <= {0, VOID}:
        return [{}]
    void = sorted(labels & {VOID})
    if classes == 2:
        ones = sorted(labels - {VOID})[:_MOST_LABELS]
        return [{"label_map": {str(label): 1}, "other_labels": 0} for label in ones]
    return [{"ignore": beyond + void}, {"label_offset": -1, "ignore": [0, *void]}]
