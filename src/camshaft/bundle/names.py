"""From the names that a runtime gives its layers and tensors, back to the source's nodes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from camshaft.results import Manifest
from camshaft.results.measurement import MeasuredLayer

# What our writers, QNN and TensorRT add to the name of a node.
_SUFFIX = re.compile(r"(?:[:#][^:#]*|_token_\d+|_myl\d+|[._]\d+|_[A-Z][A-Za-z]+)$")
_JOINT = re.compile(r" \+ | \|\| |, ?|PWN\(|[{}()\[\]]")
_COPY = re.compile(r"^Reformatting CopyNode | (?:to nvm|from nvm|finish)$")
_RANGE = re.compile(r"\{ForeignNode\[(.+?)\.\.\.(.+)\]\}")


def folded(name: str) -> str:
    """A name without the characters that tools replace, in names and in the files named so."""
    return re.sub(r"\W", "_", name, flags=re.ASCII).strip("_")


class Names:
    """The layers of a bundle's profile, by every name that they go under."""

    def __init__(self, manifest: Manifest) -> None:
        self._layers = manifest.profile.layers
        self._places: dict[str, set[int]] = defaultdict(set)
        for place, layer in enumerate(self._layers):
            for name in (layer.name, *layer.sources):
                self._places[folded(name)].add(place)
                self._places[folded(name[-96:])].add(place)  # as in Graph.names

    def sources(self, name: str) -> tuple[str, ...]:
        return self._sources(self._one(name))

    def mapped(self, rows: Sequence[MeasuredLayer]) -> tuple[MeasuredLayer, ...]:
        """A layer's estimate goes to the slowest of its rows, so that the estimates add up."""
        places = [set().union(*map(self._row, (row.name, *row.sources))) for row in rows]
        slowest_last = sorted(range(len(rows)), key=lambda index: rows[index].ms or 0)
        owners = {place: index for index in slowest_last for place in places[index]}
        estimates: dict[int, float] = defaultdict(float)
        for place, index in owners.items():
            estimates[index] += self._layers[place].ms
        return tuple(
            row.model_copy(
                update={"sources": self._sources(found), "estimate_ms": estimates.get(index)}
            )
            for index, (row, found) in enumerate(zip(rows, places, strict=True))
        )

    def _sources(self, places: Iterable[int]) -> tuple[str, ...]:
        names = (name for place in sorted(places) for name in self._layers[place].sources)
        return tuple(dict.fromkeys(names))

    def _row(self, name: str) -> set[int]:
        if _COPY.search(name):
            return set()
        if ends := _RANGE.fullmatch(name):  # a subgraph is named after its first and last layers
            first, last = self._row(ends[1]), self._row(ends[2])
            return set(range(min(first), max(last) + 1)) if first and last else first | last
        parts = _JOINT.split(name)
        return self._places.get(folded(name)) or set().union(*map(self._one, parts))

    def _one(self, name: str) -> set[int]:
        name = name.strip()[-300:]
        while name and folded(name) not in self._places:
            name, count = _SUFFIX.subn("", name)
            if not count:
                return set()
        return self._places[folded(name)] if name else set()
