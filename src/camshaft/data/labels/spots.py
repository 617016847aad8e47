"""The centres of each sample's 3-D boxes, whatever format they came in."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from camshaft.errors import InputError


@dataclass(frozen=True)
class Spots:
    """One sweep's objects, in metres in its frame."""

    centres: np.ndarray
    categories: np.ndarray
    ignored: np.ndarray
    projection: np.ndarray | None = None  # into the image, if only what that shows is labelled

    def covers(self, places: np.ndarray) -> np.ndarray:
        """At which places on the ground an object would be labelled."""
        if self.projection is None:
            return np.ones(len(places), bool)
        rays = np.c_[places, np.zeros(len(places)), np.ones(len(places))] @ self.projection.T
        return np.asarray((rays[:, 2] > 0) & (abs(rays[:, 0]) <= rays[:, 2]))


@dataclass(frozen=True)
class Centres:
    path: Path
    names: Mapping[int, str]
    spots: Mapping[int, Spots]  # by the sample's index

    def __post_init__(self) -> None:
        if not any(len(each.categories) for each in self.spots.values()):
            raise InputError(
                f"{self.path} has no 3-D boxes on any of the samples. Check any class_names under "
                "[metric]."
            )

    def read(self, index: int) -> Spots:
        return self.spots[index]
