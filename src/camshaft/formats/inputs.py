"""What the readers share: a model's bytes, and fixing the dynamic sizes of its inputs."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from camshaft import limits
from camshaft.errors import InputError, suggest
from camshaft.ir import Shape

# What NumPy and the IR raise when a lowering meets operands that make no sense.
MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError)


def model_bytes(path: Path, count: int = -1) -> bytes:
    try:
        if path.is_fifo() or path.is_char_device():  # which may never end
            raise InputError(f"The model {path} is not a file. Name the ONNX or TFLite file.")
        limits.check_bytes(f"The model {path}", path.stat().st_size, limits.MODEL_BYTES)
        with path.open("rb") as file:
            content = file.read(count)
    except OSError as error:
        raise InputError(
            f"Cannot read the model {path}: {error.strerror}. Check the path."
        ) from error
    if not content:
        raise InputError(f"The model {path} is an empty file. Export or copy it again.")
    return content


def check_names(given: Iterable[str], inputs: Collection[str]) -> None:
    for name in given:
        if name not in inputs:
            raise InputError(f"The model has no input '{name}'. {suggest(name, inputs)}")


def check_cut(names: Iterable[str], results: Collection[str]) -> None:
    for name in names:
        if name not in results:
            hint = suggest(name, results)
            hint = hint if hint.startswith("Did you") else "Name a node's result."
            raise InputError(f"--cut: no node of the model gives a tensor '{name}'. {hint}")


def check_fit(name: str, declared: Sequence[int | None], described: str, shape: Shape) -> Shape:
    """Checks a shape against `declared`, where None is dynamic. Messages show `described`."""
    fits = len(shape) == len(declared) and all(
        size in (None, chosen) for size, chosen in zip(declared, shape, strict=True)
    )
    if min(shape, default=1) < 1 or not fits:
        raise InputError(
            f"Input '{name}' has the shape {described}, which {list(shape)} does not fit. "
            "Only dynamic sizes can be chosen, and each must be at least 1."
        )
    limits.check_tensor(f"Input '{name}'", shape)
    return shape


def needs_a_shape(name: str, state: str, sizes: Sequence[int | None]) -> InputError:
    example = "x".join(str(size or 224) for size in sizes) or "1x3x224x224"
    return InputError(
        f"Input '{name}' has {state}. Give the size that it will run at, "
        f"such as --input-shape {name}={example}."
    )
