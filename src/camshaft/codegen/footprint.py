"""The code and the stack that a program's kernels take on a Cortex-M, read from their build."""

import re
import struct
from functools import cache
from pathlib import Path

from camshaft.cache import cached
from camshaft.codegen.abi import SOURCES
from camshaft.codegen.toolchain import Toolchain

# For what the listing leaves out: the model's own entry, and the compiler's helpers.
CALLER_BYTES = 512
_FUNCTION = re.compile(r"^([\w.]+):[^\n]*\n(?:[^\n]*\n){0,2}?\s*\.fnstart(.*?)\.fnend", re.M | re.S)
_ALLOCATED = 2  # among an ELF section's flags


def kernels_for(toolchain: Toolchain, used: int) -> tuple[Path, int]:
    """An object of the `used` kernels alone, and a bound on the stack of a run."""
    key = toolchain.key, used
    arguments = ["-S", "-funwind-tables", toolchain.entry_flag, f"-DKERNELS_USED={used}ull"]
    arguments.append(f"-DWIDEST_PANEL={toolchain.isa.panel_vectors}")
    source = SOURCES / "kernels.c"
    listing = cached(".s", key, lambda to: toolchain.run([*arguments, source, "-o", to], to.parent))
    text = listing.read_text("utf-8")

    def assemble(to: Path) -> None:
        """Without the tables for unwinding, which would link C++'s runtime."""
        plain = re.sub(
            r"^\s*\.(fnstart|fnend|cantunwind|v?save|pad|setfp|movsp)\b.*", "", text, flags=re.M
        )
        to.with_suffix(".s").write_text(plain, "utf-8")
        toolchain.run(["-c", to.with_suffix(".s"), "-o", to], to.parent)

    return cached(".o", key, assemble), CALLER_BYTES + deepest_stack(text)


def deepest_stack(listing: str) -> int:
    """The most that any chain of calls pushes, by the directives for unwinding. None recurses."""
    bodies = dict(_FUNCTION.findall(listing))

    @cache
    def depth(name: str) -> int:
        body = bodies[name]
        own = sum(map(int, re.findall(r"\.pad\s+#(\d+)", body)))
        for kind, saved in re.findall(r"\.(v?)save\s+\{(.*)\}", body):
            own += (8 if kind else 4) * len(saved.split(","))
        called = set(re.findall(r"^\s*b[a-z.]*\s+([\w.]+)", body, re.M)) & bodies.keys()
        return own + max(map(depth, called - {name}), default=0)

    return max(map(depth, bodies))


def loaded_bytes(path: Path) -> int:
    """The size of the sections that a 32-bit ELF object puts in memory."""
    content = path.read_bytes()
    start, step, count = struct.unpack_from("<32xI10xHH", content)
    sections = (struct.unpack_from("<8xI8xI", content, start + i * step) for i in range(count))
    return sum(size for flags, size in sections if flags & _ALLOCATED)
