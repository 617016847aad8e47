"""The back end: a standard QDQ model for the NPU's own compiler, and the plan that was costed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from camshaft.backends import ports
from camshaft.backends.exact import exact_nodes
from camshaft.backends.fallback import refuse_tflite_operators
from camshaft.backends.generic.limits import Kinds, Limits
from camshaft.backends.generic.rewrites import rewrites_for
from camshaft.backends.parts import write_parts
from camshaft.backends.protocol import Backend, Tensors
from camshaft.config import Settings, validate
from camshaft.cost import LayerCost, cost_fallbacks, estimate, layer_costs, weight_bytes
from camshaft.errors import InputError
from camshaft.execute.host import onnx_session
from camshaft.formats import onnx
from camshaft.ir import Graph, Node
from camshaft.partition import Placement, partition
from camshaft.passes.rewrites import Rewrite
from camshaft.results import Build, Compiler, Memory
from camshaft.targets import Target

MODEL, PLAN = "model.onnx", "plan.json"
LEAST_SRAM_BYTES = 1024


class _Engine(Settings):
    fuses: Kinds


class _File(Settings):
    options: Limits
    engine: _Engine


class Generic(Backend):
    executor = "ONNX Runtime on the QDQ model for the NPU's compiler"
    exact = False
    artifact_speed = 20

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        given = {"options": target.options, "engine": {"fuses": target.engine.fuses}}
        self.limits = validate(_File, given, f"Target '{target.name}'").options
        if target.sram is None or target.sram < LEAST_SRAM_BYTES:
            raise InputError(
                f"Target '{target.name}': 'sram' must give the NPU's own memory, of 1 KiB or more, "
                'as in sram = "2MiB", above the first [table].'
            )
        self.sram_bytes = target.sram

    @property
    def rewrites(self) -> Sequence[Rewrite]:
        engine = self.target.engine
        return rewrites_for(engine.array.inputs, engine.channel_block, self.sram_bytes)

    def check_support(self, node: Node) -> str | None:
        return self.limits.check_support(node)

    def predicted_placement(self, graph: Graph) -> Placement:
        return self._partition(ports.strip_boundary(graph)[0])

    def require_runnable(self, graph: Graph) -> None:
        refuse_tflite_operators(graph, self.target.name)

    def _partition(self, core: Graph) -> Placement:
        return partition(core, self.check_support, forced=exact_nodes(core))

    def compile(self, graph: Graph, folder: Path, sram_bytes: int | None) -> Build:
        core, io = ports.strip_boundary(graph)
        placement = self._partition(core)
        on_host = placement.on_host
        asked_bytes = self.sram_bytes if sram_bytes is None else max(sram_bytes, LEAST_SRAM_BYTES)
        pool_bytes = min(asked_bytes, self.sram_bytes)
        costs = layer_costs(core, self.target, on_host=on_host, sram_bytes=pool_bytes)
        (folder / MODEL).write_bytes(onnx.write(core).SerializeToString())
        (folder / PLAN).write_text(_plan(core, costs, on_host), "utf-8")
        return Build(
            latency=estimate(core, self.target, on_host=on_host, sram_bytes=pool_bytes),
            memory=Memory(
                sram_bytes=pool_bytes,
                weight_bytes=weight_bytes(core),
                method="the SRAM that the plan may fill",
            ),
            io=io,
            fallback=cost_fallbacks(placement, self.target),
            compiler=Compiler(
                name="camshaft",
                version=metadata.version("camshaft"),
                options={},
                runtime="a compiler for this NPU that takes QDQ ONNX",
            ),
            files={"artifact": MODEL, "compiler_input": MODEL, "plan": PLAN},
            notes=(f"No compiler for this NPU has seen {MODEL}: it obeys only the target's file.",),
            parts=write_parts(placement, self.target, folder, _part_files),
        )

    def run_artifact(self, folder: Path, build: Build, samples: Sequence[Tensors]) -> list[Tensors]:
        session = onnx_session(str(folder / build.files["artifact"]), optimize=False)
        names = [port.name for port in build.io.outputs]
        return [dict(zip(names, session.run(names, dict(x)), strict=True)) for x in samples]


def _part_files(number: int, part: Graph) -> dict[str, tuple[str, bytes]]:
    return {"compiler_input": (MODEL, onnx.write(part).SerializeToString())}


def _plan(graph: Graph, costs: Mapping[Node, LayerCost], on_host: Mapping[Node, str]) -> str:
    layers = [
        {"name": graph.names[node], "op": node.op.label, "on_host": node in on_host, **asdict(cost)}
        for node, cost in costs.items()
    ]
    return json.dumps({"layers": layers}, indent=1)
