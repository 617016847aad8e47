"""A CPU build as one stage of a deployed model."""

from functools import partial

from camshaft.backends.library import Library
from camshaft.codegen import Toolchain, find_isa
from camshaft.codegen.isa import CORTEX_M
from camshaft.errors import InputError
from camshaft.results import Build
from camshaft.runtime import Deployment, Platform, Request, buffer_of, cortex_m
from camshaft.runtime.parts import c_stage


def deployment(request: Request, build: Build, library: Library) -> Deployment:
    """An older bundle has no core, so its library's own C serves, with the source's tensors."""
    isa, machine = find_isa(library.isa), request.machine or library.machine
    if isa.machine not in (None, machine):
        raise InputError(
            f"This bundle's weights are packed for {isa.name}, which {machine} lacks. Build one "
            f"for that machine, as with -t {'cpu-aarch64' if machine == 'aarch64' else 'cpu'}."
        )
    io, source, arena_bytes = build.io, library.source, library.arena_bytes
    if build.core:
        io, source, arena_bytes = build.core.io, build.core.source, build.core.arena_bytes
    inputs, outputs = tuple(map(buffer_of, io.inputs)), tuple(map(buffer_of, io.outputs))
    symbol, path = f"{request.name}_part_0", request.folder / source
    staged = partial(c_stage, "part 0", symbol, path, inputs, outputs, arena_bytes)
    if machine == CORTEX_M:
        return Deployment(io, (staged(),), cortex_m.platform(request), emulated=cortex_m.EMULATED)
    stage = staged(kernels_apart=True, linux=machine)
    # A compiler that the bundle names is never started: a bundle is only data to `deploy`.
    return Deployment(io, (stage,), Platform(Toolchain(isa, machine)))
