import numpy as np
import pytest

from camshaft.execute.native import Native
from camshaft.ir import build, ops
from camshaft.ir.attention import decompose_attention
from camshaft.quantize import statistics
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.refit import Fitter
from camshaft.quantize.sensitivity import Sensitivity
from camshaft.targets import load_target
from tests import transformers, zoo
from tests.models import samples

FEEDS = [{"x": x} for x in samples(*transformers.SHAPE, count=96)]
TRAINING, HELD_OUT, UNSEEN = FEEDS[:64], FEEDS[64:72], FEEDS[72:]


@pytest.fixture(autouse=True)
def empty_weights(monkeypatch):
    kept = {}
    monkeypatch.setattr("camshaft.quantize.finetune.reconstruction.cache", Cache(kept))


class Cache:
    def __init__(self, kept):
        self.read = lambda key, _: kept.get(key)
        self.write = lambda key, content, _: kept.update({key: content})
        self.code_hash = str


def convolutions():
    x = build.placeholder("x", transformers.SHAPE)
    x = zoo.conv(x, out=32, pads=(1,) * 4, clamp=(0.0, np.inf))
    x = zoo.conv(x, out=32, kernel=(1, 1), clamp=(-1.0, np.inf))
    return zoo.graph_of({"y": zoo.conv(x, out=4, kernel=(1, 1))})


def attention():
    b = transformers.Blocks()
    x = build.reshape(b.dense(b.x), (1, -1, transformers.WIDTH))
    x = transformers.add(x, b.fused_attention(x))
    return decompose_attention(b.graph(b.dense(x, 4)))


class Build:
    """Every layer but the first and the last has 4-bit or 2:4 sparse weights."""

    def __init__(self, floats, sparse=False):
        from camshaft.quantize.finetune import Review

        seen = statistics.calibrate(floats, TRAINING)
        quantizer = Quantizer(floats, seen, Sensitivity(), load_target("cpu").rules)
        inner = quantizer.layers[1:-1]
        self.floats, self.sparse = floats, frozenset(inner if sparse else ())
        plan = PrecisionPlan(weight_bits={} if sparse else dict.fromkeys(inner, 4))
        self.converted = quantizer.convert(plan, clip=False)
        self.untrained = Fitter(floats, TRAINING, self.converted).fit(self.converted, self.sparse)
        self.review = Review(floats, self.untrained, HELD_OUT)

    def reconstructed(self, *track):
        from camshaft.quantize.finetune import Views, reconstruct

        views = Views(TRAINING, None, len(TRAINING))
        return reconstruct(self.floats, self.converted, self.sparse, self.review, views, *track)

    def noise(self, graph):
        found, wanted = ([Native(x).run(y)["y"] for y in UNSEEN] for x in (graph, self.floats))
        return np.mean(np.subtract(found, wanted) ** 2)


def weights(graph):
    return [x.inputs[1] for x in graph.operations if isinstance(x.op, ops.Conv)]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("network", [convolutions, attention])
def test_it_betters_rounding_by_the_hessian_from_the_same_samples(network, sparse):
    made = Build(network(), sparse)
    graph = made.reconstructed()
    assert made.noise(graph) < 0.85 * made.noise(made.untrained)
    for new in weights(graph)[1:-1]:
        assert new.element.width == (8 if sparse else 4)
        assert new.element.limits[0] <= new.value.min() <= new.value.max() <= new.element.limits[1]
        assert not sparse or ((new.value.reshape(-1, 4) != 0).sum(1) <= 2).all()


def test_an_interrupted_run_fits_only_the_layers_that_are_left(monkeypatch):
    made, fitted, fit = Build(convolutions()), [], Fitter._fit_layer

    def counted(*arguments):
        fitted.append(arguments[2])
        if len(fitted) == 3:
            raise KeyboardInterrupt
        return fit(*arguments)

    monkeypatch.setattr(Fitter, "_fit_layer", counted)
    with pytest.raises(KeyboardInterrupt):
        made.reconstructed()
    assert made.noise(made.reconstructed()) < made.noise(made.untrained)
    assert fitted[3:] == fitted[2:3]


def test_the_samples_come_first_as_they_are_and_then_only_images_get_views():
    from camshaft.quantize.finetune import ImageInput, Views, view_count

    graph, image, few = convolutions(), ImageInput("x", -1), TRAINING[:4]
    assert [view_count(graph, few, x, 12) for x in (None, image)] == [4, 12]
    assert view_count(graph, few, image, 10**9) < 10**7
    views = [Views(few, image, 12)[place]["x"].tobytes() for place in range(12)]
    assert set(views[:4]) == {feeds["x"].tobytes() for feeds in few}
    assert len(set(views)) > 8
