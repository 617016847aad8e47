"""The profile of a graph that has been compiled."""

from pathlib import Path

from camshaft.backends import Backend
from camshaft.flow.profile.layers import layers_of, peak_macs_per_s
from camshaft.ir import Graph
from camshaft.results import Build
from camshaft.results.profile import Profile


def profile_build(
    model: str,
    macs: int,
    backend: Backend,
    graph: Graph,
    folder: Path,
    build: Build,
    sram_bytes: int | None,
) -> Profile:
    target, dispatch = backend.target, backend.observe(graph, folder, build)
    sram_bytes = min(filter(None, (sram_bytes, target.sram)), default=None)
    precision = "w8a8" if graph.quantized else "fp16"
    layers = layers_of(dispatch, target, build.latency, build.fallback, precision, sram_bytes)
    return Profile(
        model=model,
        target=target.name,
        macs=macs,
        latency=build.latency,
        peak_macs_per_s=dispatch.peak_macs_per_s or peak_macs_per_s(target.engine),
        bandwidth_gb_s=target.engine.bandwidth_gb_s,
        sram_bytes=sram_bytes,
        layers=tuple(layers.values()),
    )
