"""What the core driver needs of Vela's output: a command stream, and its regions."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from camshaft.backends.ethosu.outline import OutlineTensor, outline_of
from camshaft.errors import InputError
from camshaft.results import BuiltPart


class Place(NamedTuple):
    """Of an input or an output, in the arena."""

    offset: int
    nbytes: int


@dataclass(frozen=True)
class Stream:
    source: Path  # the file that Vela was given
    commands: bytes  # with the header that the driver reads
    weights: bytes
    arena_bytes: int
    fast_bytes: int  # 0 where the arena is itself the fast memory
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]


def read_stream(folder: Path, part: BuiltPart, number: int) -> Stream:
    if "artifact" not in part.files:
        raise InputError(
            f"Vela could not compile part {number} alone, as the manifest's notes say. Run the "
            "bundle's one file with TFLite Micro instead."
        )
    path, source = (folder / part.files[role] for role in ("artifact", "compiler_input"))
    model = outline_of(path.read_bytes(), with_data=True)
    if model.on_host or len(model.operators) != 1:
        held = ", ".join(x.name for x in model.operators) or "no operator"
        raise InputError(
            f"{path} is not one command stream: it holds {held}. Build the bundle again with "
            "`camshaft optimize`, which writes the CPU's share as C."
        )
    commands, weights, arena, fast, *_ = model.operators[0].inputs
    inputs, outputs = (tuple(map(_place, side)) for side in (model.inputs, model.outputs))
    ends = [arena.nbytes, *(x.offset + x.nbytes for x in (*inputs, *outputs))]
    fast_bytes = 0 if fast == arena else fast.nbytes
    return Stream(source, commands.data, weights.data, max(ends), fast_bytes, inputs, outputs)


def _place(tensor: OutlineTensor) -> Place:
    """Vela gives no room to an input that nothing reads."""
    return Place(0, 0) if tensor.offset is None else Place(tensor.offset, tensor.nbytes)
