"""The records that the floors hand each other. A bundle's manifest is made of them."""

from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

Source: TypeAlias = Literal["measured", "vendor-estimate", "model-estimate"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Latency(Record):
    """One inference, fallbacks included. `cycles` are the accelerator's alone."""

    ms: float
    cycles: int | None
    source: Source
    method: str
    fallback_ms: float = 0.0


class Memory(Record):
    sram_bytes: int
    weight_bytes: int
    dram_bytes: int | None = None  # working memory off the chip, where the compiler says
    method: str = ""


class Port(Record):
    """One tensor of the artifact: stored = transpose(slice(source)) / scale + zero_point."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    source: str
    slice: tuple[int, int, int] | None = None
    transpose: tuple[int, ...] | None = None
    scale: float | tuple[float, ...] = 1.0
    zero_point: int | tuple[int, ...] = 0


class Io(Record):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class Fallback(Record):
    """A node that runs on the host. Its cost is our estimate, and includes the traffic."""

    node: str
    op: str
    reason: str
    cost_ms: float
    boundary_bytes: int
    macs: int
    island: int


class Compiler(Record):
    name: str
    version: str
    options: list[str] | dict[str, Any]
    runtime: str


class Build(Record):
    """What a back end made. `files` maps a role to a path inside the bundle."""

    latency: Latency
    memory: Memory
    io: Io
    fallback: tuple[Fallback, ...]
    compiler: Compiler
    files: dict[str, str]
    notes: tuple[str, ...] = ()
