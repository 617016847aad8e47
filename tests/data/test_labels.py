import json

import numpy as np
import png
import pytest

from camshaft.data import Preprocess, open_samples
from camshaft.data.labels import Classes, Maps, Masks, label_kind, open_boxes, open_centres
from camshaft.errors import InputError
from tests.data.making import image_samples, noise, save, spec

NAMES = Classes(["person", "car"])
KITTI = "{} 0.00 0 -1.5 {} 1.6 1.7 4.0 2.0 1.8 20.0 -1.5"
CALIBRATION = """P2: 700 0 600 0 0 700 170 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -0.25
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return folder


def voc(*objects):
    def one(name, box, more=""):
        keys = ("xmin", "ymin", "xmax", "ymax")
        corners = "".join(f"<{key}>{x}</{key}>" for key, x in zip(keys, box, strict=True))
        return f"<object>{more}<name>{name}</name><bndbox>{corners}</bndbox></object>"

    return f"<annotation>{''.join(one(*each) for each in objects)}</annotation>"


def bdd(category, **attributes):
    box = {"x1": 10, "y1": 5, "x2": 29, "y2": 14}
    return {"category": category, "box2d": box, "attributes": attributes}


def read(labels, index=0):
    own = labels.read(index)
    columns = own.categories, own.xywh.round(4), own.crowd, own.ignored
    return [
        (labels.names[a], *rest) for a, *rest in zip(*(x.tolist() for x in columns), strict=True)
    ]


@pytest.fixture
def samples(tmp_path):
    return image_samples(tmp_path / "images/val", ["a.jpg", "b.jpg"], size=(20, 40))


BOX = [10, 5, 20, 10]
LANE = {"category": "lane", "poly2d": []}
FORMATS = {
    "yolo": ("labels", {"labels/val/a.txt": "1 0.5 0.5 0.5 0.5\r\n1 .5 .5 .5 .5\n\n"}),
    "yolo polygon": ("flat", {"flat/a.txt": "1 .25 .25 .75 .5 .5 .75", "flat/b.txt": ""}),
    "yolo yaml": (
        "data.yaml",
        {"data.yaml": "names: {1: car, 0: person}", "labels/val/a.txt": "1 .5 .5 .5 .5"},
    ),
    "yolo pose": (
        "labels/val",
        {
            "data.yaml": "names: [person, car]\nkpt_shape: [2, 3]",
            "labels/val/a.txt": "1 .5 .5 .5 .5 0.1 0.1 2 0 0 0",
        },
    ),
    "kitti": (
        "training",
        {"training/a.txt": KITTI.format("Car", "10 5 30 15"), "training/b.txt": ""}
        | {f"training/calib/{name}.txt": CALIBRATION for name in "ab"},
    ),
    "voc": (
        "images/val",
        {"images/val/a.xml": voc(("car", (11, 6, 30, 15))), "images/val/b.xml": voc()},
    ),
    "bdd": (
        "l.json",
        {"l.json": [{"name": "b.jpg"}, {"name": "a.jpg", "labels": [bdd("car"), LANE]}]},
    ),
    "bdd files": (
        "l",
        {
            "l/a.json": {"name": "a", "frames": [{"objects": [bdd("car")]}]},
            "l/b.json": {"name": "b", "frames": [{"objects": []}]},
        },
    ),
}


@pytest.mark.parametrize(("path", "files"), FORMATS.values(), ids=FORMATS)
def test_every_format_gives_the_same_box(tmp_path, samples, path, files):
    path = write(tmp_path, files) / path
    assert label_kind(path, samples, None) == "map"
    labels = open_boxes(path, samples, NAMES)
    assert read(labels) == [("car", BOX, False, False)] and read(labels, 1) == []


def test_a_yolo_image_with_no_file_does_not_take_that_of_another_split(tmp_path, samples):
    rows = {"labels/val/a.txt": "0 .5 .5 .5 .5", "labels/train/b.txt": "1 .5 .5 .5 .5"}
    labels = open_boxes(
        write(tmp_path, rows | {"data.yaml": "names: [no, 30]"}), samples, Classes()
    )
    assert labels.names == {0: "no", 1: "30"} and read(labels, 1) == []


def test_a_data_yaml_may_only_count_its_classes(tmp_path, samples):
    path = (
        write(tmp_path, {"data.yaml": "nc: 2", "labels/val/a.txt": "1 .5 .5 .5 .5"}) / "data.yaml"
    )
    labels = open_boxes(path, samples, NAMES)
    assert read(labels) == [("car", BOX, False, False)]
    write(tmp_path, {"labels/val/b.txt": "1 .5 .5 .5 .5"})
    assert open_boxes(path, samples, NAMES).digest() != labels.digest()


def test_what_kitti_does_not_count(tmp_path, samples):
    rows = [KITTI.format(name, "10 5 30 15") for name in ("DontCare", "Van", "Tram")]
    folder = write(tmp_path / "l", {"a.txt": "\n".join(rows), "b.txt": ""})
    assert read(open_boxes(folder, samples, Classes(["Cyclist", "car"]))) == [
        ("Cyclist", BOX, True, True),
        ("car", BOX, True, True),
        ("car", BOX, False, True),
    ]
    with pytest.raises(InputError, match=r"\(Tram, Van\).*class_names"):
        open_boxes(folder, samples, Classes())
    with pytest.raises(InputError, match="Did you mean 'Tram'"):
        open_boxes(folder, samples, Classes(["Van", "Trams"]))


def test_vocs_difficult_objects_and_parts(tmp_path, samples):
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part><difficult>1</difficult>"
    folder = write(
        tmp_path / "l", {"a.xml": voc(("person", (11, 6, 30, 15), part)), "b.xml": voc()}
    )
    labels = open_boxes(folder, samples, Classes(total=20))
    assert read(labels) == [("person", BOX, False, True)] and labels.names[14] == "person"
    with pytest.raises(InputError, match="class_names"):
        open_boxes(folder, samples, Classes(total=80))


def test_bdds_old_names_distractors_and_attributes(tmp_path, samples):
    boxes = [bdd("person"), bdd("trailer"), bdd("bike", crowd=True)]
    frames = [{"name": "a.jpg", "attributes": {"timeofday": "night"}, "labels": boxes}]
    path = write(tmp_path, {"l.json": [*frames, {"name": "b.jpg", "labels": None}]}) / "l.json"
    labels = open_boxes(path, samples, Classes())
    found = [(name, crowd) for name, _, crowd, _ in read(labels)]
    assert found == [("pedestrian", False), ("truck", True), ("bicycle", True)]
    assert labels.read(0).categories.tolist() == [0, 3, 7]
    assert labels.attributes(0) == {"timeofday": "night"}
    assert read(open_boxes(path, samples, Classes(["trailer"]))) == [("trailer", BOX, False, False)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "\n0 20 10 20 10"}, r"a\.txt, line 2 has values outside 0 to 1"),
        ({"a.txt": "0 0,5 0,5 0,5 0,5"}, "'0,5' is not a number"),
        ({"a.txt": "0 .5 .5 .5 .5 .9"}, "has 6 values"),
        ({"a.txt": "2 .5 .5 .5 .5"}, "not one of the 2"),
        ({"other.txt": "0 .5 .5 .5 .5"}, "no boxes on any"),
        ({"a.txt": "0 .5 .5 .5 .5", "data.yaml": "names: {1: car}"}, "from 0 upwards"),
        ({"a.txt": KITTI.format("Car", "10 5 30 15")}, "no label file for 'b.jpg'"),
        ({"a.txt": KITTI.format("Car", "10 5 3 15"), "b.txt": ""}, "ends before it starts"),
        ({"a.txt": KITTI.format("Car", "10 5 30"), "b.txt": ""}, "has 14 values"),
        ({"a.xml": voc()[:-3], "b.xml": voc()}, "is not XML"),
        ({"a.xml": "<annotations/>", "b.xml": voc()}, "not Pascal VOC"),
        ({"a.json": {"shapes": []}, "b.json": {}}, "one frame of BDD100K"),
        ({"a.csv": ""}, "COCO JSON"),
    ],
)
def test_boxes_that_cannot_be_meant(tmp_path, samples, files, message):
    with pytest.raises(InputError, match=message):
        open_boxes(write(tmp_path / "l", files), samples, NAMES)


def test_kittis_centres_are_in_the_lidars_frame(tmp_path, samples):
    folder = write(tmp_path / "label_2", {"a.txt": KITTI.format("Car", "1 1 2 2"), "b.txt": ""})
    with pytest.raises(InputError, match="no calibration"):
        open_centres(folder, samples, NAMES)
    write(tmp_path / "calib", {"a.txt": CALIBRATION, "b.txt": CALIBRATION})
    spots = open_centres(folder, samples, NAMES).read(0)
    np.testing.assert_allclose(spots.centres, [[20.25, -2, -1]])
    assert spots.covers(np.array([[10, 8], [10, -9], [-10, 0]])).tolist() == [True, False, False]


def test_kittis_own_centres_lie_in_its_points(corpus):
    folder = corpus / "data/kitti"
    pillars = {"size": 1, "range": [0, -40, -3, 70, 40, 1]}
    sweeps = open_samples(folder, [spec(9, 4, 4)], Preprocess(pillars=pillars))
    assert label_kind(folder, sweeps, None) == "map3d"
    (centre,) = open_centres(folder, sweeps, Classes(["Pedestrian"])).read(0).centres
    points = np.fromfile(folder / "000000.bin", "f4").reshape(-1, 4)[:, :3]
    near = points[(abs(points - centre) < [0.6, 0.6, 0.7]).all(axis=1)]
    assert len(near) > 200 and np.linalg.norm(near.mean(axis=0) - centre) < 0.2


def scene(*boxes):
    keys = ("category", "box", "lidar_points")
    listed = [dict(zip(keys, (x, [at, 2, 0, 4, 2, 1, 0], n), strict=True)) for x, at, n in boxes]
    return {"lidar": {"file": "top.bin"}, "cameras": {"F": {"file": "f.png"}}, "boxes": listed}


def test_a_json_file_of_boxes_for_each_sweep(tmp_path):
    cameras = image_samples(tmp_path, ["a/f.png", "b/f.png"])
    first = scene(("Car", -9, 30), ("cone", 1, 5), ("person", 40, 0))
    write(tmp_path, {"a/frame.json": first, "b/frame.json": scene(("car", 7, 3))})
    assert label_kind(tmp_path, cameras, None) == "map3d"
    a, b = open_centres(tmp_path, cameras, NAMES).spots.values()
    assert (a.centres.tolist(), b.centres.tolist()) == ([[-9, 2, 0], [40, 2, 0]], [[7, 2, 0]])
    assert (a.categories.tolist(), a.ignored.tolist()) == ([1, 0], [False, True])
    assert a.covers(a.centres[:, :2]).all()
    with pytest.raises(InputError, match="in which order"):
        open_centres(tmp_path, cameras, Classes())
    with pytest.raises(InputError, match="no 3-D boxes on any"):
        open_centres(tmp_path, cameras, Classes(["tram"]))
    first["boxes"][0] |= {"box": [0, 0, 20, 10], "category": ""}
    with pytest.raises(InputError, match=r"frame\.json.*category.*\.box"):
        open_centres(write(tmp_path, {"a/frame.json": first}), cameras, NAMES)
    with pytest.raises(InputError, match="holds no 3-D boxes"):
        open_centres(write(tmp_path, {"coco.json": {"images": []}}) / "coco.json", cameras, NAMES)


def test_nuscenes_own_centres_lie_in_its_points(corpus):
    folder = corpus / "data/nuscenes"
    pillars = {"size": 1, "range": [-50, -50, -5, 50, 50, 3]}
    sweeps = open_samples(folder, [spec(9, 4, 4)], Preprocess(pillars=pillars))
    points = np.fromfile(folder / "lidar.bin", "f4").reshape(-1, 5)[:, :3]
    for labels in (folder, folder / "frame.json"):
        assert label_kind(labels, sweeps, None) == "map3d"
        spots = open_centres(labels, sweeps, Classes(["pedestrian"])).read(0)
        seen = spots.centres[~spots.ignored]
        assert len(spots.centres) == 30
        assert np.linalg.norm(points - seen[:, None], axis=2).min(axis=1).max() < 1.1


def test_cityscapes_as_it_is_downloaded(tmp_path):
    stem = "bonn/bonn_000000_000019"
    samples = image_samples(tmp_path / "leftImg8bit", [f"{stem}_leftImg8bit.png"])
    folder = write(tmp_path / "gtFine", {f"{stem}_gtFine_polygons.json": {"objects": []}})
    save(folder / f"{stem}_gtFine_color.png", noise(1, 4, 3))
    save(folder / f"{stem}_gtFine_instanceIds.png", np.uint16([[26001] * 4]))
    save(folder / f"{stem}_gtFine_labelIds.png", np.uint8([[0, 7, 26, 33]]))
    assert label_kind(folder, samples, None) == "miou"
    assert Masks(folder, samples, None).read(0).tolist() == [[255, 0, 13, 18]]
    save(folder / f"{stem}_gtFine_labelTrainIds.png", np.uint8([[1, 2, 3, 4]]))
    assert Masks(folder, samples, None).read(0).tolist() == [[1, 2, 3, 4]]
    assert Masks(folder, samples, None, as_stored=True).read(0).tolist() == [[0, 7, 26, 33]]
    save(tmp_path / f"d/{stem}_disparity.png", np.uint16([[0, 1, 513]]))
    assert label_kind(tmp_path / "d", samples, None) == "disparity"
    found = Maps(tmp_path / "d", samples, "disparity", None, None).read(0)
    np.testing.assert_array_equal(found, [[[np.nan, 0, 2]]])


def test_depth_in_sixteen_bits(tmp_path):
    samples = image_samples(tmp_path / "images", ["a.jpg"])
    folder = save(tmp_path / "depth/a.png", np.uint16([[0, 640], [256, 64000]])).parent
    assert label_kind(folder, samples, None) == "depth"
    for scale, wanted in ((None, [np.nan, 2.5, 1, 250]), (1000, [np.nan, 0.64, 0.256, 64])):
        found = Maps(folder, samples, "depth", None, scale).read(0)
        np.testing.assert_allclose(found, np.reshape(wanted, (1, 2, 2)), rtol=1e-6)
    assert label_kind(folder.rename(tmp_path / "masks"), samples, None) == "miou"
    with pytest.raises(InputError, match="one channel of 16 bits"):
        Maps(save(folder / "a.png", noise(2, 2)).parent, samples, "depth", None, None).read(0)


def test_flow_in_either_format(tmp_path):
    samples = image_samples(tmp_path / "images", ["a.png"])
    flow = np.random.default_rng(0).integers(-9000, 9000, (5, 7, 2)) / 64
    levels = np.dstack([flow * 64 + 2**15, np.ones((5, 7))]).astype(np.uint16)
    levels[1, 2, 2], flow[1, 2] = 0, 1e10
    (tmp_path / "occ").mkdir()
    png.from_array(levels.reshape(5, -1).tolist(), "RGB;16").save(tmp_path / "occ/a.png")
    content = (
        np.float32(202021.25).tobytes() + np.int32([7, 5]).tobytes() + flow.astype("f4").tobytes()
    )
    (flo := tmp_path / "images/a.flo").write_bytes(content)
    flow[1, 2] = np.nan
    for folder in (tmp_path / "occ", flo.parent):
        assert label_kind(folder, samples, None) == "flow"
        found = Maps(folder, samples, "flow", None, None).read(0)
        np.testing.assert_array_equal(found, np.moveaxis(flow, 2, 0))
    flo.write_bytes(content[:-4])
    with pytest.raises(InputError, match="cut short"):
        Maps(flo.parent, samples, "flow", None, None).read(0)
