from dataclasses import replace

import numpy as np
import pytest

from camshaft.errors import InputError
from camshaft.execute import reference
from camshaft.ir import build, integer, ops, quantized, remap
from camshaft.ir.rewrite import rewrite
from camshaft.quantize.weights import bias_constant, round_to_nearest
from tests import zoo

SHAPE = (1, 8, 8, 8)
STEPS = 12


def samples(count, seed):
    """Their channels are correlated, so that one weight can make up for another."""
    sources = np.random.default_rng(seed).normal(size=(count, *SHAPE[:3], 3))
    return [{"x": (x @ zoo.noise(3, 8) / 2).astype(np.float32)} for x in sources]


TRAINING, HELD_OUT, UNSEEN = samples(16, 0), samples(4, 1), samples(8, 2)


def float_graph(ending=lambda y: y):
    hidden = zoo.conv(build.placeholder("x", SHAPE), out=8, pads=(1,) * 4, clamp=(0.0, np.inf))
    return zoo.graph_of({"y": ending(zoo.conv(hidden, out=4, kernel=(1, 1)))})


def pruned(graph):
    def rule(node, _):
        if not node.constant or node.rank != 4:
            return None
        fours = node.value.reshape(-1, 4)
        return build.constant((fours * (abs(fours).argsort().argsort() >= 2)).reshape(node.shape))

    return rewrite(graph, rule)


