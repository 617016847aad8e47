"""Default builds of the suite against an expert's. Exits with 1 if a goal is missed.

    python benchmarks/search.py [--models NAME ...] [--targets NAME ...] [--keep DIR]

Every cycle count is the vendor's estimate. With --keep, what is already there is not run again.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import geometric_mean

import common
from common import CORPUS, COST_HEADS, RECIPES, print_table
from expert import expert_cycles

from camshaft.backends import backend_for
from camshaft.execute.source import Source
from camshaft.flow.prepare import legal
from camshaft.passes import simplify
from camshaft.report.tables import precision_in_words
from camshaft.targets import load_target

HEXAGON, SMALL = "sa8775p", "ethos-u55-128"
# Kilocycles. For Ethos-U, by onnx2tf 1.29 and Vela 5.2's defaults, a route that needs TensorFlow.
# For Hexagon, by the flow of expert.py in an earlier trial: the lesser of the two counts.
RECORDED = {
    "resnet18": {HEXAGON: 397, "ethos-u65-512": 10_378, "ethos-u85-512": 6_246},
    "espnet": {HEXAGON: 2_787, "ethos-u65-512": 186_952, "ethos-u85-512": 75_335},
    "twinlitenet": {HEXAGON: 15_581, "ethos-u65-512": 886_116, "ethos-u85-512": 414_327},
    "yolox_nano": {HEXAGON: 981, "ethos-u65-512": 20_801, "ethos-u85-512": 18_732},
    "fastestdet": {HEXAGON: 1_207, "ethos-u65-512": 7_692, "ethos-u85-512": 5_904},
}
# The least geometric mean, and the least ratio of any one model.
GOALS = {HEXAGON: (1.75, 1.1), "ethos-u65-512": (1.6, 1.0), "ethos-u85-512": (1.4, 1.0)}
MOST_WALL_S, MOST_PEAK_BYTES = 900, 4e9
# The SRAM in KiB, and the most kilocycles.
FITS = {
    "resnet18": (RECIPES["resnet18"], 640, 22_361),
    "mobilenet_v2_int8": (CORPUS / "models" / "mobilenet_v2_int8.tflite", 300, None),
}


def kept_number(path, compute):
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            path.write_text(str(compute(Path(scratch))), "utf-8")
    return int(path.read_text("utf-8"))


def plain_cycles(model, target, folder, scratch):
    """Our own quick build, under the best of the compiler's options."""
    bundle = folder / f"{target}-quick"
    built = common.build(RECIPES[model], target, bundle, "--effort=quick", reuse=True)
    backend = backend_for(load_target(target))
    graph = legal(simplify(Source(bundle / built.manifest.files["qdq"], {}).graph), backend)
    others = [options for options in backend.variants(graph, None).values() if options]
    builds = [backend.varied(options).compile(graph, scratch, None) for options in others]
    return min(each.latency.cycles for each in (built.manifest, *builds))


def build_misses(built):
    if not built.manifest.met:
        yield "a budget is missed"
    if built.manifest.fallback:
        yield f"{len(built.manifest.fallback)} nodes run on the host"
    if built.wall_s > MOST_WALL_S or built.peak_bytes > MOST_PEAK_BYTES:
        yield f"it takes {built.wall_s:.0f} s and {built.peak_bytes / 1e9:.2f} GB"


def speed_row(model, target, folder):
    """The cells, the ratios to the peer and to our plain build, and the build."""
    folder.mkdir(parents=True, exist_ok=True)
    built = common.build(RECIPES[model], target, folder / f"{target}-auto", reuse=True)
    if target == HEXAGON:
        expert = kept_number(folder / "expert", lambda x: expert_cycles(model, target, x))
        rivals = [min(expert, 1000 * RECORDED[model][target]), expert]
    else:
        plain = kept_number(
            folder / f"{target}-plain", lambda x: plain_cycles(model, target, folder, x)
        )
        rivals = [1000 * RECORDED[model][target], plain]
    manifest = built.manifest
    # With our estimate for any kernels that the vendor's leaves out. The rivals are spared that.
    own_ms = manifest.latency.ms - manifest.latency.call_ms
    cycles = own_ms * 1e3 * manifest.target_definition["engine"]["clock_mhz"]
    cells = [model, f"{cycles / 1e3:,.0f}"]
    cells += [f"{each / 1e3:,.0f} ({each / cycles:.2f}x)" for each in rivals]
    cells += [f"{manifest.accuracy.drop:.2f}", precision_in_words(manifest.precision)]
    return [*cells, *built.cost_cells], [each / cycles for each in rivals], built


def speed_rows(models, target, root, misses):
    least_mean, least = GOALS[target]
    ratios = []
    for model in models:
        cells, found, built = speed_row(model, target, root / model)
        ratios.append(found)
        misses += (f"{model} for {target}: {miss}." for miss in build_misses(built))
        if found[0] < least:
            misses.append(f"{model} for {target}: {found[0]:.2f}x, under {least}x.")
        yield cells
    means = [geometric_mean(column) for column in zip(*ratios, strict=True)]
    if means[0] < least_mean:
        misses.append(f"{target}: the geometric mean is {means[0]:.2f}x, under {least_mean}x.")
    yield "Geometric mean", "", *(f"{mean:.2f}x" for mean in means)


def fit_rows(root, misses):
    for model, (source, kib, most_kilocycles) in FITS.items():
        output = root / model / f"{SMALL}-{kib}"
        built = common.build(source, SMALL, output, f"--sram={kib}KiB", reuse=True)
        used_kib, cycles = built.manifest.memory.sram_bytes / 1024, built.manifest.latency.cycles
        misses += (f"{model} for {SMALL}: {miss}." for miss in build_misses(built))
        if most_kilocycles and cycles > 1000 * most_kilocycles:
            misses.append(f"{model} for {SMALL}: {cycles:,} cycles, over {most_kilocycles:,},000.")
        drop = f"{built.manifest.accuracy.drop:.2f}"
        yield model, kib, f"{used_kib:.0f}", f"{cycles / 1e3:,.0f}", drop, *built.cost_cells


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    common.add_choices(parser, "--models", RECIPES, default=list(RECIPES))
    common.add_choices(parser, "--targets", [*GOALS, SMALL], default=[*GOALS, SMALL])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for bundles and results")
    arguments, misses = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.keep or Path(scratch)
        for target in arguments.targets:
            if target == SMALL:
                heads = (target, "Allowed, KiB", "Used, KiB", "Kilocycles", "Drop", *COST_HEADS)
                print_table(heads, fit_rows(root, misses))
                continue
            rivals = (
                ["Best expert build", "expert.py"]
                if target == HEXAGON
                else ["Today's route", "Our plain build"]
            )
            heads = (target, "Kilocycles", *rivals, "Drop", "Precision", *COST_HEADS)
            print_table(heads, speed_rows(arguments.models, target, root, misses))
    print("\nKilocycles are the vendors' estimates.")
    common.finish(misses)


if __name__ == "__main__":
    main()
