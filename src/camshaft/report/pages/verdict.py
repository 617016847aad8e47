"""The top of a build's page: each budget, and whether it holds."""

from collections.abc import Sequence
from dataclasses import replace

from camshaft.report import tables
from camshaft.report.html import State, Tile
from camshaft.results import Budget, Manifest, Verdict
from camshaft.results.measurement import Measurement
from camshaft.units import format_bytes, format_ms

STATES: dict[Verdict, State] = {"met": "good", "missed": "bad", "unproven": "warn"}


def on_the_board(manifest: Manifest, measurement: Measurement | None) -> Manifest:
    """The manifest as it would be with the measured latency."""
    if not measurement or not (latency := measurement.of_frame(manifest.latency)):
        return manifest
    budgets = tuple(
        Budget(
            name=budget.name,
            limit=budget.limit,
            value=latency.frame_ms,
            met=latency.frame_ms <= budget.limit,
        )
        if budget.name == "max_latency"
        else budget
        for budget in manifest.budgets
    )
    met = manifest.sound and all(budget.met for budget in budgets)
    return manifest.model_copy(update={"latency": latency, "budgets": budgets, "met": met})


def in_words(manifest: Manifest, measurements: Sequence[Measurement]) -> tuple[str, State]:
    words = tables.state(manifest)
    words = words[0].upper() + words[1:]
    if any(one.outputs and not one.outputs.ok for one in measurements):
        return f"{words}. On the board, the outputs FAILED their check.", "bad"
    if not manifest.met:
        return f"{words}.", STATES[manifest.verdict]
    if manifest.accuracy.conclusive is False:
        return f"{words}, but the samples are too few to be sure of the accuracy.", "warn"
    if {manifest.latency.source, *(x.source for x in manifest.latency.around)} == {"measured"}:
        return f"{words}.", "good"
    return f"{words}. The latency is an estimate, not yet measured.", "good"


def inference_budget_ms(manifest: Manifest) -> float | None:
    """What the latency budget leaves once a camera's other stages have had theirs."""
    others_ms = sum(stage.ms for stage in manifest.latency.around)
    limits = (x.limit for x in manifest.budgets if x.name == "max_latency")
    return next((max(limit - others_ms, 0) for limit in limits), None)


def scoring_source(manifest: Manifest) -> str:
    return "simulated, bit-exact" if manifest.accuracy.exact else "simulated, not bit-exact"


def memory_source(manifest: Manifest) -> str:
    if manifest.target_definition.get("backend") == "cpu":
        return "planned by Camshaft"
    by_vendor = manifest.own_latency.source == "vendor-estimate"
    return "from the compiler" if by_vendor else "model-estimate"


def tiles(on_board: Manifest, built: Manifest, measurement: Measurement | None) -> list[Tile]:
    budgeted: dict[object, Tile] = {
        "max_drop": _accuracy(built),
        "max_latency": _latency(on_board, built, measurement),
        "sram": Tile(
            "SRAM",
            format_bytes(built.memory.sram_bytes),
            f"Weights take {format_bytes(built.memory.weight_bytes)}.",
            memory_source(built),
        ),
    }
    for budget in on_board.budgets:
        key, allowed = (budget.name, budget.slice), tables.budget_value(budget.name, budget.limit)
        tile = _slice(built, budget) if budget.slice else budgeted[budget.name]
        budgeted[key if budget.slice else budget.name] = replace(
            tile,
            detail=f"Budget: {allowed}. {tile.detail}",
            state=STATES[budget.verdict],
            mark=tables.VERDICTS[budget.verdict],
            used=budget.value / budget.limit if budget.limit else float(not budget.met),
        )
    found = [*budgeted.values(), _placement(built)]
    if measurement and measurement.energy_mj is not None:
        energy = f"{measurement.energy_mj:,.3g} mJ"
        found.append(Tile("Energy", energy, "An inference, idle power included.", "measured"))
    return found


def _accuracy(manifest: Manifest) -> Tile:
    accuracy, metric = manifest.accuracy, tables.metric_name(manifest)
    detail = f"Change in {metric}: {-accuracy.drop:+z.2f}, from {accuracy.reference:.2f}."
    if accuracy.expected:
        detail += f" On fresh samples, a drop of at most {accuracy.expected.high:z.2f} is expected."
    return Tile(
        "Accuracy",
        f"{accuracy.result:.2f}" + (f" {metric}" if accuracy.metric in tables.METRICS else ""),
        detail,
        scoring_source(manifest),
    )


def _slice(manifest: Manifest, budget: Budget) -> Tile:
    found = next(x for x in manifest.accuracy.slices if x.name == budget.slice)
    detail = (
        f"Change: {-found.drop:+z.2f}, from {found.reference:.2f}. On fresh samples, a drop of at "
        f"most {found.interval[1]:z.2f} is expected."
    )
    return Tile(found.name, f"{found.result:.2f}", detail, scoring_source(manifest))


def _latency(on_board: Manifest, built: Manifest, measurement: Measurement | None) -> Tile:
    latency, details = on_board.latency, []
    if measurement:
        if measurement.temperature_c is not None:
            details.append(f"At {measurement.temperature_c:.0f} °C.")
        details.append(f"The build gave {format_ms(built.own_latency.ms)}.")
    elif built.float_latency:
        details.append(f"The source model takes {format_ms(built.float_latency.ms)}.")
    elif latency.band_ms:
        details.append("Likely {} to {}.".format(*map(format_ms, latency.band_ms)))
    elif latency.cycles is not None:
        details.append(f"{latency.cycles:,} cycles.")
    if latency.source == "vendor-estimate" and latency.call_ms:  # not all of it is the compiler's
        details.append(f"{latency.method}.")
    if around := latency.around:
        others = (f"{x.name} {format_ms(x.ms)} ({tables.SOURCES[x.source]})" for x in around)
        details.insert(0, f"A whole frame: inference {format_ms(latency.ms)}, {', '.join(others)}.")
    return Tile("Latency", format_ms(latency.frame_ms), " ".join(details), latency.source)


def _placement(manifest: Manifest) -> Tile:
    count, precision = len(manifest.fallback), tables.precision_in_words(manifest.precision)
    if not count:
        source = (
            "by the target's rules"
            if memory_source(manifest) == "model-estimate"
            else "as compiled"
        )
        return Tile("Fallbacks", "None", f"All runs on the target, as {precision}.", source)
    detail = f"On the host, for about {format_ms(manifest.latency.fallback_ms)}."
    return Tile("Fallbacks", tables.counted(count, "node"), detail, "model-estimate", "warn")
