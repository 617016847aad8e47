"""The cost model against published latencies: its fit, and its error on what the fit did not see.

    python benchmarks/silicon.py [--targets NAME ...] [--no-vendor]

Exits with 1 if a median error is over its goal, or a target file has other constants than the fit.
"""

from dataclasses import dataclass
from statistics import median

import common
import silicon_fit as fitting
import silicon_rows

HEXAGONS = ("sa8295p", "sa8775p", "sa7255p")
TARGETS = (*HEXAGONS, "orin-dla")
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


@dataclass(frozen=True)
class Study:
    label: str
    target: str
    rows: list
    stages: dict
    goal: float  # for the median error at w8a8
    band_key: str = "error_band"


def studies(vendor, targets=TARGETS):
    if chips := [chip for chip in HEXAGONS if chip in targets]:
        for chip, rows in silicon_rows.hexagon_rows(chips).items():
            yield Study(chip, chip, rows, HEXAGON_STAGES, 0.20)
    if "orin-dla" in targets:
        yield Study("orin-dla", "orin-dla", list(silicon_rows.dla_rows()), DLA_STAGES, 0.25)
    if vendor and "sa8775p" in targets:
        rows = list(silicon_rows.vendor_rows("sa8775p"))
        label = "sa8775p, from QNN's cycles"
        yield Study(label, "sa8775p", rows, VENDOR_STAGES, 0.20, "vendor_step.error_band")


def report(study, record=common.show):
    """Hands the study's rows to `record`, and gives what it misses."""
    by_model, by_family = (fitting.left_out(study.rows, study.stages, by) for by in fitting.GROUPS)
    constants = fitting.fit(study.rows, study.stages) | {study.band_key: fitting.band(by_model)}
    misses = fitting.differences(study.target, constants)
    for precision in study.stages:
        errors = fitting.errors(by_model, precision)
        middle, family = (
            median(map(abs, each.values()))
            for each in (errors, fitting.errors(by_family, precision))
        )
        ranked = sorted(errors.items(), key=lambda item: -abs(item[1]))
        found = {"models": len(errors), "error": middle, "family_error": family}
        worst = [f"{model} {error:+.0%}" for model, error in ranked]
        record("silicon", (study.label, precision), **found, errors=", ".join(worst))
        if precision == "w8a8" and middle > study.goal:
            misses.append(f"{study.label}: a median error of {middle:.0%}, over {study.goal:.0%}.")
    print(", ".join(f"{key} = {value}" for key, value in constants.items()))
    return misses


def main():
    parser = common.parser(__doc__, keep=False)
    common.add_choices(parser, "--targets", TARGETS, default=TARGETS)
    parser.add_argument("--no-vendor", action="store_true", help="without Qualcomm's compiler")
    arguments = parser.parse_args()
    if not silicon_rows.PUBLISHED.exists():
        common.exit_with([f"{silicon_rows.PUBLISHED} is not there. Set CAMSHAFT_CORPUS."])
    chosen = studies(not arguments.no_vendor, arguments.targets)
    common.exit_with([miss for study in chosen for miss in report(study, common.record)])


if __name__ == "__main__":
    main()
