"""Hardware and its rules, as TOML files. A file can extend another target."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

from camshaft.config import read_toml, validate
from camshaft.errors import InputError, suggest
from camshaft.targets.engine import Engine
from camshaft.targets.model import Rules, Target

__all__ = ["Engine", "Rules", "Target", "builtin_names", "load_target"]

BUILTIN = Path(__file__).parent / "builtin"
KEEP_THE_FIT = {"name", "clock_mhz", "energy", "vendor_step"}


def builtin_names() -> list[str]:
    """The built-in targets, in natural order. A file that starts with `_` is a family's base."""
    names = [path.stem for path in BUILTIN.glob("[!_]*.toml")]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(8), name))


def load_target(name: str | PathLike[str]) -> Target:
    """A built-in target, or the one in a TOML file."""
    path = _locate(str(name), Path())
    values = _read(path, ())
    if "backend" not in values:
        raise InputError(
            f'{path} extends no target. Begin it with a line such as extends = "ethos-u55-128", '
            'or with backend = "generic" if it describes an NPU of your own.'
        )
    return validate(Target, values, str(path))


def _locate(name: str, folder: Path) -> Path:
    if name.lower().endswith(".toml"):
        return folder / Path(name).expanduser()
    if folder != BUILTIN and name.lower() not in builtin_names():
        raise InputError(f"There is no target '{name}'. {suggest(name, builtin_names())}")
    return BUILTIN / f"{name.lower()}.toml"


def _read(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in extended_by:
        raise InputError(f"{path}: 'extends' leads back to this file. Extend a built-in target.")
    own = {"name": path.stem, **read_toml(path)}
    base: dict[str, Any] = {}
    if "extends" in own:
        base = _read(_locate(str(own.pop("extends")), path.parent), (*extended_by, path.resolve()))
    if "options" in own or not base:
        own["folder"] = path.resolve().parent
    if isinstance(own.get("engine"), dict) and "engine" in base:
        base["engine"] = _still_true(base["engine"], own["engine"])
    return _merge(base, own)


def _still_true(engine: Any, changes: dict[str, Any]) -> Any:
    """The extended engine, less what follows from figures that are changed."""
    if not isinstance(engine, dict):
        return engine
    outdated = {"macs_per_cycle"} if "array" in changes else set()
    if changes.keys() - KEEP_THE_FIT:
        outdated.add("error_band")
    step = changes.get("vendor_step")
    if isinstance(step, dict) and "scale" in step and isinstance(engine.get("vendor_step"), dict):
        engine = _merge(engine, {"vendor_step": {"error_band": None}})
    return {key: value for key, value in engine.items() if key not in outdated}


def _merge(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in own.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged
