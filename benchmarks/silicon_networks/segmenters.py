"""Segmentation networks, as Qualcomm AI Hub Models exports them."""

from camshaft.ir import build, ops

from .blocks import (
    activate,
    add,
    average,
    basic,
    bottleneck,
    concat,
    conv,
    doubled,
    excite,
    mean,
    mul,
    norm,
    pool,
    resized,
    resnet_stages,
    up_conv,
    width,
)


def fcn_resnet50(image):
    x = resnet_stages(image, (3, 4, 6, 3), 64, strides=(1, 2, 1, 1), dilations=(1, 1, 2, 4))[-1]
    return build.apply(ops.ArgMax(), resized(conv(conv(x, 512, 3), 21, act=None), image))


def unet(x):
    skips = [conv(conv(x, 64, 3), 64, 3)]
    for size in (128, 256, 512, 1024):
        skips.append(conv(conv(pool(skips[-1], 2, 2), size, 3), size, 3))
    x = skips.pop()
    for skip in reversed(skips):
        size = width(skip)
        x = conv(conv(concat(skip, up_conv(x, size)), size, 3), size, 3)
    return conv(x, 2, act=None)


def bisenet(image):
    detail = conv(conv(conv(image, 64, 3, 2), 128, 3, 2), 256, 3, 2)
    *_, middle, last = resnet_stages(image, (2, 2, 2, 2))
    near, far = (mul(x, conv(mean(x), width(x), act="sigmoid")) for x in (middle, last))
    x = conv(concat(detail, resized(near, detail), resized(mul(far, mean(last)), detail)), 12, 3)
    return conv(resized(add(x, excite(x, 12)), image), 12, act=None)


def _relu(x):
    return build.unary("clip", x, 0, float("inf"))


def _stage(x, outputs, stride=1, depth=2):
    for block in range(depth):
        x = basic(x, outputs, 1 if block else stride, "relu" if block < depth - 1 else None)
    return x


def _trunk(x):
    """To an eighth of the image's height and width."""
    x = activate(_stage(conv(conv(x, 32, 3, 2), 32, 3, 2), 32), "relu")
    return activate(_stage(x, 64, 2), "relu")


def _late(x, outputs, kernel=1, groups=1):
    """A layer whose BatchNorm and ReLU come first."""
    return conv(norm(x, "relu"), outputs, kernel, act=None, groups=groups)


def _scales(x, size):
    pooled = average(x, 5, 2, 2), average(x, 9, 4, 4), average(x, 17, 8, 8), mean(x)
    return _late(x, size), [resized(_late(each, size), x) for each in pooled]


def _head(x, size):
    return conv(conv(norm(x, "relu"), size, 3), 19, act=None)


def ddrnet23_slim(x):
    high = low = _trunk(x)
    for size in (128, 256):
        low, high = _stage(low, size, 2), _stage(high, 64)
        down = _relu(high) if size == 128 else conv(_relu(high), 128, 3, 2)
        high = add(high, resized(conv(_relu(low), 64, act=None), high), "relu")
        low = add(low, conv(down, size, 3, 2, act=None), "relu")
    high, low = bottleneck(high, 64, 128, act=None), bottleneck(low, 256, 512, 2, act=None)
    first, scales = _scales(low, 128)
    parts = [first]
    for scale in scales:
        parts.append(_late(add(scale, parts[-1]), 128, 3))
    return _head(add(resized(add(_late(concat(*parts), 128), _late(low, 128)), high), high), 64)


def pidnet_s(x):
    def blend(gate, a, b):
        return add(mul(gate, a), mul(build.binary("sub", 1.0, gate), b))

    def attend(detail, context):
        query, key = resized(conv(context, 32, act=None), detail), conv(detail, 32, act=None)
        gate = build.unary("sigmoid", build.reduce("sum", mul(query, key), [3]))
        return activate(blend(gate, resized(context, detail), detail), "relu")

    detail = context = edges = _trunk(x)
    for size, edge_size in ((128, 32), (256, 64)):
        context = activate(_stage(context, size, 2, 3), "relu")
        detail = attend(_stage(detail, 64), conv(context, 64, act=None))
        edges = basic(edges, 32, act=None) if size == 128 else bottleneck(edges, 32, 64, act=None)
        edges = add(edges, resized(conv(context, edge_size, 3, act=None), edges), "relu")
    detail, edges = (bottleneck(each, 64, 128, act=None) for each in (detail, edges))
    x = bottleneck(bottleneck(context, 256, 512, 2), 256, 512, act=None)
    first, scales = _scales(x, 96)
    mixed = _late(concat(*(add(scale, first) for scale in scales)), 384, 3, groups=4)
    context = resized(add(_late(concat(first, mixed), 128), _late(x, 128)), detail)
    gate = build.unary("sigmoid", edges)
    sides = (
        add(mul(build.binary("sub", 1.0, gate), context), detail),
        add(context, mul(gate, detail)),
    )
    return _head(add(*(conv(side, 128, act=None) for side in sides)), 128)


def ffnet(x, depths):
    x, levels = conv(conv(x, 32, 3, 2), 64, 3, 2), []
    for size, adapted, depth in zip((64, 128, 192, 320), (64, 128, 128, 256), depths, strict=True):
        for block in range(depth):
            x = basic(x, size, 1 if block else 2)
        levels.append(conv(x, adapted))
    x, parts = levels.pop(), []
    for size in (32, 64, 96):
        parts.append(build.apply(ops.Upsample((1 << len(levels),) * 2), conv(x, size, 3)))
        level = levels.pop()
        x = add(doubled(conv(x, width(level))), level)
    return conv(conv(concat(conv(x, 96, 3), *parts), 256, 3), 19, act=None)
