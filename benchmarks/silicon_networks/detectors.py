"""Detectors. All but YOLOv8 end at their heads' last layers, as NVIDIA cuts them for the DLA."""

from camshaft.ir import build, ops

from .blocks import add, concat, conv, depthwise, doubled, mul, pool, random, resnet_stages, width


def resnet34_backbone(x):
    return resnet_stages(x, (3, 4, 6, 3))[1:]


def retinanet(x, classes, inner=0, groups=1):
    *_, near, middle, far = resnet_stages(x, (3, 4, 6, 3), inner, groups)
    merged = [conv(far, 256, act=None)]
    for stage in (middle, near):
        merged.append(add(conv(stage, 256, act=None), doubled(merged[-1])))
    levels = [conv(each, 256, 3, act=None) for each in reversed(merged)]
    for _ in range(2):
        levels.append(conv(levels[-1], 256, 3, 2))
    outputs = []
    for level in levels:
        for size in (classes, 4):
            x = level
            for _ in range(4):
                x = conv(x, 256, 3)
            outputs.append(conv(x, 9 * size, 3, act=None))
    return outputs


def ssd_resnet34(x):
    levels = resnet_stages(x, (3, 4, 6), strides=(1, 2, 1))[-1:]
    extras = (
        (256, 512, 2, 1),
        (256, 512, 2, 1),
        (128, 256, 2, 1),
        (128, 256, 2, 0),
        (128, 256, 1, 0),
    )
    for inner, size, stride, pad in extras:
        levels.append(conv(conv(levels[-1], inner), size, 3, stride, pad=pad))
    anchors = zip(levels, (4, 6, 6, 6, 4, 4), strict=True)
    return [conv(level, count * (81 + 4), 3, 3, act=None) for level, count in anchors]


def ssd_mobilenet_v1(x):
    x, levels = conv(x, 32, 3, 2), []
    for size, depth in ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2)):
        for block in range(depth):
            x = conv(depthwise(x, 3, 1 if block or size == 64 else 2), size)
        if size >= 512:
            levels.append(x)
    for size in (512, 256, 256, 128):
        levels.append(conv(conv(levels[-1], size // 2), size, 3, 2))
    anchors = zip(levels, (3, 6, 6, 6, 6, 6), strict=True)
    return [conv(level, count * (91 + 4), act=None) for level, count in anchors]


def _silu(x, outputs, kernel=1, stride=1, pad=None):
    return conv(x, outputs, kernel, stride, act="silu", pad=pad)


def _yolo(x, block, depths):
    """From the stem's output to three levels of features."""
    stages = []
    for depth in depths:
        size = 2 * width(x)
        stages.append(x := block(_silu(x, size, 3, 2), size, depth, residual=True))
    parts = [_silu(x, width(x) // 2)]
    for _ in range(3):
        parts.append(pool(parts[-1], 5, 1, 2))
    return *stages[1:3], _silu(concat(*parts), width(x))


def _c3(x, outputs, depth=1, residual=False):
    y = _silu(x, outputs // 2)
    for _ in range(depth):
        changed = _silu(_silu(y, width(y)), width(y), 3)
        y = add(y, changed) if residual else changed
    return _silu(concat(y, _silu(x, outputs // 2)), outputs)


def _c2f(x, outputs, depth=1, residual=False):
    x, half = _silu(x, outputs), outputs // 2
    parts = [build.take(x, 3, range(half)), build.take(x, 3, range(half, outputs))]
    for _ in range(depth):
        changed = _silu(_silu(parts[-1], half, 3), half, 3)
        parts.append(add(parts[-1], changed) if residual else changed)
    return _silu(concat(*parts), outputs)


def yolov5s(x):
    near, middle, far = _yolo(_silu(x, 32, 6, 2, pad=2), _c3, (1, 2, 3, 1))
    far = _silu(far, 256)
    middle = _silu(_c3(concat(doubled(far), middle), 256), 128)
    levels = [_c3(concat(doubled(middle), near), 128)]
    for beside in (middle, far):
        size = width(beside)
        levels.append(_c3(concat(_silu(levels[-1], size, 3, 2), beside), 2 * size))
    return [conv(level, 255, act=None) for level in levels]


def yolov8n(x):
    near, middle, far = _yolo(_silu(x, 16, 3, 2), _c2f, (1, 2, 2, 1))
    middle = _c2f(concat(doubled(far), middle), 128)
    levels = [_c2f(concat(doubled(middle), near), 64)]
    for beside in (middle, far):
        size = width(beside)
        levels.append(_c2f(concat(_silu(levels[-1], size // 2, 3, 2), beside), size))

    def head(size):
        maps = [conv(_silu(_silu(x, size, 3), size, 3), size, act=None) for x in levels]
        return build.concat([build.reshape(x, (1, -1, size)) for x in maps], 1)

    bins = build.transpose(build.reshape(head(64), (1, -1, 4, 16)), (0, 2, 1, 3))
    sides = build.reshape(conv(build.apply(ops.Softmax(), bins), 1, act=None), (1, 4, -1))
    boxes = mul(add(sides, random(*sides.shape)), random(1, 1, sides.shape[2]))
    scores = build.unary("sigmoid", head(80))
    return boxes, build.reduce("max", scores, [2]), build.apply(ops.ArgMax(), scores)
