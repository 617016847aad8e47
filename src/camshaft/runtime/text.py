"""Writing C from templates, in which users' names stay text."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

SOURCES = Path(__file__).parent / "c"


def c_string(text: str) -> str:
    """A literal in which no character of a name can end it or a comment, or form a trigraph."""
    plain = (
        chr(byte)
        if (chr(byte).isalnum() and byte < 128) or chr(byte) in "_./:- ,[]"
        else f"\\{byte:03o}"
        for byte in text.encode(errors="backslashreplace")
    )
    return f'"{"".join(plain)}"'


def render(template: str | Path, **values: Any) -> str:
    """Fills in a template, which is named within `SOURCES` unless its path is absolute."""
    return _template(SOURCES / template).render(values)


@cache
def _template(path: Path) -> Template:
    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["c_string"] = c_string
    return environment.from_string(path.read_text("utf-8"))
