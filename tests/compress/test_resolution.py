"""The layers get fewer rows, and give what they did for an image that is smooth enough."""

import numpy as np
import pytest

from camshaft.compress.resolution import periods, shrunk
from camshaft.execute import reference
from camshaft.ir import Window, build, ops
from tests import transformers, zoo
from tests.compress.test_order import SAME, dense, relu
from tests.models import kernel

X = build.placeholder("x", (2, 120, 8, 3))
WAVES = np.sin(np.arange(120)[:, None, None] / 30 + np.arange(48).reshape(2, 1, 8, 3))


def halved(x):
    weights = kernel(8, 3, 3, x.shape[3])
    return relu(build.conv(x, weights, window=Window(stride=(2, 2), pads=(1, 1, 1, 1))))


def segmenter():
    fine = halved(X)
    coarse = build.apply(ops.Upsample((2, 2)), halved(fine))
    joined = build.concat([build.take(fine, 3, range(4)), coarse], 3)
    logits = build.conv(joined, kernel(3, 3, 3, 12), window=SAME)
    return build.apply(ops.Bilinear((120, 8), "half_pixel"), logits)


def classifier():
    return dense(build.reduce("mean", halved(halved(X)), (1, 2)), 10)


def gated():
    x = halved(halved(X))
    return build.binary("mul", x, dense(build.apply(ops.AveragePool(Window((30, 2))), x), 8))


def with_positions():
    return dense(build.binary("add", halved(halved(X)), kernel(1, 30, 2, 8)), 4)


def flattened():
    return build.reshape(halved(halved(X)), (2, -1))


@pytest.mark.parametrize("make", [segmenter, classifier, gated, with_positions, flattened])
def test_every_layer_shrinks_and_the_outputs_stay(make):
    graph, feeds = zoo.graph_of({"y": make()}), {"x": WAVES.astype("f")}
    assert periods(graph) == [10, 5, 3, 2]
    for period in (2, 3, 5, 15):
        left = shrunk(graph, period, 8)
        tall = (
            [x.shape[1] for x in y.operations if x.macs and x.op.window.kernel[0] > 1]
            for y in (graph, left)
        )
        assert all(b * period == a * (period - 1) for a, b in zip(*tall, strict=True))
        wanted, found = (reference.run(x, feeds)["y"] for x in (graph, left))
        assert np.median(abs(found - wanted)) < 0.1 * wanted.std()  # the padded edges differ


def test_rows_are_restored_before_the_last_enlargement():
    left = shrunk(zoo.graph_of({"y": segmenter()}), 5, 8)
    assert left.outputs["y"].inputs[0].shape == (2, 60, 4, 3)


def test_a_model_whose_work_is_on_tokens_keeps_its_rows():
    assert not periods(zoo.graph_of({"y": dense(dense(X, 8), 8)}))
    assert not periods(transformers.vit())
