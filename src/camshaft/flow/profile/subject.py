"""A model on a target, and its profile: foreseen, or observed once it is compiled."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from camshaft.backends import Backend
from camshaft.backends.dispatch import Dispatch
from camshaft.cost import cost_fallbacks, estimate
from camshaft.flow.profile.advice import Levers, hot_spots
from camshaft.flow.profile.layers import layers_of, peak_macs_per_s
from camshaft.ir import Graph, ops
from camshaft.results import Build, Fallback, Latency
from camshaft.results.profile import Profile


@dataclass(frozen=True)
class Subject:
    """`macs` are the source model's, and `graph` is in the target's numbers."""

    model: str
    macs: int
    backend: Backend
    graph: Graph
    sram_budget: int | None
    levers: Levers

    def foreseen(self) -> Profile:
        target, dispatch = self.backend.target, self.backend.foresee(self.graph)
        graph, on_host = dispatch.graph, dispatch.on_host
        latency = estimate(graph, target, on_host=on_host, sram_bytes=self._sram_bytes)
        return self._profile(dispatch, latency, cost_fallbacks(graph, on_host, target))

    def observed(self, folder: Path, build: Build) -> Profile:
        dispatch = self.backend.observe(self.graph, folder, build)
        profile = self._profile(dispatch, build.latency, build.fallback)
        taken_bytes = build.memory.sram_bytes  # which may be less than it was allowed
        layers = (
            x.model_copy(update={"sram_bytes": min(x.sram_bytes, taken_bytes)})
            for x in profile.layers
        )
        return profile.model_copy(update={"layers": tuple(layers)})

    @property
    def _sram_bytes(self) -> int | None:
        return min(filter(None, (self.sram_budget, self.backend.target.sram)), default=None)

    def _profile(
        self, dispatch: Dispatch, latency: Latency, fallback: Sequence[Fallback]
    ) -> Profile:
        target, sram_bytes = self.backend.target, self._sram_bytes
        layers = layers_of(dispatch, target, latency, fallback, sram_bytes)
        return Profile(
            model=self.model,
            target=target.name,
            macs=self.macs,
            latency=latency,
            peak_macs_per_s=dispatch.peak_macs_per_s or peak_macs_per_s(target.engine),
            bandwidth_gb_s=target.engine.bandwidth_gb_s,
            sram_bytes=sram_bytes,
            layers=tuple(layers.values()),
            advice=hot_spots(layers, self.backend, self.levers, sram_bytes),
            notes=_uncounted(dispatch.graph, latency),
        )


def _uncounted(graph: Graph, latency: Latency) -> tuple[str, ...]:
    carried = sorted({x.op.label for x in graph.operations if isinstance(x.op, ops.Opaque)})
    if not carried:
        return ()
    note = f"Camshaft only carries some nodes ({', '.join(carried)}), and counts no MACs for them."
    if latency.source != "measured":
        note += " Their time is only that of one pass over their tensors, so it may be far too low."
    return (note,)
