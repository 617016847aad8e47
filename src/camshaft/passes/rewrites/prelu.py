"""PRelu without a broadcast product, which reads its slopes again for every pixel."""

import numpy as np

from camshaft.ir import Array, Node, Outcome, Uses, build, ops, rule
from camshaft.passes.driver import by_constant
from camshaft.passes.rewrites.rewrite import Rewrite, by_rule
from camshaft.passes.weights import is_float_conv, reweighted


@rule("prelu")
def _by_depthwise(node: Node, op: ops.Binary, uses: Uses) -> Outcome:
    """With slopes a up to 1 it is max(x, a x). With any, it is x + (1 - a) relu(-x)."""
    found = by_constant(node, "prelu")
    if not found or node.rank != 4 or found[1].size != found[1].shape[3] or not np.ptp(found[1]):
        return "its slopes are not float constants that differ by channel"
    x, slopes = found[0], found[1].reshape(-1, 1, 1, 1)
    if slopes.max() <= 1 or slopes.min() >= 1:
        sides = (_scaled(x, factors, uses) for factors in (np.ones_like(slopes), slopes))
        return build.binary("max" if slopes.max() <= 1 else "min", *sides)
    below = ops.with_clamp(build.conv(x, -np.abs(slopes - 1)), 0, np.inf)
    return build.binary("add", x, build.conv(below, np.sign(1 - slopes)))


def _scaled(x: Node, factors: Array, uses: Uses) -> Node:
    """A batch normalisation costs no more than the product, and takes it in."""
    if x.op == ops.Conv(groups=x.shape[3]) and is_float_conv(x) and uses[x] == 1:
        weights, bias = (constant.value for constant in x.inputs[1:])
        return reweighted(x, weights * factors, bias * factors.ravel())
    return build.conv(x, factors)


PRELU_BY_DEPTHWISE = Rewrite("PRelu by depthwise convolutions", by_rule(_by_depthwise), exact=False)
