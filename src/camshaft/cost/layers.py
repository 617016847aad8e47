"""The analytical model: each node's time and energy on a target, and those of an inference."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

from camshaft.cost.demand import Demand, factors, weighed
from camshaft.cost.fallback import cost_fallbacks
from camshaft.cost.roofline import core_work
from camshaft.cost.timing import Work, time_ms, unit_times
from camshaft.cost.unknown import uncosted
from camshaft.cost.work import Precision, count_work
from camshaft.ir import Graph, Node
from camshaft.partition import Placement
from camshaft.results import Latency
from camshaft.targets import Engine, Target


@dataclass(frozen=True)
class LayerCost:
    ms: float
    traffic_bytes: int  # to and from DRAM
    touched_bytes: int  # its operands and its result, wherever they lie
    utilisation: float  # of the MAC array over `ms`, from 0 to 1
    bound: Literal["compute", "memory"]
    energy_mj: float  # good for ranking only
    tile: tuple[int, int, int] | None = None  # rows, columns and channels, if it is cut to fit


def layer_costs(
    graph: Graph,
    target: Target,
    *,
    on_host: Container[Node] = (),
    sram_bytes: int | None = None,
    precision: Precision = "fp16",
) -> dict[Node, LayerCost]:
    """The cost of each of `graph.operations`, without that of any call.

    A float graph is costed as if it had `precision`; float nodes of a quantized one, as FP16.
    `sram_bytes` is by default the target's.
    """
    sram_bytes = (target.sram or 0) if sram_bytes is None else sram_bytes
    demands, by = count_work(graph, target, on_host, sram_bytes, precision), factors(target.engine)

    def cost(node: Node) -> LayerCost:
        if node in demands:
            return _cost(node, weighed(demands[node].counts, by), demands[node], target.engine)
        work = core_work(node)
        return _cost(node, work, Demand({}, work.traffic_bytes, work.traffic_bytes), target.host)

    return {node: cost(node) for node in graph.operations}


def estimate(
    graph: Graph,
    target: Target,
    *,
    on_host: Container[Node] = (),
    sram_bytes: int | None = None,
    precision: Precision = "fp16",
    fallback_ms: float | None = None,
) -> Latency:
    """One inference. `fallback_ms` is that of `cost_fallbacks`, unless it is known better."""
    costs = layer_costs(graph, target, on_host=on_host, sram_bytes=sram_bytes, precision=precision)
    engine = target.engine
    engine_ms = sum(cost.ms for node, cost in costs.items() if node not in on_host)
    if fallback_ms is None:
        placement = Placement(graph, {node: "" for node in costs if node in on_host})
        fallback_ms = sum(entry.cost_ms for entry in cost_fallbacks(placement, target))
    ms = engine.call_ms + engine_ms + fallback_ms
    method = f"analytical model of {engine.name}, {standing(engine.error_band)}"
    if fallback_ms and engine.error_band:
        method += "; the host's part is uncalibrated"
    return Latency(
        ms=ms,
        cycles=None,
        source="model-estimate",
        method=method,
        fallback_ms=fallback_ms,
        uncosted=len(uncosted(graph.operations)),
        call_ms=engine.call_ms,
        band_ms=band_ms(ms, engine.error_band),
        energy_mj=sum(cost.energy_mj for cost in costs.values()),
    )


def band_ms(ms: float, ratios: tuple[float, float] | None) -> tuple[float, float] | None:
    return None if ratios is None else (ms * min(ratios), ms * max(ratios))


def standing(error_band: tuple[float, float] | None) -> str:
    return "fitted to measured latencies" if error_band else "uncalibrated"


def _cost(node: Node, work: Work, demand: Demand, engine: Engine) -> LayerCost:
    macs, energy = node.macs, engine.energy
    ms, times = float(time_ms(work, engine)), unit_times(work, engine)
    energy_pj = (
        macs * energy.mac_pj
        + work.elements * energy.element_pj
        + (demand.touched_bytes + demand.traffic_bytes) * energy.sram_byte_pj
        + demand.traffic_bytes * energy.dram_byte_pj
    )
    peak_macs = ms * 1e3 * engine.clock_mhz * engine.macs_per_cycle
    return LayerCost(
        ms=ms,
        traffic_bytes=round(demand.traffic_bytes),
        touched_bytes=round(demand.touched_bytes),
        utilisation=min(macs / peak_macs, 1) if peak_macs else 0.0,
        bound="memory" if times.memory > times.compute else "compute",
        energy_mj=energy_pj * 1e-9,
        tile=demand.tile,
    )
