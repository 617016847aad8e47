"""The worst-case execution time of each compiled part."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from camshaft.bundle.store import read_manifest
from camshaft.ecu import wcet
from camshaft.ecu.file import Margins, Placement
from camshaft.ecu.parts.built import Parts
from camshaft.ecu.parts.joining import outline
from camshaft.ecu.parts.network import Cut
from camshaft.ecu.system import NS_PER_MS
from camshaft.ecu.times import Timing, traffic
from camshaft.execute.deviation import NO_ERROR_DB
from camshaft.results.split import SplitPart
from camshaft.units import format_bytes, format_ms


def in_parts(
    whole: Timing, placement: Placement, margins: Margins, targets: Sequence[str | None]
) -> Timing:
    """A bundle's timing once it is cut for engines of these targets."""
    folder, name = Path(whole.origin.bundle or ""), placement.bundle
    parts = Parts(folder, Cut(tuple(targets), placement.by == "camera"))
    record, manifest = parts.record, read_manifest(folder)
    figures = [wcet.of_latency(x.build.latency, placement, margins) for x in record.parts]
    whole_ms = whole.time_ns / NS_PER_MS / (1 + whole.origin.margin)
    if figures[0].source == "measured":  # here, where the bundle may have been timed elsewhere
        scale = max(1.0, whole.time_ns / NS_PER_MS / sum(x.ms * (1 + x.margin) for x in figures))
    else:  # as much slower on a board as the whole was, and no surer
        figures = [replace(x, margin=max(x.margin, whole.origin.margin)) for x in figures]
        scale = whole_ms / (manifest.own_latency.ms or whole_ms)
    unknown = whole.unknown
    if not record.sound:
        unknown = (
            f"{name}: its parts failed their check, with outputs only {record.gap_db:.1f} dB from "
            "the bundle's. Leave it whole."
        )
    elif any(x.build.latency.uncosted for x in record.parts) and not manifest.own_latency.uncosted:
        unknown = f"{name}: the time of some of its parts' kernels is unknown. Leave it whole."

    assert whole.around
    joined, hand_overs_ms = outline(record), [0.0] * len(record.parts)
    for stage in joined.stages:
        hand_overs_ms[stage.part] += whole.around.estimate_ms(stage)
    before, after = whole.around.times(joined.io)

    def timing(part: SplitPart, figure: wcet.Figure, hand_over_ms: float) -> Timing:
        latency, own = part.build.latency, part.target["name"] == manifest.target
        ms = figure.ms * (scale if own else max(scale, 1))
        if latency.uncosted:  # a board's time for the whole may all be theirs
            ms = max(ms, whole_ms)

        def ns(time_ms: float) -> int:
            return math.ceil(time_ms * (1 + figure.margin) * NS_PER_MS)

        call_ns = ns(latency.call_ms)
        further = own and part is not record.parts[0]
        unseen_ns = whole.call_ns if further and not call_ns else 0  # Vela counts no call
        own_figure = {"source": figure.source, "margin": figure.margin}
        return Timing(
            max(1, ns(ms + hand_over_ms) + unseen_ns),
            call_ns=call_ns + unseen_ns,
            fallback_ns=ns(latency.fallback_ms + hand_over_ms),
            origin=whole.origin.model_copy(update=own_figure),
            unknown=unknown,
            **traffic(part.build),
        )

    each = tuple(map(timing, record.parts, figures, hand_overs_ms))
    check = f"are {record.gap_db:.1f} dB from" if record.gap_db < NO_ERROR_DB else "equal"
    times = ", ".join(f"{format_ms(x.ms)} plus {x.margin:.0%}" for x in figures)
    note = (
        f"{name} is compiled in {len(each)} parts, of {times} ({figures[0].what}). Their outputs "
        f"{check} the bundle's."
    )
    if host_ms := sum(hand_overs_ms):
        note += f" The host converts tensors between them, in {format_ms(host_ms)} by our estimate."
    most_bytes = max(x.build.memory.sram_bytes for x in record.parts)
    if any(x.name == "sram" and x.value <= x.limit < most_bytes for x in manifest.budgets):
        note += f" One needs {format_bytes(most_bytes)} of SRAM, which is over the bundle's budget."
    if round(scale, 2) != 1:
        note += f" They count {scale:.2f} times, in step with the whole bundle's time."
    return replace(
        whole,
        time_ns=sum(x.time_ns for x in each),
        traffic_bytes=sum(x.traffic_bytes for x in each),
        fallback_ns=sum(x.fallback_ns for x in each),
        origin=each[0].origin,
        notes=(*whole.notes, note),
        unknown=unknown,
        before=before,
        after=after,
        compiled=True,
        parts=parts,
        each=each,
    )
