"""Putting a project in its folder: whole or not at all, and never at the cost of a user's edit."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from shutil import copy, copyfile

from camshaft.bundle.store import file_hash, files_in
from camshaft.config import read_json, validate
from camshaft.errors import InputError
from camshaft.files import is_vacant, naming, replacing
from camshaft.results import Record
from camshaft.runtime import USER_FOLDER
from camshaft.runtime.stages import Content

RECORD = "deployed.json"


class Written(Record):
    """What an earlier `deploy` wrote: each path's SHA-256."""

    hashes: dict[str, str]


def earlier_files(output: Path) -> Mapping[str, str]:
    if is_vacant(output):
        return {}
    if not (output / RECORD).is_file():
        raise InputError(
            f"{output} is neither an empty folder nor a deployed project. Choose another with -o."
        )
    return validate(Written, read_json(output / RECORD), str(output / RECORD)).hashes


def write_draft(files: Mapping[str, Content], draft: Path, output: Path) -> None:
    """The user's own files are taken from `output`, so that the program is built with them."""
    for name, content in files.items():
        (path := draft / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            copyfile(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    for name in own_work(output):
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        copyfile(output / name, draft / name)


def own_work(output: Path) -> list[str]:
    """The files in the user's folder that are not just as they were written."""
    earlier, names = earlier_files(output), files_in(output / USER_FOLDER)
    paths = (f"{USER_FOLDER}/{name}" for name in names)
    return [x for x in paths if (output / x).is_file() and _hash(output / x) != earlier.get(x)]


def install(draft: Path, output: Path) -> None:
    earlier, users = earlier_files(output), own_work(output)
    hashes = {name: _hash(draft / name) for name in files_in(draft) if name not in users}
    (draft / RECORD).write_text(json.dumps({"hashes": hashes}, indent=2) + "\n", "utf-8")
    # Files that stay the same keep their times, so that the user's build does not start anew.
    names = [x for x in [*hashes, RECORD] if _hash(output / x) != _hash(draft / x)]

    def is_ours(path: Path, _: Path) -> bool:
        name = path.relative_to(output).as_posix()
        return name == RECORD or _hash(path) == earlier.get(name)

    with replacing([output / name for name in names], is_ours) as drafts, naming(output):
        for name, path in zip(names, drafts, strict=True):
            copy(draft / name, path)
    with naming(output):
        for name in earlier.keys() - hashes.keys():
            path = output / name
            if path.resolve().is_relative_to(output.resolve()) and _hash(path) == earlier[name]:
                path.unlink()
                with suppress(OSError):  # the folder holds more
                    path.parent.rmdir()


def _hash(path: Path) -> str:
    return file_hash(path) if path.is_file() else ""
