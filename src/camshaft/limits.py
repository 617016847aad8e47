"""How large an input may be. Each limit is far above real models, and is checked first."""

from collections.abc import Sequence
from math import prod

from camshaft.errors import InputError
from camshaft.units import format_shape

MODEL_BYTES = 2 << 30  # protobuf's own limit
NODES = 100_000
TENSOR_VALUES = 1 << 30
GROWN_VALUES = 1 << 28  # that constants computed from smaller ones may add
RANK = 16
NESTING = 16
LOOP_S, LOOP_BYTES = 10, 1 << 30  # for a loop that is run while a model is read
TEXT_BYTES = 1 << 30
SETTINGS_BYTES = 4 << 20
THREADS = 256
FRAME_SIDE = 8192  # pixels


def check_bytes(what: object, size_bytes: int, limit_bytes: int) -> None:
    if size_bytes > limit_bytes:
        raise InputError(
            f"{what} is too large: {size_bytes / 2**20:,.1f} MiB, where the limit is "
            f"{limit_bytes >> 20:,} MiB. Check that it is the right file."
        )


def check_nodes(count: int) -> None:
    if count > NODES:
        raise InputError(
            f"With its functions and loops written out, the model is past the limit of {NODES:,} "
            "nodes. Export it in parts."
        )


def check_nesting(depth: int) -> None:
    if depth > NESTING:
        raise InputError(
            f"The model's functions, loops or branches nest past the limit of {NESTING} levels. "
            "Export it with less control flow."
        )


def check_tensor(what: str, shape: Sequence[int]) -> None:
    if len(shape) > RANK:
        raise InputError(f"{what} has {len(shape)} axes; the limit is {RANK}. Export it again.")
    if values_in(shape) > TENSOR_VALUES:
        raise InputError(
            f"{what} is too large: {format_shape(tuple(shape))} is past the limit of "
            f"{TENSOR_VALUES:,} values in a tensor. Check the model and its shapes."
        )


def check_growth(what: str, values: int) -> None:
    if values > GROWN_VALUES:
        raise InputError(
            f"{what} takes the constants that the model computes past the limit of "
            f"{GROWN_VALUES:,} values. Check the model and its shapes."
        )


def values_in(shape: Sequence[int]) -> int:
    """An empty or unknown axis counts as one, since the others may still be walked."""
    return prod(max(int(size), 1) for size in shape)
