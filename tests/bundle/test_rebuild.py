"""What a user did in a bundle's folder outlives a rebuild, and no command writes over its input."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from camshaft import InputError
from camshaft.bundle.staging import staged
from camshaft.bundle.verify import verify
from camshaft.flow.tuning import checkpoint_path
from tests.models import build, classifier, samples

INPUTS = samples(1, 3, 16, 16, count=4)


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    model = classifier(tmp_path_factory.mktemp("builds"))
    return [
        build(model, "orin-dla", model.parent / str(count), calibration=INPUTS[:count]).path
        for count in (2, 4)
    ]


@pytest.fixture
def folder(builds, tmp_path):
    return Path(shutil.copytree(builds[0], tmp_path / "bundle"))


@pytest.fixture
def rebuild(builds):
    def run(folder, inputs=()):
        with staged(folder, inputs) as new:
            shutil.copytree(builds[1], new, dirs_exist_ok=True)

    return run


def state(folder):
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def meddle(folder):
    (folder / ".git/refs/heads").mkdir(parents=True)
    (folder / "dangling").symlink_to("nowhere")
    (folder / "build.sh").write_text("mine")
    (folder / "build.sh").chmod(0o750)
    (folder / "build.sh.kept").write_text("mine, earlier")
    (folder / "report.html").write_text((folder / "report.html").read_text() + "signed")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"approved": True}))
    (folder / "vectors").rename(folder.parent / "elsewhere")
    (folder / "vectors").symlink_to(folder.parent / "elsewhere")
    folder.chmod(0o710)


def test_an_untouched_bundle_leaves_nothing_behind(folder, builds, rebuild):
    rebuild(folder)
    assert state(folder) == state(builds[1]) and list(folder.parent.iterdir()) == [folder]


def test_edits_links_empty_folders_and_permissions_stay(folder, rebuild):
    meddle(folder)
    before, linked, root = state(folder), state(folder.parent / "elsewhere"), folder.stat()
    rebuild(folder)
    after = state(folder)
    assert verify(folder).ok and state(folder.parent / "elsewhere") == linked
    assert (folder.stat().st_ino, folder.stat().st_mode) == (root.st_ino, root.st_mode)
    for name in (".git/refs/heads", "dangling", "build.sh.kept"):
        assert after[name] == before[name]
    for name in ("report.html", "manifest.json", "vectors"):
        assert after[f"{name}.kept"] == before[name]
    assert after["build.sh.kept-2"] == before["build.sh"]
    assert after["build.sh"][0] == before["build.sh"][0]


def test_a_value_that_was_changed_in_the_manifest_is_kept(folder, rebuild):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["notes"].append("Signed off.")
    (folder / "manifest.json").write_text(json.dumps(manifest))
    rebuild(folder)
    assert json.loads((folder / "manifest.json.kept").read_text()) == manifest


@pytest.mark.parametrize("moves", [1, 2, 9, 13, 20])
def test_ctrl_c_among_the_moves_leaves_all_as_it_was(folder, rebuild, monkeypatch, moves):
    meddle(folder)
    before, rename, counted = state(folder.parent), Path.rename, iter(range(999))

    def interrupted(*paths):
        moved = rename(*paths)
        if next(counted) == moves:
            raise KeyboardInterrupt
        return moved

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rebuild(folder)
    assert state(folder.parent) == before


def test_a_mount_point_takes_a_build_and_a_rebuild(tmp_path, rebuild, monkeypatch):
    (mount := tmp_path / "mount/lost+found").mkdir(parents=True)
    mount, rename = mount.parent, Path.rename

    def within(source, target):
        if (mount in source.parents) != (mount in target.parents) or mount in (source, target):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", within)
    monkeypatch.setattr(Path, "is_mount", lambda path: path == mount)
    checkpoint_path(mount).write_text("of an interrupted build")
    for _ in range(2):
        rebuild(mount)
    assert verify(mount).ok and list(tmp_path.iterdir()) == [mount]
    assert list(mount.glob(".*")) == [checkpoint_path(mount)]


def test_a_build_does_not_replace_its_own_input(folder, tmp_path, rebuild):
    shutil.copy(classifier(tmp_path), folder / "model.onnx")
    before = state(folder)
    with pytest.raises(InputError, match="is an input of this build"):
        build(folder / "model.onnx", "orin-dla", folder, calibration=INPUTS)
    assert state(folder) == before
    shutil.copy(tmp_path / "model.onnx", folder / "source.onnx")
    rebuild(folder, [folder / "source.onnx"])
    assert state(folder)["source.onnx"][1] == (tmp_path / "model.onnx").read_bytes()


def test_no_command_writes_over_what_it_reads(cli, folder, tmp_path):
    (tmp_path / "frames").mkdir()
    np.savez("frames/a.npz", x=INPUTS[0])
    stage = '{ engine = "e", bundle = "bundle" }'
    task = f'{{ name = "t", period = "9ms", stages = [{stage}] }}'
    Path("ecu.toml").write_text(f'engine = [{{ name = "e" }}]\ntask = [{task}]\n')
    before = state(tmp_path)
    for line in (
        "run bundle frames -o frames/a.npz",
        "run bundle frames -o bundle/check.npz",
        "compare bundle bundle --junit bundle/manifest.json",
        "compare bundle bundle --junit same --markdown same",
        "schedule ecu.toml --report bundle/report.html",
        "schedule ecu.toml --trace bundle/measurements/trace.json",
        "profile bundle --trace bundle/measurements/trace.json",
    ):
        assert cli(*line.split())[0] == 2, line
    assert state(tmp_path) == before
