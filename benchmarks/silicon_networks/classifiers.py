"""ImageNet classifiers, in torchvision's configurations."""

from camshaft.ir import build

from .blocks import (
    add,
    average,
    bottleneck,
    classify,
    concat,
    conv,
    dense,
    depthwise,
    excite,
    layer_norm,
    mean,
    norm,
    perceptron,
    pool,
    resnet_stages,
    width,
)


def resnet(x, depths, inner=0, groups=1):
    return classify(resnet_stages(x, depths, inner, groups)[-1])


def regnet(x, depths, widths, group_width, excited=False):
    x = conv(x, 32, 3, 2)
    for depth, size in zip(depths, widths, strict=True):
        for block in range(depth):
            settings = {"groups": size // group_width, "squeezed": width(x) // 4 * excited}
            x = bottleneck(x, size, size, 1 if block else 2, **settings)
    return classify(x)


def densenet121(x):
    x = pool(conv(x, 64, 7, 2), 3, 2, 1)
    for stage, depth in enumerate((6, 12, 24, 16)):
        parts = [average(conv(norm(x, "relu"), width(x) // 2, act=None), 2, 2) if stage else x]
        for _ in range(depth):
            parts.append(conv(conv(norm(concat(*parts), "relu"), 128), 32, 3, act=None))
        x = concat(*parts)
    return classify(norm(x, "relu"))


def squeezenet(x):
    x = conv(x, 64, 3, 2, pad=0)
    for stage in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = pool(x, 3, 2, ceil=True)
        for size in stage:
            x = conv(x, size)
            x = concat(conv(x, 4 * size), conv(x, 4 * size, 3))
    return mean(conv(x, 1000))


def googlenet(x):
    stages = (
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    )
    x = conv(conv(pool(conv(x, 64, 7, 2), 3, 2, ceil=True), 64), 192, 3)
    for kernel, stage in zip((3, 3, 2), stages, strict=True):
        x = pool(x, kernel, 2, ceil=True)
        for a, b, c, d, e, f in stage:
            branches = conv(conv(x, b), c, 3), conv(conv(x, d), e, 3)
            x = concat(conv(x, a), *branches, conv(pool(x, 3, 1, 1), f))
    return classify(x)


def inception_v3(x):
    row, column = (1, 7), (7, 1)

    def chain(x, *layers):
        for layer in layers:
            x = conv(x, *layer)
        return x

    def halved(x, outputs):
        return conv(x, outputs, 3, 2, pad=0)

    def forked(x):
        return conv(x, 384, (1, 3)), conv(x, 384, (3, 1))

    x = pool(conv(conv(halved(x, 32), 32, 3, pad=0), 64, 3), 3, 2)
    x = pool(conv(conv(x, 80), 192, 3, pad=0), 3, 2)
    for pooled in (32, 64, 64):
        branches = chain(x, (48,), (64, 5)), chain(x, (64,), (96, 3), (96, 3))
        x = concat(conv(x, 64), *branches, conv(average(x, 3, 1, 1), pooled))
    x = concat(halved(x, 384), halved(chain(x, (64,), (96, 3)), 96), pool(x, 3, 2))
    for size in (128, 160, 160, 192):
        short = chain(x, (size,), (size, row), (192, column))
        long = chain(x, (size,), (size, column), (size, row), (size, column), (192, row))
        x = concat(conv(x, 192), short, long, conv(average(x, 3, 1, 1), 192))
    long = chain(x, (192,), (192, row), (192, column))
    x = concat(halved(conv(x, 192), 320), halved(long, 192), pool(x, 3, 2))
    for _ in range(2):
        branches = *forked(conv(x, 384)), *forked(chain(x, (448,), (384, 3)))
        x = concat(conv(x, 320), *branches, conv(average(x, 3, 1, 1), 192))
    return classify(x)


def inverted(x, inner, outputs, kernel, stride, act, squeezed=0, **gate):
    y = depthwise(x if inner == width(x) else conv(x, inner, act=act), kernel, stride, act)
    y = conv(excite(y, squeezed, **gate) if squeezed else y, outputs, act=None)
    return add(x, y) if x.shape == y.shape else y


def mobilenet_v2(x):
    x = inverted(conv(x, 32, 3, 2, act="relu6"), 32, 16, 3, 1, "relu6")
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for size, depth, stride in stages:
        for block in range(depth):
            x = inverted(x, 6 * width(x), size, 3, 1 if block else stride, "relu6")
    return classify(conv(x, 1280, act="relu6"))


def mobilenet_v3_large(x):
    blocks = (  # inner and output channels, kernel, stride, squeezed channels
        *((16, 16, 3, 1, 0), (64, 24, 3, 2, 0), (72, 24, 3, 1, 0)),
        *((72, 40, 5, 2, 24), (120, 40, 5, 1, 32), (120, 40, 5, 1, 32)),
        *((240, 80, 3, 2, 0), (200, 80, 3, 1, 0), (184, 80, 3, 1, 0), (184, 80, 3, 1, 0)),
        *((480, 112, 3, 1, 120), (672, 112, 3, 1, 168)),
        *((672, 160, 5, 2, 168), (960, 160, 5, 1, 240), (960, 160, 5, 1, 240)),
    )
    x = conv(x, 16, 3, 2, act="hardswish")
    for *sizes, squeezed in blocks:
        act = "hardswish" if sizes[1] >= 80 else "relu"
        x = inverted(x, *sizes, act, squeezed, gate="hardsigmoid")
    return dense(conv(mean(conv(x, 960, act="hardswish")), 1280, act="hardswish"), 1000)


def shufflenet_v2(x):
    x = pool(conv(x, 24, 3, 2), 3, 2, 1)
    for half, depth in ((24, 4), (48, 8), (96, 4)):
        for block in range(depth):
            if block:
                kept, x = build.take(x, 3, range(half)), build.take(x, 3, range(half, 2 * half))
            else:
                kept = conv(depthwise(x, 3, 2, None), half)
            x = concat(kept, conv(depthwise(conv(x, half), 3, 1 if block else 2, None), half))
            x = build.take(x, 3, [i // 2 + i % 2 * half for i in range(2 * half)])
    return classify(conv(x, 1024))


def convnext(x, size, depths):
    x = layer_norm(conv(x, size, 4, 4, act=None, pad=0))
    for stage, depth in enumerate(depths):
        x = conv(layer_norm(x), 2 * width(x), 2, 2, act=None, pad=0) if stage else x
        for _ in range(depth):
            x = add(x, perceptron(layer_norm(depthwise(x, 7, act=None))))
    return dense(layer_norm(mean(x)), 1000)


def efficientnet(x, stem, sizes, depths, last, act="silu"):
    """The lite ones have ReLU6, and do not squeeze and excite."""
    x, forms = (
        conv(x, stem, 3, 2, act=act),
        ((3, 1), (3, 2), (5, 2), (3, 2), (5, 1), (5, 2), (3, 1)),
    )
    for stage, (size, depth, (kernel, stride)) in enumerate(zip(sizes, depths, forms, strict=True)):
        for block in range(depth):
            inner, squeezed = width(x) * (6 if stage else 1), width(x) // 4 if act == "silu" else 0
            x = inverted(
                x, inner, size, kernel, 1 if block else stride, act, squeezed, inner_act=act
            )
    return classify(conv(x, last, act=act))


def mnasnet05(x):
    x = inverted(conv(x, 16, 3, 2), 16, 8, 3, 1, "relu")
    stages = (
        (16, 3, 2, 3, 3),
        (24, 5, 2, 3, 3),
        (40, 5, 2, 6, 3),
        (48, 3, 1, 6, 2),
        (96, 5, 2, 6, 4),
    )
    for size, kernel, stride, factor, depth in (*stages, (160, 3, 1, 6, 1)):
        for block in range(depth):
            x = inverted(x, factor * width(x), size, kernel, 1 if block else stride, "relu")
    return classify(conv(x, 1280))


def mobilenet_v1(x, last_stride=2):
    x = conv(x, 32, 3, 2)
    stages = (64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, last_stride)
    for size, depth, stride in stages:
        for block in range(depth):
            x = conv(depthwise(x, 3, 1 if block else stride), size)
    return x


def yamnet(x):
    return dense(mean(mobilenet_v1(x)), 521)


def posenet(x):
    x = mobilenet_v1(x, last_stride=1)
    return [conv(x, size, act=None) for size in (17, 34, 32, 32)]
