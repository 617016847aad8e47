"""A time-triggered table as JSON and as a C header."""

from pathlib import Path

from jinja2 import Environment, PackageLoader

from camshaft.bundle.header import c_string
from camshaft.errors import InputError
from camshaft.results.schedule import Timetable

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


def write_table(table: Timetable, folder: Path) -> None:
    texts = {JSON_FILE: table.model_dump_json(indent=2) + "\n", HEADER_FILE: header(table)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Give --table another folder."
        ) from error
