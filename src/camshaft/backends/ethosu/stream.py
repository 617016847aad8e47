"""What the core driver needs of Vela's output: a command stream, and its regions."""

from dataclasses import dataclass
from pathlib import Path

from camshaft.backends.ethosu.outline import OutlineTensor, outline_of
from camshaft.errors import InputError


@dataclass(frozen=True)
class Stream:
    """The inputs and outputs lie in the arena, at their offsets."""

    commands: bytes  # with the header that the driver reads
    weights: bytes
    arena_bytes: int
    fast_bytes: int  # 0 where the arena is itself the fast memory
    inputs: tuple[OutlineTensor, ...]
    outputs: tuple[OutlineTensor, ...]


def read_stream(path: Path) -> Stream:
    model = outline_of(path.read_bytes(), with_data=True)
    ports = (*model.inputs, *model.outputs)
    if model.on_host or len(model.operators) != 1:
        held = ", ".join(x.name for x in model.operators) or "no operator"
        raise InputError(
            f"{path} is not one command stream: it holds {held}. Build the bundle again with "
            "`camshaft optimize`, which writes the CPU's share as C."
        )
    commands, weights, arena, fast, *_ = model.operators[0].inputs
    ends = [(x.offset or 0) + x.nbytes for x in (arena, *ports)]
    fast_bytes = 0 if fast == arena else fast.nbytes
    return Stream(commands.data, weights.data, max(ends), fast_bytes, model.inputs, model.outputs)
