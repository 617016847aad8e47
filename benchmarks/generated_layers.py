"""Small networks of one kind of block each, at random sizes: what the cost model is fitted to."""

from itertools import pairwise
from math import log, sqrt
from zlib import crc32

import numpy as np
from silicon_networks import blocks
from silicon_networks.blocks import add, concat, conv, depthwise, mul, width

from camshaft.ir import Graph, Window, build, ops

CHANNELS = (8, 12, 16, 24, 32, 40, 48, 64, 64, 96, 128, 128, 144, 192, 256, 384, 512, 768)
ELEMENTS = (30e3, 3e6)  # of the tensor that a block is given
LEAST_PIXELS, MOST_MACS = 48, 1.5e9
STAGE_BLOCKS = 8


def _image(draw, channels=CHANNELS, multiple=2, most_pixels=250e3):
    """A layer's result, which a compiler holds in its own layout."""
    size = int(draw.choice(channels))
    pixels = np.exp(draw.uniform(*map(log, ELEMENTS))) / size
    pixels = max(min(pixels, most_pixels, MOST_MACS / size**2), LEAST_PIXELS)
    aspect = sqrt(draw.choice([1, 1, 4 / 3, 2]))
    sides = (max(round(sqrt(pixels) * x / multiple), 1) * multiple for x in (1 / aspect, aspect))
    return conv(build.placeholder("x", (1, *sides, min(size, 32))), size)


def _twice(block, **sizes):
    """Layers between the blocks keep a compiler from merging them."""

    def network(draw):
        x = _image(draw, **sizes)
        size, seed = width(x), draw.integers(1 << 32)
        x = conv(block(x, np.random.default_rng(seed)), size)
        grown = x.size > ELEMENTS[1] or min(x.shape[1:3]) < 4
        return conv(x if grown else conv(block(x, np.random.default_rng(seed)), size), 32)

    return network


def _stage(block, channels, most_pixels=12000):
    """So many cheap blocks that they outweigh the ports."""

    def network(draw):
        x, seed = _image(draw, channels, most_pixels=most_pixels), draw.integers(1 << 32)
        for _ in range(STAGE_BLOCKS):
            x = block(x, np.random.default_rng(seed))
        return conv(x, 32, 1, 2)

    return network


def _pick(draw, *choices):
    return choices[draw.integers(len(choices))]


def _wider(x, draw):
    """Channels for a 3x3 layer that is not too large."""
    most = min(MOST_MACS / x.size / 9, 512)
    return int(max(min(width(x) * _pick(draw, 0.25, 0.5, 1, 1, 2), most), 4))


def _planar_image(height, width):
    return build.transpose(build.placeholder("x", (1, 3, height, width)), build.TO_NHWC)


