"""Small transformers of several families, with outliers like those of trained ones."""

from itertools import count

import numpy as np

from camshaft import passes
from camshaft.ir import Graph, Window, build, ops
from camshaft.quantize import masks
from tests.models import kernel, noise, samples

SHAPE, WIDTH, HEADS = (1, 4, 4, 8), 32, 4
FEEDS = [{"x": x} for x in samples(*SHAPE, count=16)]
LOUD = np.where(np.arange(WIDTH) % 16 == 3, 30, 1).astype(np.float32)


class Blocks:
    def __init__(self):
        self.x, self._seeds = build.placeholder("x", SHAPE), count()

    def graph(self, y):
        return masks.tame(passes.simplify(Graph((self.x,), {"y": y})))

    def noise(self, *shape):
        return noise(*shape, seed=next(self._seeds))

    def dense(self, x, width=WIDTH, gains=1, bias=0.1):
        matrix = kernel(width, x.shape[-1], seed=next(self._seeds)) * np.reshape(gains, (-1, 1))
        return build.dense(x, matrix, bias * self.noise(width))

    def tokens(self):
        return build.reshape(self.dense(self.x, gains=LOUD), (1, -1, WIDTH))

    def affine(self, x):
        """Its gains make up for the loud channels."""
        gains = (1 + self.noise(x.shape[-1]) / 8) * np.resize(4 / LOUD, x.shape[-1])
        return build.binary("add", build.binary("mul", x, gains), self.noise(x.shape[-1]) / 8)

    def norm(self, x):
        return self.affine(build.apply(ops.LayerNorm(1e-5), x))

    def rms_norm(self, x):
        power = build.reduce("mean", build.unary("power", x, 2), [-1])
        return self.affine(build.binary("mul", x, build.unary("rsqrt", add(power, 1e-5))))

    def mlp(self, x):
        return self.dense(build.unary("gelu", self.dense(x, 4 * x.shape[-1])), x.shape[-1], 0.5)

    def attention(self, queries, keys, values, bias=None):
        """Its heads differ in size, and its keys and values are far from zero."""
        sizes = np.repeat(np.geomspace(1, 1 / 30, HEADS), WIDTH // HEADS)
        q, k = self.dense(queries, gains=sizes / 4), self.dense(keys, gains=1 / sizes, bias=100)
        v = self.dense(values, gains=sizes, bias=1)
        mixed = attend(heads(q), heads(k), heads(v), bias)
        return build.dense(mixed, kernel(WIDTH, WIDTH, seed=next(self._seeds)) / sizes / 20)

    def fused_attention(self, x, bias=None):
        qkv = build.reshape(self.dense(x, 3 * WIDTH), (*x.shape[:2], 3, HEADS, -1))
        qkv = build.transpose(qkv, (2, 0, 3, 1, 4))
        q, k, v = (build.reshape(build.take(qkv, 0, [i]), qkv.shape[1:]) for i in range(3))
        return self.dense(attend(build.binary("mul", q, 0.5), build.binary("mul", k, 0.5), v, bias))


def add(a, b):
    return build.binary("add", a, b)


def heads(x):
    return build.transpose(build.reshape(x, (*x.shape[:2], HEADS, -1)), (0, 2, 1, 3))


def attend(q, k, v, bias=None):
    scores = build.apply(ops.MatMul(), q, build.transpose(k, (0, 1, 3, 2)))
    weights = build.apply(ops.Softmax(), scores if bias is None else add(scores, bias))
    mixed = build.transpose(build.apply(ops.MatMul(), weights, v), (0, 2, 1, 3))
    return build.reshape(mixed, (*mixed.shape[:2], -1))


def vit(norm=Blocks.norm, pooled=False):
    """Pre-norm, with a class token, positions and LayerScale."""
    b = Blocks()
    x = build.concat([build.constant(b.noise(1, 1, WIDTH) * LOUD), b.tokens()], 1)
    x = add(x, b.noise(*x.shape))
    for _ in range(2):
        y = norm(b, x)
        x = add(x, build.binary("mul", b.attention(y, y, y), b.noise(WIDTH)))
        x = add(x, b.mlp(norm(b, x)))
    x = norm(b, x)
    return b.graph(b.dense(build.take(x, 1, [0]) if pooled else x, 10))


def detr():
    """Post-norm, with positions on the queries and keys. Its output is the last norm's."""
    b = Blocks()
    x = b.tokens()
    for _ in range(2):
        placed = add(x, b.noise(*x.shape))
        x = b.norm(add(x, b.attention(*(build.binary("mul", placed, 0.1),) * 2, x)))
        x = b.norm(add(x, b.mlp(x)))
    return b.graph(x)


def swin():
    """Shifted windows with a bias, one layer for queries, keys and values, and patch merging."""
    b = Blocks()

    def swapped(x, shape):
        parted = build.reshape(x, (2, 2, 2, 2, WIDTH))
        return build.reshape(build.transpose(parted, (0, 2, 1, 3, 4)), shape)

    def rolled(x, by):
        return build.concat([build.take(x, 1, range(by, 4)), build.take(x, 1, range(by))], 1)

    x = b.dense(b.x, gains=LOUD)
    windows = swapped(rolled(b.norm(x), 1), (4, 4, WIDTH))
    x = add(x, rolled(swapped(b.fused_attention(windows, b.noise(HEADS, 4, 4)), x.shape), 3))
    x = add(x, b.mlp(b.norm(x)))
    corners = [build.take(build.take(x, 1, [i, i + 2]), 2, [j, j + 2]) for i, j in np.ndindex(2, 2)]
    return b.graph(b.dense(b.norm(build.concat(corners, 3))))


def segformer():
    """Keys and values from a strided layer, a depthwise layer in the MLP, and a padded reader."""
    b = Blocks()
    x = b.tokens()
    for _ in range(2):
        y = b.norm(x)
        image = build.reshape(y, (*SHAPE[:3], WIDTH))
        fewer = build.conv(image, kernel(WIDTH, 2, 2, WIDTH), window=Window(stride=(2, 2)))
        fewer = b.norm(build.reshape(fewer, (1, -1, WIDTH)))
        x = add(x, b.attention(y, fewer, fewer))
        wide = build.reshape(b.dense(b.norm(x), 4 * WIDTH), (*SHAPE[:3], -1))
        wide = build.conv(wide, kernel(4 * WIDTH, 3, 3, 1), window=Window(pads=(1, 1, 1, 1)))
        x = add(x, b.dense(build.reshape(build.unary("gelu", wide), (1, -1, 4 * WIDTH))))
    image = build.reshape(b.norm(x), (*SHAPE[:3], WIDTH))
    return b.graph(build.conv(image, kernel(8, 3, 3, WIDTH), window=Window(pads=(1, 1, 1, 1))))
