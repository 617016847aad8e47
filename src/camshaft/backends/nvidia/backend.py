"""The back end: from a quantized graph to the files that TensorRT builds an engine from."""

from collections.abc import Sequence
from pathlib import Path

from camshaft.backends import ports
from camshaft.backends.protocol import Backend, Tensors
from camshaft.cost import cost_fallbacks, graph_ms, weight_bytes
from camshaft.execute.host import onnx_session
from camshaft.formats import onnx
from camshaft.ir import Graph, Node, ops
from camshaft.results import Build, Compiler, Latency, Memory

MODEL = "model.onnx"


class Nvidia(Backend):
    executor = "ONNX Runtime on the file for TensorRT"
    exact = False

    def refusal(self, node: Node) -> str | None:
        return node.op.reason if isinstance(node.op, ops.Opaque) else None

    def compile(self, graph: Graph, folder: Path, sram_bytes: int | None) -> Build:
        core, io = ports.peel(graph)
        (folder / MODEL).write_bytes(onnx.write(core).SerializeToString())
        refused = {x: reason for x in core.operations if (reason := self.refusal(x))}
        fallback = cost_fallbacks(core, refused, self.target)
        fallback_ms = sum(entry.cost_ms for entry in fallback)
        pool = min(sram_bytes or self.target.sram or 0, self.target.sram or 0)
        own_ms = graph_ms(
            [x for x in core.operations if x not in refused], self.target.engine, pool
        )
        return Build(
            latency=Latency(
                ms=own_ms + fallback_ms,
                cycles=None,
                source="model-estimate",
                method="an uncalibrated roofline",
                fallback_ms=fallback_ms,
            ),
            memory=Memory(sram_bytes=pool, weight_bytes=weight_bytes(core)),
            io=io,
            fallback=fallback,
            compiler=Compiler(name="trtexec", version="", options=[], runtime="TensorRT"),
            files={"artifact": MODEL, "compiler_input": MODEL},
        )

    def run_artifact(self, folder: Path, build: Build, samples: Sequence[Tensors]) -> list[Tensors]:
        session = onnx_session(str(folder / build.files["artifact"]), optimize=False)
        names = [port.name for port in build.io.outputs]
        return [dict(zip(names, session.run(names, dict(x)), strict=True)) for x in samples]
