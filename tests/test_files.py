"""An output is written whole or not at all, and takes no input's or user's file's place."""

import errno
import os
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from camshaft import InputError, cache
from camshaft.demo.run import write_demo
from camshaft.files import check_outputs, followed, sealed, write_whole

PAGE = "<!doctype html>\n<p>{}</p>\n"
ECU = """
engine = [{{ name = "npu" }}]
task = [{{ name = "a", period = "{}ms", stages = [{{ engine = "npu", time = "2ms" }}] }}]
"""


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@contextmanager
def room_for(size_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_set_that_finds_no_room_leaves_all_of_the_earlier_one(tmp_path):
    write_whole({tmp_path / "a": "same 1", tmp_path / "b": "same 1"})
    with pytest.raises(InputError, match=r"Cannot write to .*b: File too large"), room_for(100):
        write_whole({tmp_path / "a": "same 2", tmp_path / "b": "same" * 100})
    assert texts(tmp_path) == {"a": "same 1", "b": "same 1"}


@pytest.mark.parametrize("step", range(4))
def test_ctrl_c_after_any_step_takes_the_set_back(tmp_path, monkeypatch, step):
    write_whole({tmp_path / "ours": "same 1", tmp_path / "theirs": "my notes"})
    before, replace, steps = texts(tmp_path), Path.replace, iter(range(99))

    def interrupted(*paths):
        replace(*paths)
        if next(steps) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_whole({tmp_path / name: "same 2" for name in ("ours", "theirs", "new")})
    assert texts(tmp_path) == before


def test_a_mounted_file_is_written_in_place(tmp_path, monkeypatch):
    def busy(*_, **__):
        raise OSError(errno.EBUSY, "Device or resource busy")

    (path := tmp_path / "out").write_text("same, and longer")
    inode = path.stat().st_ino
    monkeypatch.setattr(Path, "replace", busy)
    write_whole({path: "same"})
    assert (texts(tmp_path), path.stat().st_ino) == ({"out": "same"}, inode)
    with pytest.raises(InputError, match="No space"):
        write_whole({path: "same again", Path("/dev/full"): "more"})
    assert texts(tmp_path) == {"out": "same"}


def test_an_edit_outlives_a_write_in_place(tmp_path, monkeypatch):
    def locked(source, target):
        if target == path:
            raise OSError(errno.EPERM, "Operation not permitted")
        return replace(source, target)

    (path := tmp_path / "out").write_text("my notes")
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", locked)
    write_whole({path: "new"})
    assert texts(tmp_path) == {"out": "new", "out.kept": "my notes"}


def test_a_link_and_the_permissions_stay(tmp_path):
    (real := tmp_path / "real").write_text("same 1")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to(real)
    write_whole({followed(link): "same 2"})
    assert link.is_symlink() and (real.read_text(), real.stat().st_mode & 0o777) == (
        "same 2",
        0o640,
    )


def test_only_an_edited_page_is_kept_and_never_over_another(tmp_path, caplog):
    page = tmp_path / "page"
    for words in ("one", "two"):
        write_whole({page: sealed(PAGE.format(words))})
    assert list(texts(tmp_path)) == ["page"] and not caplog.text
    for remark in ("first", "second"):
        page.write_text(page.read_text().replace("two", remark))
        write_whole({page: sealed(PAGE.format("two"))})
    found = texts(tmp_path)
    assert "first" in found["page.kept"] and "second" in found["page.kept-2"]
    assert "page.kept-2" in caplog.text


def test_an_input_is_known_under_any_name(tmp_path):
    (source := tmp_path / "in").touch()
    (tmp_path / "soft").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    for name in ("in", "soft", "hard", "folder/../in", "folder/new"):
        with pytest.raises(InputError, match="would change the input"):
            check_outputs([tmp_path / name], [source, tmp_path / "folder"])
    with pytest.raises(InputError, match="two outputs"):
        check_outputs([source, tmp_path / "soft"], [])
    check_outputs([tmp_path / "other", Path(os.devnull), Path(os.devnull)], [source])


def test_schedule_writes_all_its_files_or_none_and_keeps_an_edited_table(cli, tmp_path):
    ecu, table = tmp_path / "ecu.toml", tmp_path / "table"
    for period in (10, 20):
        ecu.write_text(ECU.format(period))
        assert cli("schedule", ecu, "--table", table)[0] == 0
    before = texts(table)
    assert len(before) == 2
    ecu.write_text(ECU.format(30))
    for flag, path in (("--report", ecu), ("--trace", table / "timetable.json")):
        assert cli("schedule", ecu, "--table", table, flag, path)[0] == 2
    assert cli("schedule", ecu, "--table", table, "--trace", "/dev/full")[0] == 2
    assert texts(table) == before and ecu.read_text() == ECU.format(30)
    (table / "timetable.h").write_text(edited := before["timetable.h"] + "#define MINE\n")
    assert cli("schedule", ecu, "--table", table)[0] == 0
    assert texts(table)["timetable.h.kept"] == edited and "30000" in texts(table)["timetable.h"]


def test_the_demo_writes_only_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setattr("camshaft.demo.run.SCENES", {"calibration": (2, 0), "validation": (1, 0)})
    write_demo(tmp_path)
    mine = [tmp_path / "road.onnx", tmp_path / "calibration/images/0000.png"]
    for path in mine:
        path.write_text("mine")
    (tmp_path / "ecu.toml").unlink()
    write_demo(tmp_path)
    assert [path.read_text() for path in mine] == ["mine"] * 2 and (tmp_path / "ecu.toml").exists()


def test_the_cache_evicts_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMSHAFT_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT_BYTES", 0)
    (folder := tmp_path / "kernels/mine").mkdir(parents=True)
    (file := tmp_path / "kernels/conv.c").write_text("mine")
    os.utime(folder, (0, 0))
    cache.write("key", b"content", "kernels")
    assert folder.is_dir() and file.exists()
