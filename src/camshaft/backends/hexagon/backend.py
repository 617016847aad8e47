"""The back end: from a quantized graph to an HTP context binary and its costs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from camshaft.backends import ports
from camshaft.backends.hexagon import dialect, partition, qnn, support, worker
from camshaft.backends.hexagon.latency import latency
from camshaft.backends.protocol import Backend, Tensors
from camshaft.config import Settings, validate
from camshaft.cost import cost_fallbacks, weight_bytes
from camshaft.errors import InputError, ToolError
from camshaft.ir import Graph, Node
from camshaft.results import Build, Compiler, Fallback, Latency, Memory
from camshaft.targets import Target

MIB = 1 << 20
# The compiler accepts more VTCM than a SoC has, and then flatters its estimate.
VTCM_MB = {39: 8, 52: 8, 67: 8, 72: 16}
# Mode 3 takes minutes and gigabytes for a graph with more activations than this.
THOROUGH_LIMIT_BYTES = 1024 * MIB
FILES = {
    "artifact": worker.BINARY,
    "context_model": worker.WRAPPER,
    "compiler_input": worker.SOURCE,
}


class Options(Settings):
    soc_model: PositiveInt
    finalization_mode: Literal[0, 1, 2, 3] | None = None


class _File(Settings):
    options: Options


@dataclass(frozen=True)
class _Placement:
    """A compile that succeeded with these nodes on the host, for these reasons."""

    on_host: Mapping[Node, str]
    given: partition.CompilerInput
    attempt: qnn.Attempt

    @property
    def vtcm_mb(self) -> int:
        return int(self.attempt.options["vtcm_mb"])


class Hexagon(Backend):
    executor = "Qualcomm's HTP emulator on the context binary"
    exact = False
    lowerings = support.LOWERINGS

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

    def refusal(self, node: Node) -> str | None:
        return support.refusal(node)

    def compile(self, graph: Graph, folder: Path, sram_bytes: int | None) -> Build:
        self.require_tools()
        peeled, io = ports.peel(graph)
        core = dialect.respell(peeled)
        allowed_mb = self.vtcm_mb if sram_bytes is None else max(sram_bytes // MIB, 1)
        first_mode, *other_modes = self._modes(core)
        placed = self._place(core, min(allowed_mb, self.vtcm_mb), first_mode)
        candidates = [placed]
        for mode in other_modes if placed.attempt.estimate else ():
            options = qnn.provider_options(self.options.soc_model, placed.vtcm_mb, mode)
            attempt = qnn.compile_model(placed.given.model, options)
            candidates += [replace(placed, attempt=attempt)] if attempt.estimate else []
        fallback = self._fallback(core, placed)
        best = min(candidates, key=lambda each: self._latency(core, each, fallback)[0].ms)

        for name, content in {**best.attempt.files, worker.SOURCE: best.given.model}.items():
            (folder / name).write_bytes(content)
        time, notes = self._latency(core, best, fallback)
        return Build(
            latency=time,
            memory=Memory(
                sram_bytes=best.vtcm_mb * MIB,
                weight_bytes=weight_bytes(core),
                method="the VTCM that the graph reserves, in whole MiB",
            ),
            io=partition.unsigned_ports(core, io),
            fallback=fallback,
            compiler=_compiler(best.attempt.options),
            files=FILES,
            notes=(*notes, *self._notes(peeled, best)),
        )

    def run_artifact(self, folder: Path, build: Build, samples: Sequence[Tensors]) -> list[Tensors]:
        self.require_tools()
        assert isinstance(build.compiler.options, dict)
        inputs = [[sample[port.name] for port in build.io.inputs] for sample in samples]
        results = qnn.emulate(
            (folder / build.files["artifact"]).parent, build.compiler.options, inputs
        )
        names = [port.name for port in build.io.outputs]
        return [dict(zip(names, outputs, strict=True)) for outputs in results]

    def _modes(self, core: Graph) -> tuple[int, ...]:
        """Either can win. The choice goes by size, not by the clock, so that a build repeats."""
        if self.options.finalization_mode is not None:
            return (self.options.finalization_mode,)
        small = sum(node.nbytes for node in core.operations) <= THOROUGH_LIMIT_BYTES
        return (0, 3) if small else (0,)

    def _place(self, core: Graph, vtcm_mb: int, mode: int) -> _Placement:
        """Compiles, giving the host each node that the compiler turns down, until none is."""
        refused = {node: reason for node in core.operations if (reason := self.refusal(node))}
        while True:
            on_host = partition.with_conversions(core, refused)
            given = partition.compiler_input(core, on_host)
            options = qnn.provider_options(self.options.soc_model, vtcm_mb, mode)
            attempt = qnn.compile_model(given.model, options)
            if attempt.files and not _strays(given, attempt, on_host):
                return _Placement(on_host, given, attempt)
            attempt = qnn.compile_model(given.model, options, verbose=True)
            blamed = {x: why for x, why in _blame(given, attempt).items() if x not in on_host}
            if attempt.files and not blamed:
                return _Placement(on_host, given, attempt)
            if attempt.left_on_cpu and not attempt.files:
                raise self._nothing_runs(refused | blamed, attempt)
            if vtcm_mb < self.vtcm_mb and not attempt.files and "TCM" in "".join(attempt.errors):
                vtcm_mb = min(2 * vtcm_mb, self.vtcm_mb)
            elif blamed:
                refused |= blamed
            else:
                raise ToolError(f"Qualcomm's compiler failed: {' '.join(attempt.errors[:3])}")

    def _nothing_runs(self, on_host: Mapping[Node, str], attempt: qnn.Attempt) -> InputError:
        if any("socModel" in error for error in attempt.errors):
            return InputError(
                f"Target '{self.target.name}': Qualcomm's compiler does not know soc_model "
                f"{self.options.soc_model}. Take the number from QNN's Qnn_SocModel_t."
            )
        causes = [f" Node '{node.name}': {why.rstrip('.')}." for node, why in on_host.items()]
        return InputError(
            f"No part of the model runs on Hexagon.{''.join(causes[:3])} Build it for 'cpu'."
        )

    def _fallback(self, core: Graph, placed: _Placement) -> tuple[Fallback, ...]:
        known = cost_fallbacks(core, placed.on_host, self.target)
        call_ms = self.target.host.call_ms + self.target.engine.call_ms
        first_island = 1 + max((entry.island for entry in known), default=-1)
        added = [
            Fallback(
                node=name,
                op=op_type,
                reason="ONNX Runtime added it, and QNN left it on the CPU",
                cost_ms=call_ms,
                boundary_bytes=0,
                macs=0,
                island=island,
            )
            for island, (name, op_type) in enumerate(
                _strays(placed.given, placed.attempt, placed.on_host).items(), first_island
            )
        ]
        return (*known, *added)

    def _latency(
        self, core: Graph, placed: _Placement, fallback: Sequence[Fallback]
    ) -> tuple[Latency, list[str]]:
        nodes = [node for node in core.operations if node not in placed.on_host]
        fallback_ms = sum(entry.cost_ms for entry in fallback)
        estimate, vtcm_bytes = placed.attempt.estimate, placed.vtcm_mb * MIB
        return latency(estimate, nodes, self.target.engine, vtcm_bytes, fallback_ms)

    def _notes(self, peeled: Graph, placed: _Placement) -> list[str]:
        estimate = placed.attempt.estimate
        narrowed = [node.name for node in peeled.operations if dialect.has_narrowed_operand(node)]
        notes = []
        if placed.on_host:
            notes.append(f"Some nodes run on the host, so deploy {worker.WRAPPER} with the binary.")
        if (self.target.sram or 0) // MIB > self.vtcm_mb:
            notes.append(f"The target's sram is more than the SoC's {self.vtcm_mb} MiB of VTCM.")
        if estimate and estimate.spill_bytes:
            notes.append(f"Each inference spills {estimate.spill_bytes / MIB:.1f} MiB to DRAM.")
        if narrowed:
            notes.append(
                f"Hexagon reads the right side of a 16-bit MatMul at 8 bits ('{narrowed[0]}'), "
                "which only its emulator shows."
            )
        return notes


def _strays(
    given: partition.CompilerInput, attempt: qnn.Attempt, on_host: Mapping[Node, str]
) -> dict[str, str]:
    """The ONNX nodes on the CPU that were meant for the NPU."""
    return {
        name: op for name, op in attempt.left_on_cpu.items() if given.origin(name) not in on_host
    }


def _blame(given: partition.CompilerInput, attempt: qnn.Attempt) -> dict[Node, str]:
    """The nodes that the compiler left on the CPU, or else that it failed over, with its words."""
    reasons = attempt.rejections
    if attempt.left_on_cpu:
        reasons = {name: reasons.get(name, "it gave no reason") for name in attempt.left_on_cpu}
    elif not reasons:
        names = re.findall(r"[\w./-]+:\w+", " ".join(attempt.errors))
        reasons = dict.fromkeys(names, " ".join(attempt.errors[:1]))
    blamed: dict[Node, str] = {}
    # A node's Q and DQ fail with it, and the operator's own reason is the telling one.
    for name in sorted(reasons, key=lambda name: "uantizeLinear" not in name):
        if node := given.origin(name):
            blamed[node] = f"QNN rejected it: {reasons[name]}"
    return blamed


def _compiler(options: dict[str, str]) -> Compiler:
    from onnxruntime_qnn.build_and_package_info import qnn_version

    return Compiler(
        name="onnxruntime-qnn",
        version=metadata.version("onnxruntime-qnn"),
        options=options,
        runtime=f"QAIRT {qnn_version} or newer",
    )
