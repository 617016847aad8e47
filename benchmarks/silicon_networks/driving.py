"""The dense parts of networks that see from above: BEVDet, CenterPoint and PETR."""

from camshaft.ir import build, ops

from .blocks import add, basic, concat, conv, doubled, mean, mul, pool, resnet_stages, up_conv
from .transformers import decoder


def _merged(near, far):
    return conv(add(conv(near, 256, act=None), doubled(conv(far, 256, act=None))), 256, 3, act=None)


def _centre_head(x, classes):
    """For each task: offset, height, size, rotation, velocity and a heat map."""
    x = conv(x, 64, 3)
    sizes = (size for count in classes for size in (2, 1, 3, 2, 2, count))
    return [conv(conv(x, 64, 3), size, 3, act=None) for size in sizes]


def _enlarged(x, factor):
    return build.apply(ops.Bilinear((factor * x.shape[1], factor * x.shape[2]), "align_corners"), x)


def bevdet_encoder(x):
    x = _merged(*resnet_stages(x, (3, 4, 6, 3), 64)[2:])
    return build.apply(ops.Softmax(), conv(x, 59, act=None)), conv(x, 64, act=None)


def bevdet_decoder(x):
    levels = [x := basic(basic(x, size, 2), size) for size in (128, 256, 512)]
    x = conv(conv(concat(levels[0], _enlarged(levels[2], 4)), 512, 3), 512, 3)
    return _centre_head(conv(conv(_enlarged(x, 2), 256, 3), 256, act=None), [10])


def centerpoint(x):
    """What follows the sparse convolutions."""
    levels = []
    for size, stride in ((128, 1), (256, 2)):
        for layer in range(6):
            x = conv(x, size, 3, 1 if layer else stride)
        levels.append(x)
    return _centre_head(concat(conv(levels[0], 256), up_conv(x, 256)), [1, 2, 2, 1, 2, 2])


def petr(x, frames):
    """On VoVNet-99. The features of earlier frames are kept, and not made again."""
    x, levels = conv(conv(conv(x, 64, 3, 2), 64, 3), 128, 3, 2), []
    for inner, size, depth in ((128, 256, 1), (160, 512, 3), (192, 768, 9), (224, 1024, 3)):
        x = pool(x, 3, 2, ceil=True) if levels else x
        for block in range(depth):
            parts = [x]
            for _ in range(5):
                parts.append(conv(parts[-1], inner, 3))
            y = conv(concat(*parts), size)
            y = mul(y, conv(mean(y), size, act="hardsigmoid"))
            x = add(x, y) if block else y
        levels.append(x)
    x = build.reshape(conv(_merged(*levels[2:]), 256, act=None), (1, -1, 256))
    return decoder(build.concat([x] * frames, 1), 900)
