"""Rotated streams and balanced heads keep the function, and let it work at 8 bits."""

import numpy as np
import pytest

import camshaft
from camshaft.execute import reference
from camshaft.execute.native import Native
from camshaft.formats import onnx
from camshaft.ir import Graph, Window, build, ops
from camshaft.passes.weights import is_layer
from camshaft.quantize import sensitivity, statistics
from camshaft.quantize.quantizer import PrecisionPlan, Quantizer
from camshaft.quantize.refit import refit
from camshaft.quantize.transformer import has_stream, spread_outliers
from camshaft.quantize.transformer.heads import balance_heads
from camshaft.quantize.transformer.projections import products_of
from camshaft.quantize.transformer.rotation import flattening, rotate_streams, rotated
from camshaft.quantize.transformer.streams import fold_gains, streams_of
from camshaft.targets import Rules
from tests import transformers
from tests.models import kernel, noise, samples, snr_db, step, step_db
from tests.transformers import FEEDS, SHAPE, WIDTH, Blocks, add, attend, heads

UNSEEN = [{"x": x} for x in samples(*SHAPE, count=4, seed=900)]
FAMILIES = {
    "vit": transformers.vit,
    "rms": lambda: transformers.vit(Blocks.rms_norm),
    "detr": transformers.detr,
    "swin": transformers.swin,
    "segformer": transformers.segformer,
}


def outputs(run):
    return np.concatenate([y.ravel() for feeds in UNSEEN for y in run(feeds).values()])


def floats(graph):
    return outputs(lambda feeds: reference.run(graph, feeds))


def at_8_bits(graph):
    seen = statistics.calibrate(graph, FEEDS)
    quantizer = Quantizer(graph, seen, sensitivity.measure(graph, seen, FEEDS[:4]), Rules())
    return snr_db(floats(graph), outputs(Native(quantizer.convert(PrecisionPlan()).graph).run))


def all_rotated(graph):
    rotations = {}
    for seed, stream in enumerate(streams_of(graph)):
        rotations |= dict.fromkeys(stream.tensors, flattening(noise(stream.channels), seed))
    assert rotations
    return rotated(graph, rotations)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_stream_and_head_can_change_its_basis(family):
    graph = FAMILIES[family]()
    softmaxes = sum(isinstance(x.op, ops.Softmax) for x in graph.nodes)
    assert len(list(products_of(graph))) == 2 * softmaxes
    changed = all_rotated(balance_heads(fold_gains(graph), FEEDS))
    assert snr_db(floats(graph), floats(changed)) > 70


@pytest.mark.parametrize("family", ["vit", "swin", "segformer"])
def test_eight_bits_gain_and_no_operator_is_added(family):
    graph = FAMILIES[family]()
    spread = spread_outliers(graph, FEEDS[:8])
    assert len(spread.operations) < len(graph.operations)
    assert at_8_bits(spread) > at_8_bits(graph) + 6


def test_a_massive_token_takes_the_least_range_for_its_length():
    b = Blocks()
    massive = np.zeros((1, 16, WIDTH))
    massive[0, 5, :2] = 4000, -4000
    x = add(b.tokens(), massive)
    graph = rotate_streams(fold_gains(b.graph(b.dense(b.norm(x)))), FEEDS[:8])
    (norm,) = (x for x in graph.nodes if isinstance(x.op, ops.LayerNorm))
    peak = statistics.calibrate(graph, FEEDS)[norm.inputs[0]].bounds[1]
    assert peak < 1.1 * np.linalg.norm(massive) / WIDTH**0.5


def test_other_readers_of_a_stream_get_it_as_it_was():
    b = Blocks()
    x = build.unary("tanh", b.tokens())
    total = add(x, b.mlp(b.norm(x)))
    ends = {
        "stream": total,
        "peak": build.reduce("max", total, [1]),
        "some": build.take(total, 2, range(5)),
        "gated": build.binary("mul", total, x),
        "lifted": add(total, build.reduce("mean", total, [-1])),
        "padded": build.pad(total, [(0, 0), (1, 1), (0, 0)], 3),
    }
    graph = Graph((b.x,), ends)
    assert snr_db(floats(graph), floats(all_rotated(graph))) > 90


