import pickle
import tempfile
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from camshaft.data import MetricSettings, open_metric, spill
from tests.data.making import image_samples, noise, save

NAMES = [f"{index}.png" for index in range(6)]


@pytest.fixture
def opens(monkeypatch):
    counts, real_open = Counter(), Image.open
    monkeypatch.setattr(Image, "open", lambda path: counts.update([path]) or real_open(path))
    return counts


def feeds(samples):
    return np.stack([sample.feeds["x"] for sample in samples])


def test_each_image_and_mask_is_opened_once(tmp_path, opens):
    samples = image_samples(tmp_path / "images", NAMES)
    for name in NAMES:
        save(tmp_path / "masks" / name, noise(4, 6) % 3)
    metric = open_metric(MetricSettings(), tmp_path / "masks", samples)
    for subset in (samples, samples.spread(3), samples):
        for sample in subset:
            metric.record(sample, {"y": sample.feeds["x"]})
    assert list(opens.values()) == [1] * 12


def test_a_reader_may_change_its_sample(tmp_path):
    samples = image_samples(tmp_path, NAMES)
    wanted = feeds(samples)
    samples[0].feeds["x"][:] = 0
    np.testing.assert_array_equal(feeds(samples), wanted)
    np.testing.assert_array_equal(feeds(pickle.loads(pickle.dumps(samples))), wanted)


@pytest.mark.parametrize("lack", ["room", "folder"])
def test_what_cannot_be_kept_is_decoded_again(tmp_path, opens, monkeypatch, lack):
    if lack == "room":
        monkeypatch.setattr(spill, "MOST_BYTES", 1000)
    else:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    samples = image_samples(tmp_path, NAMES)
    np.testing.assert_array_equal(feeds(samples), feeds(samples))
    assert opens[tmp_path / "5.png"] == 2
    assert (opens[tmp_path / "0.png"] == 1) == (lack == "room")


def test_memory_is_flat_and_no_file_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    kept = spill.Spill()
    tracemalloc.start()
    for key in [*range(200)] * 2:
        assert kept.get(key, lambda key=key: np.full(100_000, key, np.uint8))[-1] == key
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2_000_000  # a tenth of the samples
    assert not list(tmp_path.iterdir())
