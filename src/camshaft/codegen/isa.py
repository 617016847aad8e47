"""The instruction sets that the kernels are built for."""

import ctypes
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

from camshaft.errors import InputError, suggest


@dataclass(frozen=True)
class Isa:
    """`dot4_offset` is what its four-byte dot product adds to each input.

    Costs are in the time of its fastest instruction that multiplies: that of the dot product of
    bytes, that of one of 16-bit pairs, and that of fetching a vector of a large model's weights.
    """

    name: str
    machine: str | None
    lanes: int
    panel_vectors: int
    dot4_offset: int
    dot4_cost: float
    dot2_cost: float
    fetch_cost: float
    features: tuple[str, ...] = ()  # as NumPy names them
    flags: tuple[str, ...] = ()
    matrices: bool = False  # whether it has Intel's matrix unit
    across: bool = False  # whether its dot product sums a whole vector into one scalar
    squares: bool = False  # whether it has Arm's i8mm, which gives 2 x 2 sums at once

    @property
    def dot4_saturates(self) -> bool:
        """Whether its dot product of bytes is exact only for some weights: see `unsaturated`."""
        return self.lanes == 8

    @property
    def quick_tables(self) -> bool:
        """Whether convolutions can look their results up: AVX2 lacks the registers."""
        return self.lanes != 8


_AVX512 = ("AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL", "AVX512VNNI", "AVX512VBMI")
_AVX512_FLAGS = (*(f"-m{feature.lower()}" for feature in _AVX512), "-mbmi2")
_AMX_FLAGS = (*_AVX512_FLAGS, "-mamx-tile", "-mamx-int8")
_I8MM_FLAGS = ("-mcpu=cortex-a55+i8mm",)
_AT_HWCAP2, _HWCAP2_I8MM = 26, 1 << 13  # from Linux's headers
_REQUEST_MATRICES = (158, 0x1023, 18)  # as in supported.h

CORTEX_M = "cortex-m55"  # as a machine: bare metal. A Cortex-M85 runs the same code.
HELIUM = Isa("helium", CORTEX_M, 4, 1, 0, 1, 4, 1, ("MVE",), across=True)

# The fastest first.
ISAS = (
    Isa("amx", "x86_64", 16, 4, 128, 1, 1, 10, _AVX512, _AMX_FLAGS, matrices=True),
    Isa("avx512-vnni", "x86_64", 16, 4, 128, 1, 1, 10, _AVX512, _AVX512_FLAGS),
    Isa("avx2", "x86_64", 8, 2, 128, 1.6, 1, 8, ("AVX2",), ("-mavx2",)),
    Isa("neon-i8mm", "aarch64", 4, 4, 0, 1, 4, 5, ("ASIMDDP",), _I8MM_FLAGS, squares=True),
    Isa("neon-dotprod", "aarch64", 4, 4, 0, 1, 4, 5, ("ASIMDDP",), ("-mcpu=cortex-a55",)),
    HELIUM,
    Isa("portable", None, 4, 4, 0, 1, 2, 1),
)
PORTABLE = ISAS[-1]


@cache
def host_isas() -> tuple[Isa, ...]:
    """Those that this machine runs, the fastest first."""
    present = import_module("numpy._core._multiarray_umath").__cpu_features__
    capable = (isa for isa in ISAS if all(map(present.get, isa.features)))
    capable = (isa for isa in capable if not isa.squares or _has_i8mm())
    return tuple(isa for isa in capable if not isa.matrices or _is_given_matrices())


@cache
def has_spare_adders() -> bool:
    """Whether this host can add two full vectors while it multiplies two, as AMD's cores can."""
    with suppress(OSError), Path("/proc/cpuinfo").open("rb") as file:
        return b"AuthenticAMD" in file.read(256)
    return False


def _has_i8mm() -> bool:
    """NumPy does not know of it."""
    return sys.platform == "linux" and bool(ctypes.CDLL(None).getauxval(_AT_HWCAP2) & _HWCAP2_I8MM)


def _is_given_matrices() -> bool:
    request = map(ctypes.c_long, _REQUEST_MATRICES)
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(*request)


def find_isa(name: str) -> Isa:
    by_name = {isa.name: isa for isa in ISAS}
    if name not in by_name:
        raise InputError(f"There is no instruction set '{name}'. {suggest(name, by_name)}")
    return by_name[name]
