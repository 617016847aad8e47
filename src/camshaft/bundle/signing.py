"""A bundle's signature: Ed25519 over a list of its files' hashes, as sha256sum writes one.

Whoever gives a key works on a private copy of the signed files. So nothing else that lies in the
folder, or that arrives there after the check, can be read or run.
"""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from camshaft import files, limits
from camshaft.bundle import store
from camshaft.bundle.store import MANIFEST, SIGNATURE, SIGNED_HASHES, file_hash
from camshaft.cache import scratch_folder
from camshaft.errors import InputError
from camshaft.formats.onnx import custom

PROBLEMS_NAMED = 10
_ENTRY = re.compile(r"([0-9a-f]{64})  (.+)")
_MEASUREMENT = re.compile(rf"{store.MEASUREMENTS}/[^/]+\.json")


class SignatureError(InputError):
    def __init__(self, folder: Path, *problems: str) -> None:
        self.problems = problems[:PROBLEMS_NAMED]
        if more := len(problems[PROBLEMS_NAMED:]):
            self.problems += (f"{more} more files are not as they were signed",)
        super().__init__(f"{folder} is not trusted: {'; '.join(self.problems)}.")


@dataclass(frozen=True)
class Signed:
    folder: Path
    files: tuple[str, ...]
    signer: str  # the key's fingerprint
    unsigned: tuple[str, ...] = ()  # measurements that came later, and the report that shows them


def sign(folder: Path, key: Path, passphrase: Callable[[], str]) -> Signed:
    """Signs the bundle's files, with its measurements and any that the user added."""
    from camshaft.bundle import keys

    manifest = store.read_manifest(folder)
    _require_outside(key, folder, "where it would be shipped")
    private = keys.read_private(key, passphrase)
    store.require_intact(folder, manifest, store.hashed_files(manifest))
    names = sorted({*_visible_files(folder), *store.hashed_files(manifest)})
    for name in names:
        if not _is_plain(folder, name):
            raise InputError(f"{folder / name} is a link or a special file. Put a file there.")
        if not name.isprintable() or "\\" in name:
            raise InputError(f"{folder} holds {name!r}, which sha256sum cannot list. Rename it.")
    listed = "".join(f"{file_hash(folder / name)}  {name}\n" for name in names).encode()
    contents = {folder / SIGNED_HASHES: listed, folder / SIGNATURE: private.sign(listed)}
    with files.replacing(list(contents), lambda old, new: True) as drafts:
        for (path, content), draft in zip(contents.items(), drafts, strict=True):
            with files.naming(path):
                draft.write_bytes(content)
    return Signed(folder, tuple(names), keys.fingerprint(private.public_key()))


@contextmanager
def trusted(folder: Path, key: Path | None) -> Iterator[Path]:
    """The folder to read a bundle from: with a key, the copy of its signed files."""
    if key is None:
        yield folder
        return
    with signed_copy(folder, key) as signed:
        if signed.unsigned:
            logging.getLogger("camshaft").warning(
                "Measurements of %r that came after its signature are left out.", str(folder)
            )
        yield signed.folder


def copies_of(libraries: custom.Libraries, folder: Path, copy: Path) -> list[Path]:
    """The user's libraries, with each that lies in the bundle taken from its trusted copy."""
    home = folder.resolve()
    return [
        copy / path.resolve().relative_to(home)
        if copy != folder and path.resolve().is_relative_to(home)
        else path
        for path in custom.paths_of(libraries)
    ]


@contextmanager
def signed_copy(folder: Path, key: Path) -> Iterator[Signed]:
    """Raises a SignatureError unless the folder holds what this key's owner signed."""
    from camshaft.bundle import keys

    if not (folder / MANIFEST).is_file():
        store.read_manifest(folder)  # which says what else it is
    _require_outside(key, folder, "so it proves nothing of it")
    public = keys.read_public(key)
    listed, signature = (_read(folder, name) for name in (SIGNED_HASHES, SIGNATURE))
    if not keys.has_signed(public, listed, signature):
        raise SignatureError(
            folder, f"it was signed with another key than {key}, or its signature has changed"
        )
    hashes = {name: digest for digest, name in _ENTRY.findall(os.fsdecode(listed))}
    with scratch_folder() as scratch:
        unsigned = _copy(folder, hashes, Path(scratch))
        yield Signed(Path(scratch), tuple(hashes), keys.fingerprint(public), unsigned)


def _copy(folder: Path, hashes: Mapping[str, str], copy: Path) -> tuple[str, ...]:
    """Copies the signed files and hashes the copies. Gives the names that may stay unsigned."""
    added = [name for name in _visible_files(folder) if name not in hashes]
    later = [name for name in added if _MEASUREMENT.fullmatch(name) and _is_plain(folder, name)]
    problems = {}
    for name, digest in hashes.items():
        if not os.path.lexists(folder / name):
            problems[name] = "is missing"
        elif not _is_plain(folder, name):
            problems[name] = "is now a link or a special file"
        else:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / name, copy / name)
            if file_hash(copy / name) != digest:
                problems[name] = "has changed since it was signed"
                (copy / name).unlink()
    problems |= {name: "was added after it was signed" for name in added if name not in later}
    if later and (copy / MANIFEST).exists():
        report = store.read_manifest(copy).files.get("report", "")
        if problems.pop(report, None):  # attaching a measurement draws it again
            later.append(report)
    if problems:
        raise SignatureError(folder, *(f"{name} {what}" for name, what in problems.items()))
    return tuple(later)


def _visible_files(folder: Path) -> list[str]:
    """All but the signature, and the hidden files that git and file managers leave."""
    names = (x for x in store.files_in(folder) if x not in (SIGNED_HASHES, SIGNATURE))
    return [name for name in names if "/." not in f"/{name}"]


def _is_plain(folder: Path, name: str) -> bool:
    path = folder / name
    return path.is_file() and path.resolve() == folder.resolve() / name


def _read(folder: Path, name: str) -> bytes:
    if not (folder / name).is_file():
        raise SignatureError(folder, f"it is not signed, as it has no {name}")
    with (folder / name).open("rb") as file:
        return file.read(limits.SETTINGS_BYTES)  # a longer one fails its signature


def _require_outside(key: Path, folder: Path, reason: str) -> None:
    places = key.resolve(), key.parent.resolve() / key.name
    if key.is_file() and any(place.is_relative_to(folder.resolve()) for place in places):
        raise InputError(f"The key {key} lies in the bundle, {reason}. Keep it elsewhere.")
