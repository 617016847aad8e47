"""Test vectors, and what comes back. The vendors' reference runtimes stand in for the board."""

import json
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from camshaft import InputError
from camshaft.backends.ports import unpack
from camshaft.bundle.vectors import write_vectors
from camshaft.bundle.verify import verify
from camshaft.execute.host import onnx_session
from camshaft.results import Io
from tests.models import build, classifier, samples

INPUTS = samples(1, 3, 16, 16, count=8)


def bundle_for(target, factory):
    return build(classifier(factory.mktemp(target)), target, calibration=INPUTS)


@pytest.fixture(scope="module")
def ethos(tmp_path_factory):
    return bundle_for("ethos-u55-128", tmp_path_factory)


@pytest.fixture(scope="module")
def hexagon(tmp_path_factory):
    return bundle_for("sa8775p", tmp_path_factory)


def vector(bundle, kind="inputs"):
    (port,) = bundle.manifest["io"][kind]
    name = "input-0.raw" if kind == "inputs" else "expected/output-0.raw"
    return np.fromfile(bundle.path / "vectors" / name, port["dtype"]).reshape(port["shape"])


def litert_tensors(bundle):
    interpreter = Interpreter(
        str(bundle.path / bundle.manifest["files"]["compiler_input"]),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], vector(bundle))
    interpreter.invoke()
    found = {
        x["name"]: interpreter.get_tensor(x["index"]) for x in interpreter.get_tensor_details()
    }
    # Of each node's tensors, its result is written last.
    return {name.partition("#")[0]: (name, values) for name, values in found.items()}


def test_ethos_u_must_be_equal_and_the_first_departure_is_named(ethos, tmp_path):
    tensors = litert_tensors(ethos)
    for stem in ("stem", "middle", "deep", "logits"):
        name, values = tensors[stem]
        values.tofile(tmp_path / f"{name}.raw")
    check = verify(ethos.path, tmp_path).outputs
    assert check.ok and check.equal and len(check.tensors) == 4

    for stem in ("middle", "deep", "logits"):
        name, values = tensors[stem]
        values.flat[0] ^= 1
        values.tofile(tmp_path / f"{name}.raw")
    result = verify(ethos.path, tmp_path)
    assert not result.ok and result.outputs.first_departure == tensors["middle"][0]
    assert "(from middle, b)" in result.problems[0] and "1 of 2,048 values" in result.problems[0]
    assert f"'{tensors['stem'][0]}' before it is sound" in result.problems[0]


def test_hexagon_may_be_close_and_dumps_channels_last_in_float(hexagon, tmp_path):
    model = onnx.load(hexagon.path / hexagon.manifest["files"]["compiler_input"])
    convs = [node.output[0] for node in model.graph.node if node.op_type == "Conv"][:3]
    stores = [next(node for node in model.graph.node if x in node.input) for x in convs]
    loads = [next(x for x in model.graph.node if store.output[0] in x.input) for store in stores]
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in loads)
    session = onnx_session(model.SerializeToString(), optimize=False)
    logits, *inner = session.run(None, {"x": vector(hexagon)})
    (results := tmp_path / "Result_0").mkdir()
    files = [results / f"{node.output[0].replace(':', '_')}.raw" for node in stores]
    for file, values in zip(files, inner, strict=True):
        values.transpose(0, 2, 3, 1).tofile(file)
    (vector(hexagon, "outputs") ^ 1).tofile(results / "logits_native.raw")
    check = verify(hexagon.path, tmp_path).outputs
    assert (check.ok, check.equal) == (True, False)
    assert [tensor.differing for tensor in check.tensors] == [0, 0, 0, logits.size]

    inner[1].flat[inner[1].argmax()] = 0  # one wild value
    inner[1].transpose(0, 2, 3, 1).tofile(files[1])
    assert verify(hexagon.path, tmp_path).outputs.first_departure == stores[1].output[0]


