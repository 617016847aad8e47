"""A draft as a recipe with comments."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from camshaft.data.postprocess import DETECTORS, size_fills
from camshaft.errors import InputError
from camshaft.flow.init.draft import Draft
from camshaft.report.tables import METRICS
from camshaft.units import format_shape

_COMMENTS = {
    "calibration": "100 or so samples, with no labels",
    "validation": "other samples, to score on",
    "labels": "of those; optional",
    "target": "`camshaft targets` lists them",
    "max_drop": "points of the metric that may be lost",
    "resize": "stretch, center-crop or letterbox",
    "channels": "rgb or bgr",
    "divide": "each value is (pixel / divide - mean) / std",
    "antialias": "as OpenCV resizes",
    "fill": "constants for the inputs that no sample feeds: check them",
    "frames": "consecutive frames, one for each input",
    "anchors": "those of YOLOv5 on COCO: check that they are this model's",
    "label_offset": "the model's class is the label plus this",
    "label_map": "check that this is the label that the model is for",
    "ignore": "labels that the model has no class for",
}
_PLACEHOLDERS = {"calibration": "data/calibration", "validation": "data/validation"}
_PLACEHOLDERS |= {"labels": "data/labels", "target": "cpu"}
_CAMERA = """
# To build, score and time it from your camera's own frames:
# [camera]
# format = "nv12"  # nv12, nv21, yuyv, uyvy, rgb or bgr
# width = 1920
# height = 1080"""
_SLICES = """
# Scores for parts of the validation set, with budgets of their own:
# [slices]
# night = { folder = "night", max_drop = 2.0 }
# every_class = { class = "*", max_drop = 5.0 }"""


def recipe_text(draft: Draft, folder: Path) -> str:
    """Its paths start from `folder`."""
    lines = [*map(_comment, _described(draft)), "", *_top(draft, folder)]
    tables = {"input_shapes": {k: format_shape(v) for k, v in draft.recipe.input_shapes.items()}}
    tables |= {"state": draft.state, "preprocess": _preprocess(draft)}
    tables |= {"postprocess": draft.tables.postprocess, "metric": draft.tables.metric}
    for name, table in tables.items():
        if table:
            lines += ["", f"[{name}]", *(_line(*item, name) for item in table.items())]
    if draft.metric in ("map", "map3d") and not draft.tables.postprocess:
        lines += ["", "# [metric]", '# decode = "hooks:decode"  # gives boxes, scores and classes']
    elif not draft.tables.postprocess:
        kinds = "classification, segmentation, depth, disparity or flow"
        lines += ["", "# To judge a build by its task, even with no labels:", "# [postprocess]"]
        lines.append(f'# kind = "classification"  # {kinds}')
    if draft.from_images:
        lines.append(_CAMERA)
    return "\n".join([*lines, _SLICES, ""])


def outcome(draft: Draft) -> str:
    if draft.problem:
        return f"Before it builds, this needs your edit. {draft.problem}"
    if draft.score is not None:
        metric = METRICS.get(str(draft.metric), draft.metric)
        return (
            f"The source model scores {draft.score:.2f} {metric} on {draft.samples} samples, with "
            f"the best of {draft.tried} settings that were tried."
        )
    if draft.metric:
        return f"No built-in decoder fits the outputs, so {draft.metric} needs a decode hook."
    guess = " [preprocess] is only the default: check it against the model's training."
    return "There are no labels, so nothing was scored." + (guess if draft.from_images else "")


def _described(draft: Draft) -> Iterator[str]:
    graph = draft.source.graph
    for word, nodes in (("Input", {x.name: x for x in graph.inputs}), ("Output", graph.outputs)):
        for name, node in nodes.items():
            yield f"{word} '{name}': {format_shape(node.shape)}, {node.element.dtype}"
    yield outcome(draft)


def _top(draft: Draft, folder: Path) -> Iterator[str]:
    for key in ("model", *_PLACEHOLDERS):
        if not (value := getattr(draft.recipe, key)):
            yield f"# {_line(key, _PLACEHOLDERS[key])}"
        elif key == "target":
            yield _line(
                key, [_relative(x, folder) if x.lower().endswith(".toml") else x for x in value]
            )
        else:
            yield _line(key, _relative(value, folder))
    yield _line("max_drop", draft.recipe.max_drop)
    yield '# max_latency = "10ms"'


def _relative(path: str | Path, folder: Path) -> str:
    """Whole, if it has no folder in common with the recipe."""
    whole = Path(path).expanduser().absolute()
    whole, folder = whole.parent.resolve() / whole.name, folder.resolve()
    text = Path(os.path.relpath(whole, folder)).as_posix()
    if whole.parts[:2] != folder.parts[:2] or text.startswith("~"):
        text = whole.as_posix()
    if os.path.expandvars(text) != text or re.search(r"\$\{\w+\}|[\\\ud800-\udfff]", text):
        raise InputError(
            f"A recipe cannot name {text!a}, as it holds a variable's name, a backslash or bytes "
            "that are not UTF-8. Rename it."
        )
    return text


def _preprocess(draft: Draft) -> dict[str, Any]:
    """With the main defaults spelled out, and without what is filled by itself."""
    table, inputs = dict(draft.tables.preprocess), draft.source.graph.inputs
    detects = draft.tables.postprocess.get("kind") in DETECTORS
    implied = {*draft.state, *(size_fills({x.name: x.shape for x in inputs}) if detects else ())}
    fill = {name: x for name, x in table.pop("fill", {}).items() if name not in implied}
    if draft.from_images:
        floats = all(x.element.dtype.kind == "f" for x in inputs if len(x.shape) > 2)
        colour = any(3 in x.shape[-3:] for x in inputs)
        defaults: dict[str, Any] = {"resize": "stretch"} | ({"channels": "rgb"} if colour else {})
        table = defaults | ({"divide": 255} if floats else {}) | table
    return table | ({"fill": fill} if fill else {})


def _line(key: str, value: Any, table: str = "") -> str:
    comment = _COMMENTS.get(key) if table not in ("state", "input_shapes") else None
    return f"{_key(key)} = {_value(value)}" + (f"  # {comment}" if comment else "")


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> str:
    return "# " + re.sub(r"[\x00-\x1f\x7f]", "?", text)
