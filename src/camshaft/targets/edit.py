"""Writing fitted figures into a target's file."""

import codecs
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from camshaft.config import read_text
from camshaft.files import followed, write_whole


def write_figures(path: Path, figures: Mapping[str, Any], if_new: str = "") -> None:
    """By their dotted keys in `[engine]`; None removes one. All else in the file stays as it is."""
    document = tomlkit.parse(read_text(path) if path.exists() else if_new)
    for key, value in figures.items():
        *tables, last = "engine", *key.split(".")
        table: Any = document
        for name in tables:
            if name not in table and value is not None:
                table[name] = tomlkit.table() if table is document else tomlkit.inline_table()
            table = table.get(name, {})
        if value is None:
            table.pop(last, None)
        else:
            table[last] = list(value) if isinstance(value, tuple) else value
    old = path.read_bytes() if path.exists() else b""
    mark = "\ufeff" if old.startswith(codecs.BOM_UTF8) else ""
    text = document.as_string().replace("\n", "\r\n" if b"\r\n" in old else "\n")
    write_whole({followed(path): mark + text}, lambda *_: True)
