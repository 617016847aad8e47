import copy
import re
from pathlib import Path

import numpy as np
import pytest

from camshaft.errors import InputError
from camshaft.execute import reference
from camshaft.formats import onnx
from camshaft.ir import build as ir
from camshaft.ir import ops, quantized
from tests import zoo
from tests.models import build, classifier, kernel, on_every_target, samples, save

INPUTS = samples(1, 3, 16, 16)


def built(folder, target="cpu", **options):
    return build(classifier(folder), target, calibration=INPUTS, **options)


def outputs(bundle):
    return np.concatenate([bundle.run(x)["logits"] for x in INPUTS])


def weights(path):
    layers = (x for x in onnx.read(path).operations if isinstance(x.op, ops.Conv))
    return [x.inputs[1] for x in layers]


def module_of(graph):
    from camshaft.quantize.finetune.module import Trainable

    return Trainable(graph, Path("bundle"))


@on_every_target
def test_an_untrained_round_trip_is_bit_exact(target, tmp_path):
    bundle = built(tmp_path, target, precision="w4a8")
    bundle.to_torch().save(path := tmp_path / "same.onnx")
    again = build(path, target, tmp_path / "again")
    assert again.manifest["precision"]["name"] == "as imported"
    assert np.array_equal(outputs(again), outputs(bundle))
    assert [x.element.width for x in weights(path)] == [8, 4, 4, 8]


def test_the_pages_loop_learns_labels_and_its_build_computes_the_same(tmp_path):
    import torch

    bundle = built(tmp_path, output=tmp_path / "build/int4", precision="w4a8", sparsity=True)
    images, labels = torch.from_numpy(np.concatenate(INPUTS)), torch.arange(len(INPUTS)) % 5
    page = (Path(__file__).parents[3] / "docs/training.md").read_text(encoding="utf-8")
    (program,) = re.findall(r"```python\n(.*?)```", page, re.S)
    names = {"loader": [(images, labels)] * 60}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        exec(program, names)
    model, found = names["model"], outputs(build(tmp_path / "trained.onnx", output=tmp_path / "b"))
    assert (outputs(bundle).argmax(1) == labels.numpy()).mean() < 0.5
    assert (found.argmax(1) == labels.numpy()).all()
    step = np.diff(np.unique(found)).min()
    assert abs(model(images)["logits"].detach().numpy() - found).max() <= 1.01 * step
    with torch.no_grad():
        assert np.array_equal(copy.deepcopy(model).eval()({"x": images})["logits"], found)
    pairs = zip(
        *map(weights, (bundle.path / "model.qdq.onnx", tmp_path / "trained.onnx")), strict=True
    )
    for old, new in list(pairs)[1:3]:
        assert new.element == old.element
        assert not np.array_equal(new.value, old.value)
        assert ((new.value.reshape(-1, 4) != 0).sum(1) <= 2).all()
    with pytest.raises(InputError, match="would change the input"):
        model.save(bundle.path / "model.qdq.onnx")


def test_quantized_edges_take_and_give_integers():
    import torch

    inner = zoo.retyped(zoo.graph_of({"y": zoo.conv(ir.placeholder("x", (1, 4, 4, 8)))}), np.int8)
    layer = inner.outputs["y"].inputs[0]
    x = ir.placeholder("x", (1, 4, 4, 8), quantized("uint8", 0.02, 100))
    y = layer.on(ir.convert(x, layer.inputs[0].element), *layer.inputs[1:])
    graph = zoo.graph_of({"y": y, "best": ir.apply(ops.ArgMax(), y)})
    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 8), np.uint8)
    found = module_of(graph)(torch.from_numpy(pixels))
    wanted = reference.run(graph, {"x": pixels[1:]})
    assert abs(found["y"][1:].detach().numpy() - wanted["y"]).max() <= 1
    assert found["y"].requires_grad
    assert found["best"].numpy().dtype == wanted["best"].dtype


def test_mistakes_are_named(tmp_path):
    import torch

    floats = zoo.graph_of({"y": zoo.conv(ir.placeholder("x", (1, 4, 4, 8)))})
    with pytest.raises(InputError, match="no integer layer"):
        module_of(floats)
    model = module_of(zoo.retyped(floats, np.int8))
    with pytest.raises(InputError, match=r"'x' has the shape \(2, 8, 4, 4\)"):
        model(torch.zeros(2, 8, 4, 4))
    with pytest.raises(InputError, match="for each input: x"):
        model({"image": torch.zeros(1, 4, 4, 8)})
    next(model.parameters()).detach().fill_(np.nan)
    with pytest.raises(InputError, match="not finite"):
        model.save(tmp_path / "lost.onnx")
    assert not (tmp_path / "lost.onnx").exists()


@pytest.mark.parametrize("ending", ["Clip(c, low, high)", "MatMul(c, c)"])
def test_a_simulation_of_16_bit_layers_is_not_handed_out(ending, tmp_path):
    text = f"(float[1,3,16,16] x) => (float[1,3,16,16] y) {{ c = Conv(x, w) y = {ending} }}"
    model = save(tmp_path, text, w=kernel(3, 3, 1, 1), low=np.float32(0), high=np.float32(0.1))
    with pytest.raises(InputError, match="Build it as w8a8 or w4a8"):
        build(model, "sa8775p", calibration=INPUTS, precision="w8a16").to_torch()
    assert build(model, calibration=INPUTS, precision="w8a16").to_torch().layers
