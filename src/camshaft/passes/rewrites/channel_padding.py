"""A Concat whose parts each start a block of channels moves no values within a block."""

from itertools import accumulate

import numpy as np

from camshaft.ir import Node, Outcome, Uses, build, ops, rule
from camshaft.passes.rewrites.lanes import is_dense, joins_channels, reading, whole_blocks
from camshaft.passes.rewrites.rewrite import Rewrite, by_shared_rule


def padded_channels(block: int) -> Rewrite:
    """The layer that reads the Concat gives the padding no weight."""

    @rule()
    def pad_parts(node: Node, op: ops.Conv | ops.ConvTranspose, _: Uses) -> Outcome:
        if not is_dense(node) or not joins_channels(node.inputs[0]):
            return None
        parts = node.inputs[0].inputs
        if any(x.constant for x in parts) or not any(x.shape[3] % block for x in parts[:-1]):
            return "a part is constant, or all start a block already"
        wide = [*(whole_blocks(x, block) for x in parts[:-1]), parts[-1]]
        starts = accumulate((x.shape[3] for x in wide), initial=0)
        lanes = [start + np.arange(x.shape[3]) for start, x in zip(starts, parts, strict=False)]
        return reading(node, build.concat(wide, 3), np.concatenate(lanes))

    return Rewrite("channel padding", by_shared_rule(pad_parts), exact=True)
