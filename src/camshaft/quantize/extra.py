"""The extra that training needs. Importing this imports no PyTorch."""

from importlib.util import find_spec

from camshaft.errors import InputError


def require_torch() -> None:
    if find_spec("torch") is None:
        raise InputError(
            'Training needs PyTorch. Install the extra: pip install ".[train]" in a clone.'
        )
