"""A first layer that reads its image in whole bursts, and not three values at a time.

A row of pixels is a run of values, and reshaping cuts that run into groups of any length, even
through a pixel. A convolution that makes several pixels at a time from such groups has the same
products, and zeros.
"""

from dataclasses import replace
from math import gcd

import numpy as np

from camshaft.ir import Node, Outcome, Uses, Window, build, ops, rule
from camshaft.passes.driver import in_integers
from camshaft.passes.rewrites.lanes import dense_weights
from camshaft.passes.rewrites.rewrite import Rewrite, by_shared_rule
from camshaft.passes.weights import blank, for_outputs

GROUP = 8  # the fewest channels that an Ethos-U multiplies at a time
MOST_STRIDE = 3


@rule(guard=in_integers)
def _fold(node: Node, op: ops.Conv, _: Uses) -> Outcome:
    x, weights, bias = node.inputs
    window, depth, count = op.window, x.shape[3], node.shape[3]
    advance = window.stride[1] * depth
    pixels, stride = GROUP // gcd(GROUP, advance), advance // gcd(GROUP, advance)
    if depth > GROUP // 2:
        return None
    if x.shape[2] * depth % GROUP:
        return "a row is not a whole number of groups"
    if stride > MOST_STRIDE or window.dilation != (1, 1):
        return "it is dilated, or its stride would be too long"

    # Where each pixel's taps meet each channel, counted from the start of the pixels' first group.
    pixel, tap, channel = np.ogrid[:pixels, : window.kernel[1], :depth]
    column = pixel * window.stride[1] + tap - window.pads[1]
    group, lane = np.divmod(column * depth + channel, GROUP)
    before, last = -int(group.min()), int(group.max())
    kernel = window.kernel[0], before + last + 1
    value = np.stack([blank(weights, (count, *kernel, GROUP))] * pixels)
    for index in range(pixels):
        value[index][:, :, before + group[index], lane[index]] = dense_weights(node)

    rows = build.reshape(x, (*x.shape[:2], -1, GROUP))
    after = (-(-node.shape[2] // pixels) - 1) * stride + last + 1 - rows.shape[2]
    pads = window.pads[0], before, window.pads[2], max(after, 0)
    wide = ops.Conv(Window(kernel, (window.stride[0], stride), pads=pads), clamp=op.clamp)
    outputs = np.tile(np.arange(count), pixels)
    constants = for_outputs(weights, outputs, np.concatenate(value)), for_outputs(bias, outputs)
    conv = replace(node, op=wide, inputs=(rows, *constants))
    return build.take(build.reshape(conv, (*node.shape[:2], -1, count)), 2, range(node.shape[2]))


FOLDED_STEM = Rewrite("stem folded", by_shared_rule(_fold), exact=True)
