"""A bundle's folder is written whole or not at all, and never in place of anything else.

A rebuild exchanges only the bundle's own files. The folder stays, as it may be a mount point, a
repository, or where a shell stands.
"""

import errno
import fcntl
import filecmp
import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from camshaft import files
from camshaft.bundle.store import (
    MANIFEST,
    SIGNATURE,
    SIGNED_HASHES,
    files_in,
    is_as_written,
    own_files,
    read_manifest,
)
from camshaft.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
JOURNAL = "moves.json"


def check_destination(folder: Path, inputs: Collection[Path] = ()) -> None:
    """Refuses a folder that is no bundle, or one whose own files are among the build's inputs."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and a bundle is a folder. Choose another output.")
    folder = folder.resolve()
    with _locked(folder.parent), _locked(folder):
        _clear_abandoned(folder)
        _spare(inputs, (folder / name for name in _earlier_files(folder)))


@contextmanager
def staged(destination: Path, inputs: Collection[Path] = ()) -> Iterator[Path]:
    """An empty folder whose files take their places in the destination if the block ends well."""
    check_destination(destination, inputs)
    destination = destination.resolve()
    with _room_for(destination), ExitStack() as stack:
        with files.naming(destination):
            destination.parent.mkdir(parents=True, exist_ok=True)
            with _locked(destination.parent), _locked(destination):
                holder = _holder(destination)
                stack.enter_context(_locked(holder))
                stack.callback(_clear, holder, destination)
                (holder / "new").mkdir()
        yield holder / "new"
        with _locked(destination.parent), _locked(destination), files.naming(destination):
            if destination.exists():
                _exchange(holder, destination, inputs)
            else:
                (holder / "new").rename(destination)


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


def _prefix(destination: Path) -> str:
    return f"{files.SCRATCH}{hashlib.sha256(os.fsencode(destination.name)).hexdigest()[:8]}-"


def _holder(destination: Path) -> Path:
    """A scratch folder beside the destination, or in it if nothing can be moved out of there."""
    if not destination.exists():
        return Path(mkdtemp(prefix=_prefix(destination), dir=destination.parent))
    holder = Path(mkdtemp(prefix=_prefix(destination), dir=destination))
    with suppress(OSError):
        return holder.rename(destination.parent / holder.name)
    return holder


def _earlier_files(folder: Path) -> dict[str, bool]:
    """Each file of the bundle that is there, and whether it is as it was written."""
    if files.is_vacant(folder):
        return {}
    try:
        manifest = read_manifest(folder)
    except InputError as error:
        raise InputError(
            f"{folder} is not empty, and is not a bundle that this version can replace, so it "
            "is left alone. Choose a new or empty folder for the output."
        ) from error
    signature = {name: True for name in (SIGNED_HASHES, SIGNATURE) if (folder / name).is_file()}
    return signature | {name: is_as_written(folder, manifest, name) for name in own_files(manifest)}


def _spare(inputs: Collection[Path], replaced: Iterable[Path]) -> None:
    places = {x for path in inputs for x in (path.resolve(), path.parent.resolve() / path.name)}
    for path in replaced:
        if path in places:
            raise InputError(
                f"{path} is an input of this build, which would replace it. Move it out of the "
                "bundle, or choose another output."
            )


def _exchange(holder: Path, destination: Path, inputs: Collection[Path]) -> None:
    """The manifest leaves first and comes last, so no mix of two builds is ever a bundle."""
    new, earlier = holder / "new", _earlier_files(destination)
    names = sorted(files_in(new), key=lambda name: name == MANIFEST)
    spent = {destination / name for name, intact in earlier.items() if intact}
    leaving: dict[Path, None] = dict.fromkeys(sorted(spent))
    for name in names:
        if path := _in_the_way(destination, name):
            leaving[path] = None
            if path == destination / name and path.is_file() and not path.is_symlink():
                if filecmp.cmp(path, new / name, shallow=False):
                    spent.add(path)
                with suppress(OSError):  # not every file system has permissions
                    shutil.copymode(path, new / name)
    _spare(inputs, leaving)
    kept = {path: files.kept_path(path) for path in leaving if path not in spent}
    order = sorted(leaving, key=lambda path: path != destination / MANIFEST)
    moves = [(path, kept.get(path, holder / f"old-{n}")) for n, path in enumerate(order)]
    moves += [(new / name, destination / name) for name in names]
    journal = [[os.path.relpath(path, destination) for path in move] for move in moves]
    files.write_whole({holder / JOURNAL: json.dumps(journal)})
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
    finally:
        _undo_unfinished(holder, destination)
    for path, aside in kept.items():
        files.tell_kept(path, aside)
    emptied = {x for path in spent for x in path.parents if destination in x.parents}
    for folder in sorted(emptied, reverse=True):
        with suppress(OSError):
            folder.rmdir()


def _in_the_way(folder: Path, name: str) -> Path | None:
    """What lies at this name, or is a file or a link where the name needs a folder."""
    for part in reversed(Path(name).parents[:-1]):
        if (path := folder / part).is_symlink() or path.is_file():
            return path
    return folder / name if os.path.lexists(folder / name) else None


def _undo_unfinished(holder: Path, destination: Path) -> None:
    """Takes the journal's moves back, unless the last was made."""
    if not (journal := holder / JOURNAL).exists():
        return
    moves = [
        (Path(os.path.normpath(destination / source)), Path(os.path.normpath(destination / target)))
        for source, target in json.loads(journal.read_bytes())
    ]
    # A folder that came from elsewhere may bring a journal with it.
    inside = all({destination, holder} & set(x.parents) for move in moves for x in move)
    for source, target in reversed(moves) if inside and moves[-1][0].exists() else ():
        if os.path.lexists(target) and source.is_dir() and not files_in(source):
            shutil.rmtree(source)  # we made it, in place of the user's file or link
        if os.path.lexists(target) and not os.path.lexists(source):
            target.rename(source)
    journal.unlink()


def _clear(holder: Path, destination: Path) -> None:
    _undo_unfinished(holder, destination)
    shutil.rmtree(holder)


def _clear_abandoned(destination: Path) -> None:
    for home in (destination.parent, destination):
        for holder in list(home.glob(f"{_prefix(destination)}*")):
            with suppress(OSError), _locked(holder, wait=False):  # so its build was killed
                _clear(holder, destination)


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Against other builds. The system lets go when a process dies."""
    with ExitStack() as stack:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:  # it is not there yet, or is on a network file system that cannot lock
            if not wait:
                raise
        yield
