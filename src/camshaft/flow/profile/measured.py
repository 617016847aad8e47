"""A bundle's profile, with what a board measured in the place of its estimates."""

from collections import defaultdict
from collections.abc import Sequence

from camshaft.results.measurement import MeasuredLayer, Measurement
from camshaft.results.profile import LayerProfile, Profile
from camshaft.units import format_ms


def with_measurement(profile: Profile, measurement: Measurement) -> Profile:
    layers, unplaced = _timed(profile.layers, measurement.layers)
    times_ms = {layer.name: layer.ms for layer in layers}
    total_ms = sum(times_ms.values())
    advice = (
        x.model_copy(update={"share": sum(map(times_ms.__getitem__, x.layers)) / (total_ms or 1)})
        for x in profile.advice
    )
    notes = [f"The build's own figure was {format_ms(profile.latency.ms)}."]
    if layers == profile.layers:
        notes.append("No log times its layers, so theirs are still the build's figures.")
    elif unplaced:
        notes.append(
            f"{len(unplaced)} measured steps, {format_ms(sum(unplaced))} in all, "
            "match no layer by name."
        )
    return profile.model_copy(
        update={
            "latency": measurement.latency or profile.latency,
            "layers": layers,
            "advice": tuple(sorted(advice, key=lambda x: -x.share)),
            "notes": (*profile.notes, *notes),
        }
    )


def _timed(
    layers: Sequence[LayerProfile], rows: Sequence[MeasuredLayer]
) -> tuple[tuple[LayerProfile, ...], list[float]]:
    """Also the times of the rows that match none.

    Layers that the runtime fused share its time as they share the estimate, and so stay estimates.
    """
    times_ms: dict[str, float] = defaultdict(float)
    shared: set[str] = set()
    unplaced = []
    for row in rows:
        if row.ms is None:
            continue
        parts = _covered(layers, set(row.sources))
        estimate_ms = sum(part.ms for part in parts)
        for part in parts:
            times_ms[part.name] += row.ms * (
                part.ms / estimate_ms if estimate_ms else 1 / len(parts)
            )
        if sum(part.ms > 0 for part in parts) > 1:
            shared.update(part.name for part in parts)
        unplaced += [] if parts else [row.ms]

    def retimed(layer: LayerProfile, ms: float) -> LayerProfile:
        return layer.model_copy(
            update={
                "ms": ms,
                "source": "model-estimate" if layer.name in shared else "measured",
                "utilisation": min(layer.utilisation * layer.ms / ms, 1) if ms else 0.0,
            }
        )

    return tuple(
        retimed(x, times_ms[x.name]) if x.name in times_ms else x for x in layers
    ), unplaced


def _covered(layers: Sequence[LayerProfile], names: set[str]) -> list[LayerProfile]:
    """A layer's neighbour, such as a Transpose, may be named after just one of its sources."""
    within = [(x, set(x.sources)) for x in layers if x.sources and names.issuperset(x.sources)]
    return [x for x, own in within if not any(own < other for _, other in within)]
