"""A bundle's measurements. Each is a file of its own, outside the hashed ones."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from camshaft.backends.parts import separate_parts
from camshaft.bundle.store import MEASUREMENTS
from camshaft.errors import InputError
from camshaft.files import write_whole
from camshaft.results import Manifest
from camshaft.results.measurement import Log, Measurement, Span
from camshaft.units import format_shape

DEPLOYED = ("artifact", "compiler_input", "qdq")


def build_digest(manifest: Manifest) -> str:
    """The same for a rebuild that changes nothing on the board."""
    hashes = [manifest.hashes.get(manifest.files.get(role, "")) for role in DEPLOYED]
    hashes += [manifest.hashes.get(x) for p in separate_parts(manifest) for x in p.files.values()]
    return _digest(json.dumps([manifest.target, manifest.compiler.options, hashes]))


def deployed_files(manifest: Manifest) -> list[str]:
    """The files that a build's time is of."""
    own = [manifest.files[role] for role in DEPLOYED if role in manifest.files]
    return own + [name for part in separate_parts(manifest) for name in part.files.values()]


def measurements(
    folder: Path, manifest: Manifest, added: Iterable[Measurement] = ()
) -> tuple[Measurement, ...]:
    """Those of this build, with any that are about to be `added`, coldest first."""
    build = build_digest(manifest)
    found = {_file_name(one): one for one in (*_stored(folder), *added) if one.build == build}
    ours = (found[name] for name in sorted(found))
    return tuple(sorted(ours, key=lambda one: (one.temperature_c is None, one.temperature_c)))


def orphans(folder: Path, manifest: Manifest) -> list[Measurement]:
    """Those of the builds that this one replaced."""
    return [one for one in _stored(folder) if one.build != build_digest(manifest)]


def governing(found: tuple[Measurement, ...]) -> Measurement | None:
    """The one that stands for the bundle: the slowest of those that time the most of a call."""
    for span in get_args(Span):
        if timed := [one for one in found if one.span == span]:
            return max(timed, key=lambda one: one.latency.ms if one.latency else 0)
    return None


def is_timed(manifest: Manifest, found: Iterable[Measurement]) -> bool:
    """Whether a run times an inference of this build, and so can take its own figure's place."""
    return any(one.latency and not any(mismatches(x, manifest) for x in one.logs) for one in found)


def mismatches(log: Log, manifest: Manifest) -> list[str]:
    """In words, the signs that a log is of another model or another engine."""
    found = []
    shapes = [str(value) for key, value in log.details.items() if key.startswith("Input ")]
    ours = [format_shape(port.shape) for port in manifest.io.inputs]
    if shapes and sorted(shapes) != sorted(ours):
        found.append(
            f"{log.file} ran inputs of {', '.join(shapes)}, and the bundle's are "
            f"{', '.join(ours)}. Is it another model's?"
        )
    if log.stages and (target := log.details.get("Target")) != manifest.target:
        found.append(f"{log.file} ran a program for {target}. Is it another bundle's?")
    for_dla = manifest.target_definition["options"].get("device") == "dla"
    if for_dla and log.details.get("dla_subgraphs") == 0:
        found.append(f"{log.file} puts no layer on the DLA, so it timed the GPU.")
    return found


def store(folder: Path, *found: Measurement, beside: Mapping[Path, str] = {}) -> None:
    """Writes these and the files `beside` them, all or none.

    Each is named after its content, so attaching twice changes nothing.
    """
    named = {folder / MEASUREMENTS / _file_name(one): _text(one) for one in found}
    write_whole({**{path: text for path, text in named.items() if not path.exists()}, **beside})


def _text(measurement: Measurement) -> str:
    return measurement.model_dump_json(indent=2) + "\n"


def _file_name(measurement: Measurement) -> str:
    return f"{_digest(_text(measurement))}.json"


def _stored(folder: Path) -> list[Measurement]:
    return [_read(path) for path in sorted((folder / MEASUREMENTS).glob("[!.]*.json"))]


def _read(path: Path) -> Measurement:
    try:
        return Measurement.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or is not a measurement. Remove it, and attach its logs again."
        ) from error


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
