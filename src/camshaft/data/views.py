"""A sample with the source model's result beside the build's, as small images."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFilter

from camshaft.results import Deviation
from camshaft.results.evidence import View

Views: TypeAlias = tuple[View, ...]
InputImage: TypeAlias = Image.Image | None
Found: TypeAlias = Sequence[tuple[Sequence[float], str, int]]  # a box, its label and its class

TITLES = ("Source model", "This build")
SIDE, LEAST_SIDE = 360, 8
BARS, LABELS, CURVE_VALUES = 5, 8, 128
RED = (255, 40, 40)


def _view(title: str, image: Image.Image, caption: str = "") -> View:
    image.convert("RGB").save(file := BytesIO(), "JPEG", quality=80)
    return View(title=title, picture=file.getvalue(), caption=caption)


def _sized(image: Image.Image) -> Image.Image:
    scale = SIDE / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    return image.resize(size, Image.Resampling["NEAREST" if scale > 2 else "LANCZOS"])


def _input(image: InputImage) -> Views:
    return (_view("Input", _sized(image)),) if image else ()


def _colour(number: int) -> tuple[int, ...]:
    """Steps of the golden angle keep neighbouring classes apart."""
    return ImageColor.getrgb(f"hsl({(210 + 137.5 * number) % 360},75%,55%)")


def mask_views(image: InputImage, wanted: np.ndarray, found: np.ndarray) -> Views:
    """Draws both masks, and where they differ. Each has a class for each pixel."""
    ground = _sized(image or Image.new("RGB", wanted.shape[::-1], "grey"))
    grey = ground.convert("L").convert("RGB")
    palette = np.array([_colour(number) for number in range(144)], np.uint8)

    def stretched(pixels: np.ndarray) -> Image.Image:
        return Image.fromarray(pixels).resize(ground.size, Image.Resampling.NEAREST)

    masks = [stretched(palette[mask % len(palette)]) for mask in (wanted, found)]
    differs = wanted != found
    # Averaged and then widened, so that a single pixel still shows in a small image.
    shrunk = Image.fromarray(differs.astype(np.float32)).resize(ground.size, Image.Resampling.BOX)
    spots = Image.fromarray(np.asarray(shrunk) > 0).convert("L").filter(ImageFilter.MaxFilter(3))
    marked = Image.composite(Image.new("RGB", ground.size, RED), grey, spots)
    return (
        *_input(image),
        *(_view(x, Image.blend(grey, mask, 0.6)) for x, mask in zip(TITLES, masks, strict=True)),
        _view("Difference", marked, f"{differs.mean():.2%} of the pixels"),
    )


def box_views(image: Image.Image, wanted: Found, found: Found, caption: str) -> Views:
    """Draws both sets of boxes, which are in the image's pixels, the surest first."""

    def drawn(boxes: Found) -> Image.Image:
        canvas = _sized(image)
        pen, scale = ImageDraw.Draw(canvas), canvas.width / image.width
        for box, _, number in reversed(boxes):
            low, high = (
                np.sort(np.reshape(box, (2, 2)) * scale, axis=0).clip(0, canvas.size).tolist()
            )
            pen.rectangle([*low, *high], outline=_colour(number), width=2)
        for box, label, _ in reversed(boxes[:LABELS]):
            left, top = (np.multiply(box[:2], scale).clip(0, canvas.size) + 3).tolist()
            pen.text((left, top), label, "white", stroke_width=1, stroke_fill="black")
        return canvas

    pairs = zip(TITLES, (wanted, found), strict=True)
    return (*_input(image), *(_view(t, drawn(x), f"{len(x)} {caption}") for t, x in pairs))


def class_views(
    image: InputImage, wanted: np.ndarray, found: np.ndarray, truth: int, names: Sequence[str]
) -> Views:
    """The scores of the same few classes in both, the label's among them."""
    rows = [np.nan_to_num(row.astype(np.float32)) for row in (wanted, found)]
    leaders = [truth, *(int(row.argmax()) for row in rows), *np.argsort(-rows[0])[:BARS].tolist()]
    shown = sorted([*dict.fromkeys(leaders)][:BARS], key=lambda number: -rows[0][number])

    def name(number: int) -> str:
        return f"{number} {names[number]}"[:18] if number < len(names) else f"class {number}"

    def view(title: str, row: np.ndarray) -> View:
        best = int(row.argmax())
        verdict = "right" if best == truth else f"but the label is {name(truth)}"
        bars = {name(number): float(row[number]) for number in shown}
        return View(title=title, bars=bars, caption=f"says {name(best)}, {verdict}")

    return (*_input(image), *map(view, TITLES, rows))


def output_views(
    image: InputImage,
    part: Deviation,
    wanted: Mapping[str, np.ndarray],
    found: Mapping[str, np.ndarray],
) -> Views:
    """An output of unknown meaning: its worst plane as a map, or else its worst stretch."""
    span = part.slice
    index = (*[slice(None)] * span[0], slice(*span[1:])) if span else ...
    pair = np.stack([np.asarray(x[part.output])[index] for x in (wanted, found)]).astype(np.float64)
    pair = np.nan_to_num(pair, posinf=0, neginf=0)
    if image and (planes := _planes(pair, image)) is not None:
        worst = int(np.square(planes[0] - planes[1]).sum(axis=(1, 2)).argmax())
        plane, where = planes[:, worst], f"{part.label}, channel {worst}"
        error = np.abs(plane[0] - plane[1])
        maps = [_view(t, _sized(x), where) for t, x in zip(TITLES, _greys(plane), strict=True)]
        (lit,) = _greys(error[None])
        return (*_input(image), *maps, _view("Error", _sized(lit), f"up to {error.max():.3g}"))
    pair = pair.reshape(2, -1)
    if not pair.size:
        return _input(image)
    start = int(np.abs(pair[0] - pair[1]).argmax()) // CURVE_VALUES * CURVE_VALUES
    pair = pair[:, start : start + CURVE_VALUES]
    where = f"{part.label}, values {start} to {start + pair.shape[1] - 1}"
    curves = zip((*TITLES, "Error"), (*pair, pair[1] - pair[0]), strict=True)
    return (*_input(image), *(View(title=t, curve=x.tolist(), caption=where) for t, x in curves))


def _planes(pair: np.ndarray, image: Image.Image) -> np.ndarray | None:
    """Channels first, if two neighbouring axes have the image's proportions."""
    if pair.ndim != 5:
        return None
    for planes in (pair[:, 0], np.moveaxis(pair[:, 0], 3, 1)):
        height, width = planes.shape[2:]
        misfit = width * image.height / (max(height, 1) * image.width)
        if min(height, width) >= LEAST_SIDE and 0.85 < misfit < 1.15:
            return planes
    return None


def _greys(planes: np.ndarray) -> list[Image.Image]:
    """On one scale."""
    levels = 255 * (planes - planes.min()) / (np.ptp(planes) or 1)
    return [Image.fromarray(plane.astype(np.uint8)) for plane in levels]
