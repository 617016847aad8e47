"""Building a shared library that takes the source model's own inputs and outputs."""

import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from time import thread_time
from typing import Any

import numpy as np

from camshaft.aligned import ALIGNMENT
from camshaft.backends.cpu import bare_metal
from camshaft.backends.cpu.deployment import deployment
from camshaft.backends.cpu.host import on_this_host
from camshaft.backends.cpu.options import read_options
from camshaft.backends.cpu.timers import timed_layers
from camshaft.backends.library import LINK_OPTIONS, SOURCE_FOLDER, Library, build_libraries, loaded
from camshaft.backends.parts import list_parts
from camshaft.backends.ports import own_ports, strip_boundary
from camshaft.backends.protocol import Backend, Tensors
from camshaft.codegen import PORTABLE, Program, Tuning, host_isas, lower, unsupported
from camshaft.codegen.abi import progress_bytes
from camshaft.codegen.isa import CORTEX_M, ISAS
from camshaft.codegen.source import write_source
from camshaft.codegen.toolchain import HOST_MACHINE
from camshaft.config import read_text
from camshaft.cost import cost_fallbacks, graph_ms, node_ms
from camshaft.errors import ToolError
from camshaft.execute.native import Native, peak_macs_per_s
from camshaft.execute.tuning import recalled, tune
from camshaft.ir import Graph, Node, integer, ops
from camshaft.ir.masks import additive_masks
from camshaft.memory import Arena, Lifetime, plan_arena
from camshaft.partition import Placement, partition
from camshaft.passes.tiling import Runtime
from camshaft.results import Build, Compiler, Core, Fallback, Io, Latency, Loadable, Memory
from camshaft.runtime import Deployment, Request
from camshaft.targets import Target, load_target

LIBRARY_FILE = f"{SOURCE_FOLDER}/library.json"
CORE_FOLDER = "core"
MOST_TIMED_RUNS = 15
TIMING_LIMIT_S = 1.0
LEAST_TAIL_RUNS, MOST_TAIL_RUNS, TAIL_LIMIT_S = 3, 300, 0.5
STEP_CYCLES = 1000  # assumed, for each further tile: the tiler then takes no more than it needs
PLANNING_WORK = 10_000  # about a second
PLANNING_WORK_TO_FIT = 200_000


