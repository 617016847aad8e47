"""Frames, the integer pass's specification, and samples that go through it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from camshaft import InputError
from camshaft.config import validate
from camshaft.data import InputSpec, Preprocess, open_samples
from camshaft.data.camera.feed import frame_placement, resolve
from camshaft.data.camera.frames import through_camera, to_frame, to_image
from camshaft.data.camera.settings import Camera
from tests.data.camera.scenes import FORMATS, cameras, resizings, scene
from tests.needs import need_extra

NV12 = Camera(format="nv12", width=64, height=36, stride=80)
FFMPEG = {"yuyv": "yuyv422", "uyvy": "uyvy422", "rgb": "rgb24", "bgr": "bgr24"}


def image_input(*shape):
    return InputSpec("x", shape, np.dtype("f4"))


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("matrix, levels", [("bt601", "limited"), ("bt709", "full")])
def test_the_pass_agrees_with_ffmpeg(kind, matrix, levels):
    need_extra("av", "video")
    import av

    camera = Camera(format=kind, width=128, height=96, matrix=matrix, range=levels)
    image = scene(128, 96)
    space, span = ("ITU709", "JPEG") if matrix == "bt709" else ("ITU601", "MPEG")
    colours = {"dst_colorspace": space, "dst_color_range": span}
    theirs = av.VideoFrame.from_image(image).reformat(
        format=FFMPEG.get(kind, kind), **(colours if camera.is_yuv else {})
    )
    rows = (np.frombuffer(x, "u1").reshape(x.height, -1) for x in theirs.planes)
    frame = np.concatenate([x[:, : camera.row_bytes] for x in rows]).ravel()
    assert np.abs(to_frame(camera, image).astype(int) - frame).max() <= 2

    small = theirs.reformat(48, 40, "gbrp", src_colorspace=space, src_color_range=span).to_ndarray()
    ours = through_camera(camera, frame, Preprocess(), image_input(3, 40, 48)).shipped
    assert np.abs(ours.transpose(1, 2, 0).astype(int) - small).mean() < 1


@settings(max_examples=120)
@given(cameras(), st.tuples(st.integers(2, 40), st.integers(2, 40)), st.data())
def test_the_pass_is_the_recipe_to_within_rounding(camera, size, data):
    channels = data.draw(st.sampled_from(["rgb", "bgr", "grey"]))
    recipe = Preprocess(**data.draw(resizings(size)), channels=channels, layout="nchw")
    frame = to_frame(camera, scene(camera.width, camera.height))
    shipped, exact, _ = through_camera(camera, frame, recipe, image_input(3, *size))
    assert np.abs(shipped.astype(int) - exact).max() <= 2


def test_a_frame_of_the_inputs_own_size_and_format_is_kept():
    frame = np.random.default_rng(0).integers(0, 256, (9, 7, 3), np.uint8)
    camera = Camera(format="bgr", width=7, height=9)
    found = through_camera(camera, frame.ravel(), Preprocess(channels="bgr"), image_input(9, 7, 3))
    assert np.array_equal(found.shipped, frame.transpose(2, 0, 1))


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "center-crop"])
@pytest.mark.parametrize("width, height", [(300, 400), (500, 150), (320, 180)])
def test_a_box_maps_back_to_the_image_that_a_frame_shows(resize, width, height):
    camera, recipe = Camera(format="nv12", width=640, height=360), Preprocess(resize=resize)
    box = np.array([0.4 * width, 0.4 * height, 0.6 * width, 0.55 * height]).astype(int)
    image = Image.new("RGB", (width, height))
    image.paste("white", tuple(box))
    shipped, _, placement = through_camera(camera, image, recipe, image_input(3, 200, 200))
    rows, columns = np.nonzero(shipped[0] > 127)
    found = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    assert np.abs(placement.boxes_to_image(found) - box).max() <= max(width / placement.width, 2)
    if resize != "stretch":
        assert placement.width / placement.height == pytest.approx(width / height, rel=0.02)


def test_a_box_maps_back_to_the_frame():
    camera = Camera(format="nv12", width=1920, height=1080)
    feed = resolve(camera, [image_input(1, 3, 416, 416)], Preprocess(resize="letterbox"))
    found = frame_placement(feed).boxes_to_image(np.array([[0, 80, 208, 208]]))
    assert found.tolist() == [[0, 0, 960, 540]]


def test_raw_frames_are_samples_as_files_clips_and_arrays(tmp_path):
    images = [scene(64, 36, seed) for seed in range(3)]
    frames = np.stack([to_frame(NV12, image) for image in images])
    (tmp_path / "each").mkdir()
    for number, frame in enumerate(frames):
        frame.tofile(tmp_path / "each" / f"{number}.NV12")
        images[number].save(tmp_path / f"{number}.png")
    frames.tofile(tmp_path / "clip.yuv")
    sources = [sorted(tmp_path.glob("*.png")), tmp_path / "each", tmp_path / "clip.yuv", frames]
    sources += [list(frames.reshape(3, 54, 80)), np.stack(images)]
    opened = [open_samples(x, [image_input(1, 3, 16, 16)], camera=NV12) for x in sources]
    first, *others = (np.stack([sample.feeds["x"] for sample in each]) for each in opened)
    assert all(np.array_equal(first, other) for other in others)
    exact = Preprocess().apply(to_image(NV12, frames[1]), image_input(1, 3, 16, 16))[0]
    assert np.array_equal(opened[1].for_source[1].feeds["x"], exact)
    assert not np.array_equal(first[1], exact)


@pytest.mark.parametrize(
    "name, size, camera, message",
    [
        (
            "a.nv12",
            64 * 54,
            NV12,
            r"3,456 bytes, but .* 64x36 nv12 \(stride 80\) has 4,320",
        ),
        ("a.raw", 0, NV12, "has 0 bytes"),
        ("a.nv21", 80 * 54, NV12, 'named as nv21, but .* format = "nv12"'),
        ("a.nv12", 80 * 54, None, r"holds only raw files.*\[camera\]"),
    ],
)
def test_a_raw_file_that_is_no_such_frame_is_refused(tmp_path, name, size, camera, message):
    (tmp_path / name).write_bytes(bytes(size))
    with pytest.raises(InputError, match=message):
        open_samples(tmp_path, [image_input(1, 3, 16, 16)], camera=camera)


def test_the_colour_plane_follows_the_padding_of_the_luma_plane():
    tight = Camera(format="nv12", width=64, height=36)
    padded = Camera(format="nv12", width=64, height=36, scanlines=48)
    rows = to_frame(tight, scene(64, 36, 0)).reshape(-1, 64)
    buffer = np.full((48 + 24, 64), 99, np.uint8)
    buffer[:36], buffer[48:66] = rows[:36], rows[36:]
    assert padded.frame_bytes == buffer.size and "48 scanlines" in str(padded)
    np.testing.assert_array_equal(to_image(padded, buffer), to_image(tight, rows))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"format": "i420"}, "'format' cannot be"),
        ({"width": 63}, "'width' is 63, but it must be even"),
        ({"height": 35}, "'height' is 35, but it must be even"),
        ({"format": "yuyv", "stride": 64}, "counts bytes, and a row of 64 yuyv pixels takes 128"),
        ({"scanlines": 34}, "counts the 36 rows of pixels as well as their padding"),
        ({"scanlines": 37}, "'scanlines' is 37, but it must be even"),
        ({"width": 100_000}, "'width' should be less than or equal to 8192"),
        ({"matrix": "bt2020"}, "'matrix' cannot be"),
    ],
)
def test_a_camera_that_cannot_be_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        validate(Camera, {"format": "nv12", "width": 64, "height": 36} | changes, "[camera]")


def test_names_may_be_written_as_data_sheets_do():
    camera = Camera(format="YUY2", width=2, height=1, matrix="BT.709", range="Full")
    assert (camera.format, camera.matrix, camera.range) == ("yuyv", "bt709", "full")


def test_it_feeds_every_input_that_takes_images():
    inputs = [InputSpec(name, (1, 3, 8, 8), np.dtype("f4")) for name in ("left", "mask")]
    inputs += [InputSpec("ring", (1, 6, 3, 8, 8), np.dtype("f4")), image_input(1, 4)]
    feed = resolve(NV12, inputs, Preprocess(fill={"mask": 0}))
    assert [(x.name, x.frames) for x in feed.inputs] == [("left", 1), ("ring", 6)]
    with pytest.raises(InputError, match=r"needs an input that takes an image.*'x' \(1x4\)"):
        resolve(NV12, inputs[-1:], Preprocess())
