"""The enums and structs of the C headers, read from there so that they are stated only once."""

import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).parent / "c"

_HEADER = re.sub(r"/\*.*?\*/", "", (SOURCES / "steps.h").read_text("utf-8"), flags=re.DOTALL)


def _read_enums() -> dict[str, int]:
    values = {}
    for body in re.findall(r"enum \w+ \{([^(}]*)\}", _HEADER):
        for position, (name, value) in enumerate(re.findall(r"(\w+)(?: = (\d+))?", body)):
            values[name] = int(value or position)
    functions = re.findall(
        r"^ +F\((\w+),", (SOURCES / "functions.h").read_text("utf-8"), re.MULTILINE
    )
    kernels = [*re.findall(r"^ +(?:SMALL|LARGE)\((\w+),", _HEADER, re.MULTILINE), "HOST"]
    return values | {name: i for names in (functions, kernels) for i, name in enumerate(names)}


ENUMS = _read_enums()

# For each struct, its fields' types in order. A struct within a struct goes by its name.
STRUCTS = {
    name: {
        field: kind
        for kind, fields in re.findall(r"(?:struct )?(\w+) ([\w, ]+);", body)
        for field in fields.split(", ")
    }
    for name, body in re.findall(r"struct (\w+) \{([^*]*?)\};", _HEADER)  # those with no pointers
}


def pack(name: str, fields: Mapping[str, Any]) -> bytes:
    """A struct's bytes. Text names a member of an enum; as in C, a field left out is 0."""
    assert fields.keys() <= STRUCTS[name].keys(), (name, fields)
    parts = []
    for field, kind in STRUCTS[name].items():
        value = fields.get(field, 0)
        if kind in STRUCTS:
            parts.append(pack(kind, fields.get(field, {})))
        elif kind == "double":
            parts.append(struct.pack("<d", value))
        elif kind == "ref" and value:
            parts.append(struct.pack("<q", (value.space << ENUMS["OFFSET_BITS"]) + value.offset))
        else:
            parts.append(struct.pack("<q", ENUMS[value] if isinstance(value, str) else int(value)))
    return b"".join(parts)


def progress_bytes(step_count: int) -> int:
    """The size of the zeros with which threads share a run: see `camshaft_execute`."""
    return len(pack("progress", {})) * (step_count + 1)
