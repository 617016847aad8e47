import numpy as np
import pytest

from camshaft.data import Preprocess, open_samples, sample_shapes
from camshaft.errors import InputError
from tests.data.making import save, spec

PAIR = [spec(1, 3, 4, 6, name="first"), spec(1, 3, 4, 6, name="second")]
STEREO = [spec(1, 3, 4, 6, name="img_left"), spec(1, 3, 4, 6, name="img_right")]
CAMERAS = ["CAM_FRONT_LEFT", "CAM_FRONT", "CAM_BACK"]


def write(folder, names):
    """Each image is as bright as its place in `names`."""
    for level, name in enumerate(names):
        save(folder / name, np.full((4, 6, 3), level, np.uint8))
    return folder


def opened(source, inputs, stateful=False, **settings):
    return open_samples(source, inputs, Preprocess(divide=1, **settings), stateful=stateful)


def levels(samples):
    return [
        [int(x) for feed in sample.feeds.values() for x in feed.reshape(-1, 72)[:, 0]]
        for sample in samples
    ]


@pytest.mark.parametrize(
    ("suffix", "wanted"),
    [("[:2]", [0, 1]), ("[9:]", [9, 10, 11]), (" [::5]", [0, 5, 10]), ("[-3:-1]", [9, 10])],
)
def test_a_range_counts_as_a_person_does(tmp_path, suffix, wanted):
    frames = write(tmp_path / "frames", [f"{number}.png" for number in range(12)])
    samples = opened(f"{frames}{suffix}", PAIR[:1])
    assert levels(samples) == [[x] for x in wanted] and samples.total == 12
    np.save(tmp_path / "x.npy", np.arange(12.0))
    rows = open_samples(f"{tmp_path}/x.npy{suffix}", [spec(1)])
    assert [(x.index, x.feeds["x"].item()) for x in rows] == [(x, x) for x in wanted]


def test_ranges_that_cannot_be_meant_and_a_name_like_one(tmp_path):
    frames = write(tmp_path / "a", ["0.png", "1.png"])
    for suffix, message in (("[5:]", "has 2 samples"), ("[::0]", "step"), ("[::-1]", "step")):
        with pytest.raises(InputError, match=message):
            opened(f"{frames}{suffix}", PAIR[:1])
    assert len(opened(write(tmp_path / "a[:1]", ["0.png", "1.png"]), PAIR[:1])) == 2


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        (["f8.png", "f9.png", "f10.png"], [[0, 1], [1, 2]]),
        (["a/0.png", "a/1.png", "b/0.png", "b/1.png"], [[0, 1], [2, 3]]),
        (["000_10.png", "000_11.png", "001_10.png", "001_11.png"], [[0, 1], [2, 3]]),
        (["a_59_920.png", "a_59_960.png", "a_60_000.png", "b_0_0.png"], [[0, 1], [1, 2]]),
        (["1_at_0.25.png", "2_at_0.50.png", "3_at_0.75.png"], [[0, 1], [1, 2]]),
        (
            [f"log__{1532402927000000 + x * 10**5}.png" for x in (0, 1, 2, 900, 901)],
            [[0, 1], [1, 2], [3, 4]],
        ),
    ],
    ids=["unpadded", "folders", "KITTI", "a time", "two numbers", "a pause"],
)
def test_pairs_stay_within_a_clip(tmp_path, names, wanted):
    samples = opened(write(tmp_path, names), PAIR, frames=2)
    assert levels(samples) == wanted
    assert [x.name for x in samples] == [names[first] for first, _ in wanted]


def test_a_range_picks_frames_and_offsets_order_them(tmp_path):
    frames = write(tmp_path / "f", [f"{number}.png" for number in range(7)])
    assert levels(opened(f"{frames}[1::2]", PAIR, frames=2)) == [[1, 3], [3, 5]]
    assert levels(opened(f"{frames}[:4]", PAIR, frames=[0, -2])) == [[2, 0], [3, 1]]
    assert levels(opened(f"{frames}[:2]", [spec(1, 6, 4, 6)], frames=2)) == [[0, 1]]
    assert levels(opened([frames / "5.png", frames / "2.png"], PAIR, frames=2)) == [[5, 2]]
    with pytest.raises(InputError, match="no clip long enough"):
        opened(f"{frames}[:1]", PAIR, frames=2)
    with pytest.raises(InputError, match="frames = 2 for consecutive"):
        opened(frames, PAIR)


