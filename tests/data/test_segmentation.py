import numpy as np
import pytest
from PIL import Image

from camshaft.data import MetricSettings, open_metric, open_samples
from camshaft.errors import InputError
from tests.data.making import image_samples, noise, save, spec

TRUTH = np.uint8([[0, 0, 1, 1, 2, 2]] * 4)
GUESS = np.uint8([[0, 0, 0, 1, 2, 2]] * 4)
EXPECTED = 100 * (2 / 3 + 1 / 2 + 1) / 3


def logits(classes, count=3):
    return np.eye(count, dtype=np.float32)[classes].transpose(2, 0, 1)[None]


def score(tmp_path, mask, output, name="a.png", shape=(1, 3, 4, 6), resize="stretch", **settings):
    samples = image_samples(tmp_path / "images", ["a.jpg"], shape=shape, resize=resize)
    save(tmp_path / "masks" / name, mask)
    metric = open_metric(MetricSettings(**settings), tmp_path / "masks", samples)
    return metric.score([metric.record(samples[0], {"y": output})])


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette([200, 0, 0, 0, 200, 0, 0, 0, 200])
    return image


@pytest.mark.parametrize(
    "mask",
    [
        TRUTH,
        with_palette(TRUTH),
        TRUTH.astype(np.uint16),
        np.dstack([TRUTH] * 3),
        TRUTH.repeat(2, 0),
    ],
)
def test_kinds_of_mask(tmp_path, mask):
    assert score(tmp_path, mask, logits(GUESS), "A_mask.PNG") == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    "output",
    [logits(GUESS).transpose(0, 2, 3, 1), GUESS[None], logits(GUESS.repeat(2, 0).repeat(2, 1))],
)
def test_kinds_of_output(tmp_path, output):
    assert score(tmp_path, TRUTH, output) == pytest.approx(EXPECTED)


def test_padding_and_cropped_pixels_do_not_count(tmp_path):
    padded = logits(np.pad(GUESS, ((1, 1), (0, 0)), constant_values=1))
    assert score(tmp_path, TRUTH, padded, shape=(1, 3, 6, 6), resize="letterbox") == EXPECTED
    cropped = score(
        tmp_path, TRUTH, logits(GUESS[:, 1:5]), shape=(1, 3, 4, 4), resize="center-crop"
    )
    assert cropped == pytest.approx(100 * (1 / 2 + 1 / 2 + 1) / 3)


def test_void_and_mapped_labels(tmp_path):
    assert score(tmp_path, TRUTH, logits(GUESS), ignore=0) == pytest.approx(75)
    assert score(tmp_path, np.where(TRUTH == 1, 255, TRUTH), logits(GUESS)) == 100
    road = logits((GUESS == 1).astype(int), 2)
    expected = pytest.approx(100 * (4 / 5 + 1 / 2) / 2)
    assert score(tmp_path, TRUTH + 2, road, label_map={"3": 1}, other_labels=0) == expected
    black_and_white = (TRUTH == 1) * np.uint8(255)
    assert score(tmp_path, black_and_white, road[:, 1:] * 6 - 3) == expected


def test_stacked_masks(tmp_path):
    np.save(tmp_path / "masks.npy", [TRUTH, TRUTH])
    samples = open_samples(noise(2, 3, 4, 6), [spec(1, 3, 4, 6)])
    metric = open_metric(MetricSettings(), tmp_path / "masks.npy", samples)
    records = [metric.record(sample, {"y": logits(GUESS)}) for sample in samples]
    assert metric.score(records) == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("mask", "name", "message"),
    [
        (TRUTH, "b.png", "no mask for 'a.jpg'"),
        (TRUTH, "a.jpg", "JPEG"),
        (noise(4, 6, 3), "a.png", "colour"),
        (TRUTH + 1, "a.png", "label 3"),
        (TRUTH.T, "a.png", "Rotate"),
    ],
)
def test_bad_masks(tmp_path, mask, name, message):
    with pytest.raises(InputError, match=message):
        score(tmp_path, mask, logits(GUESS), name)


@pytest.mark.parametrize("count", [2, 255, 256])
@pytest.mark.parametrize("spoilt", [0, np.nan, np.inf])
def test_a_tie_goes_to_the_first_class_as_in_numpy(tmp_path, count, spoilt):
    scores = np.float32(noise(1, count, 4, 6) // 128)
    scores[0, -1, 2] = spoilt
    assert score(tmp_path, np.uint8(scores[0].argmax(axis=0)), scores, ignore=()) == 100
