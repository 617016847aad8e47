"""A time-triggered table as JSON and as a C header."""

from pathlib import Path

from jinja2 import Environment, PackageLoader
from pydantic import ValidationError

from camshaft.results.schedule import Timetable
from camshaft.runtime import c_string

JSON_FILE = "timetable.json"
HEADER_FILE = "timetable.h"


def header(table: Timetable) -> str:
    environment = Environment(
        loader=PackageLoader("camshaft.ecu", "."), trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["c_string"] = c_string
    return environment.get_template("timetable.h.jinja").render(
        table=table,
        engines=sorted({slot.engine for slot in table.slots}),
        tasks=[task.name for task in table.tasks],
    )


def table_files(table: Timetable, folder: Path) -> dict[Path, str]:
    text = table.model_dump_json(indent=2) + "\n"
    return {folder / JSON_FILE: text, folder / HEADER_FILE: header(table)}


def edited_files(folder: Path) -> list[Path]:
    """An earlier table's files, unless both are just what its JSON would give."""
    try:
        table = Timetable.model_validate_json((folder / JSON_FILE).read_bytes())
        if all(path.read_bytes() == x.encode() for path, x in table_files(table, folder).items()):
            return []
    except (OSError, ValidationError):
        pass
    return [folder / JSON_FILE, folder / HEADER_FILE]
