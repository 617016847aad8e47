"""Default builds of the suite against an expert's. Exits with 1 if a goal is missed.

    python benchmarks/search.py [--models NAME ...] [--targets NAME ...] [--keep DIR]

Every cycle count is the vendor's estimate. With --keep, what is already there is not run again.
"""

import tempfile
from pathlib import Path
from statistics import geometric_mean

import common
from common import CORPUS, RECIPES
from stock import kept_stock

from camshaft.backends import backend_for
from camshaft.backends.legal import legal
from camshaft.execute.source import Source
from camshaft.passes import simplify
from camshaft.report.tables import precision_in_words
from camshaft.targets import load_target

HEXAGON, SMALL = "sa8775p", "ethos-u55-128"
# Kilocycles. For Ethos-U, by onnx2tf 1.29 and Vela 5.2's defaults, a route that needs TensorFlow.
# For Hexagon, by the flow of stock.py in an earlier trial: the lesser of the two counts.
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
    built = common.build(RECIPES[model], target, bundle, "--effort=quick", "--precision=w8a8")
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


def speed(model, target, folder):
    """Records the row, and gives the ratio to the peer and the build."""
    built = common.build(RECIPES[model], target, folder / f"{target}-auto")
    manifest, peer = built.manifest, 1000 * RECORDED[model][target]
    # With our estimate for any kernels that the vendor's leaves out. The peers are spared that.
    own_ms = manifest.latency.ms - manifest.latency.call_ms
    cycles = own_ms * 1e3 * manifest.target_definition["engine"]["clock_mhz"]
    if target == HEXAGON:
        expert = kept_stock(folder / "stock.json", common.open_recipe(model), target, "w8a8").cycles
        peer, more = min(expert, peer), {"expert_cycles": expert}
    else:
        plain = kept_number(
            folder / f"{target}-plain", lambda x: plain_cycles(model, target, folder, x)
        )
        more = {"plain_ratio": plain / cycles}
    more |= {"drop": manifest.accuracy.drop, "precision": precision_in_words(manifest.precision)}
    common.record(
        "search", (target, model), cycles=round(cycles), peer_cycles=peer, **more, **built.figures
    )
    return peer / cycles, built


def speed_misses(models, target, root):
    least_mean, least = GOALS[target]
    ratios = []
    for model in models:
        ratio, built = speed(model, target, root / model)
        ratios.append(ratio)
        yield from (f"{model} for {target}: {miss}." for miss in build_misses(built))
        if ratio < least:
            yield f"{model} for {target}: {ratio:.2f}x, under {least}x."
    if len(ratios) == len(RECIPES) and (mean := geometric_mean(ratios)) < least_mean:
        yield f"{target}: the geometric mean is {mean:.2f}x, under {least_mean}x."


def fit_misses(model, root):
    source, kib, most_kilocycles = FITS[model]
    built = common.build(source, SMALL, root / model / f"{SMALL}-{kib}", f"--sram={kib}KiB")
    manifest, cycles = built.manifest, built.manifest.latency.cycles
    found = {"allowed_kib": kib, "used_kib": manifest.memory.sram_bytes / 1024, "cycles": cycles}
    common.record("sram", (SMALL, model), **found, drop=manifest.accuracy.drop, **built.figures)
    yield from (f"{model} for {SMALL}: {miss}." for miss in build_misses(built))
    if most_kilocycles and cycles > 1000 * most_kilocycles:
        yield f"{model} for {SMALL}: {cycles:,} cycles, over {most_kilocycles:,},000."


def main():
    parser = common.parser(__doc__, RECIPES | FITS)
    common.add_choices(parser, "--targets", [*GOALS, SMALL], default=[*GOALS, SMALL])
    arguments, misses = parser.parse_args(), []
    with common.folder(arguments.keep) as root:
        for target in arguments.targets:
            if target == SMALL:
                for model in filter(FITS.get, arguments.models):
                    misses += fit_misses(model, root)
            else:
                misses += speed_misses(filter(RECIPES.get, arguments.models), target, root)
    common.exit_with(misses)


if __name__ == "__main__":
    main()
