"""Compiling many candidates at once, and each only once: the cache outlives a build."""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock
from uuid import uuid4

from camshaft import cache, tool
from camshaft.backends import Backend
from camshaft.results import Build
from camshaft.search.candidate import Candidate, Outcome
from camshaft.search.cluster import Cluster

NAMESPACE = "candidates"
MOST_LOCAL = 4  # compilers at once; each can take a gigabyte
# A compile has hung if it takes this long, and also so many times the first that ended.
LEAST_LIMIT_S, PATIENCE = 180.0, 4
KEPT_BYTES = 256 << 20  # of the latest candidates' files, among which the winner's usually are


class Compilers:
    """Each thread only waits for a compiler's own process, here or on the cluster."""

    def __init__(self, cluster: Cluster | None) -> None:
        self.cluster, self._first_s, self._stop = cluster, 0.0, Event()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else MOST_LOCAL
        workers = cluster.threads if cluster else min(cores, MOST_LOCAL)
        self._threads = ThreadPoolExecutor(workers)
        # One compiles what the search waits for, and here the search itself needs a core.
        self.spare = max(workers - (1 if cluster else 2), 0)
        self.asked: dict[object, Future[Outcome]] = {}
        self._scratch = TemporaryDirectory(prefix="camshaft-", ignore_cleanup_errors=True)
        self._kept: dict[object, tuple[Build, Path, int]] = {}  # with its folder and that size
        self._keeping = Lock()

    def submit(self, candidate: Candidate) -> Future[Outcome]:
        """Equal candidates get the same future."""
        key = candidate.key()
        if key in self.asked:
            return self.asked[key]
        if candidate.backend.timed:  # so it runs here, and alone
            self.asked[key] = Future()
            self.asked[key].set_result(candidate.compile(tool.TIME_LIMIT_S))
        else:
            self.asked[key] = self._threads.submit(self._cached, candidate, key, self._stop)
        return self.asked[key]

    def build(self, candidate: Candidate, folder: Path) -> Build:
        """Puts a candidate's files in `folder`. It is compiled again only if they are gone."""
        with self._keeping:
            found = self._kept.pop(candidate.key(), None)
        if not found:
            return candidate.build(folder)
        build, kept, _ = found
        for path in filter(Path.is_file, kept.rglob("*")):
            copy = folder / path.relative_to(kept)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
            with suppress(OSError):  # not every file system has permissions
                shutil.copymode(path, copy)
        shutil.rmtree(kept)
        return build

    def cancel(self) -> None:
        self._stop.set()
        self._stop = Event()
        for future in self.asked.values():
            future.cancel()
        self.asked = {
            key: future
            for key, future in self.asked.items()
            if future.done() and not future.cancelled() and isinstance(future.result(), Build)
        }

    def close(self) -> None:
        self.cancel()
        self._threads.shutdown(wait=False)
        self._scratch.cleanup()
        if self.cluster:
            self.cluster.close()

    def _cached(self, candidate: Candidate, key: object, stop: Event) -> Outcome:
        """A failure is not kept, as the machine may have been its cause."""
        if (kept := cache.read(key, NAMESPACE)) is not None:
            with suppress(ValueError):
                return Build.model_validate_json(kept)
        start_s, limit_s = time.monotonic(), max(LEAST_LIMIT_S, PATIENCE * self._first_s)
        outcome = self.cluster and self.cluster.compile(candidate, limit_s)
        folder = Path(self._scratch.name, uuid4().hex)
        outcome = outcome or candidate.compile(limit_s, stop, folder)
        if isinstance(outcome, Build):
            self._first_s = self._first_s or time.monotonic() - start_s
            cache.write(key, outcome.model_dump_json().encode(), NAMESPACE)
            self._keep(key, outcome, folder)
        return outcome

    def _keep(self, key: object, build: Build, folder: Path) -> None:
        with self._keeping, suppress(OSError):
            if folder.is_dir():
                self._kept[key] = build, folder, sum(x.stat().st_size for x in folder.rglob("*"))
            while sum(size for _, _, size in self._kept.values()) > KEPT_BYTES:
                shutil.rmtree(self._kept.pop(next(iter(self._kept)))[1])


@contextmanager
def compilers_at(address: str | None, backends: list[Backend]) -> Iterator[Compilers]:
    compilers = Compilers(Cluster(address, backends) if address else None)
    try:
        yield compilers
    finally:
        compilers.close()
