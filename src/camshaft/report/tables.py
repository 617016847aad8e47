"""A manifest in words. The terminal and the page show the same tables."""

from collections.abc import Callable

from camshaft.report import breakdown
from camshaft.report.table import Table
from camshaft.results import (
    Accuracy,
    Budget,
    Latency,
    Manifest,
    Memory,
    Port,
    Precision,
    Sensitive,
    Step,
)
from camshaft.units import format_bytes, format_ms, format_shape

SOURCES = {
    "measured": "measured",
    "vendor-estimate": "estimated by the vendor",
    "model-estimate": "estimated by Camshaft",
}
BUDGETS = {"max_drop": "accuracy", "max_latency": "latency", "sram": "SRAM"}
VERDICTS = {"met": "met", "missed": "MISSED", "unproven": "UNPROVEN"}
METRICS = {"top1": "top-1", "miou": "mIoU", "map": "mAP", "map3d": "3-D mAP"}
EXACT_DB = 199
MOST_SENSITIVE = 16
LONG_NAME = 40


def headline(manifest: Manifest) -> str:
    return f"{manifest.model} for {manifest.target}: {state(manifest)}"


def state(manifest: Manifest) -> str:
    faults = [] if manifest.sound else ["the artifact FAILED its check"]
    for verdict in ("missed", "unproven"):
        if found := [budget_name(x) for x in manifest.budgets if x.verdict == verdict]:
            names = " and ".join(filter(None, [", ".join(found[:-1]), found[-1]]))
            budgets = "budgets are" if len(found) > 1 else "budget is"
            faults.append(f"the {names} {budgets} {VERDICTS[verdict]}")
    return ", and ".join(faults) or "every budget is met"


def budget_name(budget: Budget) -> str:
    return f"'{budget.slice}'" if budget.slice else BUDGETS[budget.name]


def metric_name(manifest: Manifest) -> str:
    return METRICS.get(manifest.accuracy.metric, manifest.accuracy.metric)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def node_name(name: str) -> str:
    """TFLite's converter names a tensor after all that it fused, with semicolons between."""
    first, _, others = name.partition(";")
    return f"{first};…" if len(others) > LONG_NAME else name


def notes(manifest: Manifest) -> list[str]:
    doubts = dict.fromkeys(doubt for budget in manifest.budgets for doubt in budget.doubts)
    return [*doubts, *_advice(manifest), *manifest.notes, *manifest.profile.notes]


def latency_in_words(latency: Latency) -> str:
    cycles = f", {latency.cycles:,} cycles" if latency.cycles is not None else ""
    band = ", likely {} to {}".format(*map(format_ms, latency.band_ms)) if latency.band_ms else ""
    origin = f"{SOURCES[latency.source]}: {latency.method}"
    if latency.source == "vendor-estimate" and latency.fallback_ms:
        origin += f"; {format_ms(latency.fallback_ms)} on the host is {SOURCES['model-estimate']}"
    return f"{format_ms(latency.ms)}{band}{cycles} ({origin})"


def stage_rows(latency: Latency) -> list[tuple[str, str]]:
    if not latency.stages:
        return []
    rows = [("Whole frame", f"{format_ms(latency.frame_ms)}, in these stages")]
    return rows + [
        ("", f"{x.name}: {format_ms(x.ms)} ({SOURCES[x.source]}: {x.method})")
        for x in latency.stages
    ]


def energy_rows(latency: Latency) -> list[tuple[str, str]]:
    if latency.energy_mj is None:
        return []
    return [
        ("Energy", f"{latency.energy_mj:.3g} mJ (estimated by Camshaft: good for ranking only)")
    ]


def precision_in_words(precision: Precision) -> str:
    departures = (
        (precision.wide_nodes, "node", "at 16 bits"),
        (precision.fp16_nodes, "node", "of those in FP16"),
        (precision.doubled, "layer", "doubled"),
        (precision.weight_bits, "layer", "with narrower weights"),
        (precision.sparse, "layer", "2:4 sparse"),
    )
    listed = (f"{counted(len(names), noun)} {how}" for names, noun, how in departures if names)
    return ", ".join([precision.name, *listed])


