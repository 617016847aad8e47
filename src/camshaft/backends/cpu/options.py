"""The `[options]` of a CPU target."""

from typing import Literal

from pydantic import NonNegativeInt

from camshaft.backends.library import Name
from camshaft.codegen import Toolchain, Tuning, find_isa, host_isas
from camshaft.codegen.toolchain import HOST_MACHINE
from camshaft.config import Settings, validate
from camshaft.errors import InputError
from camshaft.targets import Target


class Options(Settings):
    """A target that names no `machine` is this host, and only then is its latency measured."""

    machine: Literal["x86_64", "aarch64", "cortex-m55"] | None = None
    isa: str | None = None
    compiler: tuple[str, ...] = ()
    name: Name = "model"
    tune: bool = True
    spare_weight_mib: NonNegativeInt = Tuning().spare_weight_bytes >> 20


def read_options(target: Target) -> tuple[Options, Toolchain]:
    options = validate(Options, target.options, f"The options of target '{target.name}'")
    machine = options.machine or HOST_MACHINE
    isa = find_isa(options.isa or ("portable" if options.machine else host_isas()[0].name))
    if isa.machine not in (None, machine):
        raise InputError(
            f"Target '{target.name}': the instruction set '{isa.name}' is not for {machine}. "
            f'Set machine = "{isa.machine}" in its options, or choose another isa.'
        )
    command = options.compiler
    if command and "/" in command[0]:
        command = (str(target.folder / command[0]), *command[1:])
    return options, Toolchain(isa, machine, command)
