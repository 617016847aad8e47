"""Targets as tables."""

from collections.abc import Iterable

from camshaft.report.table import Table
from camshaft.results.recalibration import LEAST_FOR_BAND, Recalibration
from camshaft.targets import Engine, Target
from camshaft.targets.engine import MacArray
from camshaft.units import format_bytes, format_ms


def target_list(targets: Iterable[Target]) -> Table:
    rows = [(target.name, target.description) for target in targets]
    caption = "`camshaft targets NAME` says more. -t also takes a TOML file of your own."
    return Table("Targets", ("Name", "What it is"), rows, caption)


def target_details(target: Target) -> Table:
    rules = target.rules
    integer_bits = [bits for bits in rules.activation_bits if bits == 8 or not rules.wide_as_fp16]
    activations = " or ".join(map(str, integer_bits))
    weights = ", ".join(map(str, rules.weight_bits))
    rows = [
        ("What it is", target.description),
        ("Back end", target.backend),
        ("Engine", _engine(target.engine)),
        ("Cost model", _cost_model(target.engine)),
        ("Host", _engine(target.host)),
        ("SRAM", "no limit" if target.sram is None else format_bytes(target.sram)),
        ("Activations", f"{activations} bits, FP16" if rules.fp16 else f"{activations} bits"),
        ("Weights", f"{weights} bits, 2:4 sparse" if rules.sparsity else f"{weights} bits"),
        *(("Option", f"{key} = {value}") for key, value in target.options.items()),
        *(("Source", source) for source in target.sources),
    ]
    return Table(target.name, (), rows)


def recalibration_tables(found: Recalibration) -> list[Table]:
    def error(estimate_ms: float | None, ms: float) -> str:
        return "" if estimate_ms is None else f"{estimate_ms / ms - 1:+.0%}"

    rows = [
        (
            x.bundle,
            format_ms(x.measured_ms),
            *(error(ms, x.measured_ms) for ms in (x.before_ms, x.after_ms, x.left_out_ms)),
        )
        for x in found.bundles
    ]
    figures = [(key, "none" if x is None else str(x)) for key, x in found.figures.items()]
    header = "Bundle", "Measured", "Before", "After", "With its model left out"
    caption = f"Build with -t {found.file} to use them. A band takes {LEAST_FOR_BAND} models."
    return [
        Table("The estimates' errors", header, rows),
        Table(f"Written to {found.file}", ("Key in [engine]", "Value"), figures, caption),
    ]


def _engine(engine: Engine) -> str:
    return (
        f"{engine.name}: {engine.macs_per_cycle:g} MACs a cycle at {engine.clock_mhz:g} MHz, "
        f"{engine.bandwidth_gb_s:g} GB/s"
    )


def _cost_model(engine: Engine) -> str:
    array, band = engine.array, engine.error_band
    shape = f"{array.pixels} x {array.inputs} x {array.outputs}"
    fit = "silicon likely takes {:g} to {:g} times its figure".format(*band) if band else None
    parts = [f"{engine.call_ms:g} ms a call", fit or "uncalibrated"]
    if array != MacArray():
        parts.insert(0, f"{engine.dataflow} array of {shape} (pixels, inputs, outputs)")
    return "; ".join(parts)
