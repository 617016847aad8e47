"""Generated road scenes, with the class of every pixel."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

HEIGHT, WIDTH = 96, 128
CLASSES = ("sky", "verge", "road", "lane marking", "vehicle")
SKY, VERGE, ROAD, MARKING, VEHICLE = range(len(CLASSES))
_PAINTS = ((190, 35, 35), (30, 60, 170), (225, 175, 30), (205, 95, 25), (120, 40, 140))


class _Canvas:
    """Paints the image and its mask together."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.image = Image.new("RGB", (WIDTH, HEIGHT))
        self.mask = Image.new("L", (WIDTH, HEIGHT))

    def polygon(
        self, points: Sequence[tuple[float, float]], colour: Sequence[int], label: int
    ) -> None:
        varied = np.add(colour, self.random.normal(0, 9) + self.random.normal(0, 5, 3))
        ImageDraw.Draw(self.image).polygon(points, tuple(map(int, varied.clip(0, 255))))
        ImageDraw.Draw(self.mask).polygon(points, label)

    def box(self, box: Sequence[float], colour: Sequence[int], label: int) -> None:
        left, top, right, bottom = box
        self.polygon([(left, top), (right, top), (right, bottom), (left, bottom)], colour, label)


def draw_scene(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image and its mask."""
    canvas = _Canvas(random)
    horizon, vanishing_x = random.uniform(28, 46), random.uniform(44, 84)
    near_x, half_width = random.uniform(48, 80), random.uniform(50, 80)
    bend = random.uniform(-22, 22)

    def ground(across: float, nearness: float) -> tuple[float, float]:
        """`across` is -1 to 1 over the road; `nearness` is 0 at the horizon and 1 at the bumper."""
        centre = vanishing_x + (near_x - vanishing_x) * nearness + bend * (1 - nearness) ** 2
        x = centre + across * half_width * (0.06 + 0.94 * nearness)
        return x, horizon + (HEIGHT - horizon) * nearness

    def strip(left: float, right: float, far: float, near: float) -> list[tuple[float, float]]:
        steps = np.linspace(far, near, 12).tolist()
        return [ground(left, step) for step in steps] + [ground(right, s) for s in steps[::-1]]

    canvas.box((0, 0, WIDTH, HEIGHT), (135, 180, 230), SKY)
    hills = [(x, horizon - random.uniform(0, 12)) for x in range(0, WIDTH + 1, 16)]
    canvas.polygon([*hills, (WIDTH, HEIGHT), (0, HEIGHT)], (55, 105, 55), VERGE)
    canvas.box((0, horizon, WIDTH, HEIGHT), (95, 140, 65), VERGE)
    canvas.polygon(strip(-1, 1, 0, 1), (90, 90, 95), ROAD)
    for edge in (-0.88, 0.88):
        canvas.polygon(strip(edge - 0.04, edge + 0.04, 0.1, 1), (230, 230, 220), MARKING)
    for far in np.arange(random.uniform(0.1, 0.3), 1, 0.3).tolist():
        canvas.polygon(strip(-0.04, 0.04, far, far + 0.17), (230, 230, 220), MARKING)

    for nearness in sorted(random.uniform(0.2, 0.9, random.integers(1, 4))):
        x, y = ground(random.choice((-0.45, 0.45)), nearness)
        half = half_width * (0.03 + 0.25 * nearness)
        top = y - half * random.uniform(1.3, 2)
        canvas.box((x - half, top, x + half, y), _PAINTS[random.integers(len(_PAINTS))], VEHICLE)
        window = (x - 0.7 * half, top + 0.2 * half, x + 0.7 * half, top + 0.6 * half)
        canvas.box(window, (25, 30, 45), VEHICLE)

    brightness, sides = random.uniform(0.7, 1.1), random.uniform(0.88, 1.12, 2)
    light = brightness * np.linspace(sides[0], sides[1], WIDTH)[:, None]
    pixels = np.asarray(canvas.image) * light + random.normal(0, 9, (HEIGHT, WIDTH, 3))
    return pixels.clip(0, 255).astype(np.uint8), np.asarray(canvas.mask)


def write_scenes(folder: Path, count: int, seed: int) -> None:
    """Writes `folder`/images/*.png and, under the same names, `folder`/masks/*.png."""
    random = np.random.default_rng(seed)
    for index in range(count):
        for kind, array in zip(("images", "masks"), draw_scene(random), strict=True):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(folder / kind / f"{index:04}.png", compress_level=1)
