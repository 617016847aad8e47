"""A first layer that reads its picture in whole bursts, and not three values at a time.

A row of pixels is a run of values, and reshaping cuts that run into groups of any length, even
through a pixel. A convolution that makes several pixels at a time from such groups has the same
products, and zeros.
"""

from dataclasses import replace
from math import gcd

import numpy as np

from camshaft.ir import Node, Uses, Window, build, integer, ops
from camshaft.passes.rewrites.lanes import dense_weights
from camshaft.passes.rewrites.rewrite import Rewrite, by_shared_rule
from camshaft.passes.weights import blank, for_outputs

GROUP = 8  # the fewest channels that an Ethos-U multiplies at a time
MOST_STRIDE = 3


def _fold(node: Node, _: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Conv) or not integer.is_integer(node):
        return None
    x, weights, bias = node.inputs
    window, depth, count = op.window, x.shape[3], node.shape[3]
    advance = window.stride[1] * depth
    pixels, stride = GROUP // gcd(GROUP, advance), advance // gcd(GROUP, advance)
    thin = depth <= GROUP // 2 and x.shape[2] * depth % GROUP == 0
    if not thin or stride > MOST_STRIDE or window.dilation != (1, 1):
        return None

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
