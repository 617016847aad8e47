"""A run's state on disk. Only the very same run can take it up."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch

from camshaft.errors import InputError
from camshaft.ir import Graph
from camshaft.ir.digest import digest
from camshaft.quantize.finetune.views import Feeds


def fingerprint(graphs: Iterable[Graph], sets: Iterable[Feeds], settings: object) -> str:
    found = hashlib.sha256(repr((settings, [digest(graph) for graph in graphs])).encode())
    for samples in sets:
        found.update(repr(len(samples)).encode())
        for position in range(len(samples)):
            for value in samples[position].values():
                found.update(np.asarray(value).tobytes())
    return found.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    key: str

    @property
    def _partial(self) -> Path:
        return self.path.with_name(f"{self.path.name}.partial")

    def load(self) -> dict[str, Any] | None:
        """None where there is none, or it is damaged, or it is another run's."""
        self._partial.unlink(missing_ok=True)  # of a run that was killed as it saved
        try:
            with ZipFile(self.path) as archive:
                if archive.testzip():  # PyTorch does not check the sums that it writes
                    return None
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            return dict(state) if state["key"] == self.key else None
        except Exception:  # a damaged file can raise nearly anything
            return None

    def save(self, state: dict[str, Any]) -> None:
        try:
            with self._partial.open("wb") as file:
                torch.save({**state, "key": self.key}, file)
            self._partial.replace(self.path)
        except (OSError, RuntimeError) as error:  # PyTorch gives a full disk as the second
            raise InputError(
                f"Cannot write the checkpoint {self.path}: {error}. Make room, or choose "
                "another output."
            ) from error
        finally:
            self._partial.unlink(missing_ok=True)
