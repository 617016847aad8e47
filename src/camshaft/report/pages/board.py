"""What a board measured, beside what the build estimated."""

from collections.abc import Sequence

from camshaft.report import measurements as tables
from camshaft.report import search
from camshaft.report.html import (
    Axis,
    Block,
    Chart,
    Dot,
    Dots,
    Line,
    Listing,
    Mark,
    Notes,
    Rule,
    Section,
)
from camshaft.report.pages.verdict import inference_budget_ms
from camshaft.report.tables import SOURCES
from camshaft.results import Manifest
from camshaft.results.measurement import MeasuredLayer, Measurement
from camshaft.units import format_ms


def board(
    manifest: Manifest, runs: Sequence[Measurement], governing: Measurement | None
) -> Section:
    built, lead = manifest.own_latency, ""
    candidates = Listing(search.race(manifest), ["measured", built.source])
    if not runs:
        return Section("On the board", blocks=[candidates])
    if governing and (latency := governing.latency):
        lead = (
            f"The slowest run is the one judged: {format_ms(latency.ms)} ({latency.method}). "
            f"The build gave {format_ms(built.ms)}, {SOURCES[built.source]}."
        )
    layers = next((x.layers for x in (governing, *runs) if x and x.layers), ())
    stages = next((x.stages for x in (governing, *runs) if x and x.stages), ())
    blocks: list[Block | None] = [
        candidates,
        _by_temperature(manifest, runs),
        _by_layer(layers, built.source),
        Listing(tables.by_temperature(runs, built), ["measured"]),
        Listing(tables.stage_table(stages), ["measured"]),
        Listing(tables.layer_table(layers), ["measured", built.source]),
        *(
            Listing(tables.tensor_table(x.outputs), ["measured"])
            for x in runs
            if x.outputs and not x.outputs.ok
        ),
        Notes(list(dict.fromkeys(note for run in runs for note in run.notes))),
    ]
    return Section("On the board", lead, blocks)


def _by_temperature(manifest: Manifest, runs: Sequence[Measurement]) -> Chart | None:
    points = [
        (x.temperature_c, x.latency.ms) for x in runs if x.latency and x.temperature_c is not None
    ]
    if len(points) < 2:
        return None
    dots = Dots("", [Dot(c, ms, f"{format_ms(ms)} at {c:g} °C") for c, ms in points])
    rules = [Rule("budget", y=limit)] if (limit := inference_budget_ms(manifest)) else []
    rules.append(Rule("as built", y=manifest.own_latency.ms, colour="muted", first=True))
    marks: list[Mark] = [*rules, Line("", points), dots]
    sources = ["measured", manifest.own_latency.source]
    return Chart("By temperature", Axis("°C"), Axis("ms", low=0), marks, sources, across=2)


def _by_layer(layers: Sequence[MeasuredLayer], source: str) -> Chart | None:
    dots = [
        Dot(x.estimate_ms, x.ms, f"{x.name}: {format_ms(x.ms)}, not {format_ms(x.estimate_ms)}")
        for x in layers
        if x.ms and x.estimate_ms
    ]
    if len(dots) < 2:
        return None
    values = [value for dot in dots for value in (dot.x, dot.y)]
    equal = Line("", [(value, value) for value in (min(values), max(values))], "muted", dashed=True)
    axes = Axis("Estimated, ms", log=True), Axis("Measured, ms", log=True)
    caption = "A layer above the line is slower than was estimated."
    marks: list[Mark] = [equal, Dots("", dots)]
    return Chart("By layer", *axes, marks, ["measured", source], caption, across=2)
