"""What a deployed model is made of: stages over buffers, and the code of each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Literal, Self, TypeAlias

import numpy as np

from camshaft.codegen import PORTABLE, Toolchain
from camshaft.codegen.toolchain import HOST_MACHINE
from camshaft.cost.timing import Work
from camshaft.results import Io, PartTensor, Port

Content: TypeAlias = str | bytes | Path  # a path is a file to copy
Hook: TypeAlias = Literal["open", "close", "report", "allocate"]
HOST = "cpu"  # the engine of all that is not an accelerator's
USER_FOLDER = "user"  # files for the user to fill in, whose edits `deploy` keeps


@dataclass(frozen=True)
class Buffer:
    """Bytes that stages read and write. Equal records are the same buffer."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    kind: Literal["input", "output", "tensor", "result"] = "tensor"
    described: str = ""  # in place of the type and shape, such as "nv12 1920x1080"

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def type(self) -> str:
        return self.described or f"{self.dtype}{list(self.shape)}"


def buffer_of(tensor: Port | PartTensor) -> Buffer:
    """The buffer of a port, or of a tensor between two parts."""
    layout = tensor.layout if isinstance(tensor, Port) else None
    return Buffer(tensor.name, tensor.dtype, (layout.elements,) if layout else tensor.shape)


@dataclass(frozen=True)
class Source:
    """A file to compile. It finds camshaft.h, the kernels' headers and its own folder's files."""

    path: str
    flags: tuple[str, ...] = ()
    vectorised: bool = False  # whether it gets the instruction set's flags, and -DLANES
    includes: tuple[str, ...] = ()  # further folders of the project, also for .incbin
    kernels_apart: bool = False  # it includes the installed kernels, whose cached object may serve


@dataclass(frozen=True)
class Code:
    """Files of the project by their paths. Several stages may bring the same ones."""

    files: Mapping[str, Content] = field(default_factory=dict)
    sources: tuple[Source, ...] = ()
    libraries: tuple[str, ...] = ()  # of the system, such as "dl"
    cmake: str = ""  # further lines for CMakeLists.txt, where the library is ${CAMSHAFT_LIBRARY}


def merged(codes: Iterable[Code]) -> Code:
    codes = list(codes)
    return Code(
        {path: content for code in codes for path, content in code.files.items()},
        tuple(dict.fromkeys(source for code in codes for source in code.sources)),
        tuple(dict.fromkeys(name for code in codes for name in code.libraries)),
        "".join(dict.fromkeys(f"{code.cmake.rstrip()}\n" for code in codes if code.cmake)),
    )


@dataclass(frozen=True)
class Stage:
    """Its code defines `int SYMBOL_run(const camshaft_call *)`, and SYMBOL_HOOK for each hook."""

    name: str
    symbol: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    code: Code
    engine: str = HOST
    hooks: tuple[Hook, ...] = ()
    state_bytes: int = 0
    scratch_bytes: int = 0
    note: str = ""  # what the user must know of it
    part: int = 0  # of a model that an ECU's plan splits
    beside: bool = False  # whether that part runs at the same time as the one before it
    work: tuple[Work, ...] = ()  # of the host, for a stage that no compiler's figure covers


@dataclass(frozen=True)
class Platform:
    """What `run` is built for, and how."""

    toolchain: Toolchain
    system: Code | None = None  # implements example/system.h; None: that of Linux
    flags: tuple[str, ...] = ()  # for every source of `run`, and not for the user's own build
    link_flags: tuple[str, ...] = ()
    launcher: str = ""  # a script that becomes `run`; the program is then `run.elf`
    unbuilt: str = ""  # why it cannot be built here


@dataclass(frozen=True)
class Request:
    """What a back end is asked to deploy."""

    folder: Path  # the bundle's
    name: str  # starts every C name
    machine: str | None = None  # the board's processor, where the user names one
    device: int | None = None  # which of the chip's equal NPUs runs it, where an ECU file says


@dataclass(frozen=True)
class Deployment:
    """A back end's stages, which lead from the buffers of `io`'s inputs to those of its outputs."""

    io: Io
    stages: tuple[Stage, ...]
    platform: Platform
    notes: tuple[str, ...] = ()  # what the user must still do or know
    emulated: str = ""  # what stands in for the real engine, so that its times mean nothing
    # Ports that lie within a stage's own buffer, at an offset. The job then holds that buffer.
    within: Mapping[Buffer, tuple[Buffer, int]] = field(default_factory=dict)
    weight_sram_bytes: int = 0  # of constants that must lie in SRAM

    @classmethod
    def of_ports(cls, io: Io) -> Self:
        """One with no stages. It serves to count the host's work at its ports."""
        return cls(io, (), Platform(Toolchain(PORTABLE, HOST_MACHINE)))
