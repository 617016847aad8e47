"""Python's values as C's constants."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ArrayOf:
    """An array with no name, to which a field points."""

    type: str
    items: Any


def literal(value: Any) -> str:
    """A mapping is a struct, a sequence an array, and text is C already."""
    if isinstance(value, ArrayOf):
        return f"(const {value.type}[]){literal(value.items)}" if len(value.items) else "0"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f".{key} = {literal(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "{" + ", ".join(map(literal, value)) + "}"
    if isinstance(value, float):
        return repr(float(value)).replace("inf", "__builtin_inf()")
    return value if isinstance(value, str) else str(int(value))
