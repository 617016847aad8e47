"""Deciding with the compiler which nodes the host runs, and what that costs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from camshaft.backends.exact import FLOATS, INTEGERS, exact_nodes
from camshaft.backends.hexagon import partition, qnn, support, worker
from camshaft.cost import cost_fallbacks
from camshaft.errors import InputError, ToolError
from camshaft.ir import Graph, Node, ops
from camshaft.partition import Placement as OnHost
from camshaft.results import Fallback
from camshaft.targets import Target


@dataclass(frozen=True)
class Placement:
    """A graph, and the reason for each of its nodes that the NPU does not run."""

    core: Graph
    refused: Mapping[Node, str]

    @cached_property
    def on_host(self) -> Mapping[Node, Node]:
        """Each node on the host, with the refused one that put it there."""
        return {node: node for node in self.refused} | partition.conversions(
            self.core, self.refused
        )

    @property
    def uses_npu(self) -> bool:
        """False only where exactness left it nothing: other such models are refused."""
        for_exactness = not {INTEGERS, FLOATS}.isdisjoint(self.refused.values())
        return not for_exactness or any(x not in self.on_host for x in self.core.operations)

    @cached_property
    def given(self) -> partition.CompilerInput:
        return partition.compiler_input(self.core, self.on_host)

    def strays(self, attempt: qnn.Attempt) -> dict[str, str]:
        """The ONNX nodes on the CPU that were meant for the NPU, with their types."""
        left = attempt.left_on_cpu.items()
        strays = {name: op for name, op in left if self.given.origin(name) not in self.on_host}
        return strays if self.uses_npu else {}

    def fallback(self, attempt: qnn.Attempt, target: Target) -> tuple[Fallback, ...]:
        named: dict[Node, Node] = {}
        for node in self.core.nodes:
            inputs = tuple(named[x] for x in node.inputs)
            sources = (self.on_host[node].name,) if node in self.on_host else node.sources
            named[node] = replace(node, inputs=inputs, sources=sources)
        graph = Graph((), {name: named[node] for name, node in self.core.outputs.items()})
        reasons = {named[node]: self.refused[cause] for node, cause in self.on_host.items()}
        entries = list(cost_fallbacks(OnHost(graph, reasons), target))
        for name, op_type in self.strays(attempt).items():
            entry = Fallback(
                node=name,
                op=op_type,
                reason="ONNX Runtime added it, and QNN left it on the CPU",
                cost_ms=target.host.call_ms + target.engine.call_ms,
                boundary_bytes=0,
                macs=0,
                island=1 + max((entry.island for entry in entries), default=-1),
            )
            entries.append(entry)
        return tuple(entries)


def refusals(core: Graph) -> dict[Node, str]:
    """The nodes that are known to need the host before the compiler is asked."""
    refused = {node: reason for node in core.operations if (reason := support.refusal(node))}
    exact = exact_nodes(core)
    computing = [*refused, *(x for x in exact if not isinstance(x.op, ops.Convert))]
    beside = partition.conversions(core, computing)
    return {node: reason for node, reason in exact.items() if node not in beside} | refused


def place(core: Graph, settings: qnn.Settings, most_vtcm_mb: int) -> tuple[Placement, qnn.Attempt]:
    """Compiles until it succeeds: with more VTCM, or with what was turned down on the host."""
    refused = refusals(core)
    while True:
        placed = Placement(core, refused)
        if not placed.uses_npu:
            files = {worker.WRAPPER: placed.given.model}
            return placed, qnn.Attempt(settings.provider_options, "", files=files)
        attempt = qnn.compile_model(placed.given.model, settings.provider_options)
        if attempt.files and not placed.strays(attempt):
            return placed, attempt
        complaints = attempt.errors[:3]  # a verbose log buries them
        attempt = qnn.compile_model(placed.given.model, settings.provider_options, verbose=True)
        blamed = _blame(placed, attempt)
        if attempt.files and not blamed:
            return placed, attempt
        if not attempt.files and not attempt.failed:
            raise _nothing_runs(refused | blamed, attempt)
        if attempt.failed and settings.vtcm_mb < most_vtcm_mb and "TCM" in "".join(attempt.errors):
            settings = replace(settings, vtcm_mb=min(2 * settings.vtcm_mb, most_vtcm_mb))
        elif blamed:
            refused = refused | blamed
        else:
            raise ToolError(f"Qualcomm's compiler failed: {' '.join(complaints)}")


def _blame(placed: Placement, attempt: qnn.Attempt) -> dict[Node, str]:
    """The nodes that the compiler left on the CPU, or else that it failed over, with its words."""
    reasons = attempt.rejections
    if attempt.files:
        reasons = {name: reasons.get(name, "it gave no reason") for name in attempt.left_on_cpu}
    elif attempt.failed:
        names = re.findall(r"[\w./-]+:\w+", " ".join(attempt.errors))
        reasons = dict.fromkeys(names, attempt.errors[0]) | reasons
    blamed: dict[Node, str] = {}
    # A node's Q and DQ fail with it, and the operator's own reason is the telling one.
    for name in sorted(reasons, key=lambda name: "uantizeLinear" not in name):
        node = placed.given.origin(name)
        if node and node not in placed.on_host:
            blamed[node] = f"QNN rejected it: {reasons[name]}"
    return blamed


def _nothing_runs(reasons: Mapping[Node, str], attempt: qnn.Attempt) -> InputError:
    if any("socModel" in error for error in attempt.errors):
        return InputError(
            f"Qualcomm's compiler does not know soc_model {attempt.options['soc_model']}. "
            "Give the target's file the SoC's number from QNN's Qnn_SocModel_t."
        )
    causes = [f" Node '{node.name}': {reason.rstrip('.')}." for node, reason in reasons.items()]
    return InputError(
        f"No part of the model runs on Hexagon.{''.join(causes[:3])} Build it for 'cpu'."
    )
