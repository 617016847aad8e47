"""The back end for processors, for which Camshaft is itself the compiler."""

from camshaft.backends.cpu.backend import Cpu

__all__ = ["Cpu"]
