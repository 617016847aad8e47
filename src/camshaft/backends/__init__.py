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
    entry = registered[target.backend]
    broken = f"Target '{target.name}': the back end '{target.backend}' cannot be loaded"
    fix = "Install its package again, in a version made for this Camshaft: see CHANGELOG.md."
    try:
        kind = entry.load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"{broken}: {error}. {fix}") from error
    if not (isinstance(kind, type) and issubclass(kind, Backend)):
        raise InputError(f"{broken}: {entry.value} is not a subclass of Backend. {fix}")
    unset = (name for name in ("executor", "exact") if not hasattr(kind, name))
    if missing := sorted({*kind.__abstractmethods__, *unset}):
        raise InputError(f"{broken}: {entry.value} lacks {', '.join(missing)}. {fix}")
    return kind(target)
