"""The compiler's input as a Deep Learning Container, for those who deploy with SNPE or QAIRT."""

import io
import re
import zipfile
from pathlib import Path

from camshaft.backends.hexagon import qnn
from camshaft.errors import ToolError
from camshaft.results import Build

_TIMESTAMP = re.compile(rb'(?<="timestamp": ")\d{4}-\d\d-\d\d \d\d:\d\d:\d\d')


def with_dlc(folder: Path, build: Build) -> Build:
    """Adds one file for each NPU part."""
    assert isinstance(build.compiler.options, dict)
    models = [(x.files or build.files)["compiler_input"] for x in build.parts if not x.on_host]
    try:
        parts = [
            x for name in models for x in qnn.containers(folder / name, build.compiler.options)
        ]
    except ToolError as error:
        return build.model_copy(update={"notes": (*build.notes, f"There is no DLC file. {error}")})
    files, notes = dict(build.files), build.notes
    for number, content in enumerate(parts, start=1):
        suffix = f"_{number}" if number > 1 else ""
        files[f"dlc{suffix}"] = f"model{suffix}.dlc"
        (folder / f"model{suffix}.dlc").write_bytes(_undated(content))
    if build.fallback:
        notes += ("A DLC file holds only NPU nodes: SNPE and QAIRT leave the host's to you.",)
    return build.model_copy(update={"files": files, "notes": notes})


def _undated(content: bytes) -> bytes:
    """So that a build repeats. A DLC is a ZIP file, whose metadata is JSON with no checksum."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        summed = any(x.CRC for x in archive.infolist() if x.filename.startswith("dlc.metadata"))
    return content if summed else _TIMESTAMP.sub(b"1980-01-01 00:00:00", content)
