import pickle

import numpy as np
import pytest

from camshaft.data import Preprocess, open_samples, sample_shapes
from camshaft.data.sources import frames
from camshaft.errors import InputError
from tests.data.making import noise, save, spec
from tests.needs import need_extra

IMAGE = spec(1, 16, 32, 3)
PAIR = [spec(1, 16, 32, 3, name=name) for name in ("a", "b")]
STEREO = [spec(1, 16, 32, 3, name=name) for name in ("left", "right")]
COLOUR = np.array([200, 60, 120])
RGB = noise(16, 32, 3)


def opened(source, inputs=(IMAGE,), **settings):
    return open_samples(source, inputs, Preprocess(divide=1, **settings))


def numbered(number):
    """Its number in binary, as stripes."""
    bits = (number >> np.arange(8) & 1).repeat(4)
    return np.broadcast_to(255 * bits[:, None], (16, 32, 3)).astype(np.uint8)


def numbers(sample):
    return [int((x[0, 8, 2::4, 1] > 128) @ (1 << np.arange(8))) for x in sample.feeds.values()]


def video(path, images, codec="libx264", rotation=0, **colours):
    need_extra("av", "video")
    import av

    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options={"g": "12", "bf": "2"})
        stream.height, stream.width = images[0].shape[:2]
        stream.codec_context.thread_count = 1
        for key, value in colours.items():
            setattr(stream.codec_context, key, value)
        if rotation:
            stream.set_display_rotation(rotation)
        for image in images:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
            wanted = {f"dst_{key}": value for key, value in colours.items()}
            container.mux(stream.encode(frame.reformat(format="yuv420p", **wanted)))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264"])
def test_any_frame_of_a_video_in_any_order(tmp_path, name):
    samples = opened(video(tmp_path / name, [numbered(n) for n in range(150)]))
    wanted = [149, 3, 4, 100, 99, 12, 11, 140]
    assert len(samples) == 150 and samples[3].name == f"{name}[3]"
    assert [numbers(samples[n])[0] for n in wanted] == wanted
    assert numbers(pickle.loads(pickle.dumps(samples))[77]) == [77]


def test_videos_as_clips_and_as_cameras(tmp_path):
    for side, start in (("left", 0), ("right", 10)):
        video(tmp_path / f"drive_{side}.mp4", [numbered(start + n) for n in range(3)])
    assert [*map(numbers, opened(tmp_path, PAIR, frames=2))] == [[0, 1], [1, 2], [10, 11], [11, 12]]
    assert [*map(numbers, opened(f"{tmp_path}[1:]", STEREO))] == [[1, 11], [2, 12]]
    assert [*map(numbers, opened(tmp_path / "drive_left.mp4", PAIR))] == [[0, 1], [1, 2]]
    with pytest.raises(InputError, match="takes 2 images"):
        opened(tmp_path / "drive_left.mp4", STEREO)
    assert opened(f"{tmp_path}[:2]").digest() != opened(f"{tmp_path}[1:3]").digest()


@pytest.mark.parametrize("colours", [{}, {"colorspace": 1}, {"color_range": 2}], ids=str)
def test_a_video_has_its_colours_and_is_upright(tmp_path, colours):
    image = np.zeros((16, 32, 3), np.uint8)
    image[:, :16] = COLOUR
    path = video(tmp_path / "a.mov", [np.rot90(image, -1)], rotation=90, **colours)
    assert sample_shapes(path, {"x": (1, None, None, 3)}) == {"x": IMAGE.shape}
    np.testing.assert_allclose(opened(path)[0].feeds["x"][0, 8, [4, 28]], image[8, [4, 28]], atol=4)


def test_a_cut_video_is_named(tmp_path):
    path = video(tmp_path / "a.mp4", [RGB] * 3)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match=r"a\.mp4 cannot be read as a video"):
        opened(path)


@pytest.mark.parametrize(
    ("name", "hole"),
    [("a.mkv", False), ("a.mkv", True), ("a.ts", False), ("a.ts", True), ("a.avi", False)],
)
def test_a_video_that_lost_frames_is_refused(tmp_path, name, hole):
    images = np.random.default_rng(0).integers(0, 256, (40, 16, 32, 3), np.uint8)
    whole = (path := video(tmp_path / name, images)).read_bytes()
    at = len(whole) * 2 // 3 + 1
    path.write_bytes(whole[:at] + bytes(2000) + whole[at + 2000 :] if hole else whole[:at])
    for _ in range(2):  # FFmpeg would not log the same error again
        with pytest.raises(InputError, match=f"{name} is cut short or damaged"):
            opened(path)


@pytest.mark.parametrize(("name", "extra"), [("a.mp4", "video"), ("a.mcap", "bags")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name, extra):
    monkeypatch.setattr(frames, "find_spec", lambda _: None)
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        opened(tmp_path)
    save(tmp_path / "frame.png", RGB)  # beside images, it is a file of another kind
    assert len(opened(tmp_path)) == 1


@pytest.fixture(scope="module")
def types():
    need_extra("rosbags", "bags")
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.LATEST)


