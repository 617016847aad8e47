"""The parts of the validation set that a recipe names, to be scored apart."""

import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, model_validator

from camshaft.config import Settings
from camshaft.data.labels import read_labels
from camshaft.data.metric import Metric
from camshaft.data.sources import require_path
from camshaft.errors import InputError, suggest

EACH = "*"
_EXTENT_OF = {"map": "size", "map3d": "distance"}


def _text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int) else value


Word = Annotated[str, BeforeValidator(_text)]


class SliceSettings(Settings):
    """One entry of a recipe's [slices]. A slice is what meets all of its conditions."""

    folder: Word | None = None
    files: str | None = None
    column: str | None = None
    value: Word = EACH
    table: Path | None = None
    class_: Word | None = Field(default=None, alias="class")
    size: tuple[NonNegativeFloat, NonNegativeFloat] | None = None
    distance: tuple[NonNegativeFloat, NonNegativeFloat] | None = None
    max_drop: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.column and (self.table or self.value != EACH):
            raise ValueError("'table' and 'value' need a 'column'")
        if not self.model_dump(exclude={"max_drop"}, exclude_defaults=True):
            raise ValueError(
                "a slice needs a folder, files, a column, a class, a size or a distance"
            )
        if any(not low < high for low, high in filter(None, (self.size, self.distance))):
            raise ValueError("a size or a distance is the least and then the most, as in [0, 32]")
        return self


@dataclass(frozen=True)
class Slice:
    key: str  # in the recipe
    words: tuple[str, ...]  # what tells it from the others of that key
    chosen: frozenset[int]  # the samples' indices
    extent: tuple[float, float] | None
    class_: str | None
    max_drop: float | None


def open_slices(
    entries: Mapping[str, SliceSettings], metric: Metric | None, labels: Path | None, folder: Path
) -> list[Slice]:
    if metric:
        return [
            x for key, each in entries.items() for x in _open(key, each, metric, labels, folder)
        ]
    if entries:
        raise InputError(
            "[slices] need a metric to be scored by. Give labels, or tell the task with 'kind' "
            "under [postprocess]."
        )
    return []


def _open(
    key: str, settings: SliceSettings, metric: Metric, labels: Path | None, folder: Path
) -> Iterator[Slice]:
    where = f"[slices]: '{key}'"
    for word in ("size", "distance"):
        if getattr(settings, word) and _EXTENT_OF.get(metric.name) != word:
            raise InputError(f"{where} has a {word}, which {metric.name} does not know of.")
    names = {entry.index: entry.name for entry in metric.samples.entries}
    words: dict[int, tuple[str, ...]] = dict.fromkeys(names, ())

    def keep(wanted: str, found: Mapping[int, list[str]], what: str) -> None:
        """`found` has the words that each sample answers to, its own first."""
        spellings: dict[str, str] = {}
        for index, own in found.items():
            if wanted == EACH and own and index in words:
                words[index] += (spellings.setdefault(_plain(own[0]), own[0]),)
            elif not any(_plain(wanted) == _plain(word) for word in own):
                words.pop(index, None)
        known = sorted({word for own in found.values() for word in own})
        if wanted == EACH and not known:
            raise InputError(f"{where}: no sample has a {what}.")
        if wanted != EACH and _plain(wanted) not in map(_plain, known):
            hint = suggest(wanted, known)[:200] if known else ""
            raise InputError(f"{where}: no sample has the {what} '{wanted}'. {hint}".strip())

    if settings.folder:
        keep(settings.folder, _folders(names, each=settings.folder == EACH), "subfolder")
    if settings.column:
        table = settings.table and folder / settings.table.expanduser()
        values = _column(where, settings.column, metric, table, labels and labels.expanduser())
        keep(settings.value, {index: [values[index]] for index in names}, settings.column)
    if settings.files:
        pattern = _plain(settings.files)
        words = {i: x for i, x in words.items() if fnmatchcase(_plain(names[i]), pattern)}
    if not words:
        raise InputError(f"{where} holds none of the samples in {metric.samples.source_name}.")
    for each in sorted(set(words.values())):
        chosen = frozenset(index for index, own in words.items() if own == each)
        extent = settings.size or settings.distance
        yield Slice(key, each, chosen, extent, settings.class_, settings.max_drop)


def _plain(word: str) -> str:
    word = unicodedata.normalize("NFKC", word).casefold()
    return word.strip().replace("\\", "/").strip("/").rstrip(".")


def _folders(names: Mapping[int, str], *, each: bool) -> dict[int, list[str]]:
    """Any run of the folders that a sample is in or, for `each`, the first that is not common."""
    paths = {index: name.split("/")[:-1] for index, name in names.items()}
    if each:
        levels = zip(*paths.values(), strict=False)
        depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
        return {index: path[depth : depth + 1] for index, path in paths.items()}
    return {
        index: ["/".join(path[a:b]) for b in range(len(path) + 1) for a in range(b)]
        for index, path in paths.items()
    }


def _column(
    where: str, column: str, metric: Metric, table: Path | None, labels: Path | None
) -> Mapping[int, str]:
    found = {x.index: metric.attributes(x.index) for x in metric.samples.entries}
    if table is None and any(found.values()):
        known = sorted({name for each in found.values() for name in each})
        if column not in known:
            raise InputError(f"{where}: the labels have no '{column}'. {suggest(column, known)}")
        return {index: each.get(column, "undefined") for index, each in found.items()}
    if not (table := table or (labels if metric.name == "top1" else None)) or table.is_dir():
        raise InputError(f"{where} needs a 'table' that has each sample's file and its {column}.")
    require_path(table)
    return read_labels(table, metric.samples, column)
