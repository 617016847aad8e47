"""Transformers for images and text. Those for text start at their embedded tokens."""

from camshaft.ir import build, ops

from .blocks import (
    activate,
    add,
    attention,
    basic,
    classify,
    concat,
    conv,
    dense,
    depthwise,
    encoder,
    layer_norm,
    perceptron,
    random,
    reduced_attention,
    resized,
    resnet_stages,
    space_to_depth,
    tokens,
    up_conv,
    width,
    window_attention,
)


def _patches(x, size, side):
    x = tokens(conv(x, size, side, side, act=None, pad=0))
    x = build.concat([build.constant(random(1, 1, size)), x], 1)
    return add(x, random(*x.shape))


def vit_b_16(x, biased=False):
    x = _patches(x, 768, 16)
    for _ in range(12):
        x = encoder(x, 12, biased=biased)
    return dense(build.take(layer_norm(x), 1, [0]), 1000)


def _post_norm(x, heads, inner=0, act="gelu"):
    x = layer_norm(add(x, attention(x, heads)))
    return layer_norm(add(x, perceptron(x, inner, act)))


def bert(x, depth, words=0):
    x = layer_norm(tokens(x))
    for _ in range(depth):
        x = _post_norm(x, 12)
    if not words:
        return build.reduce("mean", x, [1])
    return build.take(dense(layer_norm(activate(dense(x, width(x)), "gelu")), words), 1, [0])


def swin(x, size, depths):
    x = layer_norm(conv(x, size, 4, 4, act=None, pad=0))
    for stage, depth in enumerate(depths):
        x = dense(layer_norm(space_to_depth(x)), 2 * width(x)) if stage else x
        for block in range(depth):
            shift = 3 if block % 2 and x.shape[1] > 7 else 0
            x = add(x, window_attention(layer_norm(x), width(x) // 32, 7, shift))
            x = add(x, perceptron(layer_norm(x)))
    return classify(layer_norm(x))


def segformer_b0(x):
    levels = []
    for size, stride in ((32, 8), (64, 4), (160, 2), (256, 1)):
        x = layer_norm(conv(x, size, *((3, 2) if levels else (7, 4)), act=None))
        for _ in range(2):
            x = add(x, reduced_attention(layer_norm(x), size // 32, stride))
            x = add(x, dense(depthwise(dense(layer_norm(x), 4 * size), 3, act="gelu"), size))
        levels.append(x := layer_norm(x))
    parts = [dense(levels[0], 256), *(resized(dense(x, 256), levels[0]) for x in levels[1:])]
    return conv(conv(concat(*parts), 256), 150, act=None)


def decoder(memory, queries):
    """Six layers in which learnt queries read an image's tokens."""
    x, keys = build.constant(random(1, queries, 256)), add(memory, random(*memory.shape))
    for layer in range(6):
        x = layer_norm(add(x, attention(x, 8))) if layer else x  # the first is constant
        x = layer_norm(add(x, attention(add(x, random(*x.shape)), 8, keys, memory)))
        x = layer_norm(add(x, perceptron(x, 2048, "relu")))
    return dense(x, 92), dense(perceptron(x, 256, "relu"), 4)


def detr(x, depths):
    x = tokens(conv(resnet_stages(x, depths, 64)[-1], 256, act=None))
    for _ in range(6):
        x = _post_norm(add(x, random(*x.shape)), 8, 2048, "relu")
    return decoder(x, 100)


def depth_anything_small(image):
    """DINOv2, and a DPT head on every third layer."""

    def image_of(x, size):
        patches = build.take(layer_norm(x), 1, range(1, x.shape[1]))
        return conv(build.reshape(patches, (1, 37, 37, -1)), size, act=None)

    x, levels = _patches(image, 384, 14), []
    for size in (48, 96, 192, 384):
        for _ in range(3):
            x = encoder(x, 6)
        levels.append(image_of(x, size))
    levels[:2] = up_conv(levels[0], 48, 4), up_conv(levels[1], 96)
    levels[3] = conv(levels[3], 384, 3, 2, act=None)
    *levels, x = (conv(level, 64, 3, act=None) for level in levels)
    for level in reversed(levels):
        x = add(conv(resized(basic(x, 64), level), 64, act=None), basic(level, 64))
    x = conv(build.apply(ops.Bilinear((296, 296), "align_corners"), basic(x, 64)), 64, act=None)
    return conv(conv(resized(conv(x, 32, 3, act=None), image), 32, 3), 1)
