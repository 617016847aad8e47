"""A build layer by layer: time, the roofline, SRAM and placement."""

from collections import Counter
from itertools import accumulate, groupby, pairwise
from math import ceil, floor, log10

from camshaft.report import tables
from camshaft.report.html import (
    Axis,
    Box,
    Boxes,
    Chart,
    Colour,
    Dot,
    Dots,
    Line,
    Listing,
    Mark,
    Rule,
    Section,
)
from camshaft.report.pages.verdict import memory_source
from camshaft.report.table import Table
from camshaft.results import Manifest
from camshaft.results.profile import LayerProfile, Profile
from camshaft.units import format_bytes, format_ms, format_shape

KINDS: dict[str, Colour] = {"bound by compute": 0, "bound by memory": 1, "on the host": "bad"}
MOST_OPERATORS = 9


def sections(manifest: Manifest) -> list[Section]:
    profile = manifest.profile
    if not profile.layers:
        return [_placement(manifest)]
    return [_time(profile), _memory(manifest, profile), _placement(manifest)]


def _name(layer: LayerProfile) -> str:
    """As the user knows it."""
    return tables.node_name(layer.sources[0] if layer.sources else layer.name)


def _kind(layer: LayerProfile) -> str:
    return f"bound by {layer.bound}" if layer.on_target else "on the host"


def _sources(profile: Profile) -> list[str]:
    return [layer.source for layer in profile.layers]


def _tip(layer: LayerProfile) -> str:
    return f"{_name(layer)} ({layer.op}): {format_ms(layer.ms)}"


def _spans(profile: Profile) -> list[tuple[float, float]]:
    return list(pairwise(accumulate((layer.ms for layer in profile.layers), initial=0.0)))


def _time(profile: Profile) -> Section:
    total_ms = sum(layer.ms for layer in profile.layers) or 1
    slowest = max(profile.layers, key=lambda layer: layer.ms)
    waiting_ms = sum(x.ms for x in profile.layers if x.on_target and x.bound == "memory")
    lead = (
        f"The slowest of {len(profile.layers):,} layers is '{_name(slowest)}', with "
        f"{slowest.ms / total_ms:.0%} of the time. Layers bound by memory take "
        f"{waiting_ms / total_ms:.0%}."
    )
    if profile.latency.call_ms:
        lead += f" The call itself adds {format_ms(profile.latency.call_ms)}."
    rows = [(f"{x.share:.0%}", x.finding, x.remedy) for x in profile.advice]
    advice = Listing(Table("Hot spots", ("Time", "What", "Remedy"), rows), _sources(profile))
    blocks = [_by_layer(profile), _roofline(profile), _by_operator(profile)]
    return Section("Time", lead, [*blocks, advice])


def _by_layer(profile: Profile) -> Chart:
    bars: dict[str, list[Box]] = {kind: [] for kind in KINDS}
    for number, layer in enumerate(profile.layers, 1):
        bars[_kind(layer)].append(Box(number - 0.4, number + 0.4, 0, layer.ms, _tip(layer)))
    return Chart(
        "Time by layer",
        Axis("Layer, in the order of running", 0.5, len(profile.layers) + 0.5, whole=True),
        Axis("ms", low=0),
        [Boxes(kind, bars[kind], colour) for kind, colour in KINDS.items()],
        _sources(profile),
        height=240,
    )


def _roofline(profile: Profile) -> Chart | None:
    working = [x for x in profile.layers if x.on_target and x.macs and x.ms and x.intensity]
    if not working:
        return None
    peak, slowest_ms = profile.peak_macs_per_s / 1e9, max(layer.ms for layer in working)
    ridge = peak / profile.bandwidth_gb_s
    dots: dict[str, list[Dot]] = {kind: [] for kind in KINDS}
    for layer in sorted(working, key=lambda layer: -layer.ms):
        radius = 3 + 7 * (layer.ms / slowest_ms) ** 0.5
        rate = layer.macs / layer.ms / 1e6
        dots[_kind(layer)].append(Dot(layer.intensity, rate, _tip(layer), radius))
    low = 10.0 ** floor(log10(min(ridge / 2, *(layer.intensity for layer in working))))
    high = 10.0 ** ceil(log10(max(ridge * 2, *(layer.intensity for layer in working))))
    roof = Line("", [(low, low * profile.bandwidth_gb_s), (ridge, peak), (high, peak)], "ink")
    return Chart(
        "Roofline",
        Axis("MACs a byte", low, high, log=True),
        Axis("GMAC/s", log=True),
        [roof, *(Dots(kind, dots[kind], colour) for kind, colour in KINDS.items())],
        _sources(profile),
        f"The roofs are {profile.bandwidth_gb_s:g} GB/s off the chip and {peak:,.0f} GMAC/s. A "
        "larger dot takes longer. One above the slope finds its data on the chip.",
        across=2,
        height=300,
    )


