"""The time of one inference, from the compiler's estimate or from the analytical model."""

from collections.abc import Container

from camshaft import cost
from camshaft.backends.hexagon.qnn import Estimate
from camshaft.ir import Graph, Node
from camshaft.results import Latency
from camshaft.targets import Target


def latency(
    simulated: Estimate | None,
    core: Graph,
    on_host: Container[Node],
    target: Target,
    vtcm_bytes: int,
    fallback_ms: float,
) -> tuple[Latency, list[str]]:
    """With the notes that its reader needs."""
    ours = cost.estimate(
        core, target, on_host=on_host, sram_bytes=vtcm_bytes, fallback_ms=fallback_ms
    )
    if simulated is None:
        return ours, [
            "Qualcomm's compiler gives no estimate for this SoC, so the search used ours."
        ]
    # The compiler does not say which kernels it counts as free, so each pays for an average node.
    share = simulated.missing_ops / max(sum(x not in on_host for x in core.operations), 1)
    missing_ms = (ours.ms - ours.call_ms - fallback_ms) * min(share, 1)
    notes = []
    if simulated.missing_ops:
        notes.append(
            f"Qualcomm's estimate has no cost for {simulated.missing_ops} of its kernels "
            f"('Missing Ops'). The latency adds {missing_ms:.3g} ms for them, from our model."
        )
    clock_mhz, step = target.engine.clock_mhz, target.engine.vendor_step
    own_ms = simulated.cycles / (clock_mhz * 1e3) + missing_ms
    ms = step.call_ms + own_ms + fallback_ms
    return Latency(
        ms=ms,
        cycles=simulated.cycles,
        source="vendor-estimate",
        method=f"QNN's simulated cycles at {clock_mhz:g} MHz, plus Camshaft's own "
        f"{step.call_ms:g} ms for the call, {cost.standing(step.error_band)}",
        fallback_ms=fallback_ms,
        uncosted=simulated.missing_ops,
        call_ms=step.call_ms,
        band_ms=cost.band_ms(ms, step.error_band),
        energy_mj=ours.energy_mj,
    ), notes
