"""From a quantized graph to Vela's output, with all that it costs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import TypeAdapter

from camshaft.backends import ports
from camshaft.backends.ethosu import firmware, layers, limits, micro
from camshaft.backends.ethosu.lowerings import BRICK, RULES
from camshaft.backends.ethosu.options import OWN_INI, setup_for
from camshaft.backends.ethosu.outline import outline_of
from camshaft.backends.ethosu.rewrites import rewrites_for
from camshaft.backends.ethosu.vela import Compiled, run_vela
from camshaft.backends.fallback import fallen_back
from camshaft.backends.parts import write_parts
from camshaft.backends.protocol import Backend, Tensors
from camshaft.cost import cost_fallbacks
from camshaft.errors import InputError, ToolError
from camshaft.execute.litert_process import simulate
from camshaft.ir import Graph, Node, integer, ops
from camshaft.partition import Placement, partition
from camshaft.passes.legalize import legalize
from camshaft.passes.rewrites import Rewrite
from camshaft.passes.tiling import Runtime
from camshaft.results import Build, Compiler, Io, Latency
from camshaft.targets import Target

INPUT = "model.tflite"
ARTIFACT = "model_vela.tflite"
LAYERS = "vela_layers.json"
SRAM_SHARES = (0.65,)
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
        self._u85 = self._setup.options.accelerator.startswith("ethos-u85")
        self.runtime = Runtime(
            target.engine, limits.scratch_bytes, ours=False, channel_multiple=BRICK, cascades=True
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
        """Tries the nodes that no precision changes. Vela decides on those that the host lacks."""
        from camshaft.formats.tflite.writer import write_traced

        core, _ = ports.strip_boundary(graph)
        fixed = [node for node in core.operations if not integer.has_integer_form(node.op)]
        if not fixed:
            return
        tried = replace(core, outputs={core.names[node]: node for node in fixed})
        model, owners = write_traced(tried, set(fixed))
        if any(map(micro.lacks, outline_of(model).on_host)):
            with TemporaryDirectory() as scratch:
                self._write_inputs(Path(scratch), model)
                compiled = run_vela(Path(scratch), INPUT, self._setup.arguments(None))
            self._left_by_vela(compiled, owners)

    def compile(self, graph: Graph, folder: Path, sram_bytes: int | None) -> Build:
        from camshaft.formats.tflite.writer import write_traced

        core, io = self._core(graph)
        model, owners = write_traced(core)
        files = {"artifact": ARTIFACT, "layers": LAYERS} | self._write_inputs(folder, model)

        sizes = (size for size in (sram_bytes, self._setup.sram_bytes) if size is not None)
        limit = min(sizes, default=None)
        compiled, arguments = self._within(folder, limit)
        (folder / ARTIFACT).write_bytes(compiled.model)
        (folder / LAYERS).write_bytes(_COMMANDS.dump_json(compiled.commands))

        placement = partition(core, self._left_by_vela(compiled, owners).get)
        fallback = cost_fallbacks(placement, self.target)
        fallback_ms = sum(entry.cost_ms for entry in fallback)
        memory, notes = firmware.memory(compiled, self._setup), []
        if limit is not None and memory.sram_bytes > limit:
            notes.append(f"It needs {memory.sram_bytes} bytes of SRAM, of {limit} allowed.")
        options = self._setup.options
        return Build(
            latency=Latency(
                ms=compiled.cycles / compiled.clock_hz * 1e3 + fallback_ms,
                cycles=compiled.cycles,
                source="vendor-estimate",
                method=f"Vela's cycles at {compiled.clock_hz / 1e6:g} MHz, {options.system_config}",
                fallback_ms=fallback_ms,
            ),
            memory=memory,
            io=io,
            fallback=fallback,
            compiler=Compiler(
                name="Vela",
                version=version("ethos-u-vela"),
                options=arguments,
                runtime="TFLite Micro with the Ethos-U core driver",
            ),
            files=files,
            firmware=firmware.firmware(compiled, self._setup),
            notes=tuple(notes),
            parts=write_parts(placement, self.target, folder, _part_files),
        )

    def run_artifact(self, folder: Path, build: Build, samples: Sequence[Tensors]) -> list[Tensors]:
        inputs = [[sample[port.name] for port in build.io.inputs] for sample in samples]
        names = [port.name for port in build.io.outputs]
        results = simulate(folder / build.files["compiler_input"], inputs)
        return [dict(zip(names, outputs, strict=True)) for outputs in results]

    def reported_placement(self, graph: Graph, folder: Path, build: Build) -> Placement:
        from camshaft.formats.tflite.writer import write_traced

        core, _ = self._core(graph)
        commands = _COMMANDS.validate_json((folder / LAYERS).read_bytes())
        figures = layers.figures(commands, core, write_traced(core)[1])
        listed = fallen_back(Placement(core, {}), build)
        on_host = {x: why for x, why in listed.items() if not figures[x].ms}
        return Placement(core, on_host, {x: figures[x] for x in figures if x not in on_host})

    def export(
        self, network: Graph, folder: Path, build: Build, samples: Sequence[Tensors]
    ) -> Build:
        """Compiles each NPU part alone too, for firmware that runs our C between them."""
        assert isinstance(build.compiler.options, list)
        parts, notes = list(build.parts), build.notes
        for number, part in enumerate(parts):
            if given := part.files.get("compiler_input"):
                files = part.files | {"artifact": given.replace(INPUT, ARTIFACT)}
                try:
                    compiled = run_vela(folder, given, build.compiler.options)
                except ToolError as error:  # the whole model's file still serves
                    notes += (f"Part {number} has no artifact of its own. {error}",)
                    continue
                (folder / files["artifact"]).write_bytes(compiled.model)
                parts[number] = part.model_copy(update={"files": files})
        return build.model_copy(update={"parts": tuple(parts), "notes": notes})

    def _write_inputs(self, folder: Path, model: bytes) -> dict[str, str]:
        """Writes what Vela reads, and gives the files by role."""
        (folder / INPUT).write_bytes(model)
        if self._setup.ini is None:
            return {"compiler_input": INPUT}
        (folder / OWN_INI).write_text(self._setup.ini, encoding="utf-8")
        return {"compiler_input": INPUT, "vela_ini": OWN_INI}

    def _core(self, graph: Graph) -> tuple[Graph, Io]:
        core, io = ports.strip_boundary(graph)
        core = legalize(core, lambda node: limits.geometry(node, self._u85), RULES)
        copies = {  # the file copies such an output, perhaps on the host
            name: Node(ops.Reshape(x.shape), (x,), x.element, (name,))
            for name, x in core.outputs.items()
            if x.constant or x in core.inputs
        }
        return replace(core, outputs={**core.outputs, **copies}), io

    def _within(self, folder: Path, limit: int | None) -> tuple[Compiled, list[str]]:
        """Vela takes the limit as a wish, and counts only its own part of the SRAM."""
        setup, tried = self._setup, list[tuple[int, Compiled, list[str]]]()

        def fits(arguments: list[str]) -> bool:
            if all(arguments != earlier for _, _, earlier in tried):
                compiled = run_vela(folder, INPUT, arguments)
                tried.append((firmware.memory(compiled, setup).sram_bytes, compiled, arguments))
            return limit is None or tried[-1][0] <= limit

        size, share = limit or self.target.sram, setup.options.sram_share
        if not fits(setup.arguments(int(size * share) if size and share < 1 else limit)):
            assert limit is not None
            needed, first, _ = tried[0]
            room = limit - (needed - first.sram_bytes)
            kept_to_it = first.sram_bytes <= limit and room > 0
            if not (kept_to_it and fits(setup.arguments(room))):
                fits(setup.arguments(limit, smallest=True))
        return min(tried, key=lambda attempt: attempt[0])[1:]

    def _left_by_vela(self, compiled: Compiled, owners: Mapping[str, Node]) -> dict[Node, str]:
        """Vela's own support check: the nodes that it left to the CPU, with the reasons."""
        reasons: dict[Node, str] = {}
        for operator in compiled.outline.on_host:
            node = owners[result := operator.outputs[0].name]
            reason = self._reason(node) or compiled.reasons.get(result)
            reason = reason or f"Vela has no {operator.name}"
            if kernel := micro.lacks(operator):
                raise InputError(
                    f"Node '{node.name}' ({node.op.label}) cannot run on {self.target.name}: "
                    f"{reason.rstrip('.')}, and TFLite Micro has no {kernel}. Export the "
                    "model without it and do that step in your own code, or choose another target."
                )
            reasons.setdefault(node, reason)
        return reasons

    def _reason(self, node: Node) -> str | None:
        in_float = any(x.element.dtype.kind == "f" for x in (node, *node.inputs))
        if isinstance(node.op, ops.Convert) and in_float:
            return "it converts to or from float, which Ethos-U does not have"
        predicted = self.check_support(node) or limits.geometry(node, self._u85)
        return predicted or ("it is in float, which Ethos-U does not have" if in_float else None)


def _part_files(number: int, part: Graph) -> dict[str, tuple[str, bytes]]:
    from camshaft.formats.tflite.writer import write

    return {"compiler_input": (INPUT, write(part))}
