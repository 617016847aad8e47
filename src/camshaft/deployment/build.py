"""Building a project's program with the built-in compiler, and a CMake file that does too."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from pathlib import Path

from camshaft.cache import cached
from camshaft.codegen import Toolchain
from camshaft.codegen.toolchain import FLAGS
from camshaft.errors import ToolError
from camshaft.runtime import SOURCES, Code, Platform, Source, merged, render

PROGRAM = "run"
COMPILERS = 4  # at once
NO_HELPERS = "-rtlib=none"  # which Zig would take seconds to build
SHIPPED = ("data", "lib")  # the folders that the program reads on the board
INCLUDES = ("include", "kernels")
PROCESSORS = {"x86_64": "x86_64|AMD64|amd64", "aarch64": "aarch64|aarch64le|arm64|ARM64"}
THREADS = "find_package(Threads REQUIRED)\ntarget_link_libraries(run PRIVATE Threads::Threads)"
USERS_CHOICE = ("-g0", "-fno-stack-protector")  # flags that their build goes without
_READS = re.compile(rb'(?:#\s*include|\.incbin) \\?"([^"\\]+)')


@dataclass(frozen=True)
class Library:
    name: str  # its CMake target
    toolchain: Toolchain
    code: Code


@dataclass(frozen=True)
class Project:
    platform: Platform
    libraries: tuple[Library, ...]  # a user links the last, which brings the others
    program: Code  # its first source has `main`

    @property
    def code(self) -> Code:
        return merged([*(library.code for library in self.libraries), self.program])


def program_code(own: Code, platform: Platform) -> Code:
    """An example program, with what it needs to print and its platform's system."""
    shared = Code({f"example/{name}": SOURCES / name for name in ("print.h", "system.h")})
    path = "example/system_posix.c"
    posix = Code({path: SOURCES / "system_posix.c"}, (Source(path),), cmake=THREADS)
    return merged([own, shared, platform.system or posix])


def cmake_lists(project: Project, folder: Path) -> str:
    toolchain = project.platform.toolchain
    machines = (x.toolchain.isa.machine for x in project.libraries)
    machine = next(filter(None, machines), "") if toolchain.machine in PROCESSORS else ""

    def options(source: Source) -> list[str]:
        return ["${CAMSHAFT_VECTOR_FLAGS}", *source.flags] if source.vectorised else [*source.flags]

    def weights(source: Source) -> list[Path]:
        paths = _files_read(folder / source.path, _folders(source), folder)
        return [path.relative_to(folder) for path in paths if path.suffix not in (".c", ".h")]

    return render(
        Path(__file__).with_name("CMakeLists.txt.jinja"),
        name=project.libraries[-1].name,
        machine=machine,
        processors=PROCESSORS.get(machine),
        flags=[flag for flag in FLAGS if flag in toolchain.flags and flag not in USERS_CHOICE],
        libraries=project.libraries,
        program=project.program,
        options=options,
        read=weights,
        shipped=[name for name in SHIPPED if (folder / name).is_dir()],
    )


def build_program(project: Project, folder: Path, to: Path, *, edited: bool) -> None:
    """Compiles the files in `folder`, and links them as `to`. Objects lie beside that.

    Code that the user `edited` may need the C library, and the compiler's helper routines.
    """
    platform, code = project.platform, project.code
    toolchain, sources = platform.toolchain, list(code.sources)
    own = {x: library.toolchain for library in project.libraries for x in library.code.sources}
    link = [*platform.link_flags, *(f"-l{name}" for name in code.libraries)]
    if not platform.system:
        if toolchain.machine == "aarch64" and not (code.libraries or edited):
            sources[-1] = Source(str(SOURCES / "system_aarch64.c"))
            link += ["-static", "-nostdlib"]
        else:
            link += ["-lpthread", "-lm", NO_HELPERS]

    def compiled(number: int, source: Source) -> list[Path]:
        flagged = replace(source, flags=(*source.flags, *platform.flags))
        return _objects(own.get(source, toolchain), flagged, folder, to.with_name(f"{number}.o"))

    with ThreadPoolExecutor(COMPILERS) as pool:  # each in this thread's time limit
        compiles = [pool.submit(copy_context().run, compiled, n, x) for n, x in enumerate(sources)]
    objects = [path for done in compiles for path in done.result()]
    line: list[str | Path] = [*dict.fromkeys(objects), *link, "-o", to]
    try:
        toolchain.run(line, folder)
    except ToolError:
        if not (edited and NO_HELPERS in link):
            raise
        toolchain.run([word for word in line if word != NO_HELPERS], folder)


def _folders(source: Source) -> list[str]:
    return [*source.includes, *INCLUDES]


def _objects(toolchain: Toolchain, source: Source, folder: Path, to: Path) -> list[Path]:
    """An object is cached unless it holds weights, which would soon fill the cache."""
    flags, kernels = [*source.flags, *(f"-I{path}" for path in _folders(source))], []
    if source.kernels_apart:
        flags += ["-DCAMSHAFT_KERNELS_APART", toolchain.entry_flag]
        kernels = [toolchain.kernel_object()]
    elif not source.vectorised and toolchain.machine in PROCESSORS:
        # So that a processor without the instructions lives to be told so.
        toolchain = replace(toolchain, isa=replace(toolchain.isa, flags=()))

    def compile_to(path: Path) -> None:
        toolchain.run(["-c", *flags, source.path, "-o", path], folder)

    read = _files_read(folder / source.path, _folders(source), folder)
    if any(path.suffix not in (".c", ".h") for path in read):
        compile_to(to)
        return [to, *kernels]
    key = toolchain.name, toolchain.version, toolchain.flags, flags, [x.read_bytes() for x in read]
    return [cached(".o", key, compile_to), *kernels]


def _files_read(source: Path, folders: Sequence[str], project: Path) -> list[Path]:
    """The source, and all that it includes from the project."""
    found = [source]
    for path in found:
        names = _READS.findall(path.read_bytes()) if path.suffix in (".c", ".h") else []
        for name in names:
            places = (path.parent, *(project / folder for folder in folders))
            near = ((place / os.fsdecode(name)).resolve() for place in places)
            if (included := next(filter(Path.is_file, near), None)) and included not in found:
                found.append(included)
    return found
