"""Frames sorted by sensor, by clip and by time, and those of one moment put together."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from posixpath import basename, commonpath, dirname

import numpy as np

from camshaft.data.files import natural
from camshaft.data.sources.frames import Frame
from camshaft.errors import InputError

_APART_NS = 100_000_000  # the most between two sensors' frames of one moment
_GAP = 10  # usual steps; a longer pause ends a clip
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
# A name is a whole folder, stem or field of nuScenes if it can be, or else any word of the path.
_EDGES = r"(^|/|__)%s($|/|__)", r"(?<![^\W_])%s(?![^\W_])"


@dataclass(frozen=True)
class Shot:
    """A frame, and where it lies once its sensor's name is left out."""

    frame: Frame
    clip: str
    key: tuple[str, int | None]  # the same for every sensor, unless each has its own clock


@dataclass(frozen=True)
class Moment:
    clip: str
    frames: tuple[Frame, ...]  # one for each sensor


def by_sensor(frames: Sequence[Frame], names: Sequence[str]) -> list[list[Shot]]:
    """The frames whose paths or topics hold each name, in order. The longest name wins."""
    found: dict[str, list[Shot]] = {}
    for name in sorted(set(names), key=len, reverse=True):
        word = name.replace("\\", "/").strip("/")
        among = [x for x in frames if x.topic.strip("/") == word] or frames
        whole, loose = (re.compile(edges % re.escape(word), re.IGNORECASE) for edges in _EDGES)
        own = [x for x in among if whole.search(x.stream)]
        own = own or [x for x in among if loose.search(x.stream)]
        found[name] = _placed(own, [loose.sub("", x.stream) for x in own])
        taken = set(own)
        frames = [x for x in frames if x not in taken]
    return [found[name] for name in names]


def of_one_sensor(frames: Sequence[Frame], *, listed: bool) -> list[Shot]:
    """Files that the user `listed` one by one are a clip, in that order."""
    if listed and not any(frame.topic for frame in frames):
        return [Shot(x, "" if x.path else str(x.file), (x.stream, x.number)) for x in frames]
    return _placed(frames, [frame.stream for frame in frames])


def _placed(frames: Sequence[Frame], rests: Sequence[str]) -> list[Shot]:
    """In order of clip and time. `rests` are their streams, less the sensor's name."""
    rests = ["/".join(filter(None, (x.strip("_-. ") for x in rest.split("/")))) for rest in rests]
    shared = commonpath([dirname(rest) for rest in rests] or [""])
    rests = [rest.removeprefix(f"{shared}/") for rest in rests]
    shots, folders, topics = [], defaultdict(list), defaultdict(set)
    for frame, rest in zip(frames, rests, strict=True):
        if frame.path:
            folders[dirname(rest)].append((frame, rest))
            continue
        clip = frame.stream.removesuffix(frame.topic.lstrip("/")).rstrip("/")
        topics[clip].add(frame.topic)
        shots.append(Shot(frame, clip if frame.topic else rest, (rest, frame.number)))
    for bag, names in topics.items():
        if len(names) > 1:
            raise InputError(
                f"{bag} has several topics that could be meant: {sorted(names)}. Name yours in "
                "full, as cameras under [preprocess] or as sensor under [preprocess.pillars]."
            )
    for folder, files in folders.items():
        clips = zip(files, _clips([basename(rest) for _, rest in files]), strict=True)
        shots += [Shot(frame, f"{folder}/{clip}", (rest, None)) for (frame, rest), clip in clips]
    return sorted(shots, key=lambda x: (natural(x.clip), x.clip, natural(x.key[0]), x.key[1] or 0))


def _clips(stems: Sequence[str]) -> list[str]:
    """The clip of each file of a folder.

    If the last number counts frames, the rest of the name tells the clip. If not, it may be the end
    of a time such as 59_960, so only the words do. Names that seldom share those tell nothing.
    """
    rests = [_LAST_NUMBER.sub("#", stem) for stem in stems]
    lasts = (_LAST_NUMBER.search(stem) for stem in stems)
    counted = {(rest, int(last[0])) for rest, last in zip(rests, lasts, strict=True) if last}
    if 2 * sum((rest, last + 1) in counted for rest, last in counted) >= len(stems):
        return rests
    words = [re.sub(r"\d+", "#", stem) for stem in stems]
    return words if 2 * len(set(words)) <= len(stems) else [""] * len(stems)


