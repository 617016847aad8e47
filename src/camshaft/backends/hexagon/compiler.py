"""Compiling each NPU part alone. What the compiler rejects goes back to the partitioner."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

from camshaft.backends.exact import FLOATS, INDICES, INTEGERS
from camshaft.backends.hexagon import qnn, support
from camshaft.backends.hexagon.indices import exact_on_host
from camshaft.backends.hexagon.models import CompilerInput, compiler_input
from camshaft.backends.parts import Blamed, compile_parts
from camshaft.cost import cost_fallbacks
from camshaft.errors import InputError, ToolError
from camshaft.ir import Graph, Node
from camshaft.partition import Placement, Policy, partition
from camshaft.results import Fallback
from camshaft.targets import Target

POLICY = Policy(moves_conversions=True)  # the NPU would do them in FP16


@dataclass(frozen=True)
class Compiled:
    """What the compiler was given for each NPU part, and made of it, by the part's number."""

    placement: Placement
    settings: qnn.Settings
    given: Mapping[int, CompilerInput]
    attempts: Mapping[int, qnn.Attempt]

    @property
    def estimate(self) -> qnn.Estimate | None:
        return qnn.total([attempt.estimate for attempt in self.attempts.values()])

    @property
    def strays(self) -> list[tuple[str, str]]:
        """The name and type of each ONNX node that is on the CPU and stands for none of ours."""
        return [stray for x in self.attempts.values() for stray in x.left_on_cpu.items()]

    def with_settings(self, settings: qnn.Settings) -> "Compiled":
        """The same parts, compiled again."""
        options = settings.provider_options
        attempts = {number: qnn.compile_model(x.model, options) for number, x in self.given.items()}
        return replace(self, settings=settings, attempts=attempts)

    def fallback(self, target: Target) -> tuple[Fallback, ...]:
        entries = list(cost_fallbacks(self.placement, target))
        for name, op_type in self.strays:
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


def place(core: Graph, rejected: Mapping[Node, str]) -> Placement:
    return partition(core, support.check_support, POLICY, exact_on_host(core) | dict(rejected))


def compile_core(core: Graph, settings: qnn.Settings, most_vtcm_mb: int) -> Compiled:
    """Compiles until it succeeds: with more VTCM, or with what was rejected on the host."""

    @cache
    def run(model: bytes, settings: qnn.Settings, verbose: bool = False) -> qnn.Attempt:
        return qnn.compile_model(model, settings.provider_options, verbose=verbose)

    def compile_placed(placement: Placement) -> Compiled | Blamed:
        nonlocal settings
        parts = {number: part for number, part in enumerate(placement.parts) if not part.on_host}
        if not parts and {INTEGERS, INDICES, FLOATS}.isdisjoint(placement.on_host.values()):
            raise _nothing_runs(placement.on_host)
        given = {number: compiler_input(core, part) for number, part in parts.items()}
        attempts = {number: run(x.model, settings) for number, x in given.items()}
        blamed, short_of_vtcm = dict[Node, str](), False
        for number, attempt in attempts.items():
            if attempt.files and not attempt.left_on_cpu:
                continue
            told = run(given[number].model, settings, verbose=True)
            found = _blame(given[number], told)
            if not told.files and not told.failed:  # it took no node
                _require_known_soc(told)
                found = found or dict.fromkeys(parts[number].nodes, "QNN took none of its part")
            if told.failed and settings.vtcm_mb < most_vtcm_mb and "TCM" in "".join(told.errors):
                short_of_vtcm = True
            elif not found and not attempt.files:
                complaints = " ".join(attempt.errors[:3])  # a verbose log buries them
                raise ToolError(f"Qualcomm's compiler failed: {complaints}")
            blamed |= found
        if short_of_vtcm:
            settings = replace(settings, vtcm_mb=min(2 * settings.vtcm_mb, most_vtcm_mb))
            return {}
        return blamed or Compiled(placement, settings, given, attempts)

    return compile_parts(partial(place, core), compile_placed)


def _blame(given: CompilerInput, attempt: qnn.Attempt) -> dict[Node, str]:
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
        if node := given.origin(name):
            blamed[node] = f"QNN rejected it: {reasons[name]}"
    return blamed


def _require_known_soc(attempt: qnn.Attempt) -> None:
    if any("socModel" in error for error in attempt.errors):
        raise InputError(
            f"Qualcomm's compiler does not know soc_model {attempt.options['soc_model']}. "
            "Give the target's file the SoC's number from QNN's Qnn_SocModel_t."
        )


def _nothing_runs(reasons: Mapping[Node, str]) -> InputError:
    causes = [f" Node '{node.name}': {reason.rstrip('.')}." for node, reason in reasons.items()]
    return InputError(
        f"No part of the model runs on Hexagon.{''.join(causes[:3])} Build it for 'cpu'."
    )
