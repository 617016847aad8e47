"""The boxes of each sample, whatever format they came in."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import numpy as np

from camshaft.data.labels.names import plain_name
from camshaft.data.preprocess import Size
from camshaft.errors import InputError

_MISTYPED_ABOVE = 0.8  # how alike two names are


class Classes(NamedTuple):
    """What is known of the model's classes."""

    names: Sequence[str] | None = None
    total: int | None = None


class Box(NamedTuple):
    category: int
    xywh: Sequence[float]
    crowd: bool = False
    ignored: bool = False


@dataclass(frozen=True)
class Objects:
    """One sample's boxes, in the labelled image's pixels."""

    xywh: np.ndarray
    categories: np.ndarray
    crowd: np.ndarray  # a region: what lies mostly inside it does not count
    ignored: np.ndarray  # need not be found, and a hit on it does not count; crowds too
    size: Size | None  # of the labelled image
    position: int  # in the labels, which breaks ties of score
    attributes: Mapping[str, str] = field(default_factory=dict)  # such as the weather

    @classmethod
    def of(
        cls, boxes: Sequence[Box], size: Size | None, position: int, /, **attributes: str
    ) -> "Objects":
        return cls(
            np.array([box.xywh for box in boxes], float).reshape(-1, 4),
            np.array([box.category for box in boxes], int),
            np.array([box.crowd for box in boxes], bool),
            np.array([box.crowd or box.ignored for box in boxes], bool),
            size,
            position,
            attributes,
        )


@dataclass(frozen=True)
class BoxLabels:
    path: Path
    names: Mapping[int, str]  # of each category, in the order of the model's classes
    objects: Mapping[int, Objects]  # by the sample's index

    def __post_init__(self) -> None:
        if not any(len(each.categories) for each in self.objects.values()):
            raise InputError(
                f"{self.path} has no boxes on any of the samples. Check its image ids or file "
                "names, and any class_names under [metric]."
            )

    def read(self, index: int) -> Objects:
        return self.objects[index]

    def attributes(self, index: int) -> Mapping[str, str]:
        return self.objects[index].attributes

    def digest(self) -> str:
        """A SHA-256 of the boxes, for labels whose path does not hold them."""
        columns = (x for each in self.objects.values() for x in (each.xywh, each.categories))
        return hashlib.sha256(
            repr([self.names, *(x.tolist() for x in columns)]).encode()
        ).hexdigest()


def from_corners(corners: Sequence[float], where: str, extra: int = 0) -> list[float]:
    """As x, y, width and height. `extra` is 1 where the far corner is the box's last pixel."""
    left, top, right, bottom = corners
    if right < left or bottom < top:
        raise InputError(
            f"{where}: the box {list(corners)} ends before it starts. Give its left, top, right "
            "and bottom."
        )
    return [left, top, right - left + extra, bottom - top + extra]


class Numbering:
    """The model's class for each name, in formats that have only names. Case does not matter."""

    def __init__(
        self,
        where: Path,
        seen: Iterable[str],
        classes: Classes,
        usual: Sequence[str] = (),
        synonyms: Mapping[str, str] | None = None,
    ) -> None:
        """`usual` is the order of classes that a format's makers give, if they give one."""
        self._synonyms = synonyms or {}
        found = {self._key(name): name for name in sorted(seen)}
        names = classes.names
        if not names:
            names = usual if found.keys() <= set(map(self._key, usual)) else [*found.values()][:1]
            if len(names) < len(found) or classes.total not in (None, len(names)):
                raise InputError(
                    f"{where} names its classes ({', '.join(found.values())[:200]}), but does not "
                    "say in which order the model has them. List them as class_names under "
                    "[metric]."
                )
        self.names = dict(enumerate(names))
        self._numbers = {self._key(name): number for number, name in reversed(self.names.items())}
        self._numbers |= {plain_name(name): number for number, name in self.names.items()}
        left_out = [key for key in found if key not in self._numbers]
        for name in names:
            near = get_close_matches(self._key(name), left_out, 1, _MISTYPED_ABOVE)
            if near and self._key(name) not in found:
                raise InputError(
                    f"{where} has no box of '{name}', which class_names lists. Did you mean "
                    f"'{found[near[0]]}'?"
                )

    def _key(self, name: str) -> str:
        return self._synonyms.get(plain_name(name), plain_name(name))

    def get(self, name: str) -> int | None:
        """None for a class that the model does not have."""
        return self._numbers.get(plain_name(name), self._numbers.get(self._key(name)))
