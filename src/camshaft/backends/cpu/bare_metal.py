"""The library for a Cortex-M: static, on integer ports, and with all of its memory counted."""

from collections.abc import Sequence
from pathlib import Path

from camshaft.backends.library import SOURCE_FOLDER, Library, apart
from camshaft.backends.ports import strip_boundary
from camshaft.cache import scratch_folder
from camshaft.codegen import Program, Toolchain
from camshaft.codegen.footprint import kernels_for, loaded_bytes
from camshaft.cost import estimate, node_ms
from camshaft.ir import Graph
from camshaft.results import Fallback, Latency, Memory
from camshaft.targets import Target
from camshaft.units import format_bytes

USUAL_STACK_BYTES = 4096  # for the tiler, before the kernels are known
COMMON_PRODUCTS = ("conv", "matmul")


def reserved_bytes(graph: Graph) -> int:
    """About how much SRAM a build needs beside its arena."""
    return _port_bytes(strip_boundary(graph)[0]) + USUAL_STACK_BYTES


def build_archive(toolchain: Toolchain, library: Library, folder: Path, program: Program) -> Memory:
    """Compiles the sources that were just written, with only the kernels that they call."""
    kernels, stack_bytes = kernels_for(toolchain, program.kernels_used)
    with scratch_folder() as scratch:
        model = Path(scratch, f"{library.name}.o")
        source = [f"-I{SOURCE_FOLDER}", *apart(toolchain), library.source]
        toolchain.run(["-c", *source, "-o", model], folder)
        flash_bytes = loaded_bytes(model) + loaded_bytes(kernels)
        (folder / library.archive).unlink(missing_ok=True)
        toolchain.archive([model, kernels], Path(library.archive), folder)
    port_bytes = _port_bytes(program.graph)
    sizes = program.arena_bytes, port_bytes, stack_bytes, flash_bytes
    arena, ports, stack, flash = map(format_bytes, sizes)
    return Memory(
        sram_bytes=program.arena_bytes + port_bytes + stack_bytes,
        weight_bytes=program.constants.nbytes,
        arena_bytes=program.arena_bytes,
        stack_bytes=stack_bytes,
        flash_bytes=flash_bytes,
        lower_bound_bytes=program.least_arena_bytes + port_bytes + stack_bytes,
        method=f"SRAM holds an arena of {arena}, {ports} of inputs and outputs and {stack} of "
        f"stack; with the code, flash holds {flash}",
    )


def latency(program: Program, target: Target, fallback: Sequence[Fallback]) -> Latency:
    """The engine's rates are those of Helium's own kernels, and the host's of the common ones."""
    graph, fallback_ms = program.graph, sum(entry.cost_ms for entry in fallback)
    labels = {step.label for step in program.steps if step.kernel in COMMON_PRODUCTS}
    common = [x for x in graph.operations if graph.names[x] in labels]
    found = estimate(graph, target, on_host={*program.host_nodes, *common}, fallback_ms=fallback_ms)
    common_ms = sum(node_ms(x, target.host) for x in common)
    return found.model_copy(update={"ms": found.ms + common_ms})


def _port_bytes(core: Graph) -> int:
    return sum(x.nbytes for x in (*core.inputs, *core.outputs.values()))
