"""The cost model against published latencies: its fit, and its error on what the fit did not see.

    python benchmarks/silicon.py [--no-vendor]

Exits with 1 if a median error is over its goal, or a target file has other constants than the fit.
"""

import argparse
from dataclasses import dataclass
from statistics import median

import common
import silicon_fit as fitting
import silicon_rows

HEXAGONS = ("sa8295p", "sa8775p", "sa7255p")
HEXAGON_STAGES = {
    "w8a8": {"macs_per_cycle": 10_000, "bandwidth_gb_s": 40, "call_ms": 0.4},
    "w8a16": {"speed.w8a16": 0.5},
    "fp16": {"speed.fp16": 0.25},
}
VENDOR_STAGES = {"w8a8": {"vendor_step.call_ms": 0.4}, "w8a16": {}, "fp16": {}}
DLA_STAGES = {
    "fp16": {"speed.fp16": 0.03},
    "w8a8": {"bandwidth_gb_s": 40, "elements_per_cycle": 32},
    "sparse": {"speed.sparse": 2},
}
HEADS = ("Estimate", "Precision", "Models", "Median", "Family left out", "Worst")


@dataclass(frozen=True)
class Study:
    label: str
    target: str
    rows: list
    stages: dict
    goal: float  # for the median error at w8a8
    band_key: str = "error_band"


def studies(vendor):
    for chip, rows in silicon_rows.hexagon_rows(HEXAGONS).items():
        yield Study(chip, chip, rows, HEXAGON_STAGES, 0.20)
    yield Study("orin-dla", "orin-dla", list(silicon_rows.dla_rows()), DLA_STAGES, 0.25)
    if vendor:
        rows = list(silicon_rows.vendor_rows("sa8775p"))
        label = "sa8775p, from QNN's cycles"
        yield Study(label, "sa8775p", rows, VENDOR_STAGES, 0.20, "vendor_step.error_band")


def report(study):
    """Prints the study, and gives what it misses."""
    by_model, by_family = (fitting.left_out(study.rows, study.stages, by) for by in fitting.GROUPS)
    constants = fitting.fit(study.rows, study.stages) | {study.band_key: fitting.band(by_model)}
    misses, table = fitting.differences(study.target, constants), []
    for precision in study.stages:
        errors = fitting.errors(by_model, precision)
        middle, family = (
            median(map(abs, each.values()))
            for each in (errors, fitting.errors(by_family, precision))
        )
        ranked = sorted(errors.items(), key=lambda item: -abs(item[1]))
        cells = f"{middle:.0%}", f"{family:.0%}", ", ".join(f"{x} {e:+.0%}" for x, e in ranked)
        table.append((study.label, precision, len(errors), *cells))
        if precision == "w8a8" and middle > study.goal:
            misses.append(f"{study.label}: a median error of {middle:.0%}, over {study.goal:.0%}.")
    common.print_table(HEADS, table)
    print("\n" + ", ".join(f"{key} = {value}" for key, value in constants.items()))
    return misses


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-vendor", action="store_true", help="without Qualcomm's compiler")
    vendor = not parser.parse_args().no_vendor
    if not silicon_rows.PUBLISHED.exists():
        common.finish([f"{silicon_rows.PUBLISHED} is not there. Set CAMSHAFT_CORPUS."])
    common.finish([miss for study in studies(vendor) for miss in report(study)])


if __name__ == "__main__":
    main()
