"""Running a `cpu` bundle by its own library, which needs no graph and so opens at once."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from camshaft.cache import scratch_folder
from camshaft.errors import InputError
from camshaft.execute.libraries import loaded_copy

if TYPE_CHECKING:
    from camshaft.execute.session import Session
    from camshaft.feeds import InputSpec

HUGE_PAGE_BYTES = 2 << 20  # Linux may map a file that is written in such pieces as huge pages


class Compiled:
    """Holds the library, and the QDQ file that lay beside it. Raises an OSError or an InputError
    unless both are as the build wrote them."""

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.manifest, self._folder, files = manifest, folder, manifest["files"]
        # A thread may still be running the library as the process ends.
        weakref.finalize(self, (held := ExitStack()).close).atexit = False
        self._qdq = held.enter_context((folder / files["qdq"]).open("rb"))
        digests: list[Any] = []
        hashing = Thread(target=lambda: digests.append(hashlib.file_digest(self._qdq, "sha256")))
        hashing.start()

        def copy(path: Path) -> None:
            with (folder / files["artifact"]).open("rb") as library:
                self._copy("artifact", library, path)

        try:
            self._library = held.enter_context(loaded_copy("library.so", copy))
        finally:
            hashing.join()
        self._require("qdq", digests[0].hexdigest() if digests else "")

    def function(self, name: str) -> Any:
        return self._library[f"{self.manifest['library']['name']}_{name}"]

    def ports(self, side: str) -> list[InputSpec]:
        import numpy as np

        from camshaft.feeds import InputSpec

        ports = self.manifest["io"][side]
        return [InputSpec(x["name"], tuple(x["shape"]), np.dtype(x["dtype"])) for x in ports]

    def session(self) -> Session:
        """It must not outlive this object."""
        from camshaft.execute.session import LibrarySession

        sizes = (self.manifest["library"][key] for key in ("arena_bytes", "progress_bytes"))
        functions = {f"model_{name}": self.function(name) for name in ("run", "share")}
        return LibrarySession(self.ports("inputs"), self.ports("outputs"), *sizes, **functions)

    @contextmanager
    def qdq(self) -> Iterator[Path]:
        """A copy of that file, as a later build may have taken its place."""
        with scratch_folder() as scratch:
            self._qdq.seek(0)
            self._copy("qdq", self._qdq, path := Path(scratch, "model.qdq.onnx"))
            yield path

    def _copy(self, role: str, source: BufferedReader, path: Path) -> None:
        digest, piece = hashlib.sha256(), memoryview(bytearray(HUGE_PAGE_BYTES))
        with path.open("wb") as copy:
            while count := source.readinto(piece):
                digest.update(piece[:count])
                copy.write(piece[:count])
        self._require(role, digest.hexdigest())

    def _require(self, role: str, digest: str) -> None:
        name = self.manifest["files"][role]
        if digest != self.manifest["hashes"].get(name):
            raise InputError(f"{self._folder}: {name} has changed. Copy or build the bundle again.")


def open_compiled(folder: Path, manifest: dict[str, Any]) -> Compiled | None:
    """Gives None unless the library is intact, runs here, and gave the simulator's very results."""
    if not (manifest.get("library") and manifest["accuracy"]["exact"]):
        return None
    takes_frames = manifest["camera"] and any(x["port"] for x in manifest["camera"]["inputs"])
    if not takes_frames:
        with suppress(OSError, InputError):
            if (compiled := Compiled(folder, manifest)).function("supported")():
                return compiled
    return None
