"""From a quantized graph to Vela's output, with all that it costs."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import TypeAdapter

from camshaft.backends import ports
from camshaft.backends.ethosu import firmware, layers, limits, micro
from camshaft.backends.ethosu.arena import arena_bytes
from camshaft.backends.ethosu.deployment import deployment
from camshaft.backends.ethosu.lowerings import BRICK, RULES
from camshaft.backends.ethosu.options import OWN_INI, setup_for
from camshaft.backends.ethosu.outline import outline_of
from camshaft.backends.ethosu.rewrites import rewrites_for
from camshaft.backends.ethosu.vela import Compiled, run_vela
from camshaft.backends.exact import exact_nodes
from camshaft.backends.fallback import fallen_back
from camshaft.backends.parts import compile_parts, run_host_part, separate_parts, write_parts
from camshaft.backends.protocol import Backend, Tensors
from camshaft.codegen.isa import HELIUM
from camshaft.codegen.source import host_node_file
from camshaft.cost import Work, band_ms, cost_fallbacks, serial_ms
from camshaft.errors import InputError, ToolError
from camshaft.execute.litert_process import simulate
from camshaft.ir import Graph, Node, ops, walk
from camshaft.ir.exact import INT64
from camshaft.partition import Placement, partition
from camshaft.passes.legalize import legalize
from camshaft.passes.rewrites import Rewrite
from camshaft.passes.tiling import Runtime
from camshaft.results import Build, BuiltPart, Compiler, Io, Latency
from camshaft.runtime import Deployment, Request
from camshaft.targets import Target

INPUT = "model.tflite"
ARTIFACT = "model_vela.tflite"
LAYERS = "vela_layers.json"
SRAM_SHARES = (0.65,)
TILE_CYCLES = 2000  # assumed, for each further tile with its short transfers
IN_PARTS = "TFLite Micro cannot run all of it, so it has no single file: use `camshaft deploy`."
Owners = Mapping[str, Node]  # the node that each tensor of a file was written for
_COMMANDS = TypeAdapter(tuple[layers.Command, ...])


class EthosU(Backend):
    executor = "LiteRT's reference kernels, on the file given to Vela"
    exact = True
    lowerings = RULES
    instructions = Path(__file__).with_name("board.md.jinja")

    def __init__(self, target: Target) -> None:
        self._setup = setup_for(target)
        if not self._setup.stock_memory:  # the inherited size describes another memory mode
            target = target.model_copy(update={"sram": self._setup.sram_bytes})
        super().__init__(target)
        self.works_in_sram = self._setup.arena.in_sram
        self._u85 = self._setup.options.accelerator.startswith("ethos-u85")
        engine = target.engine.model_copy(update={"layer_cycles": TILE_CYCLES})
        self.runtime = Runtime(
            engine, limits.scratch_bytes, ours=False, channel_multiple=BRICK, cascades=True
        )

    @property
    def rewrites(self) -> Sequence[Rewrite]:
        return rewrites_for(self.target.sram, self.target.engine, self._u85)

    def fingerprint(self) -> str:
        return f"{super().fingerprint()} {version('ethos-u-vela')} {self._setup.ini}"

    def variants(self, graph: Graph, sram_bytes: int | None) -> Mapping[str, Mapping[str, Any]]:
        """Vela's schedule is a heuristic's, and is sometimes faster in less memory."""
        found: dict[str, dict[str, Any]] = {"all of the SRAM": {}}
        if sram_bytes or self.target.sram:
            found |= {f"{share:.0%} of the SRAM": {"sram_share": share} for share in SRAM_SHARES}
        return found

    def check_support(self, node: Node) -> str | None:
        return limits.arithmetic(node, self._u85)

    def require_runnable(self, graph: Graph) -> None:
        """Tries the carried operators, which our C lacks. Vela may take what the host does not."""
        from camshaft.formats.tflite.writer import write_traced

        core, _ = ports.strip_boundary(graph)
        carried = [node for node in core.operations if isinstance(node.op, ops.Opaque)]
        if not carried:
            return
        tried = replace(core, outputs={core.names[node]: node for node in carried})
        model, owners = write_traced(tried, set(carried))
        if any(map(micro.lacks, outline_of(model).on_host)):
            with TemporaryDirectory() as scratch:
                self._write_ini(Path(scratch))
                Path(scratch, INPUT).write_bytes(model)
                compiled = run_vela(Path(scratch), INPUT, self._setup.arguments(None))
            for operator in filter(micro.lacks, compiled.outline.on_host):
                node, kernel = owners[operator.outputs[0].name], micro.lacks(operator)
                reason = self._left_by_vela(compiled, owners)[node].rstrip(".")
                raise InputError(
                    f"Node '{node.name}' ({node.op.label}) cannot run on {self.target.name}: "
                    f"{reason}, and TFLite Micro has no {kernel}. Export the model without it and "
                    "do that step in your own code, or choose another target."
                )

    def compile(self, graph: Graph, folder: Path, sram_bytes: int | None) -> Build:
        core, io = self._core(graph)
        sizes = (size for size in (sram_bytes, self._setup.sram_bytes) if size is not None)
        limit, ini = min(sizes, default=None), self._write_ini(folder)
        placement, called, models, arguments = compile_parts(
            lambda blamed: partition(core, blamed.get), partial(self._attempt, folder, limit)
        )
        fallback = cost_fallbacks(placement, self.target)
        fallback_ms = sum(entry.cost_ms for entry in fallback)
        files, notes = {"artifact": ARTIFACT, "layers": LAYERS, "compiler_input": INPUT}, []
        if called:
            files, notes = {"layers": LAYERS}, [IN_PARTS]
            fallback_ms += serial_ms(Work(traffic_bytes=_copied_bytes(placement)), self.target.host)
        memory = firmware.memory(models, self._setup, folder, called)
        if limit is not None and memory.sram_bytes > limit:
            notes.append(f"It needs {memory.sram_bytes} bytes of SRAM, of {limit} allowed.")
        cycles, options = sum(x.cycles for x in models), self._setup.options
        clock_hz = models[0].clock_hz if models else self.target.engine.clock_mhz * 1e6
        step = self.target.engine.vendor_step
        ms = step.call_ms + step.scale * cycles / clock_hz * 1e3 + fallback_ms
        method = f"Vela's cycles at {clock_hz / 1e6:g} MHz, {options.system_config}"
        return Build(
            latency=Latency(
                ms=ms,
                cycles=cycles,
                source="vendor-estimate",
                method=method + step.scaling,
                fallback_ms=fallback_ms,
                call_ms=step.call_ms,
                band_ms=band_ms(ms, step.error_band),
            ),
            memory=memory,
            io=io,
            fallback=fallback,
            compiler=Compiler(
                name="Vela",
                version=version("ethos-u-vela"),
                options=arguments,
                runtime="the Ethos-U core driver",
            ),
            files=files | ini,
            firmware=firmware.firmware(models, self._setup),
            notes=tuple(notes),
            parts=tuple(called)
            or write_parts(placement, self.target, folder, _part_files, isa=HELIUM),
        )

    def run_artifact(self, folder: Path, build: Build, samples: Sequence[Tensors]) -> list[Tensors]:
        if not separate_parts(build):
            return _simulated(folder / build.files["compiler_input"], build.io, samples)
        return _run_in_parts(folder, build, samples)

    def expected(self, folder: Path, build: Build, inputs: Tensors, outputs: Tensors) -> Tensors:
        """A deployed fallback is our C, whose floats may differ from LiteRT's in their last bit."""
        ours = any(part.on_host for part in build.parts) and not separate_parts(build)
        if not ours or any(folder.glob(f"parts/*/{host_node_file(0)}")):
            return outputs
        return _run_in_parts(folder, build, [inputs])[0]

    def modelled_placement(self, graph: Graph) -> Placement:
        return partition(self._core(graph)[0], self.check_support)

    def reported_placement(self, graph: Graph, folder: Path, build: Build) -> Placement:
        from camshaft.formats.tflite.writer import write_traced

        core, _ = self._core(graph)
        commands = _COMMANDS.validate_json((folder / LAYERS).read_bytes())
        by_name = {name: node for node, name in core.names.items()}
        owners = by_name if separate_parts(build) else write_traced(core)[1]
        figures = layers.figures(commands, core, owners)
        listed = fallen_back(Placement(core, {}), build)
        on_host = {x: why for x, why in listed.items() if not figures[x].ms}
        return Placement(core, on_host, {x: figures[x] for x in figures if x not in on_host})

    def export(
        self, network: Graph, folder: Path, build: Build, samples: Sequence[Tensors]
    ) -> Build:
        """Compiles each NPU part alone too, for firmware that runs our C between them."""
        assert isinstance(build.compiler.options, list)
        parts, notes, memory = list(build.parts), build.notes, build.memory
        for number, part in enumerate(parts):
            if (given := part.files.get("compiler_input")) and "artifact" not in part.files:
                files = part.files | {"artifact": given.replace(INPUT, ARTIFACT)}
                try:
                    compiled = run_vela(folder, given, build.compiler.options)
                except ToolError as error:  # the whole model's file still serves
                    notes += (f"Part {number} has no artifact of its own. {error}",)
                    continue
                (folder / files["artifact"]).write_bytes(compiled.model)
                parts[number] = part.model_copy(update={"files": files})
                if not self.works_in_sram and compiled.sram_bytes > memory.sram_bytes:
                    memory = memory.model_copy(update={"sram_bytes": compiled.sram_bytes})
        return build.model_copy(update={"parts": tuple(parts), "notes": notes, "memory": memory})

    def deployment(self, request: Request, build: Build) -> Deployment:
        return deployment(request, build, self.target, self._setup)

    def _attempt(
        self, folder: Path, limit: int | None, placement: Placement
    ) -> tuple[Placement, list[BuiltPart], list[Compiled], list[str]] | dict[Node, str]:
        """Compiles one file for TFLite Micro, or each NPU part once some node is blamed.

        It gives the placement, the parts that firmware must call, and Vela's results and arguments.
        """
        from camshaft.formats.tflite.writer import write_traced

        core, called = placement.graph, list[BuiltPart]()
        try:
            if placement.on_host:
                called, given = self._write_parts(placement, folder)
            else:
                model, owners = write_traced(core)
                (folder / INPUT).write_bytes(model)
                given = {INPUT: owners}
            models, arguments = self._within(folder, list(given), limit, called)
        except InputError as error:  # TFLite has no form for a node, or Vela crashes on int64
            known = not isinstance(error, ToolError) or any(x.element == INT64 for x in core.nodes)
            if placement.on_host or not known or not (blamed := self._for_our_c(core)):
                raise
            return blamed
        left, commands = dict[Node, str](), list[layers.Command]()
        for (path, owner), compiled in zip(given.items(), models, strict=True):
            left |= self._left_by_vela(compiled, owner)
            (folder / path.replace(INPUT, ARTIFACT)).write_bytes(compiled.model)
            for x in compiled.commands:
                name = core.names[owner[x.tensor]] if called else x.tensor
                commands.append(x.model_copy(update={"tensor": name}))
        if called and left:
            shutil.rmtree(folder / "parts")
            return left
        if any(micro.lacks(x) for compiled in models for x in compiled.outline.on_host):
            return self._for_our_c(core) | left
        (folder / LAYERS).write_bytes(_COMMANDS.dump_json(tuple(commands)))
        on_npu = [number for number, part in enumerate(called) if not part.on_host]
        for number, path, compiled in zip(on_npu, given, models, strict=False):
            files = called[number].files | {"artifact": path.replace(INPUT, ARTIFACT)}
            update = {"files": files, "arena_bytes": arena_bytes(compiled.outline)}
            called[number] = called[number].model_copy(update=update)
        return placement if called else partition(core, left.get), called, models, arguments

    def _write_parts(
        self, placement: Placement, folder: Path
    ) -> tuple[list[BuiltPart], dict[str, Owners]]:
        """The parts' entries, and each file for Vela by its path."""
        from camshaft.formats.tflite.writer import write_traced

        for name in (INPUT, ARTIFACT):  # of the attempt at one file
            (folder / name).unlink(missing_ok=True)
        owners: dict[int, Owners] = {}

        def files_for(number: int, alone: Graph) -> dict[str, tuple[str, bytes]]:
            part, (model, traced) = placement.parts[number], write_traced(alone)
            nodes = walk(part.outputs.values(), set(part.inputs.values()))
            originals = dict(zip(walk(alone.outputs.values(), alone.inputs), nodes, strict=True))
            owners[number] = {name: originals.get(x, x) for name, x in traced.items()}
            return {"compiler_input": (INPUT, model)}

        parts = list(write_parts(placement, self.target, folder, files_for, isa=HELIUM))
        return parts, {parts[n].files["compiler_input"]: x for n, x in owners.items()}

    def _write_ini(self, folder: Path) -> dict[str, str]:
        """Writes the target's own configuration for Vela, if any, and gives it by role."""
        if self._setup.ini is None:
            return {}
        (folder / OWN_INI).write_text(self._setup.ini, encoding="utf-8")
        return {"vela_ini": OWN_INI}

    def _core(self, graph: Graph) -> tuple[Graph, Io]:
        core, io = ports.strip_boundary(graph)
        core = legalize(core, lambda node: limits.geometry(node, self._u85), RULES)
        copies = {  # the file copies such an output, perhaps on the host
            name: Node(ops.Reshape(x.shape), (x,), x.element, (name,))
            for name, x in core.outputs.items()
            if x.constant or x in core.inputs
        }
        return replace(core, outputs={**core.outputs, **copies}), io

    def _within(
        self, folder: Path, given: list[str], limit: int | None, called: list[BuiltPart]
    ) -> tuple[list[Compiled], list[str]]:
        """Vela takes the limit as a wish, and counts only its own part of the SRAM."""
        setup, tried = self._setup, list[tuple[int, list[Compiled], list[str]]]()

        def fits(arguments: list[str]) -> bool:
            if all(arguments != earlier for _, _, earlier in tried):
                models = [run_vela(folder, name, arguments) for name in given]
                memory = firmware.memory(models, setup, folder, called)
                tried.append((memory.sram_bytes, models, arguments))
            return limit is None or tried[-1][0] <= limit

        size, share = limit or self.target.sram, setup.options.sram_share
        if not fits(setup.arguments(int(size * share) if size and share < 1 else limit)):
            assert limit is not None
            needed, planned = tried[0][0], firmware.planned_sram_bytes(tried[0][1])
            room = limit - (needed - planned)
            kept_to_it = planned <= limit and room > 0
            if not (kept_to_it and fits(setup.arguments(room))):
                fits(setup.arguments(limit, smallest=True))
        return min(tried, key=lambda attempt: attempt[0])[1:]

    def _left_by_vela(self, compiled: Compiled, owners: Owners) -> dict[Node, str]:
        """Vela's own support check: the nodes that it left to the CPU, with the reasons."""
        reasons: dict[Node, str] = {}
        for operator in compiled.outline.on_host:
            node = owners[result := operator.outputs[0].name]
            reason = self._reason(node) or compiled.reasons.get(result)
            reasons.setdefault(node, reason or f"Vela has no {operator.name}")
        return reasons

    def _for_our_c(self, core: Graph) -> dict[Node, str]:
        """The nodes that are not quantized, or not TFLite's. A carried one may be refused."""
        from camshaft.formats.tflite.writer import has_form

        self.require_runnable(core)
        ours = (
            x
            for x in core.operations
            if _in_float(x) or not (has_form(x) or isinstance(x.op, ops.Opaque))
        )
        return {x: why for x in ours if (why := self._reason(x))} | exact_nodes(core)

    def _reason(self, node: Node) -> str | None:
        in_float = _in_float(node)
        if isinstance(node.op, ops.Convert) and in_float:
            return "it converts to or from float, which Ethos-U does not have"
        predicted = self.check_support(node) or limits.geometry(node, self._u85)
        return predicted or ("it is in float, which Ethos-U does not have" if in_float else None)


