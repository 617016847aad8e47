import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from camshaft import cache
from camshaft.codegen import Toolchain, find_isa
from camshaft.errors import InputError


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMSHAFT_CACHE", str(tmp_path / "my cache"))


def test_kernels_are_compiled_once_into_a_path_with_spaces():
    path = Toolchain(find_isa("portable")).kernel_library()
    assert "my cache" in str(path)
    assert Toolchain(find_isa("portable")).kernel_library().stat().st_ino == path.stat().st_ino


def test_makers_that_race_all_get_a_whole_file():
    together = Barrier(3)

    def make(path):
        with path.open("w") as file:
            file.write("first half, ")
            together.wait()
            file.write("second half")

    with ThreadPoolExecutor(3) as pool:
        texts = pool.map(lambda _: cache.cached(".txt", "key", make).read_text(), range(3))
    assert set(texts) == {"first half, second half"}


def test_the_least_recently_used_files_go(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 250)
    paths = []
    for key in range(5):
        paths.append(cache.cached(".bin", key, lambda path: path.write_bytes(bytes(100))))
        os.utime(paths[-1], (key, key))
        cache.cached(".bin", 0, pytest.fail)
    assert [path.exists() for path in paths] == [True, False, False, True, True]


def test_only_old_scratch_folders_go():
    with cache.scratch_folder() as old, cache.scratch_folder() as new:
        os.utime(old, (0, 0))
        cache.cached(".bin", 0, Path.touch)
        assert (Path(old).exists(), Path(new).exists()) == (False, True)


def test_a_cache_that_cannot_be_written_says_so(tmp_path):
    (tmp_path / "my cache").touch()
    with pytest.raises(InputError, match="Set CAMSHAFT_CACHE"):
        cache.cached(".bin", 0, pytest.fail)


@pytest.mark.parametrize("damage", [b"", b"who", b"whale", b"whole and more"])
def test_a_damaged_file_is_a_miss(damage):
    cache.write("key", b"whole", "kernels")
    cache.cached("", "key", pytest.fail).write_bytes(damage)
    assert cache.read("key", "kernels") is None
    assert cache.cached("", "key", lambda x: x.write_bytes(b"whole")).read_bytes() == b"whole"