def _by_operator(profile: Profile) -> Chart:
    times: dict[str, float] = {}
    for layer in profile.layers:
        times[layer.op] = times.get(layer.op, 0) + layer.ms
    counts = Counter(layer.op for layer in profile.layers)
    ranked = sorted(times, key=lambda op: -times[op])
    rows = [(f"{op} ({counts[op]})", times[op]) for op in ranked[:MOST_OPERATORS]]
    if others := ranked[MOST_OPERATORS:]:
        rows.append(
            (f"others ({sum(counts[op] for op in others)})", sum(map(times.__getitem__, others)))
        )
    bars = [Box.bar(i, ms, format_ms(ms)) for i, (_, ms) in enumerate(rows)]
    names = Axis(names=[name for name, _ in rows])
    marks = [Boxes("", bars, "muted")]
    return Chart("Time by operator", Axis("ms", low=0), names, marks, _sources(profile), across=2)


def every_layer(profile: Profile) -> Section:
    if not profile.layers:
        return Section("Layers")
    times_ms = [layer.ms for layer in profile.layers]
    total_ms, slowest_ms = sum(times_ms) or 1, max(times_ms) or 1

    def row(number: int, layer: LayerProfile) -> tuple[str, ...]:
        return (
            str(number),
            ", ".join(map(tables.node_name, layer.sources)) or layer.name,
            layer.op,
            format_shape(layer.shape),
            f"{layer.macs:,}",
            format_bytes(layer.bytes),
            format_ms(layer.ms),
            f"{layer.ms / total_ms:.1%}",
            f"{layer.utilisation:.0%}",
            layer.bound if layer.on_target else "host",
        )

    header = ("#", "Layer", "Operator", "Output", "MACs", "Bytes", "Time", "Share", "Use", "Bound")
    rows = [row(*each) for each in enumerate(profile.layers, 1)]
    caption = (
        "Bytes are those of its operands, weights and result, wherever they lie. "
        "Use is the share of the MAC array that is at work."
    )
    table, bars = Table("Layers", header, rows, caption), [ms / slowest_ms for ms in times_ms]
    return Section("Layers", blocks=[Listing(table, _sources(profile), bars, bar_column=7)])


def _memory(manifest: Manifest, profile: Profile) -> Section:
    used = manifest.memory.sram_bytes
    fullest = max(profile.layers, key=lambda layer: layer.live_bytes)
    unit, size = ("MiB", 2**20) if max(used, fullest.live_bytes) >= 2**22 else ("KiB", 2**10)
    starts, end_ms = [start for start, _ in _spans(profile)], _spans(profile)[-1][1]

    def points(sizes: list[int]) -> list[tuple[float, float]]:
        return [
            (ms, n / size) for ms, n in zip([*starts, end_ms], [*sizes, sizes[-1]], strict=True)
        ]

    held, live = [x.sram_bytes for x in profile.layers], [x.live_bytes for x in profile.layers]
    marks: list[Mark] = [Line("SRAM in use", points(held), 2, steps=True, filled=True)]
    if live != held:
        marks.append(
            Line("activations, wherever they lie", points(live), "muted", True, dashed=True)
        )
    marks.append(Rule(f"the build takes {format_bytes(used)}", y=used / size, colour="ink"))
    marks += [
        Rule(f"budget {format_bytes(x.limit)}", y=x.limit / size)
        for x in manifest.budgets
        if x.name == "sram" and abs(x.limit - used) > used / 10 and x.limit < 3 * used
    ]
    chart = Chart(
        "SRAM over time",
        Axis("ms into the inference", 0, end_ms),
        Axis(unit, low=0),
        marks,
        [memory_source(manifest), *_sources(profile)],
        height=240,
    )
    lead = f"Activations peak at '{_name(fullest)}', with {format_bytes(fullest.live_bytes)}."
    return Section("Memory", lead, [chart])


def _placement(manifest: Manifest) -> Section:
    lead = "Everything runs on the target. Nothing falls back to the host."
    if manifest.fallback:
        islands = tables.counted(len({x.island for x in manifest.fallback}), "island")
        lead = (
            f"The host runs {len(manifest.fallback)} of the source model's nodes, in {islands}, "
            f"for about {format_ms(manifest.latency.fallback_ms)}."
        )
    listing = Listing(tables.fallbacks(manifest), ["model-estimate"])
    chart = _engines(manifest.profile) if manifest.profile.layers else None
    return Section("Placement", lead, [chart, listing])


def _engines(profile: Profile) -> Chart:
    def engine(layer: LayerProfile) -> str:
        return layer.placement if layer.on_target else f"host: {layer.placement}"

    names = list(dict.fromkeys(map(engine, sorted(profile.layers, key=lambda x: not x.on_target))))
    marks = []
    timed = zip(profile.layers, _spans(profile), strict=True)
    for name, group in groupby(timed, lambda each: engine(each[0])):
        layers, spans = zip(*group, strict=True)
        text = _name(layers[0]) if len(layers) == 1 else f"{len(layers)} layers"
        tip = f"{text}: {format_ms(spans[-1][1] - spans[0][0])}"
        box = Box.in_row(names.index(name), spans[0][0], spans[-1][1], tip, text)
        marks.append(Boxes("", [box], 0 if layers[0].on_target else "bad"))
    time = Axis("ms into the inference", 0, _spans(profile)[-1][1])
    return Chart("Engines over time", time, Axis(names=names), marks, _sources(profile))
