"""The cost model against published latencies: its fit, and its error on what the fit did not see.

    python benchmarks/silicon.py [--targets NAME ...] [--no-vendor] [--write]

Exits with 1 if a goal is missed, or a target file has other constants than the fit. With --write,
it writes those into the built-in files.
"""

import common
import numpy as np
import silicon_rows
from silicon_fit import Study

from camshaft.cost.fit import figure
from camshaft.targets import BUILTIN, load_target
from camshaft.targets.edit import write_figures

HEXAGONS = ("sa8295p", "sa8775p", "sa7255p")
TARGETS = (*HEXAGONS, "orin-dla", "orin-gpu")
VENDOR = "sa8775p, from QNN's cycles"
HEXAGON_GUESSES = {
    "macs_per_cycle": 8000,
    "bandwidth_gb_s": 80,
    "call_ms": 0.2,
    "layer_cycles": 2000,
    "speed.w8a16": 0.3,
    "speed.fp16": 0.2,
    "passes.arithmetic": 1,
    "passes.divide": 30,
    "passes.transpose": 20,
    "passes.wide": 1,
    "passes.floats": 1,
}
DLA_STAGES = {
    ("fp16",): {"speed.fp16": 0.03},
    ("w8a8",): {"bandwidth_gb_s": 40, "elements_per_cycle": 32},
    ("sparse",): {"speed.sparse": 2},
}
GPU_STAGES = {("w8a8", "fp16"): {"macs_per_cycle": 16384}}
GOALS = {**dict.fromkeys((*HEXAGONS, VENDOR), 0.15), "orin-dla": 0.25}  # for the median error
LEAST_INSIDE, LEAST_ARCHITECTURES = 0.85, 30  # on each Qualcomm chip
WORST_NAMED = 3


def studies(vendor, targets=TARGETS):
    if chips := [chip for chip in HEXAGONS if chip in targets]:
        for chip, rows, predict in silicon_rows.hexagon_rows(chips):
            # Only the SA8775P's clock is known, and so its vector unit's rate.
            guesses = HEXAGON_GUESSES | ({} if chip == "sa8775p" else {"elements_per_cycle": 128})
            yield Study(chip, rows, predict, {("w8a8", "w8a16", "fp16"): guesses})
    if "orin-dla" in targets:
        yield Study("orin-dla", *silicon_rows.dla_rows(), DLA_STAGES, tails=0.1)
    if "orin-gpu" in targets:  # four latencies give no band
        yield Study("orin-gpu", *silicon_rows.gpu_rows(), GPU_STAGES, tails=None)
    if vendor and "sa8775p" in targets:
        yield Study(VENDOR, *silicon_rows.vendor_rows("sa8775p"), tails=None)


def errors(study, ratios, chosen):
    """For each model and precision, the median over its rows of the error, as a signed share."""
    found = {}
    for row, ratio in zip(np.array(study.rows)[chosen], ratios[chosen], strict=True):
        found.setdefault((row.model, row.precision), []).append(ratio - 1)
    middles = {key: sorted(shares, key=abs)[len(shares) // 2] for key, shares in found.items()}
    worst = sorted(middles, key=lambda key: -abs(middles[key]))[:WORST_NAMED]
    return {
        "models": len({model for model, _ in middles}),
        "error": float(np.median(np.abs(list(middles.values())))),
        "worst": ", ".join(f"{key[0]} {middles[key]:+.0%}" for key in worst),
    }


def report(study, record=common.show, write=False):
    """Hands the study's rows to `record`, and gives what it misses."""
    ratios, precisions, constants = study.left_out(), study.column("precision"), study.fit()
    for precision in dict.fromkeys(precisions.tolist()):
        record(
            "silicon", (study.label, precision), **errors(study, ratios, precisions == precision)
        )
    whole = errors(study, ratios, slice(None))
    if study.tails:
        constants["error_band"] = study.band(ratios)
        whole["inside"] = float(study.inside(ratios).mean())
    elif study.label == VENDOR:
        low, high = load_target("sa8775p").engine.vendor_step.error_band
        whole["inside"] = float(np.mean((low <= 1 / ratios) & (1 / ratios <= high)))
    record("silicon", (study.label, "all"), **whole)
    if write and constants:
        write_figures(BUILTIN / f"{study.label}.toml", constants)
    return [*_missed(study.label, whole), *_differences(study.label, constants)]


def _missed(label, whole):
    if whole["error"] > GOALS.get(label, np.inf):
        yield f"{label}: a median error of {whole['error']:.0%}, over {GOALS[label]:.0%}."
    if label in HEXAGONS and whole["inside"] < LEAST_INSIDE:
        yield f"{label}: only {whole['inside']:.0%} are inside the band."
    if label in HEXAGONS and whole["models"] < LEAST_ARCHITECTURES:
        yield f"{label}: only {whole['models']} architectures have a latency."


def _differences(name, constants):
    for key, value in constants.items():
        held = figure(load_target(name).engine, key)
        if not np.allclose(held or 0, value, rtol=0.03, atol=0):
            yield f"{name} has {key} = {held}, and the fit gives {value}."


def main():
    parser = common.parser(__doc__, keep=False)
    common.add_choices(parser, "--targets", TARGETS, default=TARGETS)
    parser.add_argument("--no-vendor", action="store_true", help="without Qualcomm's compiler")
    parser.add_argument("--write", action="store_true", help="fits the target files")
    asked = parser.parse_args()
    if not silicon_rows.DATA.exists():
        common.exit_with([f"{silicon_rows.DATA} is not there. Set CAMSHAFT_CORPUS."])
    chosen = studies(not asked.no_vendor, asked.targets)
    common.exit_with([miss for x in chosen for miss in report(x, common.record, asked.write)])


if __name__ == "__main__":
    main()
