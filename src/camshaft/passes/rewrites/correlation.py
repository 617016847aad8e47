"""A correlation volume: for each pixel of one image, its products with all pixels of another.

Whatever is linear over the second image's pixels can be done to that image's features instead,
which are far fewer than the products.
"""

from math import prod

from camshaft.ir import Node, Outcome, Uses, build, ops, rule
from camshaft.passes.driver import by_constant, in_floats, is_float
from camshaft.passes.layout import permute


@rule(guard=in_floats)
def on_features(node: Node, op: ops.AveragePool | ops.Pad, _: Uses) -> Outcome:
    """pool(a b) = a pool(b), where each row of the product is an image of one channel."""
    (x,) = node.inputs
    if x.rank != 4 or x.shape[3] != 1 or not (found := _factors(x)):
        return None
    if isinstance(op, ops.Pad) and (op.value or any((*op.widths[0], *op.widths[3]))):
        return "it does not only put zeros around each image"
    a, b = found
    if b.shape[-1] != prod(x.shape[1:]) or a.shape[:-2] != b.shape[:-2]:
        return "a row of the product is not one image"
    swap, depth = (*range(b.rank - 2), b.rank - 1, b.rank - 2), b.shape[-2]
    features = node.on(build.reshape(permute(b, swap), (-1, *x.shape[1:3], depth)))
    columns = build.transpose(build.reshape(features, (*b.shape[:-2], -1, depth)), swap)
    return build.reshape(build.apply(ops.MatMul(), a, columns), node.shape)


def _factors(x: Node) -> tuple[Node, Node] | None:
    """(a, b), if x holds the product a b in its own order. A gain after it goes into a."""
    x = x.behind(ops.Reshape)
    if isinstance(x.op, ops.MatMul) and is_float(x):
        return x.inputs[0], x.inputs[1]
    for function in ("mul", "div"):
        scaled = by_constant(x, function)
        if scaled and scaled[1].size == 1 and (found := _factors(scaled[0])):
            return build.binary(function, found[0], scaled[1].item()), found[1]
    return None
