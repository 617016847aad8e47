"""TOML files read into checked settings, with mistakes explained in the file's own words."""

import json
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from inspect import isclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import pydantic
from pydantic_core import ErrorDetails

from camshaft import limits
from camshaft.errors import InputError, suggest


class Settings(pydantic.BaseModel):
    """A table of a user's file. An unknown key is a mistake, not something to skip."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _locate(cls, value: Any, check: pydantic.ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(value)
        except InputError as error:  # from a parser of units; pydantic adds the key to a ValueError
            raise ValueError(str(error)) from error


Model = TypeVar("Model", bound=pydantic.BaseModel)

FILE_VERSION = 1  # of recipes, target files and ECU files
_MISTAKES_SHOWN = 5
_MISTYPED = ("extra_forbidden", "literal_error")
_EXPECTED = {
    "model_type": "should be a table",
    "dict_type": "should be a table",
    "tuple_type": "should be a list",
    "path_type": "should be a path in quotes",
    "string_type": "should be text in quotes",
}
_TOML_FIXES = {
    "Unescaped '\\'": "Write a Windows path in 'single quotes' or with forward slashes.",
    "Invalid hex value": "Write a Windows path in 'single quotes' or with forward slashes.",
    "Invalid value": 'Text needs straight quotes, as in key = "text".',
    "Expected newline": 'A value with a unit needs quotes ("10ms"); decimals take a point (0.5).',
}


def read_text(path: Path, limit_bytes: int = limits.TEXT_BYTES) -> str:
    try:
        if path.is_char_device():
            raise InputError(f"{path} is a device. Name a file.")
        limits.check_bytes(path, path.stat().st_size, limit_bytes)
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(Path(path), limits.SETTINGS_BYTES))
    except RecursionError:
        raise _too_deep(path) from None
    except tomllib.TOMLDecodeError as error:
        fix = next((fix for cause, fix in _TOML_FIXES.items() if cause in str(error)), "")
        raise InputError(f"{path} is not valid TOML: {error}. {fix}".strip()) from error
    if isinstance(version := values.get("version"), int) and version > FILE_VERSION:
        raise InputError(f"{path} has the format version {version}. Upgrade Camshaft to open it.")
    return values


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        raise InputError(f"{path} is damaged, or is not JSON: {error}. Make it again.") from error


def _too_deep(path: str | Path) -> InputError:
    return InputError(
        f"{path} nests its lists or tables too deeply. Check that it is the right file."
    )


def validate(model_type: type[Model], values: Mapping[str, Any], where: str) -> Model:
    """`values` as a `model_type`, or one InputError that lists the mistakes in `where`."""
    try:
        return model_type.model_validate(values)
    except pydantic.ValidationError as error:
        # A mistyped word comes first, as it is the likely cause of the other complaints.
        details = sorted(error.errors(), key=lambda detail: detail["type"] not in _MISTYPED)
        by_key: dict[str, str] = {}
        for detail in details:
            by_key.setdefault(*_explain(model_type, detail))  # a union fails once for each member
        mistakes = list(_without_repeated_lists(by_key.values()))
        if len(mistakes) > _MISTAKES_SHOWN:
            mistakes[_MISTAKES_SHOWN:] = [f"There are {len(mistakes) - _MISTAKES_SHOWN} more."]
        raise InputError(f"{where}: {' '.join(mistakes)}") from error
    except InputError as error:
        raise InputError(f"{where}: {error}") from error


def _without_repeated_lists(mistakes: Iterable[str]) -> Iterator[str]:
    listed = {""}
    for mistake in mistakes:
        cause, _, choices = mistake.partition(" Choose from: ")
        yield cause if choices in listed else mistake
        listed.add(choices)


def _members(annotation: Any) -> Iterator[Any]:
    """The plain types that an annotation allows, through unions and Annotated."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _members(arguments[0])
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from _members(argument)
    elif annotation is not NoneType:
        yield annotation


def _keys(types: list[Any]) -> dict[str, Any]:
    return {
        field.alias or name: field.annotation
        for table in types
        if get_origin(table) is None and hasattr(table, "model_fields")
        for name, field in table.model_fields.items()
    }


def _follow(model_type: Any, location: tuple[int | str, ...]) -> tuple[str, list[Any]]:
    """The dotted key of an error's location, and the types allowed there."""
    key, types = "", [model_type]
    for step in location:
        wanted = Mapping if isinstance(step, str) else Collection
        holders = [t for t in types if isclass(get_origin(t)) and issubclass(get_origin(t), wanted)]
        if step in _keys(types):
            inner = [_keys(types)[str(step)]]
        elif holders and not (len(types) > 1 and "[" in str(step)):
            inner = [argument for holder in holders for argument in get_args(holder)]
        else:
            continue  # pydantic's label for a union's member, which is no key of the file
        key += f"[{step}]" if isinstance(step, int) else f".{step}"
        types = [member for annotation in inner for member in _members(annotation)]
    return key.removeprefix("."), types


def _home(model_type: Any, word: str) -> str | None:
    """Where a key belongs that is spelled right. In TOML, one added at the end joins a table."""
    top = _keys([model_type])
    if word in top:
        return f"Move '{word}' above the first [table]."
    tables = [f"[{name}]" for name, kind in top.items() if word in _keys(list(_members(kind)))]
    return f"Move it under {' or '.join(tables)}." if tables else None


def _explain(model_type: Any, detail: ErrorDetails) -> tuple[str, str]:
    kind, location = detail["type"], detail["loc"]
    if kind == "extra_forbidden":
        table, types = _follow(model_type, location[:-1])
        key = f"{table}.{location[-1]}".removeprefix(".")
        word = str(location[-1])
        fix = _home(model_type, word) or suggest(word, _keys(types))
        return key, f"'{key}' is not a known key. {fix}"

    key, types = _follow(model_type, location)
    if kind == "missing":
        return key, f"'{key}' is missing."
    if kind == "value_error":
        reason = str(detail["ctx"]["error"]).removesuffix(".")
        reason += "" if reason.endswith("?") else "."
        return key, f"'{key}': {reason}" if key else reason
    given = json.dumps(detail["input"], default=str, ensure_ascii=False)
    choices = [str(choice) for t in types if get_origin(t) is Literal for choice in get_args(t)]
    if kind == "literal_error" and detail["input"] in choices:
        return key, f"'{key}' cannot be {given}. Write it without quotes."
    if kind == "literal_error" and choices:
        return key, f"'{key}' cannot be {given}. {suggest(str(detail['input']), choices)}"
    expected = _EXPECTED.get(kind, detail["msg"].removeprefix("Input "))
    return key, f"'{key}' {expected}, but is {given}."
