"""One set of model inputs, checked and cast."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any

import numpy as np

from camshaft.errors import InputError, suggest
from camshaft.units import format_shape

Feeds = dict[str, np.ndarray]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class InputSpec:
    name: str
    shape: Shape
    dtype: np.dtype[Any]


def as_feeds(value: Any, inputs: Sequence[InputSpec], name: str = "the input") -> Feeds:
    """An array, or a dict of them, as contiguous arrays of exactly the inputs' shapes and types."""
    if len(inputs) == 1:  # the usual case, at once: a tiny model runs in less time than the checks
        spec = inputs[0]
        array = value.get(spec.name) if type(value) is dict and len(value) == 1 else value
        if type(array) is np.ndarray and array.dtype == spec.dtype and array.shape == spec.shape:
            return {spec.name: np.asarray(array, order="C")}
    names = [spec.name for spec in inputs]
    if not isinstance(value, Mapping):
        if len(inputs) != 1:
            raise InputError(f"{name} is one array, but the model takes {names}. Pass a dict.")
        value = {names[0]: value}
    for key in value:
        if key not in names:
            raise InputError(f"{name}: the model has no input '{key}'. {suggest(str(key), names)}")

    feeds = {}
    for spec in inputs:
        if spec.name not in value:
            raise InputError(f"{name} has no value for input '{spec.name}'. Give all of {names}.")
        array = as_array(value[spec.name], name)
        if array.shape != spec.shape:
            raise wrong_shape(name, array.shape, spec.name, spec.shape)
        feeds[spec.name] = cast(array, spec, name)
    return feeds


def require_finite(feeds: Feeds, masks: Collection[str]) -> None:
    """Refuses NaN and infinities, which would be quantized to numbers. A mask may hold -inf."""
    for name, value in feeds.items():
        # The sum of squares is the quickest screen. It can also overflow, so look again.
        if value.dtype.kind != "f" or (value.itemsize > 2 and isfinite(np.vdot(value, value))):
            continue
        wrong = ~np.isfinite(value)
        if name in masks:
            wrong &= value != -np.inf
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0].tolist())
            word = "NaN" if np.isnan(value[place]) else f"{value[place]:+}"
            raise InputError(
                f"The input '{name}' holds {word} at {list(place)}, so there is no result to "
                "give. Replace such values, or skip this sample."
            )


def as_array(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} cannot be read as an array ({error}). Give an array, or a dict of arrays by "
            "input name, with no label beside it."
        ) from error
    if array.dtype.name == "bfloat16":  # as a model's own BF16 inputs are read
        return array.astype(np.float32)
    require_numbers(array.dtype, name)
    return array


def require_numbers(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds values of type '{dtype}', not real numbers. Give plain numeric arrays "
            "of one shape; pickled objects are never loaded."
        )


def cast(array: np.ndarray, spec: InputSpec, name: str) -> np.ndarray:
    if array.dtype == spec.dtype:
        return np.asarray(array, order="C")
    with np.errstate(invalid="ignore", over="ignore"):
        result = array.astype(spec.dtype, order="C")
    if result.dtype.kind in "biu" and not np.array_equal(result, array):
        raise InputError(
            f"{name} holds {array.dtype} values from {array.min():g} to {array.max():g}, but input "
            f"'{spec.name}' takes {result.dtype}, which cannot hold them all. Convert them first."
        )
    return result


def wrong_shape(name: str, given: Shape, input_name: str, wanted: Sequence[Any]) -> InputError:
    def sizes(shape: Sequence[Any]) -> list[int]:
        return sorted(size or 0 for size in shape if size != 1)

    reordered = sizes(given) == sizes(wanted) and len(given) >= 3
    fix = "Check the order of its axes." if reordered else "Give it the input's shape."
    return InputError(
        f"{name} has shape {format_shape(given)}, but input '{input_name}' takes "
        f"{format_shape(tuple(wanted))}. {fix}"
    )


def arrange(array: np.ndarray, shape: Shape) -> np.ndarray | None:
    """A view of one sample in the input's shape, or None unless there is just one way to get it.

    Axes of size 1 may come and go, channels may move between first and last, and one image fills
    every row of a fixed batch.
    """
    if [size for size in array.shape if size != 1] == [size for size in shape if size != 1]:
        return array.reshape(shape)
    if len(shape) != 4 or array.ndim not in (3, 4):
        return None
    batch = array if array.ndim == 4 else array[None]
    if len(batch) not in (1, shape[0]):
        return None
    views = [batch] + [
        np.moveaxis(batch, source, destination)
        for source, destination in ((3, 1), (1, 3))
        if batch.shape[1:].count(batch.shape[source]) == 1  # else the channels could be either axis
    ]
    return next((np.broadcast_to(v, shape) for v in views if v.shape[1:] == shape[1:]), None)


def fits(given: Shape, shape: Shape) -> bool:
    return arrange(np.broadcast_to(False, given), shape) is not None
