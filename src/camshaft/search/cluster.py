"""Working on a user's Dask cluster."""

import pickle
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.util import find_spec
from typing import TypeVar

import numpy as np

from camshaft.backends import Backend
from camshaft.cache import code_hash
from camshaft.errors import InputError
from camshaft.ir import Graph
from camshaft.search.candidate import Candidate, Outcome

CONNECT_S = 10
POLL_S = 1

Result = TypeVar("Result")


class Cluster:
    def __init__(self, address: str, backends: list[Backend]) -> None:
        if find_spec("distributed") is None:
            raise InputError(
                '--cluster needs Dask. Install the extra: pip install ".[cluster]" in a clone.'
            )
        from distributed import Client

        try:
            self._client = Client(address, timeout=CONNECT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at '{address}': {error}. Give the address that "
                "`dask scheduler` prints, such as tcp://HOST:8786."
            ) from None
        self.threads: int = sum(self._client.nthreads().values())
        theirs = self._client.run(_identity, backends, on_error="return")
        unlike = [worker for worker, found in theirs.items() if found != _identity(backends)]
        if unlike or not theirs:
            self.close()
            cause = "has no workers"
            if unlike:
                cause = f"cannot be used: worker {unlike[0]} differs from this machine"
            raise InputError(
                f"The cluster at '{address}' {cause}. Start "
                "workers that have the same versions of Camshaft and of the target's compiler."
            )

    def compile(self, candidate: Candidate, limit_s: float) -> Outcome | None:
        """Compiles on a worker. None if the cluster has gone."""
        from distributed import KilledWorker

        try:
            return self._submit([candidate.graph], _compile, (candidate, limit_s))
        except KilledWorker:
            return "it took down each worker that tried it"

    def call(
        self, graphs: Sequence[Graph], function: Callable[..., Result], *arguments: object
    ) -> Result:
        """Calls on a worker, or here if none can. `graphs` are those among the arguments."""
        from distributed import KilledWorker

        result = None
        with suppress(KilledWorker):
            result = self._submit(graphs, function, arguments)
        return function(*arguments) if result is None else result

    def close(self) -> None:
        self._client.close()

    def _submit(
        self, graphs: Sequence[Graph], function: Callable[..., Result], arguments: Sequence[object]
    ) -> Result | None:
        """Dask itself hands a lost worker's task to another."""
        # With the nodes first and in order, pickle need not recurse down a graph.
        packed = pickle.dumps(([graph.nodes for graph in graphs], function, arguments))
        with suppress(OSError, CancelledError, RuntimeError):
            with warnings.catch_warnings(action="ignore"):  # that weights make a large task
                future = self._client.submit(_unpack_and_call, packed, pure=False)
            while self._client.status == "running" and self._client.nthreads():
                with suppress(TimeoutError):
                    result: Result = future.result(POLL_S)
                    return result
        return None


def _identity(backends: list[Backend]) -> list[str]:
    return [code_hash(), *(backend.fingerprint() for backend in backends)]


def _unpack_and_call(packed: bytes) -> object:
    _, function, arguments = pickle.loads(packed)
    with np.errstate(all="ignore"):
        return function(*arguments)


def _compile(candidate: Candidate, limit_s: float) -> Outcome:
    return candidate.compile(limit_s)
