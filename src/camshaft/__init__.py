"""Camshaft: a compiler for neural networks on automotive NPUs.

Submodules are internal, except `camshaft.plugin`.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from camshaft.errors import InputError

if TYPE_CHECKING:
    from camshaft.api import optimize
    from camshaft.bundle import Bundle, load
    from camshaft.deployment import deploy

__all__ = ["Bundle", "InputError", "deploy", "load", "optimize"]

# ONNX Runtime reads this once, when it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_HOMES = {"Bundle": "bundle", "deploy": "deployment", "load": "bundle", "optimize": "api"}


def __getattr__(name: str) -> Any:
    """Imports late, so that `camshaft --help` and the child processes start quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module 'camshaft' has no attribute '{name}'")
    return getattr(import_module(f"camshaft.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
