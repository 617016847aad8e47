"""A model's dynamic sizes, as its samples have them."""

from typing import Any

from camshaft.data.assign import Declared, assign
from camshaft.data.preprocess import Preprocess
from camshaft.data.sources import Arrays, Frame, Source, hold
from camshaft.data.sources.moments import by_sensor
from camshaft.errors import InputError
from camshaft.feeds import Shape, wrong_shape
from camshaft.units import format_shape


def sample_shapes(
    source: Any, declared: Declared, preprocess: Preprocess | None = None
) -> dict[str, Shape]:
    """Every input's shape, with each dynamic size (None) as the samples have it."""
    preprocess = preprocess or Preprocess()
    shapes = {
        name: (1, *shape[1:]) if len(shape) > 1 and shape[0] is None else shape
        for name, shape in declared.items()
    }
    dynamic = [name for name, shape in shapes.items() if None in shape]
    found: dict[str, tuple[Shape, str]] = {}
    for part in _telling(hold(source), preprocess) if dynamic else ():
        label = part.label
        for name, shape in _implied_shapes(part, shapes, dynamic, preprocess).items():
            first, first_label = found.setdefault(name, (shape, label))
            if shape != first:
                raise InputError(
                    f"Input '{name}' has a dynamic shape, and the samples disagree: {first_label} "
                    f"gives {format_shape(first)} and {label} gives {format_shape(shape)}. Choose "
                    f"one with --input-shape {name}={format_shape(first)}."
                )
    for name in dynamic:
        if name not in found:
            raise InputError(
                f"Input '{name}' has a dynamic shape ({format_shape(shapes[name])}) that the "
                f"samples do not settle. Give its sizes with --input-shape {name}=SHAPE."
            )
        shapes[name] = found[name][0]
    return {name: tuple(size or 0 for size in shape) for name, shape in shapes.items()}


def _telling(source: Source, preprocess: Preprocess) -> list[Frame | Arrays]:
    """Every array and image file that may be a sample, and the first frame of each recording."""
    images = [frame for frame in source.frames if frame.kind == "image" and not frame.number]
    if preprocess.cameras:
        images = [shot.frame for shots in by_sensor(images, preprocess.cameras) for shot in shots]
    return [*images, *source.arrays]


def _implied_shapes(
    part: Frame | Arrays, shapes: Declared, dynamic: list[str], preprocess: Preprocess
) -> dict[str, Shape]:
    if isinstance(part, Arrays):
        arrays = assign(part, shapes, preprocess)
        return {n: _settle(part, arrays[n].shape, n, shapes[n]) for n in dynamic if n in arrays}

    size, implied = part.size(), {}
    for name in dynamic:  # a filled input that looks like an image is a mask over it
        shape = shapes[name]
        if axis := preprocess.channel_axis(name, shape[-3:]):
            sizes = (*[1] * len(shape[:-3]), *((0, *size) if axis == -3 else (*size, 0)))
            pairs = zip(shape, sizes, strict=True)
            implied[name] = tuple(fixed or given for fixed, given in pairs)
    return implied


def _settle(part: Arrays, given: Shape, name: str, shape: tuple[int | None, ...]) -> Shape:
    rank = len(shape)
    if len(given) == rank + 1 and part.may_be_stack:
        readings = [given[1:]]
    else:  # as it is; a stack with no batch axis; one sample with none
        readings = [given, (1, *given[1:]), (1, *given)]
    if rank == 4:
        whole = [reading for reading in readings if len(reading) == 4]
        readings += [(n, c, h, w) for n, h, w, c in whole] + [(n, h, w, c) for n, c, h, w in whole]
    for reading in readings:
        if len(reading) == rank and all(
            a in (None, b) for a, b in zip(shape, reading, strict=True)
        ):
            return reading
    raise wrong_shape(part.label, given, name, shape)
