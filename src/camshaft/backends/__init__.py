"""One back end for each vendor's compiler. They register under `camshaft.backends`."""

from importlib.metadata import entry_points

from camshaft.backends.protocol import Backend, Tensors
from camshaft.errors import InputError, suggest
from camshaft.targets import Target

__all__ = ["Backend", "Tensors", "backend_for"]


def backend_for(target: Target) -> Backend:
    registered = entry_points(group="camshaft.backends")
    if target.backend not in registered.names:
        raise InputError(
            f"Target '{target.name}' needs the back end '{target.backend}', which is not installed."
            f" {suggest(target.backend, sorted(registered.names))}"
        )
    backend: Backend = registered[target.backend].load()(target)
    return backend