def budget_value(name: str, value: float) -> str:
    show: dict[str, Callable[[float], str]] = {"max_latency": format_ms, "sram": format_bytes}
    return show.get(name, "{:z.2f} points".format)(value)


def summary(manifest: Manifest) -> Table:
    baseline = manifest.float_latency
    rows = [
        ("Accuracy", _accuracy_in_words(manifest.accuracy)),
        *(
            ("Error", f"{x.name}: {x.reference:.3g} before, {x.result:.3g} after")
            for x in manifest.accuracy.figures
        ),
        *_outlook(manifest.accuracy),
        *breakdown.summary_rows(manifest.accuracy),
        ("Scored by", _scoring_in_words(manifest.accuracy)),
        ("Latency", latency_in_words(manifest.latency)),
        *stage_rows(manifest.latency),
        *([("Source model", latency_in_words(baseline))] if baseline else []),
        *energy_rows(manifest.latency),
        ("Memory", _memory_in_words(manifest.memory)),
        ("Precision", precision_in_words(manifest.precision)),
        ("Fallback", _fallback_in_words(manifest)),
        ("Inputs", manifest.inputs_described),
        *(("Budget", _budget_in_words(budget)) for budget in manifest.budgets),
        *(("Note", note) for note in notes(manifest)),
    ]
    return Table("Summary", (), rows)


def ledger(manifest: Manifest, *, every_part: bool) -> Table:
    steps = manifest.accuracy.steps
    parts = [part.label for part in steps[0].outputs]

    def row(step: Step) -> list[str]:
        shown = step.outputs if every_part else [step.worst]
        score = "" if step.score is None else f"{step.score:.2f}"
        detail = step.detail + ("" if step.kept else "; undone, as it did not help")
        checked = [f"{step.executor}, {counted(step.samples, 'sample')}"] if every_part else []
        return [step.step, *(decibels(part.snr_db) for part in shown), score, detail, *checked]

    shown = parts if every_part or len(parts) == 1 else ["Worst part"]
    run_on = ["Run on"] if every_part else []
    header = ["Step", *shown, manifest.accuracy.metric, "What it did", *run_on]
    caption = "The SQNR against the source model: more is better, and 6 dB is one bit."
    return Table("Accuracy ledger", header, [row(step) for step in steps], caption)


def fallbacks(manifest: Manifest) -> Table:
    rows = [
        (
            x.node,
            x.op,
            x.reason,
            format_ms(x.cost_ms),
            format_bytes(x.boundary_bytes),
            str(x.island + 1),
        )
        for x in manifest.fallback
    ]
    header = ("Node", "Operator", "Why", "Cost", "Traffic", "Island")
    return Table("On the host", header, rows, "The costs are estimated by Camshaft.")


def sensitivity(manifest: Manifest) -> Table:
    def bits(found: Sensitive) -> int:
        precision = manifest.precision
        if found.kind == "weights":
            in_fp16 = found.node in precision.fp16_nodes
            return 16 if in_fp16 else precision.weight_bits.get(found.node, 8)
        return 16 if found.node in precision.wide_nodes else 8

    rows = [
        (
            ", ".join(map(node_name, [x.node, *x.merged])),
            x.op,
            x.kind,
            f"{x.share:.1%}",
            x.range_method or "",
            str(bits(x)),
        )
        for x in manifest.accuracy.sensitivity[:MOST_SENSITIVE]
        if x.share >= 0.005
    ]
    caption = "Each one's share of the outputs' error when all are 8-bit, by backpropagation."
    return Table(
        "Most sensitive", ("Node", "Operator", "Of", "Share", "Range by", "Bits"), rows, caption
    )


def ports(manifest: Manifest) -> Table:
    def row(kind: str, port: Port) -> list[str]:
        part = "[{}: {} to {}]".format(*port.slice) if port.slice else ""
        turned = f", transposed {list(port.transpose)}" if port.transpose else ""
        numbers = [f"{port.scale:.6g}", str(port.zero_point)]
        return [
            kind,
            port.name,
            port.dtype,
            format_shape(port.shape) + (f" as {port.layout.format}" if port.layout else ""),
            port.source + part + turned,
            *numbers,
        ]

    rows = [row("in", port) for port in manifest.io.inputs]
    rows += [row("out", port) for port in manifest.io.outputs]
    header = ("", "Name", "Type", "Shape", "Source tensor", "Scale", "Zero point")
    return Table(
        "The artifact's inputs and outputs", header, rows, "value = (stored - zero point) x scale"
    )