@pytest.mark.parametrize("target", ["orin-dla", "orin-gpu"])
def test_orin_gives_packed_buffers_or_json(target, tmp_path):
    bundle = build(classifier(tmp_path), target, calibration=INPUTS)
    (port,) = bundle._record.io.outputs
    buffer = np.fromfile(bundle.path / "vectors/expected/output-0.raw", port.dtype)
    exported = [{"name": port.name, "values": unpack(port, buffer).ravel().tolist()}]
    (results := tmp_path / "results").mkdir()
    (results / "outputs.json").write_text(json.dumps(exported))
    buffer[5:] = 77  # the DLA's padding holds anything
    buffer.tofile(results / f"{port.name}.output.1.5.Int8.raw")
    assert verify(bundle.path, results).outputs.equal

    # On the DLA's input before it was rounded, the first layer is only close.
    model = onnx.load(bundle.path / bundle.manifest["files"]["compiler_input"])
    name = next(node.output[0] for node in model.graph.node if node.op_type == "Conv")
    model.graph.output.append(onnx.ValueInfoProto(name=name))
    (stem,) = onnx_session(model.SerializeToString(), optimize=False).run([name], {"x": INPUTS[0]})
    for values, first in ((stem, None), (stem[:, ::-1], name)):
        np.savez(results / "inner.npz", **{name: values})
        assert verify(bundle.path, results).outputs.first_departure == first

    text = (bundle.path / "vectors/README.md").read_text()
    assert "sh build.sh --loadInputs=x:vectors/input-0.raw" in text


def test_outputs_are_taken_in_each_form(ethos, tmp_path):
    stored, (port,) = vector(ethos, "outputs"), ethos.manifest["io"]["outputs"]
    real = (stored.astype(np.float32) - port["zero_point"]) * port["scale"]
    np.save(tmp_path / "anything.npy", stored)
    np.savez(tmp_path / "real.npz", logits=real, x=vector(ethos))
    stored.tofile(tmp_path / "logits.output.1.5.Int8.raw")
    exported = [{"name": "logits", "dimensions": "1x5", "values": stored.ravel().tolist()}]
    (tmp_path / "trtexec.json").write_text(json.dumps(exported))
    checks = [verify(ethos.path, path).outputs for path in tmp_path.iterdir()]
    assert [(check.equal, check.ignored) for check in checks] == [(True, ())] * 4
    assert len({check.digest for check in checks}) == 1

    real[0, 0] = np.nan
    np.savez(tmp_path / "real.npz", logits=real)
    assert not verify(ethos.path, tmp_path).ok  # one bad copy among good ones


def test_what_cannot_be_judged_does_not_pass(ethos, tmp_path):
    copy = shutil.copytree(ethos.path / "vectors", tmp_path / "vectors")
    with pytest.raises(InputError, match="none of the bundle's tensors"):
        verify(ethos.path, copy)
    litert_tensors(ethos)["stem"][1].tofile(copy / "stem.raw")
    assert verify(ethos.path, copy).problems == ("the output 'logits' did not come back",)
    for name, content, cause in (
        ("output-0.raw", b"123", "has 3 bytes"),
        ("logits.npy", b"\x93NUMPY", "not a whole NumPy file"),
    ):
        (copy / name).write_bytes(content)
        with pytest.raises(InputError, match=cause):
            verify(ethos.path, copy)


def test_a_host_build_has_no_vectors(tmp_path):
    bundle = build(classifier(tmp_path), calibration=INPUTS)
    with pytest.raises(InputError, match="no test vectors"):
        verify(bundle.path, tmp_path)


def test_the_instructions_name_the_bundles_own_files(ethos, hexagon):
    for bundle, tool in ((ethos, "Invoke()"), (hexagon, "qnn-net-run")):
        files = bundle.manifest["files"]
        text = (bundle.path / files["vectors"]).read_text()
        assert tool in text and files["artifact"] in text and "vectors/input-0.raw" in text
        assert "vectors/expected/output-0.raw" in bundle.manifest["hashes"]


def test_names_stay_text_in_the_instructions(hexagon, tmp_path):
    name = "a'b $(touch owned) `x`|<i>\nrm"
    (port,) = hexagon._record.io.inputs
    ports = (port.model_copy(update={"name": name}), port)
    built = hexagon._record.model_copy(update={"io": Io(inputs=ports, outputs=())})
    tensors = dict.fromkeys((name, port.name), vector(hexagon))
    write_vectors(tmp_path, hexagon._backend, built, tensors, {})
    lines = (tmp_path / "vectors/README.md").read_text().splitlines()
    (echo,) = (line for line in lines if line.startswith("    echo"))
    subprocess.run(["sh", "-c", echo], cwd=tmp_path, check=True)
    assert (tmp_path / "inputs.txt").read_text().startswith(name.replace("\n", "?") + ":=vectors/")
    assert not (tmp_path / "owned").exists()
    assert not any("<i>" in line for line in lines if line.startswith("|"))