def moments(sensors: Sequence[Sequence[Shot]], where: str) -> list[Moment]:
    """A frame of each sensor, matched to the first sensor's by name or else by time."""
    first, *others = sensors
    columns: list[Sequence[Frame | None]] = [[shot.frame for shot in first]]
    columns += [_partners(first, other, where) for other in others]
    found = [
        Moment(shot.clip, tuple(filter(None, frames)))
        for shot, frames in zip(first, zip(*columns, strict=True), strict=True)
        if all(frames)
    ]
    if not found:
        raise InputError(
            f"{where}: the sensors never have frames within {_APART_NS / 1e9:g} s of each other. "
            "Check that they are of one drive, and share a clock."
        )
    return [x for _, clip in groupby(found, lambda x: x.clip) for x in _split_at_gaps(list(clip))]


def _partners(first: Sequence[Shot], other: Sequence[Shot], where: str) -> list[Frame | None]:
    lone = other[0].frame.kind if len(other) == 1 else None
    if (lone == "array" and not other[0].key[0]) or (lone == "sweep" and len(first) == 1):
        return [other[0].frame] * len(first)  # table.npy serves every sample
    both = (*first, *other)
    if all(shot.frame.time_ns is not None for shot in both):
        return _nearest(first, other)
    ours, theirs = ({shot.key: shot.frame for shot in shots} for shots in (first, other))
    for shot in both:
        own, rest = (ours, other) if shot.key not in theirs else (theirs, first)
        if shot.key not in ours or shot.key not in theirs:
            raise InputError(
                f"{where}: '{own[shot.key].name}' has no partner among the frames like "
                f"'{rest[0].frame.name}'. Give every sensor the same frames, with names that "
                "differ only by the sensor's name in [preprocess]."
            )
        if shot.frame not in (ours[shot.key], theirs[shot.key]):
            raise InputError(
                f"{where}: '{shot.frame.name}' is one of two frames of one sensor and one "
                "moment. Keep one."
            )
    return [theirs[shot.key] for shot in first]


def _nearest(first: Sequence[Shot], other: Sequence[Shot]) -> list[Frame | None]:
    """Two frames are partners if each is the nearest to the other, so a lost frame has none."""
    bags: dict[object, tuple[list[Frame], list[Frame]]] = defaultdict(lambda: ([], []))
    for side, shots in enumerate((first, other)):
        for shot in shots:
            bags[shot.frame.topic and shot.frame.file][side].append(shot.frame)
    partners = {}
    for ours, theirs in filter(all, bags.values()):
        a, b = (np.array([x.time_ns for x in frames], np.int64) for frames in (ours, theirs))
        there, back = _closest(a, b), _closest(b, a)
        for i in np.flatnonzero(
            (back[there] == np.arange(len(a))) & (abs(b[there] - a) <= _APART_NS)
        ):
            partners[ours[i]] = theirs[there[i]]
    return [partners.get(shot.frame) for shot in first]


def _closest(times: np.ndarray, among: np.ndarray) -> np.ndarray:
    order = np.argsort(among, kind="stable")
    middles = among[order][:-1] + np.diff(among[order]) // 2
    return np.asarray(order[np.searchsorted(middles, times)])


def _split_at_gaps(clip: list[Moment]) -> list[Moment]:
    times = [moment.frames[0].time_ns for moment in clip]
    if len(clip) < 3 or None in times:
        return clip
    steps = np.diff(np.array(times, np.int64)).astype(float)
    parts = np.cumsum(np.append(False, abs(steps) > _GAP * max(float(np.median(steps)), 1)))
    return [replace(x, clip=f"{x.clip} {part}") for x, part in zip(clip, parts, strict=True)]
