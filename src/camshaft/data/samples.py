"""Samples in exactly the shapes and types that a model takes, read one at a time."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from camshaft.data.feeds import Feeds, InputSpec, Shape, arrange, cast, fits, wrong_shape
from camshaft.data.files import image_size, read_picture
from camshaft.data.preprocess import Placement, Preprocess, Size, size_of
from camshaft.data.sources import Array, Arrays, Picture, hold
from camshaft.errors import InputError, suggest
from camshaft.units import format_shape

Declared = Mapping[str, tuple[int | None, ...]]


@dataclass(frozen=True)
class Sample:
    name: str
    feeds: Feeds
    index: int = 0  # its position in the whole source, which a subset keeps
    placement: Placement | None = None  # for a picture
    path: Path | None = None  # for a sample that has a file to itself


@dataclass(frozen=True)
class Entry:
    """A sample before it is read."""

    name: str
    index: int
    path: Path | None
    arrays: Mapping[str, Array] | None = None  # None for an image file
    row: int | None = None


@dataclass(frozen=True)
class Samples:
    source_name: str
    entries: Sequence[Entry]
    inputs: Sequence[InputSpec]
    preprocess: Preprocess
    total: int  # in the whole source, of which this may be a subset

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Sample]:
        return map(self._read, self.entries)

    def __getitem__(self, position: int) -> Sample:
        return self._read(self.entries[position])

    def spread(self, count: int) -> "Samples":
        """At most `count` samples, evenly spaced, as neighbouring frames tell much the same."""
        count = min(count, len(self))
        picked = [self.entries[step * len(self) // count] for step in range(count)]
        return replace(self, entries=picked)

    @property
    def image_input(self) -> InputSpec | None:
        """The input that takes a picture, if there is one."""
        specs = [spec for spec in self.inputs if self.preprocess.input in (None, spec.name)]
        specs = [spec for spec in specs if spec.name not in self.preprocess.fill]
        return next((s for s in specs if self.preprocess.channel_axis(s.name, s.shape)), None)

    @property
    def input_size(self) -> Size | None:
        spec = self.image_input
        axis = spec and self.preprocess.channel_axis(spec.name, spec.shape)
        return size_of(spec.shape, axis) if spec and axis else None

    def describe(self) -> str:
        """One sentence on how the samples become inputs."""
        entry = self.entries[0]
        if entry.arrays is None or self[0].placement:
            return self.preprocess.describe(self.image_input)
        return "Arrays are fed as they are, with no preprocessing."

    def picture(self, sample: Sample) -> Image.Image | None:
        """As the model sees it, if it takes one."""
        with suppress(InputError):  # an array whose channels could be first or last
            spec = self.image_input
            if spec and (axis := self.preprocess.channel_axis(spec.name, spec.shape)):
                return self.preprocess.restore(
                    sample.feeds[spec.name], axis, bool(sample.placement)
                )
        return None

    def digest(self) -> str:
        """A SHA-256 of the samples as they are stored, in order, whatever their names."""
        digest = hashlib.sha256()
        for entry in self.entries:
            if entry.arrays is None and entry.path:
                digest.update(entry.path.read_bytes())
            for array in (entry.arrays or {}).values():
                digest.update(np.asarray(array[... if entry.row is None else entry.row]).tobytes())
        return digest.hexdigest()

    def _read(self, entry: Entry) -> Sample:
        label = str(entry.path or entry.name)
        feeds, placement = {}, None
        for spec in self.inputs:
            if entry.arrays is not None and spec.name in entry.arrays:
                array = np.asarray(entry.arrays[spec.name][... if entry.row is None else entry.row])
                if _is_raw_picture(array.shape, array.dtype, spec, self.preprocess):
                    feed, placement = self.preprocess.apply(_as_picture(array), spec)
                elif (view := arrange(array, spec.shape)) is not None:
                    feed = view
                else:
                    raise wrong_shape(label, array.shape, spec.name, spec.shape)
            elif spec.name in self.preprocess.fill:
                feed = np.full(spec.shape, self.preprocess.fill[spec.name])
            else:
                feed, placement = self.preprocess.apply(read_picture(Path(label)), spec)
            feeds[spec.name] = _finite(cast(feed, spec, label), spec, label)
        return Sample(entry.name, feeds, entry.index, placement, entry.path)


def _finite(feed: np.ndarray, spec: InputSpec, label: str) -> np.ndarray:
    # -inf is how an attention mask says "never".
    if feed.dtype.kind == "f" and feed.size and not feed.max() < np.inf:
        value = "NaN" if np.isnan(feed).any() else "an infinite value"
        raise InputError(
            f"{label} holds {value} in input '{spec.name}'. Mend or remove the sample."
        )
    return feed if feed.flags.writeable else feed.copy()


def _is_raw_picture(
    shape: Shape, dtype: np.dtype[Any], spec: InputSpec, preprocess: Preprocess
) -> bool:
    """Bytes for a float input, with a recipe for pictures, are pictures still to be prepared."""
    sizes = [size for size in shape if size != 1]
    return (
        dtype == np.uint8
        and np.dtype(spec.dtype).kind == "f"
        and (len(sizes) == 2 or (len(sizes) == 3 and 3 in (sizes[0], sizes[2])))
        and preprocess.changes_pixels
        and preprocess.input in (None, spec.name)
        and preprocess.channel_axis(spec.name, spec.shape) is not None
    )


def _as_picture(array: np.ndarray) -> Image.Image:
    pixels = array.squeeze()
    channels_first = pixels.ndim == 3 and pixels.shape[2] != 3
    return Image.fromarray(np.moveaxis(pixels, 0, 2) if channels_first else pixels).convert("RGB")


def open_samples(
    source: Any, inputs: Sequence[InputSpec], preprocess: Preprocess | None = None
) -> Samples:
    """Samples from a path, stacked arrays or an iterable of inputs. Shapes are checked at once."""
    source, preprocess = hold(source), preprocess or Preprocess()
    specs = {spec.name: spec for spec in inputs}
    declared = {spec.name: spec.shape for spec in inputs}
    entries: list[Entry] = []
    for part in source.parts:
        if isinstance(part, Picture):
            _sole_input(source.name, declared, preprocess)
            entries.append(Entry(part.name, len(entries), part.path))
            continue
        arrays = _assign(part, declared, preprocess)
        rows = _count_rows(part, arrays, specs, preprocess)
        if rows is None:
            entries.append(Entry(part.name, len(entries), part.path, arrays))
        for row in range(rows or 0):
            entries.append(Entry(f"{part.name}[{row}]", len(entries), None, arrays, row))
    if not entries:
        raise InputError(f"{source.name}: the arrays are empty. Give at least one sample.")
    samples = Samples(source.name, entries, tuple(inputs), preprocess, len(entries))
    samples[0]  # a recipe that does not suit the model fails here, not minutes into a build
    return samples


def _unfilled(names: Collection[str], preprocess: Preprocess) -> list[str]:
    for name in [*preprocess.fill, *filter(None, [preprocess.input])]:
        if name not in names:
            raise InputError(
                f"[preprocess]: the model has no input '{name}'. {suggest(name, names)}"
            )
    return [name for name in names if name not in preprocess.fill]


def _sole_input(label: str, declared: Declared, preprocess: Preprocess) -> str:
    """The input that gets a picture, or an array with no name."""
    names = _unfilled(declared, preprocess)
    if not names or preprocess.input not in (None, *names):
        raise InputError(
            "[preprocess]: 'fill' names the input that the samples are for. Remove it."
        )
    others = [name for name in names if name != (preprocess.input or names[0])]
    if others:
        raise InputError(
            f"{label} gives one value a sample, but the model takes {names}. Give every input by "
            f'name (a .npz or a dict), or add fill = {{ "{others[0]}" = 0 }} under [preprocess].'
        )
    return names[0]


def _assign(part: Arrays, declared: Declared, preprocess: Preprocess) -> dict[str, Array]:
    label = str(part.path or part.name)
    if None in part.arrays:
        return {_sole_input(label, declared, preprocess): part.arrays[None]}
    wanted = _unfilled(declared, preprocess)
    arrays = {name: part.arrays[name] for name in declared if name in part.arrays}
    missing = [name for name in wanted if name not in arrays]
    spare = [array for name, array in part.arrays.items() if name not in declared]
    if len(wanted) == 1 and missing and part.path:
        # A file's names are often arbitrary (arr_0), and its labels may lie beside the samples.
        if len(spare) > 1:
            spare = [array for array in spare if len(array.shape) >= len(declared[wanted[0]])]
        if len(spare) == 1:
            return arrays | {wanted[0]: spare[0]}
    if missing or not arrays:
        raise InputError(
            f"{label} holds {list(part.arrays)}, but the model takes {wanted or list(declared)}. "
            "Name each array after its input."
        )
    return arrays


def _count_rows(
    part: Arrays, arrays: Mapping[str, Array], specs: Mapping[str, InputSpec], recipe: Preprocess
) -> int | None:
    """How many samples are stacked in `arrays`, or None if they are one sample."""

    def usable(name: str, shape: Shape) -> bool:
        raw = _is_raw_picture(shape, arrays[name].dtype, specs[name], recipe)
        return raw or fits(shape, specs[name].shape)

    label = str(part.path or part.name)
    misfits = [name for name, array in arrays.items() if not usable(name, array.shape)]
    if not misfits:
        return None
    shapes = {name: array.shape for name, array in arrays.items()}
    for name in misfits:
        # A loader's batch is a stack too, but only with every axis of the input in place.
        stacked = part.may_be_stack or len(shapes[name]) == len(specs[name].shape)
        if not (stacked and shapes[name] and usable(name, shapes[name][1:])):
            raise wrong_shape(label, shapes[name], name, specs[name].shape)
    counts = {name: shape[0] if name in misfits else 1 for name, shape in shapes.items()}
    if len(set(counts.values())) > 1:
        raise InputError(
            f"{label} has unequal numbers of samples: {counts}. Give each input as many."
        )
    return counts[misfits[0]]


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
    for part in hold(source).parts if dynamic else ():
        label = str(part.path or part.name)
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


def _implied_shapes(
    part: Picture | Arrays, shapes: Declared, dynamic: list[str], preprocess: Preprocess
) -> dict[str, Shape]:
    if isinstance(part, Arrays):
        arrays = _assign(part, shapes, preprocess)
        return {n: _settle(part, arrays[n].shape, n, shapes[n]) for n in dynamic if n in arrays}

    size, implied = image_size(part.path), {}
    for name in dynamic:  # a filled input that looks like a picture is a mask over it
        shape = shapes[name]
        if axis := preprocess.channel_axis(name, shape):
            sizes = (0, 0, *size) if axis == -3 else (0, *size, 0)
            pairs = zip(shape, sizes[-len(shape) :], strict=True)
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
    raise wrong_shape(str(part.path or part.name), given, name, shape)
