"""Default builds of the second suite against the stock flows, on the SA8775P.

    python benchmarks/modern.py [--models NAME ...] [--stock [PRECISION ...]] [--keep DIR]

The large models are looked for in $CAMSHAFT_EXPORTS, by default build/models. Of the stock flows it
repeats the fastest that keeps the accuracy, or those that --stock names, which it also scores. It
exits with 1 if a goal is missed.
"""

from functools import partial
from statistics import geometric_mean

import common
from common import SECOND_RECIPES
from stock import MODES, PRECISIONS, kept_stock

from camshaft.flow.evaluator import evaluator_for
from camshaft.flow.model import open_model
from camshaft.report.tables import precision_in_words

TARGET = "sa8775p"
# The fastest stock flow that loses at most a point, and its milliseconds in an earlier trial.
RECORDED = {
    "efficientnet_b0": ("w8a16", 1.62),
    "twinlitenetplus_nano": ("w8a16", 5.64),
    "deimv2_atto": ("fp16", 7.59),
    "raft_small": ("fp16", 456),
    "detr_r50": ("fp16", 15.7),
    "vit_base": ("fp16", 12.2),
}
SLOW_TO_COMPILE = ("raft_small",)  # in mode 3
LEAST_MEAN, LEAST = 2.2, 1.3
MOST_CPU_S, MOST_PEAK_BYTES = 1200, 6e9


def points(job, run):
    return evaluator_for(open_model(job), job.source.graph, False).score(run, "").points


def stock_ms(model, precisions, folder):
    """Records the stock flows, and gives the time to beat: the lesser of then and now."""
    fastest, ms = RECORDED[model]
    job = common.open_recipe(model)
    modes = MODES[:1] if model in SLOW_TO_COMPILE else MODES
    for precision in (fastest,) if precisions is None else precisions:
        score = partial(points, job) if precisions else None
        path = folder / f"stock-{precision}{'-scored' if score else ''}.json"
        found = kept_stock(path, job, TARGET, precision, modes=modes, score=score)
        common.record("stock", (model, precision), **found.model_dump(exclude_none=True))
        if precision == fastest:
            ms = min(ms, found.ms)
    return ms


def speed(model, precisions, folder):
    """Records the row, and gives the ratio to the stock flow and the build."""
    peer_ms = stock_ms(model, precisions, folder)
    built = common.build(SECOND_RECIPES[model], TARGET, folder / f"{TARGET}-auto")
    manifest = built.manifest
    common.record(
        "modern",
        (model,),
        stock=RECORDED[model][0],
        stock_ms=peer_ms,
        ms=manifest.latency.ms,
        precision=precision_in_words(manifest.precision),
        drop=manifest.accuracy.drop,
        verdict=manifest.verdict,
        uncosted=manifest.latency.uncosted,
        fallbacks=len(manifest.fallback),
        **built.figures,
    )
    return peer_ms / manifest.latency.ms, built


def build_misses(ratio, built):
    manifest = built.manifest
    if not manifest.met:
        yield f"it is {manifest.verdict}"
    if manifest.latency.uncosted:
        yield f"{manifest.latency.uncosted} kernels are uncosted"
    if ratio < LEAST:
        yield f"{ratio:.2f}x, under {LEAST}x"
    if built.cpu_s > MOST_CPU_S or built.peak_bytes > MOST_PEAK_BYTES:
        yield f"it takes {built.cpu_s:.0f} CPU seconds and {built.peak_bytes / 1e9:.2f} GB"


def main():
    parser = common.parser(__doc__, RECORDED)
    common.add_choices(parser, "--stock", PRECISIONS)
    arguments, ratios, misses = parser.parse_args(), [], []
    with common.folder(arguments.keep) as root:
        for model in arguments.models:
            ratio, built = speed(model, arguments.stock, root / model)
            ratios.append(ratio)
            misses += (f"{model}: {miss}." for miss in build_misses(ratio, built))
    if len(ratios) == len(RECORDED) and (mean := geometric_mean(ratios)) < LEAST_MEAN:
        misses.append(f"The geometric mean is {mean:.2f}x, under {LEAST_MEAN}x.")
    common.exit_with(misses)


if __name__ == "__main__":
    main()
