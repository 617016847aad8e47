"""A transposed convolution as plain ones, whose results a reshape interleaves.

What then acts on each value alone runs on full lanes: the result often has very few channels.
"""

from dataclasses import replace
from math import lcm

import numpy as np

from camshaft.ir import Node, Outcome, Uses, build, ops, rule
from camshaft.passes.driver import in_integers
from camshaft.passes.lower_layers import transposed_as_conv
from camshaft.passes.rewrites.rewrite import Rewrite, by_shared_rule
from camshaft.passes.rewrites.staging import LANES
from camshaft.passes.weights import for_outputs


@rule(guard=in_integers)
def _by_phases(
    node: Node, op: ops.Conv | ops.ConvTranspose | ops.Elementwise, uses: Uses
) -> Outcome:
    if node.rank != 4:
        return None
    return _packed(node) if _is_elementwise(node) else transposed_as_conv(node, uses)


def _is_elementwise(node: Node) -> bool:
    op, depth = node.op, node.shape[3]
    if isinstance(op, ops.Conv):
        return op == ops.Conv(groups=depth, clamp=op.clamp) and node.inputs[0].shape == node.shape
    per_channel = (1, 1, 1, depth), (1, 1, 1, 1)
    return isinstance(op, ops.Unary | ops.Binary | ops.Convert) and all(
        x.shape in per_channel if x.constant else x.shape == node.shape for x in node.inputs
    )


def _packed(node: Node) -> Node | None:
    """Only after a reshape: elsewhere the compiler has its own layout, which this would break."""
    depth, lanes = node.shape[3], lcm(node.shape[3], LANES)
    reshaped = any(isinstance(x.op, ops.Reshape) for x in node.inputs)
    if depth >= LANES or node.shape[2] * depth % lanes or not reshaped:
        return None
    op, channels = node.op, np.arange(lanes) % depth

    def operand(x: Node) -> Node:
        if not x.constant:
            whole = x.inputs[0] if isinstance(x.op, ops.Reshape) else x
            return build.reshape(whole, (*node.shape[:2], -1, lanes))
        if isinstance(op, ops.Conv):
            return for_outputs(x, channels)
        return build.constant(x.value[..., channels], x.element) if x.size > 1 else x

    wide = replace(op, groups=lanes) if isinstance(op, ops.Conv) else op
    return build.reshape(
        replace(node, op=wide, inputs=tuple(map(operand, node.inputs))), node.shape
    )


DEPTH_TO_SPACE = Rewrite(
    "transposed convolutions by depth-to-space", by_shared_rule(_by_phases), exact=True
)
