"""A bundle's folder is written whole or not at all, and never in place of anything else."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from camshaft.bundle.store import MANIFEST, files_in, read_manifest
from camshaft.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_destination(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and a bundle is a folder. Choose another output.")
    if folder.is_dir() and any(folder.iterdir()):
        try:
            read_manifest(folder)
        except InputError as error:
            raise InputError(
                f"{folder} is not empty, and is not a bundle that this version can replace, so it "
                "is left alone. Choose a new or empty folder for the output."
            ) from error


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """An empty folder that takes the destination's place if the block ends well."""
    destination = destination.resolve()
    parent, prefix = destination.parent, f".{destination.name[:64]}.partial-"
    with _room_for(destination), ExitStack() as stack:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            with _locked(parent):
                for left in [x for x in parent.iterdir() if x.name.startswith(prefix)]:
                    with suppress(OSError), _locked(left, wait=False):  # so its build was killed
                        _clear(left, destination)
                check_destination(destination)
                holder = Path(mkdtemp(prefix=prefix, dir=parent))
                stack.enter_context(_locked(holder))
                stack.callback(shutil.rmtree, holder)
                (holder / "new").mkdir()
        except OSError as error:
            raise InputError(
                f"Cannot write to {destination}: {error.strerror}. Choose another output."
            ) from error
        yield holder / "new"
        with _locked(parent):
            try:
                _swap(holder, destination)
            finally:
                _put_back(holder, destination)


@contextmanager
def _room_for(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise InputError(
            f"There is no room to build {destination}: {error.strerror}. Free some space there, "
            "in the cache and under TMPDIR."
        ) from error


def _swap(holder: Path, destination: Path) -> None:
    new, old = holder / "new", holder / "old"
    check_destination(destination)
    is_current = destination.exists() and destination.samefile(".")
    if destination.exists():
        _keep_additions(destination, new)
        destination.rename(old)
    new.rename(destination)
    if is_current:  # the user's shell stands in the old folder, so that is filled and put back
        for path in list(old.iterdir()):
            path.rename(Path(mkdtemp(dir=holder), path.name))
        shutil.copytree(destination, old, symlinks=True, dirs_exist_ok=True)
        destination.rename(new)
        old.rename(destination)


def _put_back(holder: Path, destination: Path) -> None:
    if (holder / "old").exists() and not destination.exists():
        (holder / "old").rename(destination)


def _clear(holder: Path, destination: Path) -> None:
    _put_back(holder, destination)
    shutil.rmtree(holder)


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Against other builds. The system lets go when a process dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(*[OSError] * wait):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _keep_additions(old: Path, new: Path) -> None:
    """Files that the user put into the earlier bundle are theirs, and stay."""
    manifest = read_manifest(old) if any(old.iterdir()) else None
    ours = {MANIFEST, *manifest.hashes, *manifest.files.values()} if manifest else set()
    for name in set(files_in(old)) - ours:
        kept = new / (f"{name}.kept" if (new / name).exists() else name)
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(old / name, kept, follow_symlinks=False)
