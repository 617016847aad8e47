"""The back end: from a quantized graph to an HTP context binary and its costs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from camshaft.backends import ports
from camshaft.backends.fallback import refuse_tflite_operators
from camshaft.backends.hexagon import arithmetic, dialect, models, qnn, support, worker, wrapper
from camshaft.backends.hexagon.compiler import Compiled, compile_core, place
from camshaft.backends.hexagon.deployment import deployment
from camshaft.backends.hexagon.dlc import with_dlc
from camshaft.backends.hexagon.latency import latency
from camshaft.backends.hexagon.missing_ops import with_costed_kernels
from camshaft.backends.hexagon.rewrites import REWRITES
from camshaft.backends.parts import write_parts
from camshaft.backends.protocol import Backend, Tensors
from camshaft.config import Settings, validate
from camshaft.cost import weight_bytes
from camshaft.errors import InputError
from camshaft.execute.host import onnx_session
from camshaft.formats.onnx.writer import with_float_weights
from camshaft.ir import Graph, Node
from camshaft.partition import Placement
from camshaft.results import Build, BuiltPart, Compiler, Memory
from camshaft.runtime import Deployment, Request
from camshaft.targets import Target

MIB = 1 << 20
FLOAT_BYTES = 4
# The compiler accepts more VTCM than a SoC has, and then flatters its estimate.
VTCM_MB = {39: 8, 52: 8, 67: 8, 72: 16}
# Mode 3 takes about 10 s for a graph with 70 MiB of activations, and grows faster than they do.
THOROUGH_LIMIT_BYTES = 128 * MIB
FILES = {
    "artifact": worker.BINARY,
    "context_model": worker.WRAPPER,
    "compiler_input": worker.SOURCE,
}
HOST_FILES = {"artifact": worker.SOURCE, "compiler_input": worker.SOURCE}


class Options(Settings):
    soc_model: PositiveInt
    finalization_mode: Literal[0, 1, 2, 3] | None = None


class _File(Settings):
    options: Options


class Hexagon(Backend):
    executor = "Qualcomm's HTP emulator on the context binary"
    exact = False
    lowerings = support.LOWERINGS
    rewrites = REWRITES
    movable = frozenset({"GatherElements", "GridSample", "Scatter", "Take", "TopK"})
    instructions = Path(__file__).with_name("board.md.jinja")

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.options = validate(
            _File, {"options": target.options}, f"Target '{target.name}'"
        ).options
        known_mb = VTCM_MB.get(self.options.soc_model)
        sizes_mb = [size for size in (known_mb, (target.sram or 0) // MIB) if size]
        if not sizes_mb or 0 < (target.sram or 0) < MIB:
            raise InputError(
                f"Target '{target.name}': 'sram' must give the VTCM, of 1 MiB or more, "
                'as in sram = "8MiB".'
            )
        self.vtcm_mb = min(sizes_mb)

    def require_tools(self) -> None:
        if find_spec("onnxruntime_qnn") is None:
            raise InputError(
                f"Target '{self.target.name}' needs Qualcomm's compiler, an extra because its "
                'licence is proprietary. In a clone of Camshaft, run: pip install ".[hexagon]"'
            )

    def fingerprint(self) -> str:
        versions = map(metadata.version, ("onnxruntime", "onnxruntime-qnn"))
        return " ".join([super().fingerprint(), *versions])

    def variants(self, graph: Graph, sram_bytes: int | None) -> Mapping[str, Mapping[str, Any]]:
        modes = self._modes(graph, FLOAT_BYTES if not graph.quantized else 1)
        return {f"finalization mode {mode}": {"finalization_mode": mode} for mode in modes}

    def check_support(self, node: Node) -> str | None:
        return support.check_support(node)

    def predicted_placement(self, graph: Graph) -> Placement:
        return place(ports.strip_boundary(graph)[0], {})

    def require_runnable(self, graph: Graph) -> None:
        refuse_tflite_operators(graph, "Hexagon")

    def simulated(self, graph: Graph) -> Graph:
        return arithmetic.simulated(graph, self.predicted_placement(graph).runs)

    def compile(self, graph: Graph, folder: Path, sram_bytes: int | None) -> Build:
        self.require_tools()
        self.require_runnable(graph)
        stripped, io = ports.strip_boundary(graph)
        centred = arithmetic.with_centred_sums(stripped, self.options.soc_model)
        core = dialect.in_qnn_dialect(with_costed_kernels(centred))
        core = with_float_weights(core)  # or one part would dequantize them for another
        allowed_mb = self.vtcm_mb if sram_bytes is None else max(sram_bytes // MIB, 1)
        first_mode, *other_modes = self._modes(core)
        settings = qnn.Settings(self.options.soc_model, min(allowed_mb, self.vtcm_mb), first_mode)
        first = compile_core(core, settings, self.vtcm_mb)
        builds = [first]
        for mode in other_modes if first.estimate else ():
            other = first.with_settings(replace(first.settings, finalization_mode=mode))
            builds += [other] if other.estimate else []
        fallback = first.fallback(self.target)
        host_ms = sum(entry.cost_ms for entry in fallback)
        timed = [(*latency(each, self.target, host_ms), each) for each in builds]
        time, notes, best = min(timed, key=lambda each: (each[0].uncosted, each[0].ms))
        files, parts = self._write(best, folder)
        return Build(
            latency=time,
            memory=Memory(
                sram_bytes=best.settings.vtcm_mb * MIB,
                weight_bytes=weight_bytes(core),
                method="the VTCM that the graph reserves, in whole MiB",
            ),
            io=models.unsigned_ports(core, io),
            fallback=fallback,
            compiler=_compiler(best.settings.provider_options),
            files=files,
            parts=parts,
            notes=(*notes, *self._notes(best)),
        )

    def run_artifact(self, folder: Path, build: Build, samples: Sequence[Tensors]) -> list[Tensors]:
        self.require_tools()
        assert isinstance(build.compiler.options, dict)
        artifact = folder / build.files["artifact"]
        if artifact.name == worker.BINARY:
            inputs = [[sample[port.name] for port in build.io.inputs] for sample in samples]
            results = qnn.emulate(artifact.parent, build.compiler.options, inputs)
        else:  # the host runs it all
            session = onnx_session(str(artifact), optimize=False)
            results = [session.run(None, dict(sample)) for sample in samples]
        names = [port.name for port in build.io.outputs]
        return [dict(zip(names, outputs, strict=True)) for outputs in results]

    def export(
        self, network: Graph, folder: Path, build: Build, samples: Sequence[Tensors]
    ) -> Build:
        return with_dlc(folder, build) if build.files["artifact"] == worker.BINARY else build

    def deployment(self, request: Request, build: Build) -> Deployment:
        return deployment(request, build, self.target.engine.name)

    def _write(
        self, compiled: Compiled, folder: Path
    ) -> tuple[dict[str, str], tuple[BuiltPart, ...]]:
        """Writes the files of the whole model, and those of each part."""

        def files_for(number: int, _: Graph) -> dict[str, tuple[str, bytes]]:
            made = compiled.attempts[number].files | {worker.SOURCE: compiled.given[number].model}
            return {role: (name, made[name]) for role, name in FILES.items()}

        placement = compiled.placement
        if placement.on_host:
            whole = models.whole_model(placement.graph)
            made = wrapper.joined(compiled, whole) if compiled.attempts else {}
        else:
            whole, made = compiled.given[0].model, compiled.attempts[0].files
        for name, content in (made | {worker.SOURCE: whole}).items():
            (folder / name).write_bytes(content)
        parts = write_parts(placement, self.target, folder, files_for, models.with_unsigned_edges)
        return FILES if made else HOST_FILES, parts

    def _modes(self, core: Graph, shrink: int = 1) -> tuple[int, ...]:
        """Either can win, 3 more often. Size decides, not the clock, so that a build repeats."""
        if self.options.finalization_mode is not None:
            return (self.options.finalization_mode,)
        small = sum(node.nbytes for node in core.operations) <= THOROUGH_LIMIT_BYTES * shrink
        return (3, 0) if small else (0,)

    def _notes(self, compiled: Compiled) -> list[str]:
        notes, estimate = [], compiled.estimate
        if not compiled.attempts:
            notes.append(f"The host runs all of the model: run {worker.SOURCE} without QNN.")
        elif compiled.placement.on_host:
            notes.append(f"Some nodes run on the host, so deploy {worker.WRAPPER} with the binary.")
        if (self.target.sram or 0) // MIB > self.vtcm_mb:
            notes.append(f"The target's sram is more than the SoC's {self.vtcm_mb} MiB of VTCM.")
        if estimate and estimate.spill_bytes:
            notes.append(f"Each inference spills {estimate.spill_bytes / MIB:.1f} MiB to DRAM.")
        return notes


def _compiler(options: dict[str, str]) -> Compiler:
    from onnxruntime_qnn.build_and_package_info import qnn_version

    return Compiler(
        name="onnxruntime-qnn",
        version=metadata.version("onnxruntime-qnn"),
        options=options,
        runtime=f"QAIRT {qnn_version} or newer",
    )
