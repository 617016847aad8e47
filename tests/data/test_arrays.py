import gc
import pickle
import tempfile
import tracemalloc

import numpy as np
import pytest

from camshaft.data import Preprocess, as_feeds, hold, open_samples, sample_shapes
from camshaft.errors import InputError
from tests.data.making import noise, spec

STACK = noise(5, 3, 4, 6).astype(np.float32)
X = spec(1, 3, 4, 6)


def saved(path, write, *arrays, **named):
    write(path, *arrays, **named)
    return path


def folder_of_files(folder):
    for index, row in enumerate(STACK):
        np.savez_compressed(folder / f"{index}.npz", row)
    return folder


def reusing_one_buffer(_):
    buffer = np.empty(X.shape, np.float32)
    for row in STACK:
        buffer[:] = row
        yield buffer


SOURCES = {
    "array": lambda _: STACK,
    "batch axis kept": lambda _: {"x": STACK[:, None].astype(np.float64)},
    "nhwc": lambda _: STACK.transpose(0, 2, 3, 1),
    "list": lambda _: [{"x": row[None]} for row in STACK],
    "generator": reusing_one_buffer,
    "loader's batches": lambda _: iter([STACK[:3], STACK[3:]]),
    "npy": lambda p: saved(p / "a.npy", np.save, STACK),
    "fortran": lambda p: saved(p / "a.npy", np.save, np.asfortranarray(STACK.astype(">f4"))),
    "npz with labels": lambda p: saved(p / "a.npz", np.savez, y=np.arange(5), images=STACK),
    "compressed": lambda p: saved(p / "a.npz", np.savez_compressed, STACK),
    "folder": folder_of_files,
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_every_source_gives_the_same_samples_again_and_again(tmp_path, make):
    source = hold(make(tmp_path))
    assert sample_shapes(source, {"x": (None, 3, None, None)}) == {"x": X.shape}
    samples = open_samples(source, [X])
    for reading in (samples, samples, pickle.loads(pickle.dumps(samples))):
        rows = np.concatenate([sample.feeds["x"] for sample in reading])
        np.testing.assert_array_equal(rows, STACK, strict=True)
    assert [sample.index for sample in samples.spread(3)] == [0, 1, 3]
    assert len(samples.spread(99)) == 5


def test_several_inputs_and_one_unstacked_sample():
    inputs = [spec(1, 8), spec(2, 1, 4, name="state")]
    assert len(open_samples({"x": noise(3, 8), "state": noise(3, 2, 1, 4)}, inputs)) == 3
    assert len(open_samples({"x": noise(1, 8), "state": noise(2, 1, 4)}, inputs)) == 1
    with pytest.raises(InputError, match="unequal"):
        open_samples({"x": noise(3, 8), "state": noise(4, 2, 1, 4)}, inputs)


def test_bytes_are_images_only_if_the_recipe_prepares_images():
    frames = STACK.transpose(0, 2, 3, 1).astype(np.uint8)
    np.testing.assert_array_equal(open_samples(frames, [X])[1].feeds["x"][0], STACK[1])
    halved = open_samples(frames, [X], Preprocess(divide=2))
    np.testing.assert_array_equal(halved[1].feeds["x"][0], STACK[1] / 2)


@pytest.mark.parametrize("kind", ["generator", "compressed"])
def test_memory_is_flat_and_the_spool_is_removed(tmp_path, monkeypatch, kind):
    source = (np.zeros((1, 25_000), np.float32) for _ in range(200))
    if kind == "compressed":
        source = saved(tmp_path / "a.npz", np.savez_compressed, np.stack(list(source)))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tracemalloc.start()
    count = sum(1 for _ in open_samples(source, [spec(1, 25_000)]))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    gc.collect()
    assert count == 200
    assert peak_bytes < 2_000_000  # a tenth of the samples
    assert not list(tmp_path.glob("camshaft-*"))


def test_nan_is_named_but_a_mask_of_minus_infinity_is_fine(tmp_path):
    stack = STACK.copy()
    stack[1, 0, 0, 0], stack[3, 0, 0, 0] = -np.inf, np.nan
    with pytest.raises(InputError, match=r"a.npy\[3\] holds NaN"):
        list(open_samples(saved(tmp_path / "a.npy", np.save, stack), [X]))


def cut(path):
    path.write_bytes(path.read_bytes()[:-20])
    return path


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda _: noise(5, 3, 4, 7), "5x3x4x7.*1x3x4x6"),
        (lambda _: noise(5, 3, 6, 4), "5x3x6x4.*1x3x4x6"),
        (lambda _: STACK[:0], "empty"),
        (lambda _: iter([]), "empty"),
        (lambda _: [(STACK[:1], 3)], "no label beside it"),
        (lambda _: [{"y": STACK[:1]}], "Name each array"),
        (lambda _: 3, "type 'int'"),
        (lambda p: p, "holds no samples"),
        (lambda p: p / "none", "does not exist"),
        (lambda p: saved(p / "a.npy", np.save, np.array([{}])), "pickled"),
        (lambda p: cut(saved(p / "a.npy", np.save, STACK)), "cut short"),
        (lambda p: cut(saved(p / "a.npz", np.savez, STACK)), "a.npz cannot be read"),
    ],
)
def test_bad_sources(tmp_path, make, message):
    with pytest.raises(InputError, match=message):
        open_samples(make(tmp_path), [X])


def test_channels_do_not_move_if_either_axis_could_be_them():
    with pytest.raises(InputError, match="2x8x16x8"):
        open_samples(noise(2, 8, 16, 8), [spec(1, 8, 8, 16)])


def test_as_feeds():
    right = STACK[:1]
    assert as_feeds(right, [X], "input")["x"] is right
    assert as_feeds({"x": right.astype(float)}, [X], "input")["x"].dtype == np.float32
    with pytest.raises(InputError, match=r"1x4x6x3.*1x3x4x6.*order of its axes"):
        as_feeds(right.transpose(0, 2, 3, 1), [X], "input")
    with pytest.raises(InputError, match="no input 'xx'"):
        as_feeds({"xx": right}, [X], "input")
    with pytest.raises(InputError, match="takes uint8"):
        as_feeds(right / 255, [spec(*X.shape, dtype=np.uint8)], "input")


@pytest.mark.parametrize(("place", "value"), [(8, 1), (10, 9)], ids=["password", "Deflate64"])
def test_an_archive_that_python_cannot_unpack(tmp_path, place, value):
    content = bytearray((path := saved(tmp_path / "x.npz", np.savez, STACK)).read_bytes())
    content[content.rindex(b"PK\x01\x02") + place] = value  # in its entry of the directory
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"x\.npz cannot be read as NumPy arrays"):
        open_samples(path, [X])


def test_a_header_with_a_negative_size(tmp_path):
    path = saved(tmp_path / "x.npy", np.save, STACK)
    path.write_bytes(path.read_bytes().replace(b"(5, 3,", b"(5,-3,"))
    with pytest.raises(InputError, match="claims the shape"):
        open_samples(path, [X])
