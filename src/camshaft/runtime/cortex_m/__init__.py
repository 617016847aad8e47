"""Bare metal on a Cortex-M55 as a platform, whose program runs here on qemu."""

from pathlib import Path

from camshaft.codegen import Toolchain
from camshaft.codegen.isa import CORTEX_M, HELIUM
from camshaft.errors import InputError
from camshaft.runtime.stages import Code, Platform, Request, Source

HERE = Path(__file__).parent
FOLDER = "qemu"  # in the project: what only the emulator needs
TOOLCHAIN = Toolchain(HELIUM, CORTEX_M)
EMULATED = "qemu's Cortex-M55, where each instruction takes a nanosecond"
ON_QEMU = "-DCAMSHAFT_ON_EMULATOR"
_SYSTEM = ("example/semihosting.h", "example/system_semihosting.c")
_MACHINE = tuple(f"{FOLDER}/{name}" for name in ("startup.c", "an547.ld", "toolchain.cmake"))
_CMAKE = f"""\
# As a project of its own, it is for qemu: `run` beside run.elf starts that.
target_compile_definitions(${{CAMSHAFT_LIBRARY}} PRIVATE {ON_QEMU})
target_include_directories(${{CAMSHAFT_LIBRARY}} PRIVATE {FOLDER})
target_include_directories(run PRIVATE example {FOLDER})
target_link_options(run PRIVATE -nostartfiles "-T${{CMAKE_SOURCE_DIR}}/{FOLDER}/an547.ld")
set_target_properties(run PROPERTIES SUFFIX .elf)
file(COPY run DESTINATION "${{CMAKE_BINARY_DIR}}")
"""


def platform(request: Request, stand_in: Code | None = None) -> Platform:
    """`stand_in` takes the place of an NPU's driver in the emulator's program."""
    if request.machine:
        raise InputError(f"This bundle is for bare metal on a Cortex-M, not for {request.machine}.")
    more, paths = stand_in or Code(), (*_SYSTEM, *_MACHINE)
    sources = (Source(path, includes=("example",)) for path in paths if path.endswith(".c"))
    files = {path: HERE / Path(path).name for path in paths}
    return Platform(
        TOOLCHAIN,
        Code({**files, **more.files}, (*sources, *more.sources), cmake=_CMAKE + more.cmake),
        link_flags=("-nostdlib", "-T", f"{FOLDER}/an547.ld", str(TOOLCHAIN.helper_library())),
        launcher=(HERE / "run.sh").read_text("utf-8"),
        flags=(ON_QEMU, f"-I{FOLDER}"),
    )