def _in_float(node: Node) -> bool:
    return any(x.element.dtype.kind == "f" for x in (node, *node.inputs))


def _copied_bytes(placement: Placement) -> int:
    """What one NPU part gives to a later one, which has an arena of its own."""
    taken = (x for part in placement.parts if not part.on_host for x in part.inputs.values())
    return sum(x.nbytes for x in taken if x.inputs and x not in placement.on_host)


def _run_in_parts(folder: Path, build: Build, samples: Sequence[Tensors]) -> list[Tensors]:
    for part in build.parts:
        if part.on_host:
            results = run_host_part(folder, part, samples)
        else:
            results = _simulated(folder / part.files["compiler_input"], part, samples)
        samples = [{**held, **new} for held, new in zip(samples, results, strict=True)]
    return [{port.name: held[port.name] for port in build.io.outputs} for held in samples]


def _simulated(model: Path, io: Io | BuiltPart, samples: Sequence[Tensors]) -> list[Tensors]:
    results = simulate(model, [[sample[x.name] for x in io.inputs] for sample in samples])
    return [dict(zip((y.name for y in io.outputs), outputs, strict=True)) for outputs in results]


def _part_files(number: int, part: Graph) -> dict[str, tuple[str, bytes]]:
    from camshaft.formats.tflite.writer import write

    return {"compiler_input": (INPUT, write(part))}
