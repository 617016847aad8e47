"""From a graph to a program: a list of calls to the C kernels in the folder `c`."""

from camshaft.codegen.isa import ISAS, Isa, find_isa, host_isas
from camshaft.codegen.lower import lower
from camshaft.codegen.program import Program, Tuning
from camshaft.codegen.toolchain import Toolchain

__all__ = ["ISAS", "Isa", "Program", "Toolchain", "Tuning", "find_isa", "host_isas", "lower"]
