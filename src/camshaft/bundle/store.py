"""A bundle's manifest, and the hashes of its files. Its records take long to import."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TYPE_CHECKING, Any

from camshaft import limits
from camshaft.errors import InputError

if TYPE_CHECKING:
    from camshaft.results import Manifest
    from camshaft.results.evidence import Scored

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SCORED_FILE = "scored.json"
MEASUREMENTS = "measurements"
SIGNED_HASHES, SIGNATURE = "bundle.sha256", "bundle.sha256.sig"


def read_sealed(folder: Path) -> dict[str, Any] | None:
    """The manifest's values, if they are as a build wrote them, and so need no checks."""
    path = folder / MANIFEST
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and path.stat().st_size <= limits.TEXT_BYTES:
            values = json.loads(path.read_bytes())
            ours = isinstance(values, dict) and values.get("format_version") == FORMAT_VERSION
            if ours and values.get("seal") == _seal(values):
                return dict(values)
    return None


def read_manifest(folder: Path) -> Manifest:
    from camshaft.config import read_json

    path = folder / MANIFEST
    if not path.is_file():
        if inner := sorted(str(found.parent) for found in folder.glob(f"*/{MANIFEST}")):
            raise InputError(
                f"{folder} is not a bundle itself. Name one in it: {', '.join(inner)}."
            )
        found = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"{folder} is not a bundle: {found}. Make one with `camshaft optimize`.")
    return checked_manifest(folder, read_json(path))


def checked_manifest(folder: Path, values: Any) -> Manifest:
    from camshaft.config import validate
    from camshaft.results import Manifest

    path = folder / MANIFEST
    version = values.get("format_version") if isinstance(values, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{folder} is not a bundle: its {MANIFEST} is another program's.")
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} has the format version {version}. Upgrade Camshaft to open it.")
    manifest = validate(Manifest, values, str(path))
    if "qdq" not in manifest.files:
        raise InputError(f"{path} is damaged: its files have no 'qdq'. Build it again.")
    of_parts = (name for part in manifest.parts for name in part.files.values())
    for name in (*manifest.files.values(), *of_parts, *manifest.hashes):
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise InputError(f"{path} names '{name}', which is outside the bundle. Build it again.")
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """It holds the hash of every file so far. The report comes later, and may be drawn again."""
    hashes = {name: file_hash(folder / name) for name in files_in(folder)}
    manifest = manifest.model_copy(update={"hashes": hashes})
    seal = _seal(json.loads(manifest.model_dump_json()))
    text = manifest.model_copy(update={"seal": seal}).model_dump_json(indent=2)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def read_scored(folder: Path, manifest: Manifest) -> Scored | None:
    from camshaft.results.evidence import Scored

    if "scored" not in manifest.files:
        return None
    require_intact(folder, manifest, [SCORED_FILE])
    return Scored.model_validate_json((folder / SCORED_FILE).read_bytes())


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def damage(folder: Path, manifest: Manifest, names: list[str]) -> list[str]:
    """In words, each of these files that is missing or is not as it was written."""
    return [
        f"{name} is missing" if not (folder / name).is_file() else f"{name} has changed"
        for name in names
        if not (folder / name).is_file() or file_hash(folder / name) != manifest.hashes.get(name)
    ]


def require_intact(folder: Path, manifest: Manifest, names: list[str]) -> None:
    if found := damage(folder, manifest, names):
        raise InputError(f"{folder}: {found[0]}. Copy or build the bundle again.")


def own_files(manifest: Manifest) -> list[str]:
    """All that the build wrote."""
    return sorted({MANIFEST, *manifest.hashes, *manifest.files.values()})


def hashed_files(manifest: Manifest) -> list[str]:
    """All that must be as the build wrote them."""
    return sorted(set(own_files(manifest)) - {MANIFEST, manifest.files.get("report")})


def paths_read(folder: Path) -> list[Path]:
    """What a command that takes this bundle may read, and so must not write."""
    names = *own_files(read_manifest(folder)), MEASUREMENTS, SIGNED_HASHES, SIGNATURE
    return [folder / name for name in names]


def is_as_written(folder: Path, manifest: Manifest, name: str) -> bool:
    """False for a file that is missing, was edited, or is now reached through a link."""
    from camshaft.config import read_json
    from camshaft.files import is_sealed

    path = folder / name
    if not path.is_file() or path.resolve() != folder.resolve() / name:
        return False
    if name == MANIFEST:
        return manifest.seal == _seal(read_json(path))
    return file_hash(path) == manifest.hashes[name] if name in manifest.hashes else is_sealed(path)


def _seal(manifest: dict[str, Any]) -> str:
    """The hash of all its other values, by which an edit shows."""
    return hashlib.sha256(json.dumps(manifest | {"seal": ""}, sort_keys=True).encode()).hexdigest()


def files_in(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(str(PurePosixPath(path.relative_to(folder))) for path in paths)