def _stem(draw):
    side, (kernel, stride) = _pick(draw, 128, 224, 320, 416, 640), _pick(draw, *_STEMS)
    x = _planar_image(side, side * _pick(draw, 4, 4, 6) // 4)
    size = _pick(draw, 16, 24, 32, 64) * max(stride // 4, 1)
    return conv(conv(x, size, kernel, stride, pad=kernel // 2 * (kernel % 2)), 32, 1, 2)


def _thin_stem(draw):
    side = _pick(draw, 128, 224, 320, 480)
    x = _planar_image(side, side)
    x = _pick(draw, blocks.space_to_depth, lambda x: blocks.average(x, 3, 2, 1), blocks.norm)(x)
    return conv(conv(x, 16, 3, 2), 32)


def _head(draw):
    """A few channels at many pixels leave the NPU."""
    x = _image(draw, (8, 16, 32, 64))
    last = _pick(draw, blocks.up_conv, conv, lambda x, size: _doubled(conv(x, size, 3)))
    return build.transpose(last(x, _pick(draw, 2, 4, 12, 19)), build.TO_NCHW)


def _classes(draw):
    x = conv(_image(draw, (32, 64)), _pick(draw, 4, 19, 80))
    return build.apply(ops.ArgMax(), _doubled(x))


def _classifier(draw):
    x = blocks.mean(_image(draw, (256, 512, 1024, 2048), most_pixels=100))
    return blocks.dense(conv(x, _pick(draw, 256, 1280)), 1000)


def _doubled(x):
    return build.apply(ops.Bilinear((2 * x.shape[1], 2 * x.shape[2]), "half_pixel"), x)


def _inverted(x, draw):
    act = _pick(draw, "relu6", "silu", "hardswish")
    y = depthwise(conv(x, width(x) * _pick(draw, 2, 4), act=act), _pick(draw, 3, 5), act=act)
    return add(x, conv(y, width(x), act=None))


def _transposed_conv(x, draw):
    kernel, size = _pick(draw, 2, 2, 3, 4), max(width(x) // 4, 2)
    window = Window((kernel, kernel), (2, 2), pads=(kernel // 3,) * 2 + (kernel // 4,) * 2)
    weights = blocks.random(size, kernel, kernel, width(x)), blocks.random(size)
    return build.apply(ops.ConvTranspose(window), x, *map(build.constant, weights))


def _branches(x, draw):
    size = max(width(x) // 4 - _pick(draw, 0, 0, 1), 2)
    x = conv(x, size)
    parts = [conv(x, size, 3, dilation=dilation, act=None) for dilation in (1, 2, 4, 8)]
    return concat(parts[0], *(add(a, b) for a, b in pairwise(parts)))


def _split(x, draw):
    half = width(x) // 2
    return concat(
        build.take(x, 3, range(half, 2 * half)), conv(build.take(x, 3, range(half)), half)
    )


def _shuffle(x, draw):
    half = width(x) // 2
    if draw.random() < 0.5:
        return build.take(x, 3, [i // 2 + i % 2 * half for i in range(2 * half)])
    return add(*(build.take(x, 3, range(start, 2 * half, 2)) for start in (0, 1)))


def _rows(x, draw):
    """Pixels as the rows of a matrix, as a detector's head has them."""
    y = build.concat([blocks.tokens(conv(x, width(x) // 2)) for _ in range(2)], 1)
    return build.reshape(y, x.shape)


def _planes(x, draw):
    return build.reshape(build.transpose(blocks.tokens(x), (0, 2, 1)), x.shape)


def _heads(x, draw):
    return max(width(x) // _pick(draw, 16, 32, 32, 64), 1)


def _encoder(draw):
    x = blocks.tokens(_image(draw, _WIDTHS, multiple=1, most_pixels=_pick(draw, 200, 400, 900)))
    if draw.random() < 0.5:
        x = build.concat([build.constant(blocks.random(1, 1, width(x))), x], 1)
    return blocks.encoder(x, _heads(x, draw))


def _attention(x, draw):
    return build.reshape(blocks.attention(blocks.tokens(x), _heads(x, draw)), x.shape)


def _windows(draw):
    side = _pick(draw, 4, 7, 8, 12)
    x = _image(draw, _WIDTHS[:-1], multiple=2 * side, most_pixels=800)
    y = blocks.window_attention(
        blocks.layer_norm(x), _heads(x, draw), side, side // _pick(draw, 2, 99)
    )
    return conv(add(x, y), 32)


def _reduced(x, draw):
    stride = max(round(sqrt(x.shape[1] * x.shape[2] / _pick(draw, 64, 256))), 1)
    return blocks.reduced_attention(x, _heads(x, draw), stride)


def _pairs(draw):
    """Every pixel against every other, by a few channels."""
    x = _image(draw, (16, 32, 64, 128), most_pixels=_pick(draw, 1000, 2500, 4000))
    a, b = (blocks.tokens(conv(x, max(width(x) // 4, 4), act=None)) for _ in range(2))
    scores = build.apply(ops.MatMul(), a, build.transpose(b, (0, 2, 1)))
    y = build.apply(ops.MatMul(), build.apply(ops.Softmax(), scores), blocks.tokens(x))
    return conv(build.reshape(y, x.shape), 32)


def _channel_pairs(x, draw):
    rows = blocks.tokens(x)
    scores = build.apply(ops.MatMul(), build.transpose(rows, (0, 2, 1)), rows)
    return build.reshape(build.apply(ops.MatMul(), rows, scores), x.shape)


def _sampled(draw):
    images, size = _pick(draw, (1, 32), (1, 64), (8, 16), (8, 32), (200, 1), (1000, 1))
    side, places = _pick(draw, 16, 40), _pick(draw, 9, 30, 60) if size > 1 else 9
    x = build.unary("tanh", build.placeholder("x", (images, side, side, size)))
    grid = build.unary("tanh", build.placeholder("grid", (images, places, places, 2)))
    return build.unary("tanh", build.apply(ops.GridSample(), x, grid))


def _small(draw):
    """Many operators on few values."""
    x = build.placeholder("x", (1, _pick(draw, 1, 16, 100, 300), _pick(draw, 4, 16, 64)))
    for _ in range(8):
        y = blocks.dense(x, width(x))
        x = mul(add(x, y), build.unary("sigmoid", y))
    return x


def _batches(draw):
    """A few values for each of many queries, as deformable attention has them."""
    shape = _pick(draw, 30, 100, 300), _pick(draw, 4, 8), _pick(draw, 3, 4, 12), _pick(draw, 2, 8)
    x = build.unary("tanh", build.placeholder("x", shape))
    for _ in range(2):
        x = build.transpose(add(mul(x, blocks.random(*x.shape[2:])), x), (1, 0, 2, 3))
    return build.reduce("sum", x, [2])


def _prelu(x, draw):
    return build.binary("prelu", blocks.norm(concat(x, conv(x, 8))), blocks.random(width(x) + 8))


def _pooled(op, *windows):
    return lambda x, draw: blocks.pool(x, *_pick(draw, *windows), op=op)


_STEMS = (3, 2), (3, 2), (3, 1), (7, 2), (6, 2), (4, 4), (7, 4)
_WIDTHS = 64, 96, 128, 192, 256, 384, 768
_THIN = {"channels": CHANNELS[:9]}
KINDS = {
    "pointwise": _twice(lambda x, draw: conv(x, int(width(x) * _pick(draw, 0.5, 1, 2)))),
    "conv": _twice(lambda x, draw: conv(x, _wider(x, draw), 3)),
    "deep conv": _twice(
        lambda x, draw: blocks.basic(x, width(x)), channels=(64, 128, 256, 512), most_pixels=800
    ),
    "thin conv": _twice(
        lambda x, draw: conv(x, _wider(x, draw), _pick(draw, 3, 5, (1, 5))), **_THIN
    ),
    "strided": _twice(lambda x, draw: conv(x, _wider(x, draw), _pick(draw, 1, 3, 3), 2)),
    "dilated": _twice(
        lambda x, draw: conv(x, _wider(x, draw), 3, dilation=_pick(draw, 2, 4, 8, 16))
    ),
    "branches": _twice(_branches, channels=CHANNELS[4:15]),
    "depthwise": _twice(lambda x, draw: depthwise(x, _pick(draw, 3, 3, 5, 7))),
    "strided depthwise": _twice(lambda x, draw: depthwise(x, _pick(draw, 3, 5), 2)),
    "dilated depthwise": _twice(
        lambda x, draw: conv(x, width(x), 3, groups=width(x), dilation=_pick(draw, 2, 4, 8, 16)),
        **_THIN,
    ),
    "grouped": _twice(
        lambda x, draw: conv(x, width(x), 3, groups=width(x) // _pick(draw, 4, 8, 16, 48)),
        channels=(96, 144, 192, 384, 768),
    ),
    "inverted": _twice(_inverted, channels=CHANNELS[2:14], most_pixels=8000),
    "transposed conv": _twice(_transposed_conv),
    "stem": _stem,
    "thin stem": _thin_stem,
    "head": _head,
    "classes": _classes,
    "classifier": _classifier,
    "small": _small,
    "batches": _batches,
    "lookup": _twice(
        lambda x, draw: conv(x, width(x), act=_pick(draw, "gelu", "sigmoid", "hardswish", "tanh"))
    ),
    "silu": _twice(lambda x, draw: conv(x, width(x), act="silu")),
    "prelu": _twice(_prelu),
    "sum": _twice(lambda x, draw: _pick(draw, add, mul)(add(x, conv(x, width(x), act=None)), x)),
    "excite": _twice(lambda x, draw: blocks.excite(x, width(x) // 4)),
    "channel sum": _twice(lambda x, draw: mul(x, build.reduce(_pick(draw, "mean", "max"), x, [3]))),
    "max pool": _twice(_pooled(ops.MaxPool, (3, 2, 1), (2, 2), (5, 1, 2), (3, 1, 1), (9, 1, 4))),
    "average pool": _twice(_pooled(ops.AveragePool, (3, 2, 1), (2, 2), (3, 1, 1))),
    "nearest": _twice(lambda x, draw: blocks.doubled(conv(x, width(x) // 2))),
    "bilinear": _twice(
        lambda x, draw: blocks.resized(blocks.pool(x, *[_pick(draw, 2, 2, 4, 8)] * 2), x),
        multiple=8,
    ),
    "concat": _twice(lambda x, draw: concat(x, conv(x, int(width(x) * _pick(draw, 0.5, 1))))),
    "split": _twice(_split),
    "shuffle": _twice(_shuffle, channels=CHANNELS[3:14]),
    "space to depth": _twice(
        lambda x, draw: blocks.space_to_depth(x), multiple=4, channels=CHANNELS[:14]
    ),
    "depth to space": _twice(lambda x, draw: blocks.depth_to_space(x, 2), most_pixels=8000),
    "rows": _twice(_rows),
    "planes": _twice(_planes),
    "softmax": _twice(lambda x, draw: build.apply(ops.Softmax(), x)),
    "layer norm": _twice(lambda x, draw: add(x, blocks.layer_norm(x)), channels=(32, *_WIDTHS)),
    "instance norm": _twice(lambda x, draw: build.apply(ops.InstanceNorm(1e-5), x)),
    "encoder": _encoder,
    "attention": _twice(_attention, channels=_WIDTHS[:-1], most_pixels=500),
    "windows": _windows,
    "reduced attention": _twice(_reduced, channels=(32, *_WIDTHS[:-2]), most_pixels=16000),
    "pairs": _pairs,
    "channel pairs": _twice(_channel_pairs, channels=CHANNELS[2:11], most_pixels=8000),
    "sampled": _sampled,
    "pointwise stage": _stage(lambda x, draw: conv(x, width(x)), CHANNELS[4:]),
    "conv stage": _stage(lambda x, draw: conv(x, width(x), 3), (32, 64, 128, 256), 5000),
    "residual stage": _stage(
        lambda x, draw: blocks.bottleneck(x, width(x) // 4, width(x)), (128, 256, 512, 1024), 3000
    ),
    "grouped stage": _stage(
        lambda x, draw: conv(x, width(x), 3, groups=_pick(draw, 8, 32)), (128, 256, 512), 3000
    ),
    "inverted stage": _stage(_inverted, CHANNELS[2:14], 3000),
    "separable stage": _stage(
        lambda x, draw: conv(depthwise(x, _pick(draw, 3, 3, 5, 7)), width(x)), CHANNELS[4:]
    ),
    "lookup stage": _stage(
        lambda x, draw: conv(x, width(x), act=_pick(draw, "silu", "silu", "gelu")), CHANNELS[4:15]
    ),
    "excited stage": _stage(
        lambda x, draw: blocks.excite(conv(x, width(x)), width(x) // 4), CHANNELS[8:], 3000
    ),
    "dense stage": _stage(
        lambda x, draw: concat(x, conv(blocks.norm(x, "relu"), _pick(draw, 24, 32))),
        CHANNELS[4:16],
        3000,
    ),
    "pooled stage": _stage(
        lambda x, draw: conv(
            blocks.pool(x, 3, 1, 1, op=_pick(draw, ops.MaxPool, ops.AveragePool)), width(x)
        ),
        CHANNELS[4:],
        3000,
    ),
}


def generate(kind, number):
    y = KINDS[kind](np.random.default_rng([crc32(kind.encode()), number]))
    inputs = (x for x in Graph((), {"y": y}).nodes if isinstance(x.op, ops.Input))
    return Graph(tuple(inputs), {"y": y})
