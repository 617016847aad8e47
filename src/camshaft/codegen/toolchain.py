"""Calling the C compiler: the Clang in the ziglang package, or one of the user's own."""

import os
import platform
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from camshaft.cache import cached
from camshaft.codegen.abi import SOURCES
from camshaft.codegen.isa import CORTEX_M, Isa
from camshaft.tool import run_tool

HOST_MACHINE = {"arm64": "aarch64", "AMD64": "x86_64"}.get(platform.machine(), platform.machine())

# Exactness needs unfused float steps and sums that wrap. The rest keeps the C library out.
FLAGS = (
    *("-O2", "-g0", "-fPIC", "-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing", "-Wno-psabi"),
    *("-ffreestanding", "-fno-math-errno", "-fno-stack-protector"),
)
ZIG = (sys.executable, "-P", "-m", "ziglang")
LINK_FLAGS = ("-shared", "-nostdlib")
# Unless they are named, Zig silently leaves out Helium, and the doubles that this core's FPU has.
ZIG_CORTEX_M = ("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m55+mve_fp+fp_armv8d16")
OWN_CORTEX_M = ("-mcpu=cortex-m55", "-mfloat-abi=hard")


@dataclass(frozen=True)
class Toolchain:
    """Builds for `machine`, as Linux where that is not this host. `command` replaces Zig."""

    isa: Isa
    machine: str = HOST_MACHINE
    command: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return " ".join(self.command) or "zig cc"

    @cached_property
    def version(self) -> str:
        if not self.command:
            return version("ziglang")
        return run_tool(self.name, [*self.command, "--version"], Path()).stdout.partition("\n")[0]

    @property
    def flags(self) -> list[str]:
        flags = [*FLAGS, f"-DLANES={self.isa.lanes}", *self.isa.flags]
        if self.machine == CORTEX_M:
            core = OWN_CORTEX_M if self.command else ZIG_CORTEX_M
            return [*core, *(flag for flag in flags if flag != "-fPIC"), "-fomit-frame-pointer"]
        if self.command:
            return [*flags, "-mno-outline-atomics"] if self.machine == "aarch64" else flags
        # Without a target Zig would use all that this very processor has.
        on_mac = sys.platform == "darwin" and self.machine == HOST_MACHINE
        target = f"{self.machine}-{'macos' if on_mac else 'linux-gnu'}"
        return ["-target", target, *(flag.replace("cortex-", "cortex_") for flag in flags)]

    def run(self, arguments: Sequence[str | Path], folder: Path) -> None:
        command = self.command or (*ZIG, "cc")
        # Zig's own cache would keep a copy of every model's weights, without bound.
        with tempfile.TemporaryDirectory() as scratch:
            caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), scratch)
            line = [*command, *self.flags, *arguments]
            run_tool(self.name, line, folder, environment={**os.environ, **caches})

    def archive(self, objects: Sequence[str | Path], output: Path, folder: Path) -> None:
        line = [*ZIG, "ar", "rcsD", output, *objects]
        run_tool("zig ar", line, folder)

    @property
    def entry_point(self) -> str:
        """Of the kernel object. One program may link several, so each build has its own name."""
        return f"camshaft_execute_{sha256(repr(self.key).encode()).hexdigest()[:16]}"

    @property
    def entry_flag(self) -> str:
        return f"-Dcamshaft_execute={self.entry_point}"

    def kernel_object(self) -> Path:
        source = SOURCES / "kernels.c"
        arguments = ["-c", self.entry_flag, str(source), "-o"]
        return cached(".o", self.key, lambda to: self.run([*arguments, to], to.parent))

    def kernel_library(self) -> Path:
        """The kernels alone, which run any program that is handed to them as data."""

        def link(to: Path) -> None:
            self.run([*LINK_FLAGS, self.kernel_object(), "-o", to], to.parent)

        return cached(".so", self.key, link)

    def helper_library(self) -> Path:
        """Zig's routines for what a Cortex-M lacks, such as long divisions. They take seconds."""
        source = files("ziglang") / "lib" / "compiler_rt.zig"
        options = [*ZIG_CORTEX_M, "-OReleaseSmall", "-fno-builtin", "-ffunction-sections"]

        def build(to: Path) -> None:
            caches = ["--cache-dir", "cache", "--global-cache-dir", "cache"]
            line = [*ZIG, "build-lib", str(source), *options, *caches, f"-femit-bin={to}"]
            run_tool("zig build-lib", line, to.parent)

        return cached(".a", (version("ziglang"), options), build)

    @property
    def key(self) -> object:
        """All that a build of the kernels depends on."""
        sources = [path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]"))]
        return self.command, self.version, self.flags, LINK_FLAGS, sources
