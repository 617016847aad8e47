"""From a recipe's [postprocess] and a model's outputs to a decoder."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from math import log, prod

import numpy as np

from camshaft.data.postprocess.detectors import USUAL_ANCHORS, detector
from camshaft.data.postprocess.heat_maps import centernet, centerpoint
from camshaft.data.postprocess.seen import PYRAMIDS, Seen
from camshaft.data.postprocess.settings import DETECTORS, LIMITS, Postprocess
from camshaft.errors import InputError, suggest
from camshaft.results.decoder import Decoder, Head

_ONES = ("scale_factor", "pixel_mask")  # as Paddle and Hugging Face name them
_QUANTITIES = {"depth": 1, "disparity": 1, "flow": 2}  # of each pixel


def size_inputs(shapes: Mapping[str, tuple[int | None, ...]]) -> list[str]:
    """The inputs that tell a detector the size of its image, by which it scales its boxes."""
    pairs = (name for name, shape in shapes.items() if len(shape) <= 2 and shape[-1:] == (2,))
    return [name for name in pairs if name not in _ONES]


def size_fills(shapes: Mapping[str, tuple[int | None, ...]]) -> dict[str, float]:
    """Constants for a detector's inputs beside the image.

    Some want the width first and some the height, so both are the input's longer side.
    """
    side = max((size or 0 for shape in shapes.values() for size in shape), default=0)
    ones = [name for name in _ONES if name in shapes]
    fills = dict.fromkeys(size_inputs(shapes), float(side)) | dict.fromkeys(ones, 1.0)
    return fills if len(fills) < len(shapes) else {}


def resolve(settings: Postprocess, seen: Seen) -> Decoder:
    for name in settings.outputs or ():
        if name not in seen.shapes:
            hint = suggest(name, seen.shapes)
            raise InputError(f"[postprocess]: the model has no output '{name}'. {hint}")
    if names := settings.outputs:
        seen = replace(seen, examples=[{name: x[name] for name in names} for x in seen.examples])
    if settings.kind == "centerpoint":
        decoder = centerpoint(settings, seen)
    elif settings.kind == "centernet" and any(seen.maps(settings.strides)):
        decoder = centernet(settings, seen)
    elif settings.kind in DETECTORS:
        decoder = detector(settings, seen)
    else:
        decoder = _whole_outputs(settings, seen)
    if decoder.coding:
        most = 500 if settings.kind == "centerpoint" else 100  # as nuScenes and COCO allow
        decoder = decoder.model_copy(update={"score_threshold": 0.01, "max_boxes": most})
    given = settings.model_dump(include=LIMITS)
    return decoder.model_copy(update={k: v for k, v in given.items() if v is not None})


def fitting_kinds(seen: Seen) -> list[Postprocess]:
    """The detectors whose exports have such outputs, the likeliest first."""
    found = []
    for kind in DETECTORS:
        for anchors in (None, USUAL_ANCHORS) if kind == "yolov5" else (None,):
            settings = Postprocess.model_validate({"kind": kind, "anchors": anchors})
            with suppress(InputError):
                found.append((_likeness(resolve(settings, seen), seen), settings))
                break
    return [settings for likeness, settings in sorted(found, key=lambda x: -x[0]) if likeness > 1]


def _likeness(decoder: Decoder, seen: Seen) -> int:
    """More where the outputs have what only this kind's have."""
    head, kind = decoder.heads[0], decoder.kind
    rows = sum(each.values.rows for each in decoder.heads)
    dense = not head.classes and seen.levels(rows, 3 if kind == "yolov5" else 1, PYRAMIDS)
    unlikely = 0.05 if decoder.activation == "none" else -3
    if kind == "centernet":
        sparse = np.median(seen.values(head.values)) < unlikely
        return 3 if decoder.coding == "peaks" and sparse else 0
    if kind == "detr":
        return 2 if head.grid[0] == 1 and not dense else 0
    if not dense:
        return 3 if kind == "yolov8" and head.classes and len(seen.shapes) == 1 else 1
    if not head.objectness:
        return 4 if kind == "yolov8" else 3
    # Few cells hold an object. The scores assume one, so even an empty cell has a likely class.
    objectness = seen.values(head.objectness)
    assumed = (seen.values(head.values).max(axis=2) > unlikely).mean() > 0.3
    if objectness.min() == 1 or (assumed and np.median(objectness) < unlikely):  # YOLOv6 has 1
        return 6 if kind == "yolov5" else 5
    return 4 if kind == "yolov5" and head.grid[0] == 1 else 3


def _whole_outputs(settings: Postprocess, seen: Seen) -> Decoder:
    """Classes of the sample or of each pixel, or each pixel's depth or motion."""
    kind = settings.kind
    heads = [head for name in seen.shapes if (head := _whole_head(settings, seen, name))]
    if not heads or (settings.outputs and len(heads) < len(settings.outputs)):
        raise seen.misfit(
            f'for kind = "{kind}", the shapes do not fit', "Check 'kind' and 'outputs'."
        )
    if not settings.outputs:  # a flow model may also give its coarse or its earlier estimates
        heads = [max(heads[::-1], key=lambda x: prod(x.grid)) if kind == "flow" else heads[0]]
    if len(heads) > 1 and (kind != "segmentation" or len({head.grid for head in heads}) > 1):
        raise seen.misfit("these outputs cannot be joined", "Name one in 'outputs'.")
    if kind in _QUANTITIES:
        return Decoder(kind=kind, heads=tuple(heads))
    heads = [
        x.model_copy(update={"classes": x.values}) if seen.are_classes(x.values) else x
        for x in heads
    ]
    logits = not all(x.classes or seen.are_shares(x.values).all() for x in heads)
    usual = "none" if not logits else "sigmoid" if heads[0].values.width == 1 else "softmax"
    return Decoder.model_validate(
        {"kind": kind, "heads": heads, "activation": settings.activation or usual}
        | {"score_threshold": 0.5 if heads[0].values.width == 1 else 0}
    )


def _whole_head(settings: Postprocess, seen: Seen, name: str) -> Head | None:
    shape = [size for size in seen.shapes[name] if size > 1]
    if settings.kind == "classification":
        fits = len(shape) <= 1
        return Head(grid=(1, 1), values=seen.table(name, shape, range(0))) if fits else None
    if len(shape) not in (2, 3):
        return None
    # Rows and columns are the two axes that have the input's proportions.
    aspect, count = (
        log(seen.size[0] / seen.size[1]) if seen.size else 0,
        _QUANTITIES.get(settings.kind),
    )
    axes = [
        x for x in range(len(shape) - 1) if count in (None, prod(shape) // prod(shape[x : x + 2]))
    ]
    if not axes:
        return None
    axis = min(axes[::-1], key=lambda x: abs(log(shape[x] / shape[x + 1]) - aspect))
    rows, columns = shape[axis : axis + 2]
    height, width = seen.size or (rows, columns)
    unit = (width, height) if settings.normalized else (width / columns, height / rows)
    return Head(
        grid=(rows, columns),
        values=seen.table(name, shape, range(axis, axis + 2)),
        unit=unit if settings.kind in ("disparity", "flow") else (1, 1),
    )
