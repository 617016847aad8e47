"""Telling the unlike values of one output apart, by their ranges on samples.

A lane is the values at one index of an axis. Lanes are unlike where one scale for both would leave
one of them few steps: it spans far less than the other, or lies far from it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from camshaft.ir import Array, Shape

# With a tenth of an 8-bit range, rounding alone takes half of the default budget.
SMALLER = 10.0
SMALLER_AMONG_FEW, FEW_QUANTITIES = 5.0, 16  # each value of so small an output counts by itself
MERGED = 3.0  # groups must be nearer than that, as each already holds lanes of several spans
FURTHER = 16.0  # spans between two lanes, or between a lane and zero
CLEAN_GAP = 8.0  # the spans of many like lanes, such as an image's rows, leave no such gap
MOST_LEVELS = 8  # lanes at more offsets than this are a grid
FEW_LANES, FEW_VALUES, LONGEST_PERIOD = 64, 4096, 256
CHANCE = 0.001  # that like lanes seem unlike, because their samples are few
RESTING = 1 / 8  # of its span: a lane whose mean is this near its floor is rarely active
FITS = 4.0  # how far a constant may stretch the range of the lanes that it joins
STILL, NEGLIGIBLE = 1e-5, 1e-6  # of a lane's own size, and of the widest span

View: TypeAlias = tuple[Shape, int]  # a shape for the output, and the axis of its lanes


@dataclass(frozen=True)
class Ranges:
    """What each value, or each lane, was on the samples."""

    low: Array
    high: Array
    mean: Array
    active: Array  # how many times it was not zero
    motion: Array  # the most that one value changed from sample to sample

    @classmethod
    def seen(cls, samples: Array, full_scale: Array) -> "Ranges":
        """A score counts as reaching its full scale, though its class may never have been seen."""
        finite = np.isfinite(samples)
        low = samples.min(axis=0, where=finite, initial=np.inf)
        high = samples.max(axis=0, where=finite, initial=-np.inf)
        mean = samples.sum(axis=0, where=finite) / np.maximum(finite.sum(axis=0), 1)
        active, scored = (finite & (samples != 0)).sum(axis=0), full_scale != 0
        low = np.where(scored, np.minimum(low, np.minimum(full_scale, 0)), low)
        high = np.where(scored, np.maximum(high, np.maximum(full_scale, 0)), high)
        motion = high - low if len(samples) > 1 else np.full(low.shape, np.inf)
        mean, active = np.where(scored, full_scale / 2, mean), np.where(scored, np.inf, active)
        return cls(low, high, mean, active, motion)

    @property
    def span(self) -> Array:
        return np.asarray(self.high - self.low)

    @property
    def varies(self) -> Array:
        motion = np.minimum(self.motion, self.span)
        least = np.maximum(STILL * np.abs(self.mean), NEGLIGIBLE * motion.max(initial=0))
        return np.asarray((motion > least) & (self.active > 1))

    def pool_rows(self, positions: Array) -> None:
        """Gives each row [list, row, column] the range of all: a rank is no kind of value."""
        pools: list[Callable[..., Array]] = [np.min, np.max, np.mean, np.max, np.max]
        for values, pool in zip(vars(self).values(), pools, strict=True):
            values.flat[positions] = np.broadcast_to(
                pool(values.flat[positions], axis=(0, 1)), positions.shape
            )

    def lanes(self, view: View, where: Array) -> "Ranges":
        """Of the values that are `where`. A lane with none of them has a negative span."""
        shape, axis = view
        others = tuple(each for each in range(len(shape)) if each != axis)
        where = where.reshape(shape)
        low, high, mean, active, motion = (x.reshape(shape) for x in vars(self).values())
        return Ranges(
            low.min(others, where=where, initial=np.inf),
            high.max(others, where=where, initial=-np.inf),
            mean.sum(others, np.float64, where=where) / np.maximum(where.sum(others), 1),
            active.sum(others, where=where),
            motion.max(others, where=where, initial=0),
        )

    def pooled(self, masks: list[Array]) -> "Ranges":
        """With a lane for each mask."""
        lanes = [vars(self.lanes(((1, mask.size), 0), mask)).values() for mask in masks]
        return Ranges(*map(np.concatenate, zip(*lanes, strict=True)))


class _Rule(NamedTuple):
    smaller: float  # by how much a lane's span must be, for it to be unlike
    gradual: bool  # whether lanes can be unlike with no clean gap between their spans


def alike(ranges: Ranges, where: Array) -> list[Array]:
    """Masks that divide the values `where` into groups of like ones."""
    groups, smaller = [where], SMALLER if where.size > FEW_QUANTITIES else SMALLER_AMONG_FEW
    for view, gradual in _views(where.shape):
        shape, axis = view
        spread = [-1 if each == axis else 1 for each in range(len(shape))]
        finer = []
        for group in groups:
            kinds = _kinds(ranges.lanes(view, group), _Rule(smaller, gradual))
            masks = (group.reshape(shape) & (kinds == x).reshape(spread) for x in np.unique(kinds))
            finer += [mask.reshape(where.shape) for mask in masks if mask.any()]
        # Lanes that each span little may together span as much as the others, as a grid does.
        kinds = kinds_of(ranges.pooled(finer))
        groups = [
            np.logical_or.reduce([finer[i] for i in np.flatnonzero(kinds == kind)])
            for kind in np.unique(kinds)
        ]
    return sorted(groups, key=np.argmax)


def kinds_of(groups: Ranges) -> Array:
    """A number for each group of values, the same for those that can share a scale."""
    return _kinds(groups, _Rule(MERGED, gradual=True))


def _kinds(lanes: Ranges, rule: _Rule) -> Array:
    kinds, live = np.zeros(len(lanes.low), int), np.flatnonzero(lanes.varies)
    if not len(live):
        return kinds
    with np.errstate(all="ignore"):
        doubt = (len(live) / CHANCE) ** (1 / (lanes.active - 1))
        resting = lanes.mean - lanes.low < RESTING * lanes.span
        most = lanes.span * doubt * np.where(resting, SMALLER, 1)
    # Many lanes that are never negative are scores or features, some of which are seldom strong.
    if len(live) > FEW_LANES and lanes.low[live].min() >= 0:
        rule = rule._replace(gradual=False)
    groups = list(_divided(lanes, most, live, rule))
    for kind, group in enumerate(groups):
        kinds[group] = kind
    hulls = np.array([(lanes.low[group].min(), lanes.high[group].max()) for group in groups])
    idle = np.flatnonzero(~lanes.varies & (lanes.span >= 0))
    joint = np.maximum(hulls[:, 1], lanes.high[idle, None])
    joint -= np.minimum(hulls[:, 0], lanes.low[idle, None])
    fits = joint <= FITS * (hulls[:, 1] - hulls[:, 0])
    beside = kinds[live[np.maximum(np.searchsorted(live, idle) - 1, 0)]]
    elsewhere = np.where(fits.any(axis=1), fits.argmax(axis=1), len(groups))
    kinds[idle] = np.where(fits[np.arange(len(idle)), beside], beside, elsewhere)
    return kinds


def _divided(lanes: Ranges, most: Array, group: Array, rule: _Rule) -> Iterator[Array]:
    """`most` is what each lane may span on samples that were not seen."""
    pieces = _by_span(lanes, most, group, rule) or _by_offset(lanes, most, group)
    if not pieces:
        yield group
    for piece in pieces:
        yield from _divided(lanes, most, piece, rule)


def _by_span(lanes: Ranges, most: Array, group: Array, rule: _Rule) -> list[Array]:
    group = group[np.argsort(lanes.span[group])]
    spans, reach = lanes.span[group], most[group]
    gaps = spans[1:] / spans[:-1]
    typical = np.exp(np.log(reach).cumsum() / np.arange(1, len(group) + 1))[:-1]
    clean = (gaps > CLEAN_GAP) & (typical * rule.smaller < spans[1:])
    if clean.any():
        return np.split(group, [np.argmax(gaps * clean) + 1])
    if not rule.gradual or reach.min() * rule.smaller >= spans[-1]:
        return []
    # The widest gap near the limit, or chance would scatter lanes of one kind to both its sides.
    limit = spans[-1] / rule.smaller
    near = (spans[1:] >= limit) & (spans[:-1] < limit * MERGED)
    return np.split(group, [np.argmax(gaps * near) + 1])


def _by_offset(lanes: Ranges, most: Array, group: Array) -> list[Array]:
    group = group[np.argsort(lanes.low[group])]
    gaps = lanes.low[group][1:] - np.maximum.accumulate(lanes.high[group])[:-1]
    cuts = np.flatnonzero(gaps > FURTHER * np.minimum(most[group][1:], most[group][:-1])) + 1
    return np.split(group, cuts) if 0 < len(cuts) < MOST_LEVELS else []


def _views(shape: Shape) -> Iterator[tuple[View, bool]]:
    """The ways that lanes may lie, each with whether their spans may change gradually."""
    axes, size = [axis for axis, length in enumerate(shape) if length > 1], int(np.prod(shape))
    for axis in sorted(axes, key=lambda axis: shape[axis]):
        if len(axes) > 2 or axis != axes[-1]:
            yield (shape, axis), shape[axis] <= FEW_LANES or size <= FEW_VALUES
    if len(axes) in (1, 2):  # the last axis may be records or planes, flattened
        length = shape[axes[-1]]
        periods = [x for x in range(2, min(length // 2, LONGEST_PERIOD) + 1) if length % x == 0]
        yield (shape, axes[-1]), length <= FEW_LANES or size <= FEW_VALUES
        for period in periods:
            yield ((size // period, period), 1), False
            yield ((size // length, period, length // period), 1), False
    if len(axes) > 1 and size <= FEW_VALUES:
        yield ((size,), 0), False
