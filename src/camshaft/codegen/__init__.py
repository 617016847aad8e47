"""From a graph to a program: a list of calls to the C kernels in the folder `c`."""

from camshaft.codegen.isa import ISAS, PORTABLE, Isa, find_isa, host_isas
from camshaft.codegen.lower import lower, unsupported
from camshaft.codegen.program import Program, Tuning
from camshaft.codegen.source import generate
from camshaft.codegen.toolchain import Toolchain

__all__ = [
    "ISAS",
    "PORTABLE",
    "Isa",
    "Program",
    "Toolchain",
    "Tuning",
    "find_isa",
    "generate",
    "host_isas",
    "lower",
    "unsupported",
]