@pytest.mark.parametrize(
    "pattern",
    [
        ("left/{}.png", "right/{}.png"),
        ("{}_Left.png", "{}_Right.png"),
        ("scene{}/im0.png", "scene{}/im1.png"),
        ("training/image_2/{}.png", "training/image_3/{}.png"),
        ("leftImg8bit/a/{}_leftImg8bit.png", "rightImg8bit/a/{}_rightImg8bit.png"),
    ],
)
def test_stereo_pairs_are_known_by_their_names(tmp_path, pattern):
    write(tmp_path, [*(side.format(n) for n in (0, 1) for side in pattern), "other.png"])
    assert levels(opened(tmp_path, STEREO)) == [[0, 1], [2, 3]]
    assert levels(opened(tmp_path, STEREO[::-1])) == [[1, 0], [3, 2]]
    write(tmp_path, [pattern[0].format(2)])
    with pytest.raises(InputError, match=r"2.*' has no partner"):
        opened(tmp_path, STEREO)


@pytest.mark.parametrize("shape", [(1, 3, 3, 4, 6), (1, 3, 4, 6, 3), (3, 3, 4, 6)])
def test_cameras_fill_one_input_in_the_recipes_order(tmp_path, shape):
    write(tmp_path, [f"{name}.png" for name in [*CAMERAS, "CAM_BACK_LEFT"]])
    samples = opened(tmp_path, [spec(*shape)], cameras=CAMERAS)
    assert levels(samples) == [[0, 1, 2]] and samples.input_size == (4, 6)
    assert "CAM_FRONT_LEFT.png, CAM_FRONT.png, CAM_BACK.png" in samples.describe()
    assert samples.image(samples[0]).size == (6, 4)


def test_cameras_are_not_put_in_an_order_that_nobody_gave(tmp_path):
    write(tmp_path, [f"{name}.png" for name in CAMERAS])
    inputs = [spec(1, 3, 3, 4, 6)]
    with pytest.raises(InputError, match=r"model's order.*'CAM_BACK', 'CAM_FRONT'"):
        opened(tmp_path, inputs)
    with pytest.raises(InputError, match="no image with 'CAM_REAR'"):
        opened(tmp_path, inputs, cameras=[*CAMERAS[:2], "CAM_REAR"])
    assert sample_shapes(tmp_path, {"x": (None, 3, 3, None, None)}) == {"x": inputs[0].shape}


def test_cameras_with_clocks_of_their_own_meet_at_the_nearest_time(tmp_path):
    times_ms = {"CAM_FRONT": (0, 83, 166), "CAM_BACK": (25, 191)}  # one frame is lost
    names = [
        f"{camera}/n015__{camera}__{1532402927000000 + 1000 * ms}.png"
        for camera, times in times_ms.items()
        for ms in times
    ]
    samples = opened(write(tmp_path, names), PAIR, cameras=list(times_ms))
    assert levels(samples) == [[0, 3], [2, 4]]


def test_cameras_over_time_and_arrays_beside_them(tmp_path):
    write(tmp_path, [f"{camera}/{n}.png" for n in range(3) for camera in "ab"])
    (tmp_path / "ego").mkdir()
    for n in range(3):
        np.save(tmp_path / f"ego/{n}.npy", np.full(72, 10 + n))
    np.save(tmp_path / "table.npy", np.full(72, 99))
    inputs = [spec(1, 2, 2, 3, 4, 6), spec(1, 72, name="ego"), spec(72, name="table")]
    samples = opened(tmp_path, inputs, cameras=["a", "b"], frames=[-1, 0])
    assert levels(samples) == [[0, 1, 2, 3, 11, 99], [2, 3, 4, 5, 12, 99]]
    with pytest.raises(InputError, match="holds both images"):
        opened(tmp_path, PAIR[:1])


def test_only_stills_are_independent(tmp_path):
    write(
        tmp_path, [f"{clip}/{n}.png" for clip, count in (("a", 36), ("b", 4)) for n in range(count)]
    )
    assert opened(tmp_path, PAIR[:1]).blocks.tolist() == [*range(40)]
    assert np.bincount(opened(tmp_path, PAIR[:1], stateful=True).blocks).tolist() == [4] * 10
    assert np.bincount(opened(tmp_path, PAIR, frames=2).blocks).tolist() == [3, *[4] * 8, 3]