def decibels(snr_db: float) -> str:
    return "exact" if snr_db > EXACT_DB else f"{snr_db:.1f} dB"


def _accuracy_in_words(accuracy: Accuracy) -> str:
    kind = "drop" if round(accuracy.drop, 2) >= 0 else "gain"
    change = f"a {kind} of {abs(accuracy.drop):.2f} points"
    if accuracy.interval:
        change += " (the drop's 95% interval: {:z.2f} to {:z.2f})".format(*accuracy.interval)
    return (
        f"{accuracy.metric} {accuracy.reference:.2f} before, {accuracy.result:.2f} after: {change}"
    )


def _outlook(accuracy: Accuracy) -> list[tuple[str, str]]:
    """What to expect of fresh samples, and of the worst of them."""
    rows = []
    if expected := accuracy.expected:
        words = f"{expected.drop:z.2f} points"
        if expected.high > expected.low:
            words += f", and at most {expected.high:z.2f} with 90% confidence"
        rows.append(("Expected drop", f"{words} (estimated by Camshaft, from {expected.method})"))
    known = [
        (x.worst_snr_db, x.label, x.snr_db) for x in accuracy.outputs if x.worst_snr_db is not None
    ]
    if known:
        worst_db, label, mean_db = min(known)
        words = f"'{label}' is {decibels(worst_db)} there, and {decibels(mean_db)} over all samples"
        rows.append(("Worst sample", words))
    return rows


def _scoring_in_words(accuracy: Accuracy) -> str:
    if not accuracy.exact and accuracy.steps[-1].score is not None:
        return f"{accuracy.rule} The artifact itself was scored, as run by {accuracy.executor}."
    likeness = "equals the last step" if accuracy.exact else "is only close to the last step"
    return f"{accuracy.rule} The build ran as {accuracy.executor}, which {likeness} of the ledger."


def _memory_in_words(memory: Memory) -> str:
    sizes = {"SRAM": memory.sram_bytes, "weights": memory.weight_bytes, "DRAM": memory.dram_bytes}
    listed = ", ".join(f"{format_bytes(n)} of {what}" for what, n in sizes.items() if n is not None)
    words = f"{listed} ({memory.method})" if memory.method else listed
    if memory.lower_bound_bytes is None:
        return words
    if memory.lower_bound_bytes == memory.sram_bytes:
        return f"{words}; no placement of these buffers is smaller"
    return f"{words}; any placement of these buffers needs {format_bytes(memory.lower_bound_bytes)}"


def _fallback_in_words(manifest: Manifest) -> str:
    if not manifest.fallback:
        return "none: all of it runs on the target"
    cost = format_ms(manifest.latency.fallback_ms)
    return f"{counted(len(manifest.fallback), 'node')} on the host, about {cost} of the latency"


def _budget_in_words(budget: Budget) -> str:
    value, limit = (budget_value(budget.name, each) for each in (budget.value, budget.limit))
    return f"{budget_name(budget)} {VERDICTS[budget.verdict]}: {value}, of {limit} allowed"


def _advice(manifest: Manifest) -> list[str]:
    accuracy, advice = manifest.accuracy, []
    if accuracy.conclusive is False and not accuracy.expected:
        advice.append(
            f"The validation set ({accuracy.samples} samples) is too small to tell whether the "
            "accuracy budget holds: the drop's interval lies on both sides of it."
        )
    missed = any(x.name == "max_drop" and x.verdict == "missed" for x in manifest.budgets)
    if missed and accuracy.sensitivity:
        first = accuracy.sensitivity[0]
        advice.append(f"The largest source of error is '{first.node}' ({first.share:.0%} of it).")
    mixed = manifest.search and len({x.precision for x in manifest.search.front}) > 1
    if missed and not mixed and manifest.precision.name in ("w8a8", "w4a8"):
        advice.append("--precision auto at normal effort widens what it must to meet the budget.")
    return advice
