import numpy as np
import pytest

from camshaft.execute.native import Native
from camshaft.ir import build, ops
from camshaft.ir.attention import decompose_attention
from camshaft.ir.digest import digest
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


def residual():
    """The shortcut comes last in the graph's order, though it has the smaller kernel."""
    x = zoo.conv(build.placeholder("x", transformers.SHAPE), out=8, kernel=(1, 1))
    main = zoo.conv(zoo.conv(x, out=32, kernel=(1, 1)), out=4, kernel=(1, 1))
    total = build.binary("add", main, zoo.conv(x, out=4, kernel=(1, 1)))
    return zoo.graph_of({"y": zoo.conv(total, out=4, kernel=(1, 1))})


def pooled():
    x = zoo.conv(
        build.placeholder("x", transformers.SHAPE), out=8, kernel=(1, 1), clamp=(0, np.inf)
    )
    x = build.apply(ops.Reduce("mean", (1, 2)), zoo.conv(x, out=16, pads=(1,) * 4))
    return zoo.graph_of({"y": zoo.conv(x, out=16, kernel=(1, 1))})


def attention():
    b = transformers.Blocks()
    x = build.reshape(b.dense(b.x), (1, -1, transformers.WIDTH))
    x = transformers.add(x, b.fused_attention(x))
    return decompose_attention(b.graph(b.dense(x, 4)))


class Build:
    """Every layer but the first and the last has 4-bit or 2:4 sparse weights."""

    def __init__(self, floats, sparse=False):
        seen = statistics.calibrate(floats, TRAINING)
        quantizer = Quantizer(floats, seen, Sensitivity(), load_target("cpu").rules)
        inner = quantizer.layers[1:-1]
        self.floats, self.sparse = floats, frozenset(inner if sparse else ())
        plan = PrecisionPlan(weight_bits={} if sparse else dict.fromkeys(inner, 4))
        self.converted = quantizer.convert(plan, clip=False)
        self.untrained = Fitter(floats, TRAINING, self.converted).fit(self.converted, self.sparse)

    def reconstructed(self, *track):
        from camshaft.quantize.finetune import Views, reconstruct

        views = Views(TRAINING, None, len(TRAINING))
        return reconstruct(self.floats, self.converted, self.sparse, views, HELD_OUT, *track)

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


@pytest.mark.parametrize("sparse", [False, True])
def test_the_layer_that_ends_a_block_makes_up_for_the_shortcut(sparse, monkeypatch):
    made = Build(residual(), sparse)
    together = made.noise(made.reconstructed())
    module = "camshaft.quantize.finetune.reconstruction"
    monkeypatch.setattr(f"{module}.cache", Cache({}))
    monkeypatch.setattr(f"{module}.residual_sums", lambda *_: {})
    assert together < 0.85 * made.noise(made.reconstructed())


def test_errors_are_moved_to_where_pooling_cancels_them(monkeypatch):
    made = Build(pooled(), sparse=True)
    weighed = made.noise(made.reconstructed())
    module = "camshaft.quantize.finetune.reconstruction"
    monkeypatch.setattr(f"{module}.cache", Cache({}))
    monkeypatch.setattr(f"{module}.GRADIENT_SHARE", 0)
    assert weighed < 0.7 * made.noise(made.reconstructed())


@pytest.mark.parametrize(("network", "damped"), [(pooled, True), (residual, False)])
def test_only_a_model_that_pools_doubts_its_few_views(network, damped, monkeypatch):
    made = Build(network())
    usual = digest(made.reconstructed())
    module = "camshaft.quantize.finetune.reconstruction"
    monkeypatch.setattr(f"{module}.cache", Cache({}))
    monkeypatch.setattr(f"{module}.WEIGHTS_PER_VIEW", np.inf)
    assert (digest(made.reconstructed()) != usual) == damped


def test_a_layer_has_its_own_curvature_though_it_shares_its_weights_and_none_if_it_is_cut_off():
    from camshaft.quantize.finetune.curvature import Curvature
    from camshaft.quantize.finetune.views import untracked

    x = zoo.conv(build.placeholder("x", transformers.SHAPE), out=8, kernel=(1, 1))
    first = zoo.conv(x, out=8, kernel=(1, 1))
    lacking = first.on(build.binary("mul", x, np.arange(8, dtype=np.float32)), *first.inputs[1:])
    cut_off = zoo.conv(x, out=8, kernel=(1, 1))
    total = build.binary("add", first, lacking)
    floats = zoo.graph_of(
        {"y": build.binary("add", total, build.apply(ops.Unary("sign"), cut_off))}
    )
    curvature = Curvature(floats, (first, lacking, cut_off), TRAINING[:8], HELD_OUT, untracked)
    whole, part, none = (curvature.by_input(y, np.zeros((1, 8))) for y in (first, lacking, cut_off))
    assert np.diagonal(whole[0]).all() and none is None
    assert (np.diagonal(part[0]) > 0).tolist() == [False] + [True] * 7


def test_a_sum_is_left_alone_if_its_layer_is_read_again_or_clamped_or_it_broadcasts():
    from camshaft.quantize.finetune.reconstruction import residual_sums

    x = zoo.conv(build.placeholder("x", transformers.SHAPE), out=8, kernel=(1, 1))
    plain, shared, wide = (zoo.conv(x, out=8, pads=(1,) * 4) for _ in range(3))
    clamped = zoo.conv(x, out=8, kernel=(1, 1), clamp=(0.0, np.inf))
    sums = {y: build.binary("add", x, y) for y in (plain, shared, clamped)}
    spread = build.binary("add", wide, build.apply(ops.Reduce("mean", (1, 2)), x))
    floats = zoo.graph_of(dict(zip("abcde", (*sums.values(), shared, spread), strict=True)))
    seen = statistics.calibrate(floats, HELD_OUT)
    quantizer = Quantizer(floats, seen, Sensitivity(), load_target("cpu").rules)
    converted = quantizer.convert(PrecisionPlan(), clip=False)
    assert residual_sums(floats, converted, quantizer.layers) == {plain: sums[plain]}


@pytest.mark.parametrize("rows", [1, 300])
def test_integer_products_give_the_scatter(rows, monkeypatch):
    from camshaft.quantize.finetune import scatter

    monkeypatch.setattr(scatter, "INT32_ROWS", 128)
    patches = np.random.default_rng(0).integers(-128, 128, (rows, 9, 29), np.int8)
    centred = (patches - patches.mean(axis=0)).reshape(rows, -1)
    assert np.allclose(scatter.scatter_of(patches), centred.T @ centred, atol=1e-6)


def test_a_finished_run_runs_no_sample_again():
    made, labels = Build(residual()), []

    def track(items, label, _):
        labels.append(label)
        return items

    first = made.reconstructed(track)
    assert labels == ["Weighing errors", "Running the float model", "Reconstructing layers"]
    assert digest(made.reconstructed(track)) == digest(first)
    assert len(labels) == 3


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
