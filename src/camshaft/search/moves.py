"""The changes to a configuration that are worth a compile, the most promising first."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from camshaft.passes.rewrites import Rewrite
from camshaft.search.config import Config, Place
from camshaft.units import format_shape


@dataclass(frozen=True)
class Move:
    label: str
    make: Callable[[Config], Config]
    subject: str  # the rewrite or the option that it switches
    adds: bool = True
    place: Place | None = None  # where it does so, unless everywhere


def tilings(labels: Iterable[str]) -> Iterator[Move]:
    yield Move("undo: tile", partial(replace, tiling=None), "tile", adds=False)
    for index, label in enumerate(labels):
        yield Move(f"tile {label}", partial(replace, tiling=index), f"tile {label}")


def variants(labels: Iterable[str]) -> Iterator[Move]:
    return (Move(label, partial(replace, variant=label), label) for label in labels)


def placements(config: Config, kinds: Iterable[str]) -> Iterator[Move]:
    """Moves each kind of operator to the host, and those that are there back to the target."""
    for kind in sorted({*kinds, *config.host_kinds}):
        label, adds = f"{kind} on the host", kind not in config.host_kinds
        yield Move(label if adds else f"undo: {label}", partial(_placed, kind), label, adds)


def additions(config: Config, rewrites: Iterable[Rewrite]) -> Iterator[Move]:
    for rewrite in sorted(rewrites, key=lambda x: not x.usual):
        if rewrite not in config.rewrites:
            yield Move(rewrite.label, partial(_with, rewrite, frozenset()), rewrite.label)


def removals(config: Config, rewrites: Iterable[Rewrite]) -> Iterator[Move]:
    for rewrite in rewrites:
        if rewrite in config.rewrites:
            yield Move(f"undo: {rewrite.label}", partial(_without, rewrite), rewrite.label, False)


def by_place(config: Config, places: Mapping[Rewrite, Mapping[Place, int]]) -> Iterator[Move]:
    """What loses on the whole may win on some layers, and the reverse."""
    in_use = {rewrite.name: rewrite for rewrite in config.rewrites}
    found = [
        (work, rewrite, place)
        for rewrite, works in places.items()
        for place, work in works.items()
        if len(works) > 1 and in_use.get(rewrite.name, rewrite) is rewrite
    ]
    for _, rewrite, place in sorted(found, key=lambda entry: -entry[0]):
        everywhere = frozenset(places[rewrite])
        off = place in config.rewrites.get(rewrite, everywhere)
        label = f"{'' if off else 'undo: '}{rewrite.label}, at {format_shape(place)}"
        yield Move(label, partial(_switched, rewrite, place, everywhere), rewrite.label, off, place)


def _placed(kind: str, config: Config) -> Config:
    return replace(config, host_kinds=config.host_kinds ^ {kind})


def _without(rewrite: Rewrite, config: Config) -> Config:
    others = {x: places for x, places in config.rewrites.items() if x.name != rewrite.name}
    return replace(config, rewrites=others)


def _with(rewrite: Rewrite, left_alone: frozenset[Place], config: Config) -> Config:
    others = _without(rewrite, config).rewrites
    return replace(config, rewrites={**others, rewrite: left_alone})


def _switched(
    rewrite: Rewrite, place: Place, everywhere: frozenset[Place], config: Config
) -> Config:
    return _with(rewrite, config.rewrites.get(rewrite, everywhere) ^ {place}, config)