class Cpu(Backend):
    executor = "the compiled library (its C rebuilt for this host, if made for another)"
    exact = True
    works_in_sram = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.options, self.toolchain = read_options(target)
        scratch_bytes = partial(_copied_bytes, always=self.toolchain.isa.dot4_saturates)
        steps = {"layer_cycles": target.engine.layer_cycles or STEP_CYCLES}
        self.runtime = Runtime(target.engine.model_copy(update=steps), scratch_bytes, ours=True)
        self._bare = self.toolchain.machine == CORTEX_M
        if self._bare:
            reserved = bare_metal.reserved_bytes
            self.runtime = replace(self.runtime, reserved_bytes=reserved, stripped=True)

    def require_tools(self) -> None:
        command = self.toolchain.command
        if command and not shutil.which(command[0]):
            raise ToolError(
                f"Target '{self.target.name}' names the compiler '{command[0]}', which is not "
                "found. Install it, or leave the option out to use the built-in one."
            )

    @property
    def timed(self) -> bool:
        return self.options.machine is None

    def fingerprint(self) -> str:
        return f"{super().fingerprint()} {self.toolchain.version}"

    def board_variants(self) -> Mapping[str, Mapping[str, Any]]:
        """Each other instruction set, unless one is named, and convolutions without Winograd."""
        machine, own = self.toolchain.machine, self.toolchain.isa
        others = (isa for isa in ISAS if isa.machine == machine and isa != own)
        found: dict[str, Mapping[str, Any]] = {}
        if not self.options.isa:
            found |= {f"isa {isa.name}": {"isa": isa.name} for isa in others}
        if "spare_weight_mib" not in self.target.options:
            found["no spare weights"] = {"spare_weight_mib": 0}
        return found

    def check_support(self, node: Node) -> str | None:
        """Also declines what would run in float, so that it is decomposed where it can be."""
        if isinstance(node.op, ops.Opaque):
            return node.op.reason
        return None if integer.has_integer_form(node.op) else "it has no integer form"

    def compile(self, graph: Graph, folder: Path, sram_bytes: int | None) -> Build:
        toolchain, name = self.toolchain, self.options.name
        if self._bare and sram_bytes:
            sram_bytes = max(sram_bytes - bare_metal.reserved_bytes(graph), 0)
        graph, io = self._with_ports(graph)
        program = self._lower(graph, sram_bytes)
        other_system = "bare metal" if self._bare else "linux"
        library = Library(
            name=name,
            system=sys.platform if toolchain.machine == HOST_MACHINE else other_system,
            machine=toolchain.machine,
            isa=toolchain.isa.name,
            arena_bytes=program.arena_bytes,
        )
        write_source(program, name, folder / SOURCE_FOLDER)
        (folder / LIBRARY_FILE).write_text(library.model_dump_json(indent=2), "utf-8")
        if self._bare:
            memory = bare_metal.build_archive(toolchain, library, folder, program)
        else:
            build_libraries(toolchain, library, folder)
            memory = Memory(
                sram_bytes=program.arena_bytes,
                weight_bytes=program.constants.nbytes,
                lower_bound_bytes=program.least_arena_bytes,
                method="the arena with all scratch; the packed weights with their tables",
            )

        placement = _placement(program)
        fallback = cost_fallbacks(placement, self.target)
        latency, notes = self._estimate(program, fallback), []
        if self.options.machine is None and library.runs_here:
            try:
                with loaded(library, folder, io) as run:
                    latency = _measure(run, io, library, latency.fallback_ms)
            except ToolError as error:
                notes.append(f"The latency is an estimate, as a run on zeros failed. {error}")
        if not library.runs_here:
            notes.append("The library cannot run on this host; checks run its C, rebuilt here.")
        if float_macs := sum(x.macs for x in _float_layers(program)):
            notes.append(
                f"{float_macs / program.graph.macs:.1%} of the MACs are not quantized. They run in "
                "float32, which is several times slower."
            )
        return Build(
            latency=latency,
            memory=memory,
            io=io,
            fallback=fallback,
            compiler=Compiler(
                name=toolchain.name,
                version=toolchain.version,
                options=[*toolchain.flags, *(() if self._bare else LINK_OPTIONS)],
                runtime=f"none; it needs {library.system} on {library.machine} ({library.isa})",
            ),
            files={
                "artifact": library.archive if self._bare else library.file,
                "static_library": library.archive,
                "compiler_input": library.source,
                "api": f"{SOURCE_FOLDER}/{name}.h",
            },
            notes=tuple(notes),
            parts=list_parts(placement, self.target),
            library=None if self._bare else _loadable(graph, program, name),
        )

    def run_artifact(self, folder: Path, build: Build, samples: Sequence[Tensors]) -> list[Tensors]:
        library = Library.model_validate_json(read_text(folder / LIBRARY_FILE))
        with loaded(library, folder, build.io) as run:
            return [run(sample) for sample in samples]

    def predicted_placement(self, graph: Graph) -> Placement:
        return partition(self._with_ports(graph)[0], unsupported)

    def modelled_target(self) -> Target:
        """Rates that the user gave are kept."""
        isa, built_in = self.toolchain.isa, self.target.engine == load_target("cpu").engine
        here = built_in and self.timed and isa in host_isas()
        return on_this_host(self.target, isa) if here else self.target

    def reported_placement(self, graph: Graph, folder: Path, build: Build) -> Placement:
        isa, tuning = self.toolchain.isa, Tuning(self.options.spare_weight_mib << 20)
        if build.latency.source != "measured":
            return _placement(lower(self._with_ports(graph)[0], isa, tuning=tuning))
        native = Native(graph, isa.name, recalled(isa, graph.rounding, tuning))
        placement = _placement(native.program)
        return replace(
            placement, figures=timed_layers(native), peak_macs_per_s=peak_macs_per_s(isa)
        )

    def export(
        self, network: Graph, folder: Path, build: Build, samples: Sequence[Tensors]
    ) -> Build:
        if build.latency.source == "measured":
            build = _with_longest_run(folder, build, samples)
        if self.options.machine != "aarch64":
            return build
        from camshaft.backends.cpu.tflite import with_tflite

        return with_tflite(network, folder, build, samples)

    def with_core(self, graph: Graph, folder: Path, build: Build, sram_bytes: int | None) -> Build:
        core, io = strip_boundary(graph)
        if io == build.io:
            return build
        program, name = self._lower(core, sram_bytes), self.options.name
        write_source(program, name, folder / CORE_FOLDER)
        written = Core(io=io, source=f"{CORE_FOLDER}/{name}.c", arena_bytes=program.arena_bytes)
        return build.model_copy(update={"core": written})

    def deployment(self, request: Request, build: Build) -> Deployment:
        library = Library.model_validate_json(read_text(request.folder / LIBRARY_FILE))
        return deployment(request, build, library)

    def _with_ports(self, graph: Graph) -> tuple[Graph, Io]:
        """A microcontroller has no room for the source's floats, so its ports are an NPU's."""
        return strip_boundary(graph) if self._bare else (graph, own_ports(graph))

    def _lower(self, graph: Graph, sram_bytes: int | None) -> Program:
        isa, plan = self.toolchain.isa, partial(_plan, sram_bytes=sram_bytes)
        tuning = Tuning(self.options.spare_weight_mib << 20)
        if not self.timed:
            tuning = replace(tuning, crosses=False)  # the other machine's core is not known
        if self.timed and self.options.tune and isa in host_isas():
            tune(graph, isa, tuning)
            tuning = recalled(isa, graph.rounding, tuning)
        program = lower(graph, isa, plan, tuning)
        by_winograd = any(step.kernel == "winograd" for step in program.steps)
        if sram_bytes is None or program.arena_bytes <= sram_bytes or not by_winograd:
            return program
        direct = lower(graph, isa, plan, Tuning(spare_weight_bytes=0))  # it needs less scratch
        return min(program, direct, key=lambda each: each.arena_bytes)

    def _estimate(self, program: Program, fallback: Sequence[Fallback]) -> Latency:
        if self._bare:
            return bare_metal.latency(program, self.target, fallback)
        layers = _float_layers(program)
        apart = {*program.host_nodes, *layers}
        others = [x for x in program.graph.operations if x not in apart]
        float_ms = sum(node_ms(x, self.target.host) for x in layers)
        fallback_ms = sum(entry.cost_ms for entry in fallback)
        return Latency(
            ms=graph_ms(others, self.target.engine) + float_ms + fallback_ms,
            cycles=None,
            source="model-estimate",
            method=f"a roofline of one {self.target.engine.name}",
            fallback_ms=fallback_ms,
        )