def test_a_gain_stays_where_padding_or_another_reader_would_see_it():
    b = Blocks()
    x = b.norm(b.dense(b.x))
    padded = build.conv(x, kernel(WIDTH, 3, 3, WIDTH), window=Window(pads=(1, 1, 1, 1)))
    for other in (
        padded,
        x,
        b.dense(build.take(build.pad(x, [(0, 0), (1, 0), (0, 0), (0, 0)]), 1, range(4))),
    ):
        graph = b.graph(add(b.dense(x), other))
        assert fold_gains(graph) is graph


def test_heads_stay_where_their_channels_are_shared_or_changed():
    b = Blocks()
    x = b.tokens()
    q, k, v = (b.dense(x) for _ in range(3))
    rotary = build.binary("mul", k, b.noise(*k.shape))
    for y in (
        add(b.dense(attend(heads(q), heads(rotary), heads(v))), v),
        build.unary("gelu", attend(heads(q), heads(q), heads(v))),
        b.dense(attend(heads(q), heads(k), heads(k))),
    ):
        assert not list(products_of(b.graph(y)))


def test_heads_may_share_their_keys():
    b = Blocks()
    q, k, v = (heads(b.dense(b.dense(build.reshape(b.x, (1, 16, -1))))) for _ in range(3))
    graph = b.graph(attend(q, build.take(k, 1, [0, 0, 1, 1]), v))
    balanced = balance_heads(graph, FEEDS[:8])
    assert balanced is not graph
    assert snr_db(floats(graph), floats(balanced)) > 70


def test_keys_are_centred_even_for_constant_queries():
    b = Blocks()
    x, queries = b.dense(build.reshape(b.x, (1, 16, -1))), b.noise(1, transformers.HEADS, 5, 8)
    graph = b.graph(attend(build.constant(queries), heads(b.dense(x, bias=100)), heads(b.dense(x))))
    balanced = balance_heads(graph, FEEDS[:8])
    assert snr_db(floats(graph), floats(balanced)) > 70
    assert at_8_bits(balanced) > at_8_bits(graph) + 10


def test_a_stream_stays_if_it_is_even_or_has_no_weights_around_it():
    b = Blocks()
    even = b.graph(b.dense(build.apply(ops.LayerNorm(1e-5), b.dense(b.dense(b.x, 256), 256))))
    bare = b.graph(build.apply(ops.LayerNorm(1e-5), build.unary("tanh", b.tokens())))
    assert rotate_streams(even, FEEDS) is even
    assert rotate_streams(bare, FEEDS) is bare
    assert not has_stream(bare)


@pytest.mark.parametrize("pooled", [False, True])
def test_layers_before_a_class_token_make_up_only_for_their_own_rounding(pooled):
    graph = transformers.vit(pooled=pooled)
    quantizer = Quantizer(
        graph, statistics.calibrate(graph, FEEDS), sensitivity.Sensitivity(), Rules()
    )
    fitted = refit(graph, quantizer.convert(PrecisionPlan(), clip=False), FEEDS, weights=True)
    old, new = ([x for x in each.nodes if is_layer(x)][-2].inputs[1] for each in (graph, fitted))
    assert (snr_db(old.value, new.real) > 30) == pooled


def test_the_ledger_shows_the_rotation(tmp_path):
    (model := tmp_path / "vit.onnx").write_bytes(onnx.write(transformers.vit()).SerializeToString())
    options = {"calibration": [x["x"] for x in FEEDS], "effort": "quick", "precision": "w8a8"}
    bundle = camshaft.optimize(model, target="cpu", output=tmp_path / "out", **options)
    assert step(bundle, "rotate")["kept"]
    assert step_db(bundle, "rotate") > 70
