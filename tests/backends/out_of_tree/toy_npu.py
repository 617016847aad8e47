"""A back end for an imaginary NPU, whose program is QDQ ONNX and whose timing is arithmetic."""

import json
from dataclasses import replace
from math import ceil

import onnxruntime

from camshaft.plugin import (
    Backend,
    Build,
    Compiler,
    Figure,
    InputError,
    Latency,
    Memory,
    Rewrite,
    build,
    by_rule,
    cost_fallbacks,
    list_parts,
    ops,
    partition,
    strip_boundary,
    weight_bytes,
    write_onnx,
)

PROGRAM, TIMING = "program.onnx", "timing.json"
LANES = (8, 16)
POOL_PENALTY = 50


def pool_as_slice(node, uses):
    """A 1x1 pool only skips pixels."""
    window = node.op.window if isinstance(node.op, ops.MaxPool) else None
    if window is None or window.kernel != (1, 1) or any(window.pads):
        return None
    (x,) = node.inputs
    for axis, step in zip((1, 2), window.stride, strict=True):
        x = build.take(x, axis, range(0, x.shape[axis], step))
    return x


class Toy(Backend):
    executor = "ONNX Runtime on the toy's program"
    exact = False
    rewrites = (Rewrite("pools as slices", by_rule(pool_as_slice), exact=True),)

    def __init__(self, target):
        super().__init__(target)
        self.lanes = target.options.get("lanes")
        if self.lanes not in LANES:
            raise InputError(f"Target '{target.name}': set 'lanes' to 8 or 16 in its [options].")

    def check_support(self, node):
        if isinstance(node.op, ops.Opaque):
            return node.op.reason
        return "the toy has no LayerNorm" if isinstance(node.op, ops.LayerNorm) else None

    def variants(self, graph, sram_bytes):
        return {f"{lanes} lanes": {"lanes": lanes} for lanes in LANES}

    def compile(self, graph, folder, sram_bytes):
        core, io = strip_boundary(graph)
        placement = partition(core, self.check_support)
        on_host = placement.on_host
        cycles = {core.names[x]: self._cycles(x) for x in core.operations if x not in on_host}
        (folder / PROGRAM).write_bytes(write_onnx(core).SerializeToString())
        (folder / TIMING).write_text(json.dumps(cycles), encoding="utf-8")
        fallback = cost_fallbacks(placement, self.target)
        fallback_ms = sum(entry.cost_ms for entry in fallback)
        return Build(
            latency=Latency(
                ms=self._ms(sum(cycles.values())) + fallback_ms,
                cycles=sum(cycles.values()),
                source="vendor-estimate",
                method="the toy compiler's cycles",
                fallback_ms=fallback_ms,
            ),
            memory=Memory(
                sram_bytes=2 * max(x.nbytes for x in core.nodes if not x.constant),
                weight_bytes=weight_bytes(core),
            ),
            io=io,
            fallback=fallback,
            compiler=Compiler(
                name="toy", version="1", options={"lanes": self.lanes}, runtime="toy"
            ),
            files={"artifact": PROGRAM, "compiler_input": PROGRAM, "timing": TIMING},
            parts=list_parts(placement, self.target),
        )

    def run_artifact(self, folder, build, samples):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(folder / build.files["artifact"], options)
        names = [port.name for port in build.io.outputs]
        return [dict(zip(names, session.run(names, dict(x)), strict=True)) for x in samples]

    def reported_placement(self, graph, folder, build):
        placement = super().reported_placement(graph, folder, build)
        cycles = json.loads((folder / TIMING).read_text(encoding="utf-8"))
        figures = {
            node: Figure(self._ms(cycles[name]), "vendor-estimate")
            for node, name in placement.graph.names.items()
            if name in cycles
        }
        return replace(placement, figures=figures)

    def _cycles(self, node):
        if node.macs:
            return ceil(node.macs / (8 * self.lanes))
        return ceil(node.size / 8) * (POOL_PENALTY if isinstance(node.op, ops.MaxPool) else 1)

    def _ms(self, cycles):
        return cycles / (self.target.engine.clock_mhz * 1e3)
