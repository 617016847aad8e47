"""Pairing samples with labels that name their files, however the names were written."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import PurePosixPath, PureWindowsPath

from camshaft.data.entries import Entry
from camshaft.data.files import ARRAY_SUFFIXES, IMAGE_SUFFIXES, natural
from camshaft.data.samples import Samples
from camshaft.data.sources.source import LISTED
from camshaft.data.sources.sweeps import SWEEP_SUFFIXES
from camshaft.errors import InputError

_SUFFIXES = IMAGE_SUFFIXES + ARRAY_SUFFIXES + SWEEP_SUFFIXES


def _split(name: str) -> tuple[tuple[str, ...], str]:
    """A path's parts from the stem upwards, and its extension. Either slash, any case."""
    path = PureWindowsPath(unicodedata.normalize("NFKC", name).strip().casefold())
    suffix = path.suffix if path.suffix in _SUFFIXES else ""
    return (path.name.removesuffix(suffix), *reversed(path.parts[:-1])), suffix


def match_names(entries: Sequence[Entry], names: Iterable[str]) -> dict[int, list[int]]:
    """For each sample's index, the positions of the names that suit it best, if any do."""
    by_stem = defaultdict(list)
    for position, name in enumerate(names):
        parts, suffix = _split(name)
        by_stem[parts[0]].append((position, parts, suffix))

    matches = {}
    for entry in entries:
        own, own_suffix = _split(entry.name if entry.path else str(entry.index))
        whole = _split(str(entry.path.absolute()))[0] if entry.path else own
        ranked = defaultdict(list)
        for position, parts, suffix in by_stem.get(own[0], ()):
            agree = [a == b for a, b in zip(parts, whole, strict=False)]
            depth = [*agree, False].index(False)
            if depth >= min(len(parts), len(own)):
                ranked[depth, suffix == own_suffix].append(position)
        if ranked:
            matches[entry.index] = ranked[max(ranked)]
    return matches


def require_all(samples: Samples, matches: dict[int, list[int]], where: object, what: str) -> None:
    missing = [entry.name for entry in samples.entries if entry.index not in matches]
    if missing:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(
            f"{where} has no {what} for '{missing[0]}'{others} of the {len(samples)} samples in "
            f"{samples.source_name}. Give each sample one under its file's name, or remove it."
        )
    owners: dict[int, str] = {}
    for entry in samples.entries:
        owner = owners.setdefault(matches[entry.index][0], entry.name)
        if _split(owner)[0] != _split(entry.name)[0]:
            raise InputError(
                f"{where}: one {what} suits both '{owner}' and '{entry.name}'. Name each with its "
                "folder."
            )


def match_one_each(
    samples: Samples, names: Sequence[str], where: object, what: str
) -> dict[int, int]:
    """For each sample's index, the position of its name. Rows of an array go by order."""
    if not any(entry.path for entry in samples.entries):
        return match_in_order(samples, len(names), where, what)
    matches = match_names(samples.entries, names)
    require_all(samples, matches, where, what)
    for entry in samples.entries:
        if len(matches[entry.index]) > 1:
            raise InputError(
                f"{where} has more than one {what} for '{entry.name}': "
                f"{[names[position] for position in matches[entry.index]]}. Keep one."
            )
    return {index: positions[0] for index, positions in matches.items()}


def match_in_order(samples: Samples, count: int, where: object, what: str) -> dict[int, int]:
    if count != samples.total:
        raise InputError(
            f"{where} has {count} entries, but {samples.source_name} has {samples.total} samples. "
            f"Give one {what} for each, in order."
        )
    names = [entry.name for entry in samples.entries]
    if samples.source_name != LISTED and all(entry.path for entry in samples.entries):
        names.sort(key=PurePosixPath)  # as Python would, where they are in order of time
    require_plain_order(names, where)
    return {entry.index: entry.index for entry in samples.entries}


def require_plain_order(names: Sequence[str], where: object) -> None:
    """Refuses names that Python and a file manager would sort differently, such as 2 and 10."""
    for first, second in pairwise(names):
        if natural(first) > natural(second):
            raise InputError(
                f"{where} is matched to the samples by order, but '{first}' could come before or "
                f"after '{second}'. Label files by name, or pad their numbers with zeros."
            )
