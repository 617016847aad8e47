"""What the build chose: each step's gain and cost, the sensitive layers and the Pareto front."""

from camshaft.report import search, tables
from camshaft.report.html import Axis, Box, Boxes, Chart, Dot, Dots, Listing, Rule, Section
from camshaft.report.pages.verdict import inference_budget_ms, memory_source, scoring_source
from camshaft.results import Manifest, Point
from camshaft.units import format_bytes, format_ms

NOISELESS_DB = 90  # float32's own rounding lies above this, and would dwarf the rest
LEAST_POINTS = 0.1  # on an axis, lest it magnify what is nothing


def steps(manifest: Manifest) -> Section:
    taken = manifest.search.steps if manifest.search else ()
    lead = ""
    if len(taken) > 1 and taken[-1].ms:
        lead = f"The search went from {format_ms(taken[0].ms)} to {format_ms(taken[-1].ms)}. "
    drop, metric = manifest.accuracy.drop, tables.metric_name(manifest)
    verb = "gained" if round(drop, 2) < 0 else "cost"
    lead += f"All steps together {verb} {abs(drop):.2f} points of {metric}."
    charts = [_latencies(manifest), _noise(manifest)]
    return Section(
        "Gains and costs",
        lead,
        [
            *charts,
            Listing(search.gains(manifest), [manifest.own_latency.source]),
            Listing(tables.ledger(manifest, every_part=True), ["simulated"]),
            search.rejections(manifest),
        ],
    )


def _latencies(manifest: Manifest) -> Chart | None:
    taken = manifest.search.steps if manifest.search else ()
    if len(taken) < 2:
        return None
    bars = [Box.bar(i, x.ms, format_ms(x.ms), x.step) for i, x in enumerate(taken)]
    drafts = [bar for bar, step in zip(bars, taken, strict=True) if step.draft]
    real = [bar for bar in bars if bar not in drafts]
    rule = Rule("budget", x=_near(inference_budget_ms(manifest), max(step.ms for step in taken)))
    return Chart(
        "Latency after each step",
        Axis("ms", low=0),
        Axis(names=[step.step for step in taken]),
        [Boxes("a rough draft", drafts, "muted"), Boxes("quantized" if drafts else "", real), rule],
        [manifest.own_latency.source],
        across=2,
    )


def _noise(manifest: Manifest) -> Chart | None:
    noisy = [x for x in manifest.accuracy.steps if x.worst.snr_db < NOISELESS_DB]
    bars = [
        Box.bar(i, x.worst.snr_db, f"{x.worst.snr_db:.1f} dB", x.detail)
        for i, x in enumerate(noisy)
    ]
    undone = [bar for bar, step in zip(bars, noisy, strict=True) if not step.kept]
    kept = [bar for bar in bars if bar not in undone]
    chart = Chart(
        "SQNR after each step",
        Axis("dB on the worst output; more is better"),
        Axis(names=[step.step for step in noisy]),
        [Boxes("kept" if undone else "", kept, 2), Boxes("undone", undone, "muted")],
        ["simulated"],
        across=2,
    )
    return chart if noisy else None


def sensitive(manifest: Manifest) -> Section:
    table, found = tables.sensitivity(manifest), manifest.accuracy.sensitivity
    if not table.rows:
        why = "it keeps the model's own numbers, is FP16, or spreads its error evenly"
        return Section("Sensitive layers", f"None stands out in this build: {why}.")
    shares = [x.share / found[0].share for x in found[: len(table.rows)]]
    first = found[0]
    lead = f"'{tables.node_name(first.node)}' gives {first.share:.0%} of the error at 8 bits."
    listing = Listing(table, ["model-estimate"], shares, bar_column=3)
    return Section("Sensitive layers", lead, [listing])


def front(manifest: Manifest) -> Section:
    points = manifest.search.front if manifest.search else ()
    if len(points) < 2:
        lead = "No other build that was tried is better in latency, accuracy or memory."
        return Section(
            "Pareto front", lead if points else "There was no search, so only one build."
        )
    limits = {budget.name: budget.limit for budget in manifest.budgets}
    sources = [manifest.own_latency.source, scoring_source(manifest), memory_source(manifest)]

    def chart(
        title: str, axis: Axis, values: list[float], limit: float | None, source: str
    ) -> Chart:
        dots: dict[str, list[Dot]] = {"chosen": [], "meets the budgets": [], "misses one": []}
        for point, value in zip(points, values, strict=True):
            kind = "chosen" if point.chosen else "meets the budgets" if point.met else "misses one"
            dots[kind].append(Dot(point.ms, value, _described(point), 7 if point.chosen else 5))
        chosen, meeting, missing = dots.items()
        marks = [Dots(*missing, "bad"), Dots(*meeting, "muted"), Dots(*chosen)]
        slowest_ms = max(point.ms for point in points)
        rule = Rule(
            "budget", _near(inference_budget_ms(manifest), slowest_ms), _near(limit, max(values))
        )
        latency = Axis("Latency, ms")
        return Chart(title, latency, axis, [*marks, rule], [sources[0], source], across=2)

    drops, sizes = [x.drop for x in points], [x.sram_bytes / 1024 for x in points]
    flat = max(map(abs, drops)) < LEAST_POINTS
    lost = Axis("points", None if min(drops) < 0 else 0, LEAST_POINTS if flat else None)
    sram_kib = limits["sram"] / 1024 if "sram" in limits else None
    return Section(
        "Pareto front",
        f"{len(points)} builds, of which none is better than another in every way.",
        [
            chart("Accuracy lost", lost, drops, limits.get("max_drop"), sources[1]),
            chart("SRAM", Axis("KiB", low=0), sizes, sram_kib, sources[2]),
            Listing(search.front(manifest), sources),
        ],
    )


def _near(limit: float | None, largest: float) -> float | None:
    """A budget far beyond the figures would squash them."""
    return limit if limit is not None and limit <= 4 * largest else None


def _described(point: Point) -> str:
    costs = f"{format_ms(point.ms)}, drop {point.drop:z.2f}, {format_bytes(point.sram_bytes)}"
    return f"{point.precision}, after {point.last_step}: {costs}"
