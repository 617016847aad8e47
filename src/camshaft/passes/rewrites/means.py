"""A mean over the pixels as a pool, which an NPU has, where a mean takes it several steps."""

from camshaft.ir import Node, Uses, Window, build, ops
from camshaft.passes.driver import is_float
from camshaft.passes.rewrites.rewrite import Rewrite, by_rule

LONGEST_SIDE = 256


def _as_pool(node: Node, _: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Reduce) or op.function != "mean" or not is_float(node):
        return None
    (x,) = node.inputs
    if x.rank != 4 or not set(op.axes) <= {1, 2} or max(x.shape[1:3]) > LONGEST_SIDE:
        return None
    kernel = x.shape[1] // node.shape[1], x.shape[2] // node.shape[2]
    return build.apply(ops.AveragePool(Window(kernel)), x)


MEANS_AS_POOLS = Rewrite("means as average pools", by_rule(_as_pool), exact=False)