def bag(path, types, messages, storage="MCAP"):
    """Each message is a topic, a stamp in milliseconds, a type and its fields."""
    from rosbags.rosbag2 import StoragePlugin, Writer

    made, channels = types.types, {}
    with Writer(path, version=9, storage_plugin=StoragePlugin[storage]) as writer:
        for turn, (topic, ms, kind, fields) in enumerate(messages):
            kind = f"sensor_msgs/msg/{kind}"
            if topic not in channels:
                channels[topic] = writer.add_connection(topic, kind, typestore=types)
            stamp = made["builtin_interfaces/msg/Time"](100, ms * 10**6)
            message = made[kind](header=made["std_msgs/msg/Header"](stamp, ""), **fields)
            writer.write(channels[topic], 1 + turn // 4, types.serialize_cdr(message, kind))
    return path


def raw(pixels, encoding="rgb8"):
    rows = np.pad(pixels.reshape(16, -1).view(np.uint8), ((0, 0), (0, 4)))
    sizes = {"height": 16, "width": 32, "step": rows.shape[1]}
    return "Image", {"encoding": encoding, "is_bigendian": 0, "data": rows.ravel(), **sizes}


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_bags_cameras_meet_by_their_stamps(tmp_path, types, storage):
    stamps = {"left": (0, 33, 66, 99), "right": (35, 101, 134)}
    messages = [
        (f"/stereo/{side}/image_raw", ms, *raw(numbered(ms)))
        for side, own in stamps.items()
        for ms in own
    ]
    folder = bag(tmp_path / "drive", types, messages, storage)
    (file,) = folder.glob("drive*")
    for source in (tmp_path, folder, file):
        assert [*map(numbers, opened(source, STEREO))] == [[33, 35], [99, 101]]
    pairs = opened(folder, PAIR, cameras="/stereo/right/image_raw", frames=2)
    assert [*map(numbers, pairs)] == [[35, 101], [101, 134]]
    with pytest.raises(InputError, match=r"several topics.*/stereo/left/image_raw"):
        opened(folder)
    (cut := tmp_path / f"cut{file.suffix}").write_bytes(file.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cut\..* cannot be read as a recording"):
        opened(cut)


def test_each_encoding_of_an_image(tmp_path, types):
    grey, red = np.repeat(RGB[..., :1], 3, 2), np.broadcast_to([255, 0, 0], RGB.shape)
    png = np.fromfile(save(tmp_path / "a.png", RGB), np.uint8)
    cases = {
        "bgr": (raw(RGB[..., ::-1], "bgr8"), RGB),
        "bgra": (raw(np.dstack([RGB[..., ::-1], RGB[..., 0]]), "bgra8"), RGB),
        "deep": (raw(RGB[..., 0].astype("<u2") * 257, "mono16"), grey),
        "uyvy": (raw(np.tile(np.uint8([90, 81, 240, 81]), 256), "yuv422"), red),
        "yuyv": (raw(np.tile(np.uint8([81, 90, 81, 240]), 256), "yuv422_yuy2"), red),
        "packed": (("CompressedImage", {"format": "bgr8; png compressed bgr8", "data": png}), RGB),
    }
    messages = [(f"/{name}", 1, *message) for name, (message, _) in cases.items()]
    path = bag(tmp_path / "b", types, [*messages, ("/raw", 1, *raw(RGB[..., 0], "bayer_rggb8"))])
    for name, (_, wanted) in cases.items():
        np.testing.assert_allclose(opened(path, cameras=name)[0].feeds["x"][0], wanted, atol=2)
    with pytest.raises(InputError, match="'bayer_rggb8', which is not read"):
        opened(path, cameras="raw")


def test_a_point_cloud_with_a_camera(tmp_path, types):
    layout = {"names": ["intensity", "x", "y", "z"], "formats": ["u1", "f4", "f4", "f4"]}
    points = np.array([(9, 1.5, 0.5, 0), (1, np.nan, 0, 0)], layout | {"itemsize": 16})
    fields = [
        types.types["sensor_msgs/msg/PointField"](name, offset, 2 if kind == "u1" else 7, 1)
        for name, (kind, offset) in points.dtype.fields.items()
    ]
    cloud = {"height": 1, "width": 2, "point_step": 16, "row_step": 32, "fields": fields}
    cloud |= {"is_bigendian": False, "is_dense": False, "data": points.view(np.uint8)}
    messages = [("/camera", ms, *raw(numbered(ms))) for ms in (1, 34, 67)]
    path = bag(tmp_path / "b", types, [*messages, ("/lidar", 40, "PointCloud2", cloud)])
    inputs = [IMAGE, spec(8, 2, 4, name="points")]
    (sample,) = opened(path, inputs, pillars={"size": 1, "range": [0, 0, -1, 4, 4, 1]})
    assert sample.name == "b/camera[1]"
    assert sample.feeds["points"].ravel().tolist() == [1.5, 0.5, 0, 9, *[0] * 60]
