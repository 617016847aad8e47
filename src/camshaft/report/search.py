"""What the search did, and several targets' builds side by side."""

from collections.abc import Sequence
from itertools import pairwise

from camshaft.report.table import Table
from camshaft.report.tables import SOURCES, VERDICTS, budget_name, precision_in_words
from camshaft.results import Gain, Manifest, Timed
from camshaft.units import format_bytes, format_ms

OWN_SOURCES = {
    "measured": "this host's times",
    "vendor-estimate": "the vendor's",
    "model-estimate": "Camshaft's",
}


def gains(manifest: Manifest) -> Table:
    def row(before: Gain | None, after: Gain) -> list[str]:
        change = f"{after.ms / before.ms - 1:+.1%}" if before and before.ms else ""
        costs = _costs(after.ms, after.cycles, after.sram_bytes)
        return [f"{after.step} *" if after.draft else after.step, change, *costs]

    steps = manifest.search.steps if manifest.search else ()
    rows = [row(before, after) for before, after in pairwise((None, *steps)) if after]
    caption = f"Latencies are {SOURCES[manifest.own_latency.source]}."
    if manifest.search:
        caption += f" {manifest.search.candidates} candidates were compiled."
    if any(step.draft for step in steps):
        caption += " * On a roughly quantized draft."
    header = ("Step", "Change", "Latency", "Cycles", "SRAM")
    return Table("What each step gained", header, rows if len(rows) > 1 else [], caption)


def front(manifest: Manifest) -> Table:
    rows = [
        (
            str(number),
            f"pruned, {point.precision}" if point.pruned else point.precision,
            point.last_step,
            f"{point.drop:z.2f}",
            "" if point.drop_bound is None else f"{point.drop_bound:z.2f}",
            *_costs(point.ms, point.cycles, point.sram_bytes),
            ("met" if point.met else "not met") + (", chosen" if point.chosen else ""),
        )
        for number, point in enumerate(manifest.search.front if manifest.search else (), 1)
    ]
    header = (
        "Build",
        "Precision",
        "Last step",
        "Drop",
        "Its bound",
        "Latency",
        "Cycles",
        "SRAM",
        "Budgets",
    )
    caption = (
        "The builds that no other betters in latency, accuracy and memory at once. To get another, "
        "add --pick and its number to the same command."
    )
    return Table("Pareto front", header, rows if len(rows) > 1 else [], caption)


def race(manifest: Manifest) -> Table:
    if not manifest.race:
        return Table("", (), [])
    timed = manifest.race.candidates
    columns = {"Estimate": "estimate_ms", "Measured": "ms", "Slowest": "max_ms"}
    columns |= {"Whole frame": "frame_ms"} if manifest.camera else {}

    def row(x: Timed) -> list[str]:
        times = (getattr(x, key) for key in columns.values())
        result = ", ".join(filter(None, ["chosen" if x.chosen else "", x.failure]))
        return [x.precision, x.last_step, *(format_ms(ms) if ms else "" for ms in times), result]

    sources = " or ".join(dict.fromkeys(OWN_SOURCES[x.estimate_source] for x in timed))
    header = ("Precision", "Last step", *columns, "Result")
    return Table(
        f"Timed on {manifest.race.board}",
        header,
        [*map(row, timed)],
        f"The estimates are {sources}.",
    )


def rejections(manifest: Manifest) -> Table:
    rows = [(x.step, x.reason) for x in (manifest.search.rejected if manifest.search else ())]
    return Table("Candidates turned down", ("Step", "Why"), rows)


def side_by_side(manifests: Sequence[Manifest]) -> Table:
    def column(manifest: Manifest) -> dict[str, str]:
        latency, memory, accuracy = manifest.latency, manifest.memory, manifest.accuracy
        unmet = [budget_name(x) for x in manifest.budgets if x.verdict == manifest.verdict]
        which = "" if manifest.met else f": {' and '.join(unmet) or 'its own check'}"
        costs = _costs(latency.ms, latency.cycles, memory.sram_bytes)
        return {
            "Budgets": VERDICTS[manifest.verdict] + which,
            accuracy.metric: f"{accuracy.result:.2f} ({-accuracy.drop:+z.2f})",
            **dict(zip(("Latency", "Cycles", "SRAM"), costs, strict=True)),
            "Latency is": SOURCES[latency.source],
            "Weights": format_bytes(memory.weight_bytes),
            "Precision": precision_in_words(manifest.precision),
            "Fallbacks": str(len(manifest.fallback)),
        }

    columns = [column(manifest) for manifest in manifests]
    rows = [(name, *(each[name] for each in columns)) for name in columns[0]]
    return Table("Side by side", ("", *(manifest.target for manifest in manifests)), rows)


def _costs(ms: float, cycles: int | None, sram_bytes: int) -> tuple[str, str, str]:
    return format_ms(ms), "" if cycles is None else f"{cycles:,}", format_bytes(sram_bytes)
