"""Test vectors: one input and its outputs as the artifact stores them, with instructions."""

import re
import shlex
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from camshaft.backends import Backend, Tensors
from camshaft.backends.parts import separate_parts
from camshaft.backends.ports import unpack
from camshaft.ir import Array
from camshaft.results import Build, Port

FOLDER, EXPECTED = "vectors", "expected"
INSTRUCTIONS = f"{FOLDER}/README.md"


def input_file(position: int) -> str:
    """The path of an input's test vector. It goes by position, as names can be anything."""
    return f"{FOLDER}/input-{position}.raw"


def expected_file(position: int) -> str:
    return f"{FOLDER}/{EXPECTED}/output-{position}.raw"


def write_vectors(
    folder: Path, backend: Backend, build: Build, inputs: Tensors, outputs: Tensors
) -> None:
    (folder / FOLDER / EXPECTED).mkdir(parents=True, exist_ok=True)
    rows = []
    for ports, tensors, name in (
        (build.io.inputs, inputs, input_file),
        (build.io.outputs, outputs, expected_file),
    ):
        for position, port in enumerate(ports):
            stored = np.asarray(tensors[port.name], _little(port)).tobytes()
            (folder / name(position)).write_bytes(stored)
            rows.append((name(position), port, len(stored)))
    environment = Environment(
        loader=PackageLoader("camshaft.bundle", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["shell"] = lambda word: shlex.quote(_one_line(word))
    environment.filters["cell"] = lambda word: re.sub(r"([^\w ./-])", r"\\\1", _one_line(word))
    own = backend.instructions.read_text("utf-8") if backend.instructions else None
    template = environment.from_string(own) if own else environment.get_template("vectors.md.jinja")
    fed, parts = rows[: len(build.io.inputs)], separate_parts(build)
    text = template.render(target=backend.target, build=build, rows=rows, inputs=fed, parts=parts)
    (folder / INSTRUCTIONS).write_text(text, encoding="utf-8")


def read_vector(path: Path, port: Port) -> Array:
    return unpack(port, np.fromfile(path, _little(port)))


def _little(port: Port) -> np.dtype[np.generic]:
    return np.dtype(port.dtype).newbyteorder("<")


def _one_line(word: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", "?", word)
