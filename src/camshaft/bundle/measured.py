"""A bundle's measurements. Each is a file of its own, outside the hashed ones."""

import hashlib
import json
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from camshaft.bundle.store import write_whole
from camshaft.errors import InputError
from camshaft.results import Latency, Manifest
from camshaft.results.measurement import Measurement, Span

FOLDER = "measurements"
_DEPLOYED = ("artifact", "compiler_input", "qdq")


def build_digest(manifest: Manifest) -> str:
    """The same for a rebuild that changes nothing on the board."""
    hashes = [manifest.hashes.get(manifest.files.get(role, "")) for role in _DEPLOYED]
    return _digest(json.dumps([manifest.target, manifest.compiler.options, hashes]))


def measurements(folder: Path, manifest: Manifest) -> tuple[Measurement, ...]:
    """Those of this build, coldest first. An earlier build's stay in the folder, unused."""
    found = (_read(path) for path in sorted((folder / FOLDER).glob("[!.]*.json")))
    build = build_digest(manifest)
    ours = (one for one in found if one.build == build)
    return tuple(sorted(ours, key=lambda one: (one.temperature_c is None, one.temperature_c)))


def governing(found: tuple[Measurement, ...]) -> Measurement | None:
    """The one that stands for the bundle: the slowest of those that time the most of a call."""
    for span in get_args(Span):
        if timed := [one for one in found if one.span == span]:
            return max(timed, key=lambda one: one.latency.ms if one.latency else 0)
    return None


def best_latency(folder: Path, manifest: Manifest) -> Latency:
    """What the board measured if a log is attached, and else the build's own figure."""
    chosen = governing(measurements(folder, manifest))
    return chosen.latency if chosen and chosen.latency else manifest.latency


def store(folder: Path, measurement: Measurement) -> Path:
    """It is named after its content, so attaching twice changes nothing."""
    text = measurement.model_dump_json(indent=2) + "\n"
    path = folder / FOLDER / f"{_digest(text)}.json"
    path.parent.mkdir(exist_ok=True)
    return write_whole(path, text)


def _read(path: Path) -> Measurement:
    try:
        return Measurement.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or is not a measurement. Remove it, and attach its logs again."
        ) from error


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
