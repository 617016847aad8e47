"""Compiling one candidate: a pure function, which may run on any machine."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import TypeAlias

import numpy as np

from camshaft.backends import Backend
from camshaft.backends.fallback import counting_unknown_work
from camshaft.cache import code_hash
from camshaft.ir import Graph
from camshaft.ir.digest import digest
from camshaft.results import Build
from camshaft.tool import time_limit

Outcome: TypeAlias = Build | str  # or why there is none


@dataclass(frozen=True)
class Candidate:
    backend: Backend
    graph: Graph
    sram_bytes: int | None

    def key(self) -> tuple[object, ...]:
        return code_hash(), self.backend.fingerprint(), digest(self.graph), self.sram_bytes

    def build(self, folder: Path) -> Build:
        build = self.backend.compile(self.graph, folder, self.sram_bytes)
        return counting_unknown_work(self.graph, build)

    def with_core(self, folder: Path, build: Build) -> Build:
        return self.backend.with_core(self.graph, folder, build, self.sram_bytes)

    def compile(
        self, limit_s: float, stop: Event | None = None, keep: Path | None = None
    ) -> Outcome:
        """Builds it in a temporary folder, which becomes `keep` if that is given."""
        try:
            with (
                TemporaryDirectory(prefix="camshaft-") as folder,
                time_limit(limit_s, stop),
                np.errstate(all="ignore"),
            ):
                build = self.build(Path(folder))
                if keep:
                    with suppress(OSError):
                        Path(folder).rename(keep)
                return build
        except Exception as error:  # whatever went wrong, it costs only this candidate
            return str(error) or type(error).__name__