def _loadable(graph: Graph, program: Program, name: str) -> Loadable | None:
    """The simulator has the callback for host nodes, and is quicker than portable C."""
    if program.host_nodes or program.isa == PORTABLE:
        return None
    return Loadable(
        name=name,
        arena_bytes=program.arena_bytes,
        progress_bytes=progress_bytes(len(program.steps)),
        masks=additive_masks(graph),
    )


def _placement(program: Program) -> Placement:
    """The host is the caller, whose callback runs the nodes that have no kernel."""
    return partition(program.graph, {x: unsupported(x) for x in program.host_nodes}.get)


def _float_layers(program: Program) -> list[Node]:
    layers = (x for x in program.graph.operations if x.macs and x not in program.host_nodes)
    return [x for x in layers if not x.element.quantized]


def _copied_bytes(node: Node, always: bool) -> int:
    """The kernels copy an image to pad it. Some instruction sets' convolutions `always` do."""
    if not isinstance(node.op, ops.Conv | ops.MaxPool):
        return 0
    x, (top, left, bottom, right) = node.inputs[0], node.op.window.pads
    batch, height, width, channels = x.shape
    values = batch * (top + height + bottom) * (left + width + right) * channels
    copied = values > x.size or (always and isinstance(node.op, ops.Conv))
    return values * x.element.dtype.itemsize if copied else 0


def _plan(buffers: Sequence[Lifetime], alignment: int, sram_bytes: int | None) -> Arena:
    """A short search, and a long one only where that could decide whether the budget is met."""
    arena = plan_arena(buffers, alignment, work=PLANNING_WORK)
    room = (sram_bytes or 0) - ALIGNMENT  # the program adds slack after the last buffer
    if not arena.lower_bound_bytes <= room < arena.size_bytes:
        return arena
    second = plan_arena(buffers, alignment, capacity_bytes=room, work=PLANNING_WORK_TO_FIT)
    bound = max(arena.lower_bound_bytes, second.lower_bound_bytes)
    return replace(min(arena, second, key=lambda x: x.size_bytes), lower_bound_bytes=bound)


def _measure(
    run: Callable[[Tensors], Tensors], io: Io, library: Library, fallback_ms: float
) -> Latency:
    # Filled, since untouched zeros all share one page, which would flatter the caches.
    feeds = {port.name: np.full(port.shape, 0, port.dtype) for port in io.inputs}
    run(feeds)
    times_s: list[float] = []
    while len(times_s) < MOST_TIMED_RUNS and sum(times_s) < TIMING_LIMIT_S:
        start = thread_time()  # or other work on this machine would steer the search
        run(feeds)
        times_s.append(thread_time() - start)
    ms = 1e3 * median(times_s)
    method = f"the median CPU time of {len(times_s)} runs on one thread here ({library.isa})"
    return Latency(
        ms=ms, cycles=None, source="measured", method=method, fallback_ms=min(fallback_ms, ms)
    )


def _with_longest_run(folder: Path, build: Build, samples: Sequence[Tensors]) -> Build:
    """Adds the tail that a schedule needs, from real samples and with the cold first run.

    It is CPU time: what other work takes from a task is for the schedule's analysis to add.
    """
    library = Library.model_validate_json(read_text(folder / LIBRARY_FILE))
    times_s: list[float] = []
    with loaded(library, folder, build.io) as run:
        for feeds in islice(cycle(samples), MOST_TAIL_RUNS):
            start = thread_time()
            run(feeds)
            times_s.append(thread_time() - start)
            if len(times_s) >= LEAST_TAIL_RUNS and sum(times_s) >= TAIL_LIMIT_S:
                break
    max_ms = max(1e3 * max(times_s, default=0), build.latency.ms)
    return build.model_copy(update={"latency": build.latency.model_copy(update={"max_ms": max_ms})})
