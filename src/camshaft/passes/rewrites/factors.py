"""A factor for each pixel, spread over the channels by a 1x1 convolution.

An NPU's array copies a value to all channels sooner than its vector unit broadcasts one.
"""

import numpy as np

from camshaft.ir import Node, Outcome, Uses, Window, ops, rule
from camshaft.passes.driver import in_integers
from camshaft.passes.rewrites.lanes import unit_conv
from camshaft.passes.rewrites.rewrite import Rewrite, by_shared_rule


@rule("mul", guard=in_integers)
def _spread(node: Node, op: ops.Binary, _: Uses) -> Outcome:
    per_pixel = (*node.shape[:3], 1)
    if node.rank != 4 or [x.shape for x in node.inputs].count(per_pixel) != 1:
        return None
    ones = np.ones((node.shape[3], 1, 1, 1))
    return node.on(*(unit_conv(x, ones, Window()) if x.shape[3] == 1 else x for x in node.inputs))


SPREAD_FACTORS = Rewrite("factors spread over channels", by_shared_rule(_spread), exact=True)
