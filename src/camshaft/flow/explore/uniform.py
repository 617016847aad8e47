"""The builds at one precision, which `auto` must not be slower than."""

from contextlib import suppress
from dataclasses import replace
from math import inf

from camshaft.errors import InputError
from camshaft.flow import mixing
from camshaft.flow.explore.builds import Builds
from camshaft.flow.quantized import as_fp16
from camshaft.search.config import Config
from camshaft.search.trial import Trial

FP16_GAIN = 1.5  # the most by which FP16 is faster than 16-bit integers


def try_unrewritten(builds: Builds, earlier: Trial, refining: int) -> None:
    """A fixed `w8a8` would try this, and `auto` must not be the slower of the two."""
    exact = {x: places for x, places in earlier.config.rewrites.items() if x.exact}
    config = replace(earlier.config, rewrites=exact)
    trial = builds.compile(builds.drafted_as(config), config, "plain")
    if trial and trial.beats(builds.front.best.trial):
        entry = builds.enter(builds.quantize(None), trial.after((), "plain", True), "quantize")
        if entry and entry.bound <= builds.max_drop:
            builds.refine(entry, refining)


def try_wide(builds: Builds) -> None:
    """A fixed `w8a16` or `fp16` converts nothing, and `auto` must not be slower than either."""
    context, front = builds.context, builds.front
    recipe, rules = context.job.recipe, context.backend.target.rules
    if context.evaluator.doubts:
        return
    wide_ms = 0.0
    if front.entries and 16 in rules.activation_bits:
        best = front.best
        first = builds.quantize(best.trial)
        wide_ms = builds.rough_ms(first, mixing.all_wide(context, first), best.trial)
        if wide_ms < builds.to_beat_ms(best):
            builds.enter(builds.quantize(best.trial, "w8a16"), best.trial, "w8a16")
    if not rules.fp16 or recipe.layers or recipe.sparsity or recipe.fine_tune:
        return
    to_beat_ms = builds.to_beat_ms(front.best) if front.entries else inf
    if wide_ms == inf or wide_ms < FP16_GAIN * to_beat_ms:
        with suppress(InputError):  # its values are too large for FP16
            result = as_fp16(context, builds.source)
            trial = builds.compile(result.graph, Config(), "fp16")
            if trial and trial.own_ms < to_beat_ms and builds.is_accurate(result):
                builds.enter(result, None, "fp16")
