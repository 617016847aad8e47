"""A mean over the pixels as a pool, which an NPU has, where a mean takes it several steps."""

from camshaft.ir import Node, Outcome, Uses, Window, build, ops, rule
from camshaft.passes.driver import in_floats
from camshaft.passes.rewrites.rewrite import Rewrite, by_rule

LONGEST_SIDE = 256


@rule("mean", guard=in_floats)
def _as_pool(node: Node, op: ops.Reduce, _: Uses) -> Outcome:
    (x,) = node.inputs
    if x.rank != 4 or not set(op.axes) <= {1, 2} or max(x.shape[1:3]) > LONGEST_SIDE:
        return "it is not over the pixels of an image, or a side is too long"
    kernel = x.shape[1] // node.shape[1], x.shape[2] // node.shape[2]
    return build.apply(ops.AveragePool(Window(kernel)), x)


MEANS_AS_POOLS = Rewrite("means as average pools", by_rule(_as_pool), exact=False)
