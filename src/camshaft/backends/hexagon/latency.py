"""The time of one inference, from the compiler's estimate or from the roofline."""

from collections.abc import Sequence

from camshaft.backends.hexagon.qnn import Estimate
from camshaft.cost import graph_ms, node_ms
from camshaft.ir import Node
from camshaft.results import Latency
from camshaft.targets import Engine


def latency(
    estimate: Estimate | None,
    nodes: Sequence[Node],
    engine: Engine,
    vtcm_bytes: int,
    fallback_ms: float,
) -> tuple[Latency, list[str]]:
    """With the notes that its reader needs. `nodes` are those on the NPU."""
    if estimate is None:
        return Latency(
            ms=graph_ms(nodes, engine, vtcm_bytes) + fallback_ms,
            cycles=None,
            source="model-estimate",
            method=f"roofline of {engine.name}, with {engine.call_ms:g} ms for the call",
            fallback_ms=fallback_ms,
        ), [
            "Qualcomm's compiler gives no estimate for this SoC. The roofline is fitted to "
            "published latencies of a few classifiers, and can be several times too low for a "
            "model that moves much data."
        ]
    missing_ms = _missing_ms(estimate.missing_ops, nodes, engine, vtcm_bytes)
    notes = []
    if estimate.missing_ops:
        notes.append(
            f"Qualcomm's estimate has no cost for {estimate.missing_ops} of its kernels "
            f"('Missing Ops'). The latency adds {missing_ms:.3g} ms for them, from our roofline."
        )
    return Latency(
        ms=estimate.cycles / (engine.clock_mhz * 1e3) + missing_ms + fallback_ms,
        cycles=estimate.cycles,
        source="vendor-estimate",
        method=f"QNN's simulated cycles at {engine.clock_mhz:g} MHz, without the "
        f"{engine.call_ms:g} ms that a call adds on silicon",
        fallback_ms=fallback_ms,
        uncosted=estimate.missing_ops,
    ), notes


def _missing_ms(count: int, nodes: Sequence[Node], engine: Engine, vtcm_bytes: int) -> float:
    """The compiler does not say which they are, so each pays as much as an average node."""
    total_ms = sum(node_ms(node, engine, vtcm_bytes) for node in nodes)
    return total_ms * min(count / max(len(nodes), 1), 1)
