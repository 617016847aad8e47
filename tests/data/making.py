import numpy as np
from PIL import Image

from camshaft.data import InputSpec, Preprocess, open_samples


def spec(*shape, name="x", dtype=np.float32):
    return InputSpec(name, shape, np.dtype(dtype))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    image.save(path, **options)
    return path


def image_samples(folder, names, size=(4, 6), shape=(1, 3, 4, 6), **preprocess):
    for name in names:
        save(folder / name, noise(*size, 3))
    return open_samples(folder, [spec(*shape)], Preprocess(**preprocess))
