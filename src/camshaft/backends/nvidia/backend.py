"""The back end: from a quantized graph to the files that TensorRT builds an engine from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from camshaft.backends import ports
from camshaft.backends.nvidia import edges, halves, limits, network, trtexec
from camshaft.backends.nvidia.deployment import deployment
from camshaft.backends.nvidia.emulator import Emulator
from camshaft.backends.nvidia.lowerings import LOWERINGS
from camshaft.backends.nvidia.planes import Planes
from camshaft.backends.parts import list_parts
from camshaft.backends.protocol import Backend, Tensors
from camshaft.config import Settings, validate
from camshaft.cost import cost_fallbacks, estimate, weight_bytes
from camshaft.cost.work import is_sparse
from camshaft.formats.onnx.writer import writable
from camshaft.ir import Graph, Node, ops
from camshaft.partition import Placement, Policy, partition
from camshaft.passes.rewrites import Rewrite
from camshaft.passes.rewrites.channel_order import SHUFFLES_INTO_WEIGHTS
from camshaft.passes.rewrites.linear import LINEAR_CHAINS, MERGED_CONVS
from camshaft.passes.rewrites.normalisation import NORMALISATION_INTO_WEIGHTS
from camshaft.passes.rewrites.pooling import CASCADED_POOLS
from camshaft.passes.rewrites.volumes import folded_depth
from camshaft.results import Build, Compiler, Io, Memory
from camshaft.runtime import Deployment, Request
from camshaft.targets import Target

LEAST_POOL_BYTES, WHOLE_POOL_BYTES = 4 << 10, 1 << 20
WORTH_A_SUBGRAPH = 0.01  # of the model's MACs
SLAB_CHANNELS = 64  # that the DLA multiplies at a time
REWRITES = (
    NORMALISATION_INTO_WEIGHTS,
    LINEAR_CHAINS,
    MERGED_CONVS,
    folded_depth(SLAB_CHANNELS),
    SHUFFLES_INTO_WEIGHTS,
    CASCADED_POOLS,
)


class Options(Settings):
    device: Literal["dla", "gpu"]
    core: Literal[0, 1] = 0
    most_subgraphs: Annotated[int, Field(ge=1, le=16)] = 8  # a core holds 16, of all its models
    dilated_padding: bool = False  # whether padding need only be less than the dilated kernel


class _File(Settings):
    options: Options


class Nvidia(Backend):
    executor = "ONNX Runtime, rounding the files for TensorRT as its documentation says"
    exact = False
    artifact_speed = 20
    takes_plugins = True
    lowerings = LOWERINGS
    instructions = Path(__file__).with_name("board.md.jinja")

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        where = f"Target '{target.name}'"
        self.options = validate(_File, {"options": target.options}, where).options
        self._on_dla = self.options.device == "dla"
        self._policy = Policy(
            target="the DLA",
            host="the GPU",
            moves_layouts=True,
            least_share=WORTH_A_SUBGRAPH,
            most_subgraphs=self.options.most_subgraphs,
            subgraph_key=_batch,
        )

    @property
    def rewrites(self) -> Sequence[Rewrite]:
        return REWRITES

    def check_support(self, node: Node) -> str | None:
        if self._on_dla:
            return limits.check_support(node)
        layer = isinstance(node.op, ops.Conv | ops.ConvTranspose)
        return "weights must be symmetric" if layer and node.inputs[1].element.zero_point else None

    def simulated(self, graph: Graph) -> Graph:
        if not self._on_dla:
            return halves.simulated_on_gpu(graph)
        placement = self._partition(_stripped(graph)[0])
        return halves.simulated_on_dla(graph, placement.runs)

    def predicted_placement(self, graph: Graph) -> Placement:
        return self._as_compiled(graph)[0]

    def require_runnable(self, graph: Graph) -> None:
        for node in self.predicted_placement(graph).graph.operations:
            network.require_readable(node)

    def reported_placement(self, graph: Graph, folder: Path, build: Build) -> Placement:
        return self.predicted_placement(graph)

    def compile(self, graph: Graph, folder: Path, sram_bytes: int | None) -> Build:
        placement, io = self._as_compiled(graph)
        core, on_gpu, pool_bytes = placement.graph, placement.on_host, self._pool_bytes(sram_bytes)
        sparse = any(isinstance(x.op, ops.Conv) and is_sparse(x.inputs[1]) for x in graph.nodes)
        files = {"artifact": trtexec.MODEL, "compiler_input": trtexec.MODEL}
        if self._on_dla:
            made = network.implicit(placement, io)
            arguments = trtexec.for_dla(made, io, self.options.core, pool_bytes, sparse)
        else:
            made = network.explicit(core)
            arguments = trtexec.for_gpu(made, io, core.quantized, sparse)
        (folder / trtexec.MODEL).write_bytes(made.model.SerializeToString())
        if made.scales:
            (folder / trtexec.CACHE).write_text(trtexec.cache(made.scales), "utf-8", newline="\n")
            files["calibration"] = trtexec.CACHE
        needs = [trtexec.NEEDS_INT64] if any(edges.needs_int64(x, core) for x in core.nodes) else []
        if any(isinstance(x.op, ops.Scatter) and x.op.reduction != "none" for x in core.nodes):
            needs.append(trtexec.NEEDS_REDUCTION)
        script = trtexec.script(arguments, needs)
        (folder / trtexec.SCRIPT).write_text(script, "utf-8", newline="\n")
        (folder / trtexec.SCRIPT).chmod(0o755)

        return Build(
            latency=estimate(core, self.target, on_host=on_gpu, sram_bytes=pool_bytes),
            memory=Memory(
                sram_bytes=pool_bytes,
                weight_bytes=weight_bytes(core),
                method="the DLA's managed pool" if self._on_dla else "the GPU has no such pool",
            ),
            io=io,
            fallback=cost_fallbacks(placement, self.target),
            compiler=Compiler(
                name="trtexec",
                version=trtexec.NEWER_VERSIONS if needs else trtexec.VERSIONS,
                options=arguments,
                runtime="the TensorRT that builds the engine",
            ),
            files=files | {"build": trtexec.SCRIPT},
            notes=(*self._notes(placement, made), *needs),
            parts=list_parts(placement, self.target),
        )

    def run_artifact(self, folder: Path, build: Build, samples: Sequence[Tensors]) -> list[Tensors]:
        assert isinstance(build.compiler.options, list)
        emulator = Emulator(folder, build.compiler.options, [x.name for x in build.io.outputs])
        return [emulator.run(build.io, sample) for sample in samples]

    def deployment(self, request: Request, build: Build) -> Deployment:
        return deployment(request, build, self.target.engine.name)

    def _partition(self, core: Graph) -> Placement:
        return partition(core, limits.check_support, self._policy, halves.needing_float32(core))

    def _as_compiled(self, graph: Graph) -> tuple[Placement, Io]:
        """The graph that TensorRT is given, placed, and its ports."""
        edges.require_narrow(graph)
        if not self._on_dla:
            core, io = edges.plainly_named(*edges.within_32_bits(*edges.in_floats(writable(graph))))
            return Placement(halves.for_gpu(core), {}), io
        core, io = edges.plainly_named(*edges.within_32_bits(*_stripped(writable(graph))))
        on_gpu = self._partition(core).on_host
        planes = Planes(core, on_gpu, self.target.rules.equal_scales, self.options.dilated_padding)
        core, io = edges.native(planes.graph, planes.on_gpu, io)
        reasons = {x: planes.on_gpu[x] for x in core.operations if x in planes.on_gpu}
        return Placement(core, reasons), io

    def _pool_bytes(self, sram_bytes: int | None) -> int:
        """A power of two."""
        most = self.target.sram or WHOLE_POOL_BYTES
        allowed = max(most if sram_bytes is None else min(sram_bytes, most), LEAST_POOL_BYTES)
        return 1 << allowed.bit_length() - 1 if self._on_dla else 0

    def _notes(self, placement: Placement, made: network.Network) -> list[str]:
        core, on_gpu = placement.graph, placement.on_host
        notes = [f"{trtexec.NOT_BUILT} Run {trtexec.SCRIPT} on the board."]
        if self._on_dla and on_gpu:
            count = len(self._policy.subgraphs(core, on_gpu))
            notes.append(f"The GPU runs the fallbacks. Subgraphs on the DLA: {count}.")
        elif made.has_constant_layers:
            notes.append(
                "It is one DLA subgraph. The command allows GPU fallback only so that TensorRT "
                "folds constants, and a standalone loadable cannot allow it."
            )
        elif self._on_dla:
            notes.append("It is one DLA subgraph. For a cuDLA loadable, add --buildDLAStandalone.")
        if self._on_dla and made.scales and (count := list(made.precisions.values()).count("fp16")):
            notes.append(f"Of the file's {len(made.model.graph.node)} layers, {count} run in FP16.")
        for node in core.operations:
            rows = limits.image(node.shape)[1:3] != (1, 1)
            if isinstance(node.op, ops.Softmax) and self._on_dla and rows and node not in on_gpu:
                notes.append(f"The DLA approximates the Softmax '{node.name}'. Check it there.")
            elif isinstance(node.op, ops.Opaque):
                notes.append(
                    f"TensorRT may need a plugin for '{node.name}' ({node.op.label}). Give one of "
                    f"your own to {trtexec.SCRIPT} as --staticPlugins=LIBRARY."
                )
        if (opset := made.model.opset_import[0].version) > network.OPSET:
            notes.append(f"An operator needs opset {opset}, which is newer than TensorRT 8.6.")
        return list(dict.fromkeys(notes))


def _stripped(graph: Graph) -> tuple[Graph, Io]:
    return ports.strip_boundary(edges.with_one_batch_axis(graph))


def _batch(node: Node) -> int:
    """Layers of another batch size go into a loadable of their own."""
    return limits.image(node.shape)[0]
