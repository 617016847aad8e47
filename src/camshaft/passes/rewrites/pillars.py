"""A pillar encoder with its pillars as pixels, and several points of each side by side as channels.

A point has about ten features, which fill a third of a block of channels. Folded, the encoder's
layer reads whole blocks, and the maximum over the points is one of whole images.
"""

from dataclasses import replace
from functools import partial, reduce
from math import prod

from camshaft.ir import Node, Outcome, Uses, Window, build, ops, rule
from camshaft.passes.driver import in_integers
from camshaft.passes.rewrites.rewrite import Rewrite, by_shared_rule
from camshaft.passes.rewrites.width_folding import is_pointwise, on_folded_pixels

MOST_FEATURES = 160  # of a folded pixel; the layer's MACs grow with them
LEAST_PILLARS = 64


@rule("max", guard=in_integers)
def _fold_points(node: Node, op: ops.Reduce, _: Uses) -> Outcome:
    (x,), axis = node.inputs, op.axes[0]
    pillars, points, channels = prod(x.shape[:axis]), x.shape[axis], x.shape[-1]
    if len(op.axes) > 1 or axis == x.rank - 1 or x.size != pillars * points * channels:
        return None
    if pillars < LEAST_PILLARS:
        return "it has too few groups of points"
    _batch, height, width, _depth = build.as_image(build.reshape(node, (pillars, -1))).shape
    layer, fold = x.behind(ops.Reshape), 1
    image = build.reshape(layer, (1, height, -1, channels))
    if is_pointwise(layer) and layer.shape[3] == channels:
        source, features = layer.inputs[0].behind(ops.Reshape), layer.inputs[0].shape[3]
        folds = (n for n in range(2, MOST_FEATURES // features + 1) if points % n == 0)
        fold = max(folds, default=1)
        image = on_folded_pixels(layer, build.reshape(source, (1, height, -1, fold * features)))
    image = _largest_part(image, fold)
    if (rest := image.shape[2] // width) > 1:
        image = replace(node, op=ops.MaxPool(Window((1, rest), (1, rest))), inputs=(image,))
    return build.reshape(image, node.shape)


def _largest_part(x: Node, count: int) -> Node:
    """The maximum of that many equal runs of channels, in few and large steps."""
    while count > 1:
        ways = next(n for n in range(2, count + 1) if count % n == 0)
        size, count = x.shape[3] // ways, count // ways
        parts = [build.take(x, 3, range(i * size, (i + 1) * size)) for i in range(ways)]
        x = reduce(partial(build.binary, "max"), parts)
    return x


FOLDED_PILLARS = Rewrite("points of a pillar as channels", by_shared_rule(_fold_points), exact=True)
