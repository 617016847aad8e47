"""How often the range check flags ordinary frames that calibration never saw, and faulty ones.

    python benchmarks/out_of_range.py [--models NAME ...]

It applies the check's Python form, which the tests hold equal to the C, to the models' inputs. The
faults are made from the validation images.
"""

from functools import cache

import common
import numpy as np
from PIL import Image

from camshaft import data
from camshaft.data.camera.frames import to_image
from camshaft.data.camera.settings import Camera
from camshaft.data.saturation import Watcher, is_out_of_range
from camshaft.flow.recipe import read_recipe

# Each model's input, and further ordinary images beside its validation set.
MODELS = {
    "resnet18": ((224, 224), "imagenet/training"),
    "espnet": ((360, 480), "camvid/training"),
    "yolox_nano": ((416, 416), "coco/val1000"),
}
CAMERA = Camera(format="nv12", width=1920, height=1080)
FAULTY_FRAMES, MOST_ORDINARY = 32, 0.01
RANDOM = np.random.default_rng(0)


def exposed(stops):
    """Pixels are the light to the power of 1 / 2.2."""
    return lambda image: image.point(lambda pixel: pixel * 2 ** (stops / 2.2))


def dead(image):
    """One colour, with a sensor's noise."""
    pixels = RANDOM.normal(RANDOM.choice([0, 128, 255], 3), 1.5, (image.height, image.width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


@cache
def garbage(number):
    return to_image(
        CAMERA, np.random.default_rng(number).integers(0, 256, CAMERA.frame_bytes, "u1")
    )


def row(name):
    (size, further), (recipe, _) = MODELS[name], read_recipe(common.RECIPES[name], {})
    spec, preprocess = data.InputSpec("x", (1, 3, *size), np.dtype("f4")), recipe.preprocess

    def opened(path):
        return data.open_samples(path, [spec], preprocess)

    def share(feeds):
        return float(np.mean([is_out_of_range(record, feed) for feed in feeds]))

    def of_images(images):
        return share(preprocess.apply(image, spec)[0] for image in images)

    calibration = (sample.feeds for sample in opened(recipe.calibration))
    (record,) = Watcher([spec], preprocess, from_images=True).calibrated(calibration)
    ordinary = opened(recipe.validation), opened(common.CORPUS / "data" / further)
    some = list(ordinary[0].spread(FAULTY_FRAMES))
    images = [Image.open(sample.path).convert("RGB") for sample in some]
    return {
        "frames": sum(map(len, ordinary)),
        "ordinary": share(sample.feeds["x"] for samples in ordinary for sample in samples),
        **{f"over_{stops}": of_images(map(exposed(stops), images)) for stops in (4, 6)},
        "dead": of_images(map(dead, images)),
        "garbage": of_images(map(garbage, range(FAULTY_FRAMES))),
        **{f"times_{by}": share(x.feeds["x"] * by for x in some) for by in (10, 255)},
    }


def main():
    misses = []
    for name in common.parser(__doc__, MODELS, keep=False).parse_args().models:
        common.record("out_of_range", (name,), **(found := row(name)))
        if found["ordinary"] > MOST_ORDINARY:
            misses.append(f"{name}: over {MOST_ORDINARY:.0%} of ordinary frames are flagged.")
        misses += [
            f"{name}: {x} is missed." for x in ("dead", "garbage", "times_255") if found[x] < 1
        ]
    common.exit_with(misses)


if __name__ == "__main__":
    main()
