"""Each sample's class, from a table, an array, JSON or the sample's folder."""

import csv
import re
from collections import Counter
from itertools import takewhile
from pathlib import Path

import numpy as np

from camshaft.config import read_json, read_text
from camshaft.data.files import ARRAY_SUFFIXES
from camshaft.data.labels.matching import match_in_order, match_names, require_all
from camshaft.data.samples import Samples
from camshaft.data.stored import Spool, StoredArray, open_arrays
from camshaft.errors import InputError, suggest

Row = list[str]

# In order of preference, with spaces and punctuation left out.
_LABEL_HEADERS = (
    *("labelid", "labelindex", "classid", "classindex", "classidx", "categoryid"),
    *("label", "labels", "class", "target", "targets", "category", "groundtruth", "y", "ytest"),
)
_NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "null", "-", "?")


def _plain(header: str) -> str:
    return "".join(filter(str.isalnum, header.casefold()))


def whole_number(text: str) -> int | None:
    """Parses an integer, also as spreadsheets and numpy.savetxt write it: "3,00" or "3.0e+00"."""
    if not re.fullmatch(r"[-+]?\d+([.,]0{1,2}|\.0+|(\.\d+)?[eE]\+?\d{1,2})?", text):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() else None


def open_label_array(path: Path, column: str | None) -> StoredArray:
    arrays = open_arrays(path, Spool())
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    names = [str(name) for name in arrays]
    position = _find_header(names, column)
    if position is None:
        raise InputError(f"{path} holds {names}. Name the labels with label_column under [metric].")
    return arrays[names[position]]


def folder_labels(samples: Samples) -> dict[int, str] | None:
    """Each sample's subfolder, if they all lie in two or more."""
    if not all(entry.path for entry in samples.entries):
        return None
    folders = {entry.index: entry.name.split("/")[:-1] for entry in samples.entries}
    levels = zip(*folders.values(), strict=False)
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    if any(len(parts) <= depth for parts in folders.values()):
        return None
    return {index: parts[depth] for index, parts in folders.items()}


def read_labels(path: Path, samples: Samples, column: str | None) -> dict[int, str]:
    """The label of each sample's index, as written."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        rows = _array_rows(path, column)
    elif path.suffix.lower() == ".json":
        rows = _json_rows(path)
    else:
        rows = _text_rows(path)
    if not rows:
        raise InputError(f"{path} is empty. Write a row for each sample: its file, then its class.")
    labels = _pick_labels(path, rows, samples, column)
    for entry in samples.entries:
        if labels[entry.index].casefold() in _NO_VALUE:
            raise InputError(
                f"{path} has no label for '{entry.name}', only '{labels[entry.index]}'. Give it "
                "a class, or remove the sample."
            )
    return labels


def _array_rows(path: Path, column: str | None) -> list[Row]:
    stored = open_label_array(path, column)
    if len(stored.shape) not in (1, 2):
        raise InputError(f"{path} has shape {stored.shape}. top1 needs one class for each sample.")
    values = stored[...]
    if values.ndim == 2 and values.shape[1] > 1:
        if not np.allclose(values.sum(axis=1), 1, atol=0.01):
            raise InputError(
                f"{path} has rows that are not one-hot. Give one class for each sample."
            )
        values = values.argmax(axis=1)
    return [[str(value + 0)] for value in values.ravel().tolist()]


def _json_rows(path: Path) -> list[Row]:
    content = read_json(path)
    if isinstance(content, dict):
        rows = [list(item) for item in content.items()]
    elif isinstance(content, list) and content and all(isinstance(r, dict) for r in content):
        rows = [list(content[0])] + [[row.get(key, "") for key in content[0]] for row in content]
    else:
        rows = [[label] for label in content] if isinstance(content, list) else [[[]]]
    if any(isinstance(cell, list | dict) for row in rows for cell in row):
        raise InputError(f'{path} does not hold classes. Write them as {{"a.jpg": 3, ...}}.')
    return [["" if cell is None else str(cell).strip() for cell in row] for row in rows]


def _text_rows(path: Path) -> list[Row]:
    lines = [line for line in read_text(path).splitlines() if line.strip("\x1a \t")]
    # Commas come last, so that they lose a tie: they also turn up in names and decimals.
    used = {mark: sum(mark in line for line in lines) for mark in "\t;|,"}
    delimiter = next((mark for mark in used if used[mark] * 2 > len(lines)), None)
    if delimiter:
        try:
            rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{path} is not a table ({error}). Check its quotes.") from error
    else:
        rows = [line.rsplit(maxsplit=1) for line in lines]
    rows = [[cell.strip().strip("'\"").strip() for cell in row] for row in rows]
    return [row for row in rows if any(row)]


def _find_header(row: Row, column: str | None) -> int | None:
    headers = [_plain(cell) for cell in row]
    wanted = [_plain(column)] if column else _LABEL_HEADERS
    return next((headers.index(name) for name in wanted if name in headers), None)


def _pick_labels(
    path: Path, rows: list[Row], samples: Samples, column: str | None
) -> dict[int, str]:
    width = Counter(map(len, rows)).most_common(1)[0][0]
    named = None
    for position, row in enumerate(rows[:10]):  # a title may stand above the header
        if len(row) >= width and (named := _find_header(row, column)) is not None:
            rows = rows[position + 1 :]
            break
    if column and named is None and path.suffix.lower() not in ARRAY_SUFFIXES:
        raise InputError(f"{path} has no column '{column}'. {suggest(column, rows[0])}")

    def cells(index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for row in rows]

    filled = [index for index in range(max(width, (named or 0) + 1)) if any(cells(index))]
    keys = [index for index in filled if index != named] if len(filled) > 1 else []
    found = {index: match_names(samples.entries, cells(index)) for index in keys}
    # A column of row numbers can also match files called 0.png, 1.png; names with a suffix win.
    key = max(keys, key=lambda i: (len(found[i]), "." in "".join(cells(i))), default=None)

    has_files = any(entry.path for entry in samples.entries)
    if key is None or not (has_files or len(found[key]) == len(samples)):
        if named is None and len(filled) > 2:
            raise _which_column(path)
        rows = [row for row in rows if not row[0].startswith("#")]
        labels = cells(named if named is not None else filled[-1])
        if len(labels) == samples.total + 1 and whole_number(labels[0]) is None:
            del labels[0]
        return {i: labels[i] for i in match_in_order(samples, len(labels), path, "label")}

    require_all(samples, found[key], path, "label")
    if named is None:
        used = [rows[positions[0]] for positions in found[key].values()]
        others = [i for i in filled if i != key and any(row[i:] and row[i] for row in used)]
        if len(others) != 1:
            raise _which_column(path)
        named = others[0]
    values, labels_by_index = cells(named), {}
    for entry in samples.entries:
        given = sorted({values[position] for position in found[key][entry.index]})
        if len(given) > 1:
            raise InputError(f"{path} gives '{entry.name}' several labels: {given}. Keep one.")
        labels_by_index[entry.index] = given[0]
    return labels_by_index


def _which_column(path: Path) -> InputError:
    return InputError(
        f"{path}: it is not clear which column holds the class. Head it 'label', or name it with "
        "label_column under [metric]."
    )
