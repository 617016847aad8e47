"""Compiling candidates on a user's Dask cluster."""

import pickle
import warnings
from concurrent.futures import CancelledError
from importlib.util import find_spec

from camshaft.backends import Backend
from camshaft.cache import code_hash
from camshaft.errors import InputError
from camshaft.flow.search.candidate import Candidate, Outcome

CONNECT_S = 10
POLL_S = 1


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
            cause = f"worker {unlike[0]} differs from this machine" if unlike else "has no workers"
            raise InputError(
                f"The cluster at '{address}' {'cannot be used: ' * bool(unlike)}{cause}. Start "
                "workers that have the same versions of Camshaft and of the target's compiler."
            )

    def compile(self, candidate: Candidate, limit_s: float) -> Outcome | None:
        """None if the cluster has gone. Dask itself hands a lost worker's task to another."""
        from distributed import KilledWorker

        # With the nodes first and in order, pickle need not recurse down the graph.
        packed = pickle.dumps((candidate.graph.nodes, candidate))
        try:
            with warnings.catch_warnings(action="ignore"):  # that weights make a large task
                future = self._client.submit(_compile, packed, limit_s, pure=False)
            while self._client.status == "running" and self._client.nthreads():
                try:
                    outcome: Outcome = future.result(POLL_S)
                    return outcome
                except TimeoutError:
                    continue
        except KilledWorker:
            return "it took down each worker that tried it"
        except (OSError, CancelledError, RuntimeError):
            pass
        return None

    def close(self) -> None:
        self._client.close()


def _identity(backends: list[Backend]) -> list[str]:
    return [code_hash(), *(backend.fingerprint() for backend in backends)]


def _compile(packed: bytes, limit_s: float) -> Outcome:
    candidate: Candidate = pickle.loads(packed)[1]
    return candidate.compile(limit_s)