TEACHER = float_graph()
STUDENTS = {
    "4-bit": zoo.retyped(TEACHER, np.int8, 4),
    "sparse": zoo.retyped(pruned(TEACHER), np.int8),
    "sparse 4-bit, 16-bit": zoo.retyped(pruned(TEACHER), np.int16, 4),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint"


def tune(path, student=STUDENTS["sparse"], steps=STEPS, teacher=TEACHER, on=TRAINING, **options):
    from camshaft.quantize.finetune import fine_tune

    return fine_tune(teacher, student, on, HELD_OUT, steps, path, **options)


def interrupt(path, at, error=KeyboardInterrupt, **options):
    def track(steps, *_):
        for step in steps:
            if step == at:
                raise error
            yield step

    with pytest.raises(error):
        tune(path, track=track, **options)


def error_of(graph, teacher=TEACHER, on=UNSEEN):
    pairs = [[reference.run(each, feeds)["y"] for feeds in on] for each in (graph, teacher)]
    errors = np.subtract(*pairs).reshape(len(on), -1)
    return np.sqrt(np.mean(errors**2, axis=1)).mean() ** 2 / np.var(pairs[1])


def layers(graph):
    return [node for node in graph.nodes if isinstance(node.op, ops.Conv)]


def numbers(graph):
    return [(node.element, node.value.tolist()) for node in graph.nodes if node.constant]


@pytest.mark.parametrize("name", STUDENTS)
def test_training_lowers_the_error_and_keeps_the_graph_valid(name, path):
    student = STUDENTS[name]
    tuned = tune(path, student, 150)
    assert error_of(tuned.graph) < 0.7 * error_of(student)
    assert tuned.noise == pytest.approx(error_of(tuned.graph, on=HELD_OUT), rel=0.05)
    ranged = layers(student)[0]
    for old, new in zip(student.operations, tuned.graph.operations, strict=True):
        scale = new.element.scale if old is ranged and "16" not in name else old.element.scale
        assert (new.op, new.element) == (old.op, replace(old.element, scale=scale))
        assert not old.element.quantized or scale >= old.element.scale
    for old, new in zip(layers(student), layers(tuned.graph), strict=True):
        x, weights, bias = new.inputs
        low, high = old.inputs[1].element.limits
        assert weights.element.limits == (low, high)
        assert max(low, -127) <= weights.value.min() <= weights.value.max() <= high
        assert (bias.element.scales() == x.element.scales() * weights.element.scales()).all()
        if "sparse" in name:
            assert ((weights.value.reshape(-1, 4) != 0).sum(axis=1) <= 2).all()


def test_a_range_that_clips_is_widened(path):
    def narrowed(node, old):
        if old is not layers(student)[0]:
            return node
        return replace(node, element=replace(node.element, scale=node.element.scale / 4))

    def with_its_bias(node, old):
        if old is not layers(student)[1]:
            return narrowed(node, old)
        x, weights, bias = node.inputs
        return node.on(x, weights, bias_constant(bias.real, x.element, weights.element))

    student = zoo.retyped(TEACHER, np.int8)
    clipping = remap(student, with_its_bias)
    tuned = tune(path, clipping, 60).graph
    assert layers(tuned)[0].element.scale > 1.05 * layers(clipping)[0].element.scale
    assert error_of(tuned) < error_of(clipping)


def test_ranges_that_are_dictated_are_not_learned():
    from camshaft.quantize.finetune.student import Student

    free = zoo.conv(build.placeholder("x", SHAPE), out=8, kernel=(1, 1))
    gate = build.apply(ops.Unary("sigmoid"), zoo.conv(free, out=7, kernel=(1, 1)))
    capped = zoo.conv(gate, out=6, clamp=(0.0, 0.5))
    teacher = zoo.graph_of({"y": zoo.conv(build.apply(ops.Softmax(), zoo.conv(capped)), out=4)})
    student = zoo.retyped(teacher, np.int8)
    assert Student(student, teacher).types == [layers(student)[0].element]


def test_a_layer_that_reads_8_bits_and_writes_16_still_does_when_ranges_have_changed():
    from camshaft.quantize.finetune.student import Student

    narrow = zoo.retyped(TEACHER, np.int8)
    first, last = layers(narrow)

    def widened(node, old):
        if old is not last:
            return node
        x = build.convert(first, quantized(np.int16, first.element.scale))
        return replace(node, inputs=(x, *node.inputs[1:]), element=quantized(np.int16, 1e-3))

    student = Student(remap(narrow, widened), TEACHER)
    student.stretch.detach().add_(0.1)
    assert integer.widened_bytes(layers(student.written())[1])


def test_the_zeros_stay_where_they_are(path):
    for old, new in zip(layers(pruned(TEACHER)), layers(tune(path).graph), strict=True):
        assert not new.inputs[1].value[old.inputs[1].value == 0].any()


def test_a_run_that_only_does_harm_gives_the_graph_back(path, monkeypatch):
    monkeypatch.setattr("camshaft.quantize.finetune.optimizer.SHIFT_RATE", 100.0)
    tuned = tune(path)
    assert (tuned.graph, tuned.best_step) == (STUDENTS["sparse"], 0)


def test_an_index_is_learned_from_its_scores(path):
    teacher = float_graph(lambda y: build.apply(ops.ArgMax(), y))
    tuned = tune(path, zoo.retyped(pruned(teacher), np.int8), 100, teacher)
    assert tuned.noise < 0.7 * tuned.noise_before


def test_each_part_of_an_output_counts_by_its_own_variance():
    import torch

    from camshaft.quantize.finetune import distance

    a, b = build.placeholder("a", (1, 50)), build.placeholder("b", (1, 30))
    y = build.concat([a, b], 1)
    graph = zoo.graph_of({"y": y})
    sizes = torch.tensor([640.0] * 50 + [0.01] * 30)
    wanted = sizes * torch.tensor([1.0, -1.0] * 40).reshape(1, 1, 80)
    variances = distance.variances(distance.output_pairs(graph, graph), [{y: wanted}])
    errors = distance.errors(variances, {y: wanted}, {y: wanted + sizes / 10})
    assert [float(error) for error in errors] == pytest.approx([0.1, 0.1], rel=1e-3)


def test_logits_count_by_what_they_do_to_the_ranking():
    import torch

    from camshaft.quantize.finetune import distance

    y = build.placeholder("y", (1, 100))
    graph, wanted = zoo.graph_of({"y": y}), torch.zeros(3, 1, 100)
    wanted[..., :2] = 6
    found = wanted.clone()
    found[0] += 0.1  # each error has the same energy
    found[1, 0, 99] += 1
    found[2, 0, 0] += 1
    (pair,) = distance.output_pairs(graph, graph)
    offset, unlikely, likely = next(distance.errors({pair: 1.0}, {y: wanted}, {y: found}))
    assert 0 < 3 * offset < unlikely < likely / 3
    for other in (build.apply(ops.Softmax(), y), build.placeholder("map", (1, 10, 10))):
        graph = zoo.graph_of({"y": other})
        assert not distance.output_pairs(graph, graph)[0].ranked


def test_a_small_change_to_8_bit_weights_is_not_rounded_away():
    from camshaft.quantize.finetune.student import Student

    student = Student(zoo.retyped(TEACHER, np.int8), TEACHER)
    before = layers(student.start)[0].inputs[1].value
    assert np.array_equal(layers(student.written())[0].inputs[1].value, before)
    student.layers[0].steps.detach().add_(0.2)
    after = layers(student.written())[0].inputs[1].value
    assert np.mean(after - before) == pytest.approx(0.2, abs=0.05)


def test_a_silent_channel_keeps_its_bias(path):
    first, weights = layers(TEACHER)[0], zoo.noise(4, 1, 1, 8)
    weights[0] *= 1e-9
    teacher = replace(TEACHER, outputs={"y": build.conv(first, weights, np.full(4, 5.0))})
    student = zoo.retyped(pruned(teacher), np.int8)
    old = layers(student)[1]
    safe = round_to_nearest(
        layers(pruned(teacher))[1].inputs[1],
        np.full(4, 5.0),
        old.inputs[0].element,
        old.element,
        8,
    )
    new = old.on(
        old.inputs[0], safe, bias_constant(np.full(4, 5.0), old.inputs[0].element, safe.element)
    )
    tuned = tune(path, replace(student, outputs={"y": student.outputs["y"].on(new)}), 30, teacher)
    assert tuned.best_step
    assert abs(layers(tuned.graph)[1].inputs[2].value).max() <= 1.001 * 2**30
    assert reference.run(tuned.graph, UNSEEN[0])["y"][..., 0] == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("name", ["sparse", "4-bit"])
def test_a_resumed_run_equals_an_unbroken_one(name, path):
    from camshaft.quantize.finetune import ImageInput

    options = {"student": STUDENTS[name], "steps": 30, "image": ImageInput("x", -1)}
    unbroken = tune(path, **options)
    interrupt(path, 6, **options)
    interrupt(path, 23, SystemExit, **options)
    resumed = tune(path, **options)
    assert (unbroken.resumed_at, resumed.resumed_at) == (0, 23)
    assert resumed.best_step == unbroken.best_step > 0
    assert numbers(resumed.graph) == numbers(unbroken.graph)


def test_a_crash_loses_only_the_steps_since_the_last_save(path, monkeypatch):
    monkeypatch.setattr("camshaft.quantize.finetune.training.SAVE_INTERVAL_S", -1)
    interrupt(path, 5, MemoryError)
    assert list(path.parent.iterdir()) == [path]
    assert tune(path).resumed_at == 5


@pytest.mark.parametrize(
    "change", [{"steps": STEPS + 1}, {"student": STUDENTS["4-bit"]}, {"on": samples(16, 9)}]
)
def test_another_runs_checkpoint_is_not_used(change, path):
    interrupt(path, 5)
    assert tune(path, **change).resumed_at == 0


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_cut_checkpoint_is_not_used(kept, path):
    interrupt(path, 5)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    assert tune(path).resumed_at == 0


def test_a_checkpoint_that_cannot_be_written_is_named(path, monkeypatch):
    monkeypatch.setattr("camshaft.quantize.finetune.training.SAVE_INTERVAL_S", -1)
    path.mkdir()
    with pytest.raises(InputError, match="Cannot write the checkpoint"):
        tune(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(("shape", "axis"), [((1, 3, 9, 9), -3), ((2, 7, 1), -1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_views_are_new_images_of_the_same_kind(shape, axis, dtype):
    from camshaft.quantize.finetune.views import ImageInput, view

    images = np.random.default_rng(0).integers(10, 250, (3, *shape)).astype(dtype)
    given = [{"x": image, "other": np.arange(4)} for image in images.copy()]
    views = [view(given, ImageInput("x", axis), number) for number in range(40)]
    assert len({feeds["x"].tobytes() for feeds in views}) > 25
    for feeds in views:
        assert (feeds["x"].shape, feeds["x"].dtype) == (shape, dtype)
        assert 9.99 <= feeds["x"].min() <= feeds["x"].max() < 250
        assert feeds["other"].tolist() == [0, 1, 2, 3]
    assert np.array_equal([feeds["x"] for feeds in given], images)
