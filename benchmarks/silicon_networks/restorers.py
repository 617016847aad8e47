"""Denoising and super-resolution: thin layers that keep the image's size."""

from camshaft.ir import build, ops

from .blocks import add, concat, conv, depth_to_space, doubled, mul, random


def dncnn(image):
    x = image
    for _ in range(16):
        x = conv(x, 64, 3)
    return build.binary("sub", image, conv(x, 1, 3, act=None))


def quicksrnet(x, size, depth):
    for _ in range(1 + depth):
        x = conv(x, size, 3)
    return depth_to_space(conv(x, 48, 3), 4)


def compact_esrgan(image):
    x = image
    for _ in range(33):
        x = build.binary("prelu", conv(x, 64, 3, act=None), random(64))
    base = build.apply(ops.Upsample((4, 4)), image)
    return add(depth_to_space(conv(x, 48, 3, act=None), 4), base)


def esrgan(x):
    def leaky(x, size):
        return build.unary("leaky_relu", conv(x, size, 3, act=None), 0.2)

    def dense_block(x):
        parts = [x]
        for _ in range(4):
            parts.append(leaky(concat(*parts), 32))
        return add(conv(concat(*parts), 64, 3, act=None), x)

    x = first = conv(x, 64, 3, act=None)
    for _ in range(23):
        x = add(mul(dense_block(dense_block(dense_block(x))), 0.2), x)
    x = leaky(doubled(leaky(doubled(add(first, conv(x, 64, 3, act=None))), 64)), 64)
    return conv(leaky(x, 64), 3, 3, act=None)
