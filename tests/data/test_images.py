import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from camshaft.config import validate
from camshaft.data import Preprocess, open_samples, sample_shapes
from camshaft.errors import InputError
from tests.data.making import image_samples, noise, save, spec

RGB = noise(4, 6, 3)
GREY = np.repeat(RGB[..., :1], 3, axis=2)


def feed(path, input_spec, **settings):
    return open_samples(path, [input_spec], Preprocess(**settings))[0].feeds["x"]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (RGB[..., 0], GREY),
        (RGB[..., 0].astype(np.uint16) * 257, GREY),
        (np.dstack([RGB, noise(4, 6)]), RGB),
        (Image.fromarray(RGB).quantize(256), RGB),
    ],
    ids=["grey", "16-bit", "rgba", "palette"],
)
def test_every_mode_gives_the_clean_image(tmp_path, stored, expected):
    save(tmp_path / "A.PNG", stored)
    np.testing.assert_array_equal(feed(tmp_path, spec(1, 4, 6, 3, dtype=np.uint8))[0], expected)


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "a.png", np.rot90(RGB), exif=exif)
    np.testing.assert_array_equal(feed(tmp_path, spec(4, 6, 3, dtype=np.uint8)), RGB)
    assert sample_shapes(tmp_path, {"x": (None, 3, None, None)}) == {"x": (1, 3, 4, 6)}


def test_strays_are_skipped_and_a_cut_image_is_named(tmp_path):
    for name in (".DS_Store", "._a.jpg", "Thumbs.db", "labels.npy"):
        (tmp_path / name).write_bytes(b"litter")
    (tmp_path / "loop").symlink_to(tmp_path)
    samples = image_samples(tmp_path, ["a.jpg", "sub/b.JPEG", ".cache/c.png"], size=(64, 64))
    assert [sample.name for sample in samples] == ["a.jpg", "sub/b.JPEG"]
    cut = tmp_path / "sub/b.JPEG"
    cut.write_bytes(cut.read_bytes()[:1500])
    samples = open_samples(tmp_path, samples.inputs)
    with pytest.raises(InputError, match=r"b\.JPEG cannot be read as an image"):
        list(samples)


def test_values_and_layouts(tmp_path):
    path = save(tmp_path / "a.png", RGB)
    planes = RGB.transpose(2, 0, 1)[None]
    np.testing.assert_allclose(feed(path, spec(1, 3, 4, 6)), planes / 255, rtol=1e-6)
    np.testing.assert_array_equal(feed(path, spec(1, 3, 4, 6, dtype=np.int8)), planes - 128.0)
    np.testing.assert_array_equal(feed(path, spec(2, 4, 6, 3), divide=1), [RGB, RGB])
    np.testing.assert_allclose(
        feed(path, spec(4, 6, 3), channels="BGR", divide=2, mean=[1, 2, 3], std=4),
        (RGB[..., ::-1] / 2 - [1, 2, 3]) / 4,
    )
    luma = feed(path, spec(1, 1, 4, 6), divide=1)[0, 0]
    np.testing.assert_allclose(luma, RGB @ [0.299, 0.587, 0.114], atol=0.51)


def test_crop_and_letterbox(tmp_path):
    path = save(tmp_path / "a.png", RGB)
    crop = feed(path, spec(2, 4, 3), resize="centre-crop", short_side=4, divide=1)
    np.testing.assert_array_equal(crop, RGB[1:3, 1:5])
    for align, rows in (("top-left", (0, 2)), ("center", (1, 1))):
        boxed = feed(path, spec(6, 6, 3), resize="letterbox", align=align, pad_value=7, divide=1)
        np.testing.assert_array_equal(boxed, np.pad(RGB, (rows, (0, 0), (0, 0)), constant_values=7))


def test_a_margin_is_padded_round_a_stretched_image(tmp_path):
    path = save(tmp_path / "a.png", RGB)
    framed = feed(path, spec(8, 8, 3), margin=(2, 1), pad_value=7, divide=1)
    np.testing.assert_array_equal(framed, np.pad(RGB, ((2, 2), (1, 1), (0, 0)), constant_values=7))
    with pytest.raises(InputError, match="leaves no room in 8x8"):
        feed(path, spec(8, 8, 3), margin=(4, 0))


def test_without_antialiasing_pixels_are_sampled_at_points(tmp_path):
    pixels = noise(12, 18, 3)
    small = feed(save(tmp_path / "a.png", pixels), spec(4, 6, 3), antialias=False, divide=1)
    np.testing.assert_array_equal(small, pixels[1::3, 1::3])


@given(
    st.sampled_from(["stretch", "center-crop", "letterbox"]),
    st.tuples(*[st.integers(40, 120)] * 4),
)
def test_a_box_in_the_input_maps_back_to_the_image(resize, sizes):
    height, width = sizes[:2]
    box = [width // 2 - 5, height // 2 - 6, width // 2 + 4, height // 2 + 3]
    image = Image.new("RGB", (width, height))
    image.paste("white", box)
    values, placement = Preprocess(resize=resize).apply(image, spec(*sizes[2:], 3))
    rows, columns = np.nonzero(values[..., 0] > 0.5)
    seen = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    np.testing.assert_allclose(placement.boxes_to_image(seen)[0], box, atol=2)


def test_other_inputs_are_filled(tmp_path):
    save(tmp_path / "a.png", RGB)
    inputs = [spec(1, 1, 4, 6, name="mask"), spec(1, 3, 4, 6)]
    with pytest.raises(InputError, match="fill"):
        open_samples(tmp_path, inputs, Preprocess())
    with pytest.raises(InputError, match="Did you mean 'mask'"):
        open_samples(tmp_path, inputs, Preprocess(fill={"masc": 0}))
    feeds = open_samples(tmp_path, inputs, Preprocess(fill={"mask": 2}))[0].feeds
    np.testing.assert_array_equal(feeds["mask"], np.full((1, 1, 4, 6), 2, np.float32), strict=True)


def test_images_of_different_sizes_do_not_settle_a_shape(tmp_path):
    save(tmp_path / "a.png", RGB)
    save(tmp_path / "b.png", noise(5, 5, 3))
    assert sample_shapes(tmp_path, {"x": (None, 3, 8, 8)}) == {"x": (1, 3, 8, 8)}
    with pytest.raises(InputError, match=r"b\.png.*--input-shape x=1x3x4x6"):
        sample_shapes(tmp_path, {"x": (None, 3, None, None)})


@pytest.mark.parametrize(
    ("settings", "input_spec", "message"),
    [
        ({"mean": [123, 117, 104]}, spec(1, 3, 4, 6), "divide = 1"),
        ({"short_side": 256}, spec(1, 3, 4, 6), "center-crop"),
        ({"resize": "leterbox"}, spec(1, 3, 4, 6), "Did you mean 'letterbox'"),
        ({"divide": 255}, spec(1, 3, 4, 6, dtype=np.uint8), "raw pixels"),
        ({"channels": "bgr"}, spec(1, 1, 4, 6), "one channel"),
        ({}, spec(1, 3, 8, 3), "layout"),
        ({}, spec(1, 576), "not an image"),
    ],
)
def test_recipes_that_cannot_be_meant(tmp_path, settings, input_spec, message):
    with pytest.raises(InputError, match=message):
        preprocess = validate(Preprocess, settings, "recipe")
        open_samples(save(tmp_path / "a.png", RGB), [input_spec], preprocess)
