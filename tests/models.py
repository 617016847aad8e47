"""Small models on disk, built as a user would build them."""

import numpy as np
import onnx
import pytest

import camshaft
from camshaft.execute.host import onnx_session
from tests.formats.onnx.making import noise, parse
from tests.needs import need_extra

TARGETS = ("cpu", "ethos-u65-512", "sa8775p")
on_every_target = pytest.mark.parametrize("target", TARGETS)


def save(folder, text, opset=17, **constants):
    """Each node is named after its first output."""
    model = parse(text, opset, **constants)
    for node in model.graph.node:
        node.name = node.name or node.output[0]
    onnx.save(model, path := folder / "model.onnx")
    return path


def kernel(*shape, seed=0):
    return noise(*shape, seed=seed) * np.float32((2 / np.prod(shape[1:])) ** 0.5)


def samples(*shape, count=16, seed=100):
    return [noise(*shape, seed=seed + index) for index in range(count)]


def classifier(folder):
    """For an input `x` of 1x3x16x16."""
    text = """(float[1,3,16,16] x) => (float[1,5] logits) {
        stem = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w0)
        a = Relu(stem)
        middle = Conv<pads=[1,1,1,1]>(a, w1)
        b = Relu(middle)
        deep = Conv<pads=[1,1,1,1], strides=[2,2]>(b, w2)
        c = Relu(deep)
        flat = Flatten(c)
        logits = Gemm<transB=1>(flat, w3)
    }"""
    shapes = [(16, 3, 3, 3), (32, 16, 3, 3), (32, 32, 3, 3), (5, 512)]
    return save(folder, text, **{f"w{i}": kernel(*shape) for i, shape in enumerate(shapes)})


def build(model, target="cpu", output=None, **options):
    if str(target).startswith("sa"):
        need_extra("onnxruntime_qnn", "hexagon")
    options.setdefault("effort", "quick")
    return camshaft.optimize(model, target, output or model.parent / "bundle", **options)


def run_onnx(path, feeds):
    session = onnx_session(str(path), optimize=False, threads=1)
    feeds = feeds if isinstance(feeds, dict) else {session.get_inputs()[0].name: feeds}
    return dict(zip((x.name for x in session.get_outputs()), session.run(None, feeds), strict=True))


def snr_db(wanted, found):
    return 10 * np.log10(np.var(wanted) / (np.mean((found - wanted) ** 2) + 1e-30))


def worst_snr_db(model, bundle, inputs):
    wanted, found = [run_onnx(model, x) for x in inputs], [bundle.run(x) for x in inputs]
    return min(
        snr_db(*(np.stack([outputs[name] for outputs in runs]) for runs in (wanted, found)))
        for name in wanted[0]
    )


def step(bundle, name):
    return next(x for x in bundle.manifest["accuracy"]["steps"] if x["step"] == name)


def step_db(bundle, name):
    return min(part["snr_db"] for part in step(bundle, name)["outputs"])
