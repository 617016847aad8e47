"""A model on a target, and its profile: predicted, or reported once it is compiled."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from camshaft.backends import Backend
from camshaft.cost import cost_fallbacks, estimate, uncosted
from camshaft.flow.profile.advice import BuildParameters, hot_spots
from camshaft.flow.profile.layers import layers_of, peak_macs_per_s
from camshaft.ir import Graph
from camshaft.partition import Placement
from camshaft.results import Build, Fallback, Latency
from camshaft.results.profile import Profile
from camshaft.targets import Target

NODES_NAMED = 5


@dataclass(frozen=True)
class Subject:
    """`macs` are the source model's, and `graph` is in the target's numbers."""

    model: str
    macs: int
    backend: Backend
    graph: Graph
    sram_budget: int | None
    parameters: BuildParameters

    def predicted(self) -> Profile:
        target, placement = (
            self.backend.modelled_target(),
            self.backend.modelled_placement(self.graph),
        )
        graph, on_host = placement.graph, placement.on_host
        latency = estimate(graph, target, on_host=on_host, sram_bytes=self._sram_bytes)
        return self._profile(target, placement, latency, cost_fallbacks(placement, target))

    def reported(self, folder: Path, build: Build) -> Profile:
        placement = self.backend.reported_placement(self.graph, folder, build)
        profile = self._profile(self.backend.target, placement, build.latency, build.fallback)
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
        self, target: Target, placement: Placement, latency: Latency, fallback: Sequence[Fallback]
    ) -> Profile:
        sram_bytes = self._sram_bytes
        layers = layers_of(placement, target, latency, fallback, sram_bytes)
        return Profile(
            model=self.model,
            target=target.name,
            macs=self.macs,
            latency=latency,
            peak_macs_per_s=placement.peak_macs_per_s or peak_macs_per_s(target.engine),
            bandwidth_gb_s=target.engine.bandwidth_gb_s,
            sram_bytes=sram_bytes,
            layers=tuple(layers.values()),
            advice=hot_spots(layers, self.backend, self.parameters, sram_bytes),
            notes=_unknown_work(placement.graph, latency),
        )


def _unknown_work(graph: Graph, latency: Latency) -> tuple[str, ...]:
    nodes = uncosted(graph.operations, measured=latency.source == "measured")
    if not nodes or not latency.uncosted:
        return ()
    named = ", ".join(f"'{x.name}' ({x.op.label})" for x in nodes[:NODES_NAMED])
    more = f" and {len(nodes) - NODES_NAMED} more" if len(nodes) > NODES_NAMED else ""
    return (
        f"The time of {named}{more} is unknown: the work depends on the data, or Camshaft does "
        "not know the operator. Export the model without that, or measure it on real inputs.",
    )
