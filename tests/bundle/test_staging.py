"""A full disk, a kill, a damaged cache and two builds at once lose nothing."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest

from camshaft.bundle.staging import staged
from camshaft.bundle.verify import verify
from tests.bundle.test_store import contents
from tests.models import build, classifier, samples

INPUTS = samples(1, 3, 16, 16, count=8)
KILLED_AT_A_RENAME = """
import os, shutil, signal, sys
from pathlib import Path
from camshaft.bundle.staging import staged
count, rename = iter(range(int(sys.argv[2]), -1, -1)), Path.rename
with staged(Path(sys.argv[1])) as folder:
    shutil.copytree(sys.argv[1], folder, dirs_exist_ok=True)
    (folder / "model.tflite").write_text("another")
    Path.rename = lambda *x: rename(*x) if next(count) else os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def bundle(tmp_path):
    np.save(tmp_path / "x.npy", np.concatenate(INPUTS))
    built = build(classifier(tmp_path), "ethos-u55-128", calibration=INPUTS)
    (built.path / "notes.txt").write_text("mine")
    return built.path


def optimize(folder, **more):
    words = "optimize model.onnx -t ethos-u55-128 -o bundle --calibration x.npy --effort quick"
    command = [sys.executable, "-m", "camshaft", *words.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **more)


@pytest.mark.parametrize("renames", [0, 20])
def test_the_next_build_fixes_what_a_kill_left(bundle, tmp_path, renames):
    before = contents(tmp_path)
    done = subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, bundle, str(renames)])
    assert done.returncode == -signal.SIGKILL and contents(tmp_path) != before
    assert not (bundle / "manifest.json").exists() or verify(bundle).ok
    with pytest.raises(KeyboardInterrupt), staged(bundle):
        raise KeyboardInterrupt
    assert contents(tmp_path) == before


def test_two_builds_at_once_leave_one_whole_bundle(bundle, tmp_path):
    shutil.copytree(bundle, source := tmp_path / "source", ignore=shutil.ignore_patterns("notes*"))
    together = Barrier(4)

    def write(_):
        with staged(bundle) as folder:
            shutil.copytree(source, folder, dirs_exist_ok=True)
            together.wait(60)

    before = contents(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(40)))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("room_bytes", [500, 25_000])
def test_a_write_that_finds_no_room_leaves_the_earlier_bundle(bundle, tmp_path, room_bytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, room_bytes))

    before = contents(tmp_path)
    done = optimize(tmp_path, preexec_fn=limit)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "no room to build" in (said := " ".join(done.stderr.split())) and "too large" in said
    assert contents(tmp_path) == before


def test_a_damaged_cache_gives_the_same_artifact(bundle, tmp_path):
    """Among its files is the simulator's library, which must not be loaded half."""
    cache, artifact = tmp_path / "cache", next(bundle.glob("*vela*.tflite"))
    (cache / "kernels").mkdir(parents=True)
    for path in Path(os.environ["CAMSHAFT_CACHE"]).glob("kernels/*.*o"):
        shutil.copy(path, cache / "kernels")
    before = artifact.read_bytes()
    for path in cache.rglob("*.so"):
        os.truncate(path, path.stat().st_size // 2)
    done = optimize(tmp_path, env=os.environ | {"CAMSHAFT_CACHE": str(cache)})
    assert done.returncode == 0, done.stderr
    assert artifact.read_bytes() == before and verify(bundle).ok
