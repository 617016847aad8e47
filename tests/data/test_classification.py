import numpy as np
import pytest

from camshaft.data import MetricSettings, drop_interval, open_metric, open_samples
from camshaft.data.classification import Answer
from camshaft.errors import InputError
from tests.data.making import image_samples, noise, spec

NAMES = ["a.png", "b c.png", "d.png"]


def score(samples, labels, predictions, classes=4, **settings):
    metric = open_metric(MetricSettings(**settings), labels, samples)
    rows = np.eye(classes, dtype=np.float32)[predictions]
    pairs = zip(samples, rows, strict=True)
    return metric.score([metric.record(sample, {"y": row[None]}) for sample, row in pairs])


def table(tmp_path, text, name="labels.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("file,label\nd.png,1\na.png,2\nb c.png,0\nother.png,3\n", {}),
        ("\ufeffFile;Label\r\na.png;2,0\r\n\r\nb c.png;0,0\r\nd.png;1,0\r\n;\r\n", {}),
        ("Validation set\n,file,label\n0,a.png,2\n1,b c.png,0E+00\n2,d.png,1.0\n", {}),
        ("2\tA\n0\tb\u00a0c\n1\td\n", {}),
        ("C:\\data\\a.PNG 2\nC:\\data\\b c.PNG 0\nC:\\data\\d.PNG 1", {}),
        ("3\n1\n2\n", {"label_offset": -1}),
        ("f,p,q\na,0,2\nb c,0,0\nd,0,1\n", {"label_column": "q"}),
        ("a,van\nb c,bus\nd,car\n", {"class_names": ["bus", "car", "van", "cab"]}),
        ('{"a.png": 2, "b c.png": 0, "d.png": 1}', {}),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, settings):
    samples = image_samples(tmp_path / "images", NAMES)
    labels = table(tmp_path, text, "labels.json" if text[0] == "{" else "labels.csv")
    assert score(samples, labels, [2, 0, 1], **settings) == 100
    assert score(samples, labels, [2, 1, 0], **settings) == pytest.approx(100 / 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,2\nd,1\n", "no label for 'b c.png'"),
        ("a,2\nb c,\nd,1\n", "no label for 'b c.png'"),
        ("a,2\nb c,0\nd,1\na,3\n", "several labels"),
        ("a,2\nb c,0\nd,1.207\n", "'1.207' is not a known class"),
        ("a,2,1\nb c,0,1\nd,1,1\n", "which column"),
        ("a,4\nb c,1\nd,2\n", "label_offset"),
        ("a,van\nb c,bus\nd,car\n", "class_names"),
        ("1\n2\n", "2 entries"),
        ("", "empty"),
    ],
)
def test_unclear_tables(tmp_path, text, message):
    with pytest.raises(InputError, match=f"labels.csv.*{message}"):
        score(image_samples(tmp_path / "images", NAMES), table(tmp_path, text), [0, 0, 0])


def test_a_name_must_say_which_folder_it_means(tmp_path):
    samples = image_samples(tmp_path / "images", ["p/a.png", "q/a.png"])
    assert score(samples, table(tmp_path, "q/a.png,1\np/a.png,2"), [2, 1]) == 100
    with pytest.raises(InputError, match="suits both"):
        score(samples, table(tmp_path, "a.png,1"), [1, 1])


def test_labels_by_order_need_names_with_one_order(tmp_path):
    samples = image_samples(tmp_path / "images", ["f2.png", "f10.png"])
    with pytest.raises(InputError, match="before or after"):
        score(samples, table(tmp_path, "0\n1"), [0, 1])


@pytest.mark.parametrize("labels", [np.array([2, 0, 1]), np.eye(4)[[2, 0, 1]]])
def test_labels_of_stacked_arrays_follow_a_subset(tmp_path, labels):
    np.save(tmp_path / "y.npy", labels)
    samples = open_samples(noise(3, 8), [spec(1, 8)])
    assert score(samples, tmp_path / "y.npy", [2, 0, 1]) == 100
    assert score(samples.spread(2), tmp_path / "y.npy", [2, 3]) == 50


def test_class_subfolders(tmp_path):
    named = image_samples(tmp_path / "named", ["val/car/a.png", "val/bus/deep/a.png"])
    assert score(named, None, [0, 1], classes=2) == 100
    assert (
        score(image_samples(tmp_path / "numbered", ["10/a.png", "2/a.png"]), None, [10, 2], 11)
        == 100
    )
    assert open_metric(MetricSettings(), None, named, None, {"y": (1, 2)}).name == "top1"
    assert open_metric(MetricSettings(), None, named, None, {"y": (1, 2, 4, 6)}) is None
    assert open_metric(MetricSettings(), None, image_samples(tmp_path / "flat", NAMES)) is None


def test_the_interval_is_paired_seeded_and_of_the_textbook_width(tmp_path):
    metric = open_metric(
        MetricSettings(name="Top-1"), None, image_samples(tmp_path, ["0/a.png", "1/a.png"])
    )
    reference = [Answer(True, 0)] * 250 + [Answer(False, 0)] * 150
    worse = [Answer(False, 0)] * 40 + reference[40:]
    assert drop_interval(metric, reference, reference) == (0, 0)
    interval = drop_interval(metric, reference, worse)
    assert interval == drop_interval(metric, reference, worse)
    half_width = 196 * np.sqrt(0.1 * 0.9 / 400)
    assert interval == pytest.approx((10 - half_width, 10 + half_width), abs=0.5)
