"""Profiles as tables, and as a timeline."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from camshaft.report.table import Table
from camshaft.report.tables import SOURCES, energy_rows, latency_in_words
from camshaft.report.trace import Level, Span, trace_json
from camshaft.results.profile import LayerProfile, Profile
from camshaft.units import format_bytes, format_ms, format_shape

MARKS = {"measured": "measured", "vendor-estimate": "vendor", "model-estimate": "model"}
LONGEST_NAME = 32
LAYERS_NAMED = 3


def layers(profile: Profile, top: int | None = None) -> Table:
    """The table of layers. With `top`, it has only that many: the slowest first."""
    total_ms = sum(layer.ms for layer in profile.layers) or 1
    shown = sorted(profile.layers, key=lambda x: -x.ms)[:top] if top else profile.layers
    rows = [
        (
            _short(x.name),
            x.op,
            format_shape(x.shape),
            _count(x.macs),
            format_bytes(x.bytes),
            f"{x.intensity:.1f}" if x.macs else "",
            _number(x.ms),
            f"{x.ms / total_ms:.1%}",
            f"{x.utilisation:.0%}" if x.macs else "",
            x.bound if x.ms else "",
            format_bytes(x.live_bytes),
            x.placement if x.on_target else f"{x.placement} (host)",
            MARKS[x.source],
        )
        for x in shown
    ]
    work, time = ("MACs", "Bytes", "MAC/B"), ("ms", "Share", "Util", "Bound")
    header = ("Layer", "Op", "Output", *work, *time, "Live", "Placement", "By")
    marks = dict.fromkeys(layer.source for layer in shown)
    caption = "By " + "; ".join(f"{MARKS[source]}: {SOURCES[source]}" for source in marks) + "."
    return Table(f"{profile.model} on {profile.target}", header, rows, caption)


def layers_side_by_side(profiles: Sequence[Profile], top: int | None = None) -> Table:
    """Several targets' layers, matched by source node, as targets cut a model differently."""
    by_name: dict[str, list[list[LayerProfile]]] = defaultdict(lambda: [[] for _ in profiles])
    for column, profile in enumerate(profiles):
        for layer in profile.layers:
            by_name[layer.sources[0] if layer.sources else layer.op][column].append(layer)
    totals_ms = [sum(layer.ms for layer in profile.layers) or 1 for profile in profiles]

    def largest_share(name: str) -> float:
        pairs = zip(by_name[name], totals_ms, strict=True)
        return max(sum(x.ms for x in parts) / total_ms for parts, total_ms in pairs)

    def row(name: str) -> list[str]:
        first = next(filter(None, by_name[name]))
        main = max(first, key=lambda x: (x.macs, x.ms))
        cells = [cell for parts in by_name[name] for cell in _time_and_bound(parts)]
        return [_short(name), main.op, _count(sum(x.macs for x in first)), *cells]

    names = sorted(by_name, key=largest_share, reverse=True)[:top] if top else by_name
    header = ["Layer", "Op", "MACs", *(x for p in profiles for x in (f"{p.target} ms", "Bound"))]
    return Table(f"{profiles[0].model}, by layer", header, [row(name) for name in names])


def _time_and_bound(parts: Sequence[LayerProfile]) -> tuple[str, str]:
    if not parts:
        return "", ""
    slowest = max(parts, key=lambda layer: layer.ms)
    bound = slowest.bound if slowest.ms else ""
    return _number(sum(x.ms for x in parts)), bound if slowest.on_target else "on host"


def totals(profiles: Sequence[Profile]) -> Table:
    def column(profile: Profile) -> dict[str, str]:
        latency, on_target = profile.latency, [x for x in profile.layers if x.on_target]
        busy_ms = sum(x.ms for x in on_target) or 1
        waiting_ms = sum(x.ms for x in on_target if x.bound == "memory")
        live_bytes = max((x.live_bytes for x in profile.layers), default=0)
        return {
            "Latency": format_ms(latency.ms),
            "By": MARKS[latency.source],
            "Of that, the call": format_ms(latency.call_ms),
            "Of that, the host": format_ms(latency.fallback_ms),
            "MACs of the model": f"{profile.macs:,}",
            "MACs as it is run": f"{sum(x.macs for x in profile.layers):,}",
            "MAC array in use": f"{sum(x.utilisation * x.ms for x in on_target) / busy_ms:.0%}",
            "Memory-bound time": f"{waiting_ms / busy_ms:.0%}",
            "Most live at once": format_bytes(live_bytes),
            "SRAM": format_bytes(profile.sram_bytes) if profile.sram_bytes else "no limit",
        }

    columns = [column(profile) for profile in profiles]
    rows = [[title, *(cells[title] for cells in columns)] for title in columns[0]]
    return Table("In all", ["", *(profile.target for profile in profiles)], rows)


def hot_spots(profile: Profile) -> Table:
    rows = []
    for advice in profile.advice:
        slowest = ", ".join(map(_short, advice.layers[:LAYERS_NAMED]))
        rows.append((f"{advice.share:.0%}", f"{advice.finding}. Slowest: {slowest}."))
        rows.append(("", advice.remedy))
    return Table(f"Hot spots on {profile.target}", (), rows)


def latencies(profiles: Sequence[Profile]) -> Table:
    rows = []
    for profile in profiles:
        rows.append((profile.target, latency_in_words(profile.latency)))
        rows += [("", " ".join(row)) for row in energy_rows(profile.latency)]
        rows += [("", note) for note in profile.notes]
    return Table("Latency", (), rows)


def profile_trace(profiles: Sequence[Profile]) -> str:
    """One inference on each target, all from time zero."""
    return trace_json(profiles[0].model, (x for profile in profiles for x in _timeline(profile)))


def _timeline(profile: Profile) -> Iterator[Span | Level]:
    engine = next((x.placement for x in profile.layers if x.on_target), "engine")
    now_ms, counter = profile.latency.call_ms, f"{profile.target}: live bytes"
    if now_ms:
        yield Span(f"{profile.target}: {engine}", "the call", 0, now_ms)
    for layer in profile.layers:
        details = layer.model_dump(mode="json", exclude={"name"}, exclude_none=True)
        track = f"{profile.target}: {layer.placement}"
        yield Span(track, layer.name, now_ms, now_ms + layer.ms, details)
        yield Level(counter, now_ms, layer.live_bytes)
        now_ms += layer.ms
    yield Level(counter, now_ms, 0)


def _short(name: str) -> str:
    """The end of a name tells most."""
    name = " ".join(name.splitlines())
    return name if len(name) <= LONGEST_NAME else f"...{name[3 - LONGEST_NAME :]}"


def _number(ms: float) -> str:
    return f"{ms:,.4f}"


def _count(macs: int) -> str:
    return f"{macs / 1e6:,.1f} M" if macs >= 1e5 else f"{macs:,}" if macs else ""
