"""The time of one inference, from the compiler's estimate or from the analytical model."""

from camshaft import cost
from camshaft.backends.hexagon import qnn
from camshaft.backends.hexagon.compiler import Compiled
from camshaft.backends.hexagon.missing_ops import may_lack_cost
from camshaft.partition import Placement
from camshaft.results import Latency
from camshaft.targets import Target

KINDS_NAMED = 6


def latency(compiled: Compiled, target: Target, fallback_ms: float) -> tuple[Latency, list[str]]:
    """The latency, with the notes that its reader needs."""
    core, on_host = compiled.placement.graph, compiled.placement.on_host
    sram_bytes, simulated = compiled.settings.vtcm_mb << 20, compiled.estimate
    ours = cost.estimate(
        core, target, on_host=on_host, sram_bytes=sram_bytes, fallback_ms=fallback_ms
    )
    if not compiled.attempts:
        return ours, []
    missing_ops = simulated.missing_ops if simulated else _missing_on_counting_soc(compiled)
    uncosted = missing_ops + ours.uncosted + len(compiled.strays)
    notes = [_explain(missing_ops, compiled.placement)] if missing_ops else []
    if simulated is None:
        notes.append("Qualcomm's compiler gives no estimate for this SoC, so the search used ours.")
        return ours.model_copy(update={"uncosted": uncosted}), notes
    # The compiler does not say which kernels it counts as free, so each pays for an average node.
    share = missing_ops / max(sum(x not in on_host for x in core.operations), 1)
    missing_ms = (ours.ms - ours.call_ms - fallback_ms) * min(share, 1)
    clock_mhz, step = target.engine.clock_mhz, target.engine.vendor_step
    own_ms = step.scale * simulated.cycles / (clock_mhz * 1e3) + missing_ms
    ms = step.call_ms + own_ms + fallback_ms
    return Latency(
        ms=ms,
        cycles=simulated.cycles,
        source="vendor-estimate",
        method=f"QNN's simulated cycles at {clock_mhz:g} MHz{step.scaling}, plus Camshaft's own "
        f"{step.call_ms:g} ms for the call, {cost.standing(step.error_band)}",
        fallback_ms=fallback_ms,
        uncosted=uncosted,
        call_ms=step.call_ms,
        band_ms=cost.band_ms(ms, step.error_band),
        energy_mj=ours.energy_mj,
    ), notes


def _missing_on_counting_soc(compiled: Compiled) -> int:
    """What the same parts lack on a SoC that counts: one at least for a part that fails there."""
    attempts = compiled.with_settings(qnn.COUNTING).attempts.values()
    return sum(x.estimate.missing_ops if x.estimate else x.failed for x in attempts)


def _explain(missing_ops: int, placed: Placement) -> str:
    note = (
        f"Qualcomm's compiler has no cost for {missing_ops} of the model's kernels "
        "('Missing Ops'). On a board such a kernel can take tens of milliseconds."
    )
    suspects = (x for x in placed.graph.operations if x not in placed.on_host and may_lack_cost(x))
    kinds = {node.op.label: node.name for node in reversed(list(suspects))}
    if not kinds:
        return f"{note} It does not say which. Try another precision, or measure the bundle."
    named = ", ".join(f"{op} ('{name}')" for op, name in sorted(kinds.items())[:KINDS_NAMED])
    return (
        f"{note} They are likely among those in FP16 or at 16 bits, such as {named}. "
        "Try those at 8 bits, or measure the bundle."
    )
