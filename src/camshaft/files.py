"""Writing outputs whole or not at all, and never at the cost of an input or a user's file."""

import errno
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from camshaft.errors import InputError

SCRATCH = ".camshaft-"  # starts the name of whatever we leave in a user's folder for a while
MAGIC_BYTES = 4
_SEALED = re.compile(rb"(.*)<!-- sha256 ([0-9a-f]{64}) -->\n", re.DOTALL)
_STREAMS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))

IsOurs = Callable[[Path, Path], bool]  # of the file that is there, and the one to replace it


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuses an output that is an input, lies in an input's folder, or is named twice."""
    files = [path for path in outputs if path and not _is_stream(path)]
    if not files:
        return
    sources, places = list(inputs), [os.path.realpath(path) for path in files]
    for path, place in zip(files, places, strict=True):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        if places.count(place) > 1:
            raise InputError(f"{path} is named for two outputs. Give each its own file.")
        for source in sources:
            linked = path.exists() and source.exists() and path.samefile(source)
            if linked or Path(place).is_relative_to(os.path.realpath(source)):
                raise InputError(f"Writing {path} would change the input {source}. Name another.")


def is_vacant(folder: Path) -> bool:
    """Whether it is new or empty. A fresh ext4 volume has a lost+found."""
    return not folder.exists() or (
        folder.is_dir()
        and all(x.name == "lost+found" or x.name.startswith(SCRATCH) for x in folder.iterdir())
    )


def sealed(page: str) -> str:
    """HTML, XML or Markdown with its own hash at its end, by which an edit shows."""
    return f"{page}<!-- sha256 {hashlib.sha256(page.encode()).hexdigest()} -->\n"


def is_sealed(path: Path) -> bool:
    seal = _SEALED.fullmatch(path.read_bytes())
    return seal is not None and hashlib.sha256(seal[1]).hexdigest().encode() == seal[2]


def is_earlier_output(old: Path, new: Path) -> bool:
    """Whether `old` is our output: a page whose seal holds, or a file that starts as `new` does."""
    with old.open("rb") as before, new.open("rb") as after:
        magic, wanted = before.read(MAGIC_BYTES), after.read(MAGIC_BYTES)
    if magic != wanted:
        return not magic
    return magic.lower() != b"<!do" or is_sealed(old)


def kept_path(path: Path) -> Path:
    """A free name beside it."""
    names = (f"{path.name[:200]}.kept{f'-{n}' if n > 1 else ''}" for n in count(1))
    return next(x for x in map(path.with_name, names) if not os.path.lexists(x))


def tell_kept(path: Path, kept: Path) -> None:
    logging.getLogger("camshaft").warning(
        "%r may hold your own work, so it is kept as %r.", str(path), str(kept)
    )


def followed(path: Path) -> Path:
    """Where an output that the user names is written: through any link."""
    return path if _is_stream(path) else Path(os.path.realpath(path))


def write_whole(texts: Mapping[Path, str], is_ours: IsOurs = is_earlier_output) -> None:
    """Writes all of these files, or none."""
    with replacing(list(texts), is_ours) as drafts:
        for (path, text), draft in zip(texts.items(), drafts, strict=True):
            with naming(path):
                draft.write_bytes(text.encode())


@contextmanager
def replacing(paths: Sequence[Path], is_ours: IsOurs = is_earlier_output) -> Iterator[list[Path]]:
    """Gives a draft to write for each path. If the block ends well, all take their places.

    What was there keeps its permissions or, unless it `is_ours`, moves to a `.kept` name.
    """
    with ExitStack() as scratch:
        drafts = []
        for path in paths:
            with naming(path):
                drafts.append(Path(scratch.enter_context(_scratch_for(path)), "new"))
        yield drafts
        kept = {}
        with ExitStack() as undo:
            for path, draft in zip(paths, drafts, strict=True):
                with naming(path):
                    if aside := _install(draft, path, is_ours, undo):
                        kept[path] = aside
            undo.pop_all()
    for path, aside in kept.items():
        tell_kept(path, aside)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Names the output in an error, where the system would name a draft or nothing."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror or error}. Make room, or choose another "
            "output."
        ) from error


def _is_stream(path: Path) -> bool:
    """A device, a pipe, or /dev/stdout even where that leads to a file."""
    return path.exists() and (path.parent in _STREAMS or not (path.is_file() or path.is_dir()))


def _scratch_for(path: Path) -> TemporaryDirectory[str]:
    if path.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    if _is_stream(path) or (path.exists() and not os.access(path.parent, os.W_OK)):
        return TemporaryDirectory(prefix=SCRATCH)
    path.parent.mkdir(parents=True, exist_ok=True)
    return TemporaryDirectory(prefix=SCRATCH, dir=path.parent)


def _install(draft: Path, path: Path, is_ours: IsOurs, undo: ExitStack) -> Path | None:
    """Gives where a user's file went. Each step is listed in `undo` before it is taken."""
    if _is_stream(path):
        with draft.open("rb") as source, path.open("ab") as stream:
            shutil.copyfileobj(source, stream)
        return None
    if not os.path.lexists(path):
        undo.callback(_move_back, path, draft)
        draft.replace(path)
        return None
    old = draft.with_name("old")
    shutil.copy2(path, old, follow_symlinks=False)  # a link would change with a write in place
    if not path.is_symlink():
        with suppress(OSError):  # not every file system has permissions
            shutil.copymode(path, draft)
    if not path.is_symlink() and is_ours(path, draft):
        undo.callback(_put, old, path)
        _put(draft, path)
        return None
    aside = kept_path(draft.parent.with_name(path.name))
    undo.callback(aside.unlink, missing_ok=True)
    old.replace(aside)
    undo.callback(_put, aside, path)
    _put(draft, path)
    return aside


def _move_back(path: Path, draft: Path) -> None:
    if not draft.exists():
        path.rename(draft)


def _put(source: Path, path: Path) -> None:
    """By a rename, or into the file itself where that is mounted or its folder is read-only."""
    try:
        source.replace(path)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EXDEV, errno.EROFS, errno.EACCES, errno.EPERM):
            raise
        # It is cut only at the end, so that a full disk still has room to put the old one back.
        with source.open("rb") as content, path.open("r+b") as file:
            shutil.copyfileobj(content, file)
            file.truncate()
