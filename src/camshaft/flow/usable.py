"""Keeping a quick build from collapsing, on a model that 8 bits throughout do not suit."""

from camshaft.flow import mixing
from camshaft.flow.context import Context
from camshaft.flow.quantized import Quantized
from camshaft.search.bisection import Bisection

SUSPECT_NOISE = 10**-1.5  # of the signal; with less, a build is not even scored here
USABLE_DROP = 3.0  # points, or the budget if that is more
TRIES = 3


def usable(context: Context, first: Quantized) -> Quantized:
    """The first build or, if that is useless, one with 16 bits where predicted noise asks for it.

    Nothing is compiled, and no cheaper build is looked for once one will do.
    """
    recipe = context.job.recipe
    if not first.planned or recipe.precision != "auto":
        return first
    if context.model.steering.noise(context.backend.simulated(first.graph)) <= SUSPECT_NOISE:
        return first
    limit = max(USABLE_DROP, recipe.max_drop)

    def drop(build: Quantized) -> float:
        evaluation = context.evaluate(build.graph)
        return min(evaluation.drop, evaluation.expected.high)

    if not drop(first) > limit:
        return first
    levels, builds = mixing.wider(context, first.planned), [first]
    removable = [level.noise - levels[-1].noise for level in levels]
    strategy, index = Bisection(removable, limit, TRIES), 0
    while drop(builds[-1]) > limit:
        strategy.tell(index, drop(builds[-1]), drop(builds[-1]))
        if (index := strategy.propose() or 0) == 0:
            # A loss that no width mends has another cause, and is not worth the time.
            return next(x for x in builds if drop(x) <= 2 * min(map(drop, builds)))
        builds.append(mixing.mixed(context, first, levels[index].plan))
    return builds[-1]
