"""What a call into compiled code needs: checked inputs, pointers, and a way back to Python."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from camshaft.errors import InputError
from camshaft.feeds import Shape

Array: TypeAlias = NDArray[Any]  # as in `ir`, which takes long to import

HOST_FUNCTION = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p
)

Serve: TypeAlias = Callable[[int, Any, int], None]
"""Takes a host node's number, the addresses of its operands, and the address for its result."""


class RunArguments(ctypes.Structure):
    """The struct of steps.h. One argument is quicker to pass than six."""

    _fields_ = (
        ("steps", ctypes.c_void_p),
        ("count", ctypes.c_int64),
        ("spaces", ctypes.POINTER(ctypes.c_void_p)),
        ("host", HOST_FUNCTION),
        ("user", ctypes.c_void_p),
        ("progress", ctypes.c_void_p),
    )


class Host:
    """The callback for one run. An exception cannot pass through C, so it waits here."""

    def __init__(self, serve: Serve) -> None:
        errors: list[BaseException] = []

        def call(user: int, number: int, operands: Any, result: int) -> int:
            try:
                serve(number, operands, result)
            except BaseException as error:
                errors.append(error)
            return len(errors)

        self.pointer = HOST_FUNCTION(call)
        self._errors = errors

    def raise_error(self) -> None:
        if self._errors:
            raise self._errors.pop()


def checked_input(name: str, value: Array | None, shape: Shape, dtype: DTypeLike) -> Array:
    """C trusts the size of what it is given."""
    if value is None:
        raise InputError(f"The input '{name}' is missing. Give an array of shape {shape}.")
    if np.shape(value) != shape:
        raise InputError(f"The input '{name}' has the shape {np.shape(value)}. Give {shape}.")
    return np.require(value, dtype, ("C", "A"))


def pointers(arrays: Sequence[Array]) -> Any:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def array_at(address: int, shape: Shape, dtype: DTypeLike) -> Array:
    """A view of memory that C owns."""
    size_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = memoryview((ctypes.c_char * size_bytes).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)
