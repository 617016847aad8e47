"""Custom operators, and the user's ONNX Runtime libraries that run them.

A library is code. Only a caller names one, for the length of a `with`: no file that is read does.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from camshaft.errors import InputError

Libraries: TypeAlias = str | PathLike[str] | Iterable[str | PathLike[str]]

_LIBRARIES: list[str] = []  # of all threads, as compilers run in a pool


class MissingOperatorError(InputError):
    """No library that is in use has this custom operator."""

    def __init__(self, title: str) -> None:
        super().__init__(
            f"{title} is a custom operator, and no library that was given has it. Give its ONNX "
            "Runtime library with --custom-ops, end the model before it with --cut, or export "
            "the model with standard operators in its place."
        )


def is_custom(node: onnx.NodeProto) -> bool:
    """Whether neither the standard nor ONNX Runtime defines its operator."""
    domain = "" if node.domain == "ai.onnx" else node.domain
    known = domain == "ai.camshaft" or onnx.defs.has(node.op_type, domain)
    return not known and (domain, node.op_type) not in _built_in()


@contextmanager
def using(libraries: Libraries) -> Iterator[None]:
    """Gives those libraries to every session that is opened meanwhile."""
    paths = [_checked(path) for path in paths_of(libraries)]
    _LIBRARIES.extend(paths)
    try:
        yield
    finally:
        for path in paths:
            _LIBRARIES.remove(path)


def paths_of(libraries: Libraries) -> list[Path]:
    named = [libraries] if isinstance(libraries, str | PathLike) else libraries
    return [Path(library).expanduser().absolute() for library in named]


def in_use() -> tuple[str, ...]:
    return tuple(dict.fromkeys(_LIBRARIES))


def session_options(libraries: Iterable[str] | None = None) -> Any:
    """Quiet options, with those libraries or else the ones in use."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    for path in in_use() if libraries is None else libraries:
        options.register_custom_ops_library(path)
    return options


@cache
def _checked(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"--custom-ops: {path} is not a file. Name the shared library.")
    try:
        session_options([str(path)])
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise InputError(
            f"--custom-ops: ONNX Runtime cannot load {path}: {str(error).split(' : ')[-1].strip()} "
            "It must be built for this machine, and export RegisterCustomOps."
        ) from error
    return str(path)


@cache
def _built_in() -> frozenset[tuple[str, str]]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    return frozenset((schema.domain, schema.name) for schema in get_all_operator_schema())
