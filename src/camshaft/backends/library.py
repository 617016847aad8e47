"""Loading a built library and calling it, as a user's program would."""

import ctypes
import filecmp
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, StringConstraints

from camshaft.aligned import aligned_bytes
from camshaft.backends.protocol import Tensors
from camshaft.cache import scratch_folder
from camshaft.codegen import Toolchain, find_isa, host_isas
from camshaft.codegen.abi import SOURCES
from camshaft.codegen.source import host_node_file
from camshaft.codegen.toolchain import HOST_MACHINE, LINK_FLAGS
from camshaft.errors import ToolError
from camshaft.execute import reference
from camshaft.execute.calls import HOST_FUNCTION, Host, array_at, checked_input, pointers
from camshaft.execute.libraries import loaded_copy
from camshaft.ir import Graph
from camshaft.results import BuiltPart, Io, Record

SOURCE_FOLDER = "source"
LINK_OPTIONS = (*LINK_FLAGS, f"-I{SOURCE_FOLDER}")
Run = Callable[[Tensors], Tensors]


def _free(name: str) -> str:
    if name.lower() in {"stdint", "cpuid", *(path.stem for path in SOURCES.glob("*.[ch]"))}:
        raise ValueError(f"the kernels have a file named '{name}', so choose another name")
    return name


Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$"), AfterValidator(_free)]


class Library(Record):
    """What a library was built for. It lies beside the library, as JSON."""

    name: Name
    system: str
    machine: str
    isa: str
    arena_bytes: int

    @property
    def file(self) -> str:
        return f"lib{self.name}.so"

    @property
    def archive(self) -> str:
        return f"lib{self.name}.a"

    @property
    def source(self) -> str:
        return f"{SOURCE_FOLDER}/{self.name}.c"

    @property
    def runs_here(self) -> bool:
        same_host = (self.system, self.machine) == (sys.platform, HOST_MACHINE)
        return same_host and find_isa(self.isa) in host_isas()


def build_libraries(toolchain: Toolchain, library: Library, folder: Path) -> None:
    """The shared one and the static one, from sources that were just written."""
    with scratch_folder() as scratch:
        model, kernels = Path(scratch, f"{library.name}.o"), toolchain.kernel_object()
        source = [f"-I{SOURCE_FOLDER}", *apart(toolchain), library.source]
        toolchain.run(["-c", *source, "-o", model], folder)
        toolchain.run([*LINK_FLAGS, model, kernels, "-o", library.file], folder)
        (folder / library.archive).unlink(missing_ok=True)
        toolchain.archive([model, kernels], Path(library.archive), folder)


def _rebuild(toolchain: Toolchain, library: Library, sources: Path, output: Path) -> None:
    """The cached kernels save seconds, but only serve where the bundle's are the installed ones."""
    names = [path.name for path in SOURCES.glob("*.[ch]")]
    same, _, _ = filecmp.cmpfiles(SOURCES, sources, names, shallow=False)
    kernels = [*apart(toolchain), str(toolchain.kernel_object())] if same == names else []
    toolchain.run([*LINK_FLAGS, "-I.", *kernels, f"{library.name}.c", "-o", output], sources)


def apart(toolchain: Toolchain) -> list[str]:
    """The flags for a model whose kernels are an object of their own."""
    return ["-DCAMSHAFT_KERNELS_APART", toolchain.entry_flag]


@contextmanager
def loaded(
    library: Library, folder: Path, io: Io | BuiltPart, source_folder: str = SOURCE_FOLDER
) -> Iterator[Run]:
    """The library, or else its C built for this host, as a function."""
    sources = folder / source_folder

    def write(path: Path) -> None:
        if library.runs_here:
            shutil.copyfile(folder / library.file, path)
        else:
            _rebuild(Toolchain(replace(find_isa(library.isa), flags=())), library, sources, path)

    with ExitStack() as held:
        try:
            handle = held.enter_context(loaded_copy(library.file, write))
        except OSError as error:
            raise ToolError(f"{folder / library.file} cannot be loaded: {error}.") from None
        yield _caller(handle[f"{library.name}_run"], library, sources, io)


def _caller(entry: Any, library: Library, sources: Path, io: Io | BuiltPart) -> Run:
    entry.argtypes = (*[ctypes.c_void_p] * 3, HOST_FUNCTION, ctypes.c_void_p)
    arena = aligned_bytes(library.arena_bytes)

    @cache
    def host_graph(number: int) -> Graph:
        from camshaft.formats import onnx

        return onnx.read(sources / host_node_file(number))

    def serve(number: int, operands: Any, result: int) -> None:
        graph = host_graph(number)
        feeds = {
            x.name: array_at(operands[i], x.shape, x.element.dtype)
            for i, x in enumerate(graph.inputs)
        }
        (value,) = reference.run(graph, feeds).values()
        array_at(result, value.shape, value.dtype)[...] = value

    host = Host(serve)

    def run(feeds: Tensors) -> Tensors:
        inputs = [checked_input(x.name, feeds.get(x.name), x.shape, x.dtype) for x in io.inputs]
        outputs = {y.name: np.empty(y.shape, y.dtype) for y in io.outputs}
        status = entry(
            pointers(inputs),
            pointers(list(outputs.values())),
            arena.ctypes.data,
            host.pointer,
            None,
        )
        host.raise_error()
        if status:
            raise ToolError(f"{library.file} failed with status {status}: see {sources}.")
        return outputs

    return run
