"""The builds at one precision, which `auto` must not be slower than."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from camshaft.flow.context import Context
from camshaft.flow.explore.builds import Builds
from camshaft.flow.ledger import Checked
from camshaft.flow.simplify import common_graph, legalize_for
from camshaft.passes.rewrites import everywhere
from camshaft.quantize.noise import noise_of
from camshaft.quantize.quantizer import PrecisionPlan
from camshaft.search.config import Config
from camshaft.search.trial import Trial

WITHIN_REACH = 1.25  # what choosing a precision's own rewrites and options might still gain
NEAR_NOISE = 2  # a drop is extrapolated over no more than this
SURELY_OVER = 1.25  # of the budget, as another fit draws its luck afresh


def try_unrewritten(builds: Builds, earlier: Trial, refining: int) -> None:
    """A fixed `w8a8` would try this, and `auto` must not be the slower of the two."""
    exact = {x: places for x, places in earlier.config.rewrites.items() if x.exact}
    config = replace(earlier.config, rewrites=exact)
    trial = builds.compile(builds.drafted_as(config), config, "plain")
    if trial and trial.beats(builds.front.best.trial):
        entry = builds.enter(builds.quantize(None), trial.after((), "plain", True), "quantize")
        if entry and entry.bound <= builds.max_drop:
            builds.refine(entry, refining)


def rivals(builds: Builds, drafted: Trial | None) -> Iterator[tuple[Context, Checked]]:
    """Where each wider precision's own search would start, if it might end in a faster build.

    Even a build that meets the budget at 8 bits may lose, as a compiler can lack a good kernel.
    """
    for context, source in _starts(builds):
        to_beat_ms = builds.to_beat_ms(builds.front.best) if builds.front.entries else inf
        # Apart from that search, so that it goes exactly as it would alone.
        scout = Builds(context, source, builds.max_drop)
        hoped = _hoped_ms(scout, builds, drafted if source is builds.source else None)
        near = to_beat_ms == inf or any(ms < WITHIN_REACH * to_beat_ms for ms in hoped)
        builds.adopt(scout)
        if near:
            yield context, source


def could_win(builds: Builds, draft: Trial, error: float) -> bool:
    """Whether a build might be the best, if it takes the time of its draft within this share."""
    if draft.build.fallback and builds.context.job.recipe.no_fallback:
        return False
    best = builds.front.best if builds.front.entries else None
    if not best or best.bound > builds.max_drop or best.trial.excess_bytes:
        return True
    ours = bool(draft.build.latency.uncosted), (1 - error) * draft.own_ms
    return ours < (best.uncosted, best.trial.own_ms)


def _starts(builds: Builds) -> Iterator[tuple[Context, Checked]]:
    context, backend = builds.context, builds.context.backend
    recipe, rules = context.job.recipe, backend.target.rules
    if 16 in rules.activation_bits and not rules.wide_as_fp16 and not _16_bits_would_miss(builds):
        yield context.at("w8a16"), builds.source
    if rules.fp16 and not (recipe.layers or recipe.sparsity or recipe.fine_tune):
        graph = common_graph(context.model)
        # An FP16 build goes without those rewrites, and would take minutes even to compile.
        if all(x.apply(graph, everywhere) is graph for x in backend.rewrites if x.always):
            halved = context.at("fp16")
            yield halved, legalize_for(halved.model, backend)


def _16_bits_would_miss(builds: Builds) -> bool:
    """Whether a build near to `w8a16` misses by more than all its 8-bit noise could account for."""
    for entry in builds.front.entries:
        if (planned := entry.quantized.planned) and not planned.plan.half:
            quantizer = planned.quantizer
            own = noise_of(quantizer, planned.plan)
            least = noise_of(quantizer, PrecisionPlan(quantizer.node_set))
            near = 0 < own < NEAR_NOISE * least
            if near and entry.bound * least / own > SURELY_OVER * builds.max_drop:
                return True
    return False


def _hoped_ms(scout: Builds, builds: Builds, drafted: Trial | None) -> Iterator[float]:
    """A draft's time with the best build's rewrites; then with none, less what `drafted` gained."""
    share, step = 1.0, scout.context.job.recipe.precision
    if drafted:
        config = builds.front.best.trial.config
        if trial := scout.compile(scout.drafted_as(config), config, step):
            yield trial.own_ms
        plain_ms = drafted.gains[0].ms - drafted.build.latency.call_ms
        share = drafted.own_ms / plain_ms if drafted.own_ms < plain_ms else 1
    if trial := scout.compile(scout.drafted_as(Config()), Config(), step):
        yield share * trial.own_ms
