"""A user's own functions, named as "module:function"."""

import importlib
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from camshaft.errors import InputError, suggest


@dataclass(frozen=True)
class Hook:
    name: str
    folder: Path

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "folder": self.folder}  # another process imports it afresh

    @cached_property
    def function(self) -> Callable[..., Any]:
        module_name, _, function_name = self.name.rpartition(":")
        if not module_name or not function_name:
            raise InputError(f"Hook '{self.name}' should be written as \"module:function\".")
        try:
            module = _import(module_name.removesuffix(".py").replace("/", "."), self.folder)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"Hook '{self.name}' cannot be imported: {_describe(error)}. It is looked for in "
                f"{self.folder}, the working directory and Python's path."
            ) from error
        public = {k: v for k, v in vars(module).items() if callable(v) and not k.startswith("__")}
        if function_name not in public:
            raise InputError(
                f"Hook '{self.name}': '{module_name}' has no function '{function_name}'. "
                + (suggest(function_name, public) if public else "Define it there.")
            )
        function: Callable[..., Any] = public[function_name]
        return function

    def __call__(self, subject: str, *arguments: Any) -> Any:
        function = self.function
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"Hook '{self.name}' failed on {subject}: {_describe(error)}"
            ) from error


def open_hook(name: str, folder: Path) -> Hook:
    hook = Hook(name.strip(), folder.resolve())
    _ = hook.function  # a mistyped name fails before the build starts
    return hook


def _describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if f.filename != __file__ and "importlib" not in f.filename]
    place = f" ({Path(theirs[0].filename).name}, line {theirs[0].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


def _import(name: str, folder: Path) -> ModuleType:
    """Imports from a local folder without a trace, as another recipe may use the same name."""
    importlib.invalidate_caches()
    top = name.partition(".")[0]
    homes = [str(home) for home in (folder, Path.cwd()) if PathFinder.find_spec(top, [str(home)])]
    if not homes:
        return importlib.import_module(name)

    hidden = {key: sys.modules.pop(key) for key in list(sys.modules) if key.split(".")[0] == top}
    known = set(sys.modules)
    sys.path.insert(0, homes[0])
    try:
        return importlib.import_module(name)
    finally:
        added = {key: key.split(".")[0] for key in sys.modules.keys() - known}
        local = {package for package in added.values() if _lies_in(package, homes[0])} | {top}
        sys.path.remove(homes[0])
        for key, package in added.items():
            if package in local:
                del sys.modules[key]
        sys.modules.update(hidden)


def _lies_in(package: str, home: str) -> bool:
    # Not merely somewhere below it: a project's folder may hold its virtual environment.
    module = sys.modules.get(package)
    places = [*getattr(module, "__path__", ()), getattr(module, "__file__", None)]
    return any(place and Path(place).parent == Path(home) for place in places)
