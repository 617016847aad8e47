"""Scoring an artifact, which runs on all its samples at once, as if it ran on one at a time."""

from collections.abc import Mapping

import numpy as np

from camshaft.backends import Tensors
from camshaft.execute.runner import Run
from camshaft.flow.job import fingerprint


class NotRecordedError(Exception):
    """The inputs depend on earlier outputs, or on chance."""


class Recorder:
    """Runs as `run` does, and keeps the distinct inputs: all of them, or none if over `most`."""

    def __init__(self, run: Run, most: int) -> None:
        self._run, self._most = run, most
        self.feeds: dict[bytes, Tensors] = {}

    def __call__(self, feeds: Tensors) -> Tensors:
        if self._most:
            self.feeds[fingerprint(feeds)] = _copied(feeds)
        if len(self.feeds) > self._most:
            self.feeds, self._most = {}, 0
        return self._run(feeds)


def replaying(results: Mapping[bytes, Tensors]) -> Run:
    """A run that gives recorded `results`, which go by the fingerprints of their inputs."""

    def run(feeds: Tensors) -> Tensors:
        if (outputs := results.get(fingerprint(feeds))) is None:
            raise NotRecordedError
        return _copied(outputs)

    return run


def _copied(tensors: Tensors) -> Tensors:
    return {name: np.array(value) for name, value in tensors.items()}
