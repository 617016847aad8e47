import json

import numpy as np
import pytest

from camshaft.errors import InputError
from camshaft.execute import reference
from camshaft.execute.source import Source
from camshaft.ir import integer, ops
from tests.models import build, kernel, samples, save

TEXT = """(float[1,4,6,6] x) => (float[1,8] y) {
    sums = Conv(x, w, b)
    a = Relu(sums)
    pooled = GlobalAveragePool(a)
    flat = Flatten(pooled)
    y = MatMul(flat, m)
}"""
W, M, B = kernel(8, 4, 1, 1), kernel(8, 8), kernel(1, 8)[0] / 4
INPUTS = samples(1, 4, 6, 6, count=8)
VERSIONS = ("0.6.1", "1.0.0", "2.0.0")


def quantizers(weight_bits=8, bits=8):
    """For each tensor: its bits, its scales, and the lowest of its steps."""
    half, top = 2 ** (weight_bits - 1), 2**bits - 1
    ranges = {"x": (-3, 5), "a": (0, 4), "pooled": (0, 2), "y": (-2, 3)}
    found = {k: (bits, [(b - a) / top], round(a / (b - a) * top)) for k, (a, b) in ranges.items()}
    for name, largest in {"w": abs(W).max((1, 2, 3)), "m": abs(M).max(0)}.items():
        found[name] = weight_bits, (largest / (half - 1)).tolist(), -half
    return found


def document(version, tensors):
    """Laid out as AIMET writes it."""
    sections = {"activation_encodings": [], "param_encodings": []}
    for name, (bits, scales, lowest) in tensors.items():
        weights = name in "wmb"
        if version == "0.6.1":
            common = {"bitwidth": bits, "dtype": "int", "is_symmetric": str(weights)}
            entry = name, [common | {"scale": x, "offset": lowest} for x in scales]
        elif version == "1.0.0":
            entry = {"name": name, "bw": bits, "dtype": "INT", "is_sym": weights, "scale": scales}
            entry |= {"offset": [float(lowest)] * len(scales)}
            entry |= {"enc_type": "PER_CHANNEL" if weights else "PER_TENSOR"}
        elif weights:
            entry = {"name": name, "output_dtype": f"int{bits}", "y_scale": scales}
            entry |= {"axis": int(name == "m")}
        else:
            entry = {"name": name, "output_dtype": f"uint{bits}", "y_scale": scales[0]}
            entry |= {"y_zero_point": -lowest} if lowest else {}
        sections["param_encodings" if weights else "activation_encodings"].append(entry)
    if version == "2.0.0":
        return {"version": version, "encodings": [x for each in sections.values() for x in each]}
    kind = dict if version == "0.6.1" else list
    return {"version": version} | {key: kind(entries) for key, entries in sections.items()}


def simulated(x, tensors):
    def rounded(name, values, shape=()):
        bits, scales, lowest = tensors[name]
        scales = np.float32(scales).reshape(shape)
        return np.rint(values / scales).clip(lowest, lowest + 2**bits - 1) * scales

    sums = np.einsum("nchw,oc->nohw", rounded("x", x), rounded("w", W[..., 0, 0], (-1, 1)))
    pooled = rounded("a", (sums + B[:, None, None]).clip(0)).mean((2, 3))
    return rounded("y", rounded("pooled", pooled) @ rounded("m", M, (1, -1)))


def files(folder, content):
    (path := folder / "model.encodings").write_text(json.dumps(content), encoding="utf-8")
    return save(folder, TEXT, w=W, m=M, b=B), path


def opened(folder, content):
    model, encodings = files(folder, content)
    return Source(model, {}, encodings=encodings)


def layers(graph):
    return [x for x in graph.operations if isinstance(x.op, ops.Conv)]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("widths", [(8, 8), (4, 8), (8, 16), (4, 4), (16, 16)])
def test_the_model_computes_what_its_quantizers_say(version, widths, tmp_path):
    tensors = quantizers(*widths)
    source, step = opened(tmp_path, document(version, tensors)), tensors["y"][1][0]
    for x in INPUTS:
        wanted = simulated(x, tensors)
        assert abs(source.run({"x": x})["y"] - wanted).max() <= 1.01 * step
        # An integer layer also rounds its bias.
        assert abs(reference.run(source.graph, {"x": x})["y"] - wanted).max() <= 2.02 * step
    if widths[0] <= 8:
        for layer, name in zip(layers(source.graph), "wm", strict=True):
            weights = layer.inputs[1].element
            assert integer.is_integer(layer)
            assert (weights.width, weights.zero_point) == (widths[0], 0)
            assert weights.scales().tolist() == np.float32(tensors[name][1]).tolist()


def test_a_build_keeps_the_numbers_and_names_the_file(tmp_path, cli):
    tensors = quantizers(4) | {"b": (32, [1e-4] * 8, -(2**31))}
    model, path = files(tmp_path, document("1.0.0", tensors))
    bundle = build(model, encodings=path)
    assert bundle.manifest["precision"]["name"] == "as imported"
    assert "--encodings model.encodings" in bundle.manifest["origin"]["command"]
    assert "encodings" in bundle.manifest["origin"]["sha256"]
    graph = Source(model, {}, encodings=path).graph
    for x in INPUTS:
        assert np.array_equal(bundle.run(x)["y"], reference.run(graph, {"x": x})["y"])
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('model = "model.onnx"\nencodings = "gone.json"\n', encoding="utf-8")
    for arguments in ([recipe], [model, "--encodings", tmp_path / "gone.json"]):
        status, _, errors = cli("optimize", *map(str, arguments), "-t", "cpu", "-o", "other")
        assert (status, "gone.json" in "".join(errors.split())) == (2, True)


@pytest.mark.parametrize("options", [{"prune": True}, {"sparsity": True}])
def test_options_that_would_change_its_numbers_blame_the_encodings(options, tmp_path):
    model, path = files(tmp_path, document("1.0.0", quantizers()))
    with pytest.raises(InputError, match="--encodings quantizes the model"):
        build(model, encodings=path, **options)


def test_a_float_encoding_leaves_its_tensor_in_float(tmp_path):
    content = document("0.6.1", quantizers())
    content["activation_encodings"]["y"] = [{"bitwidth": 16, "dtype": "float"}]
    assert list(map(integer.is_integer, layers(opened(tmp_path, content).graph))) == [True, False]


@pytest.mark.parametrize("version", VERSIONS)
def test_names_that_match_nothing_are_listed(version, tmp_path):
    tensors = quantizers() | dict.fromkeys(("pooled_0", "conv9.weight"), (8, [0.1], 0))
    with pytest.raises(InputError, match=r"'pooled_0', 'conv9.weight'. Did you mean 'pooled'"):
        opened(tmp_path, document(version, tensors))


@pytest.mark.parametrize(
    ("place", "change", "message"),
    [
        (0, {"scale": [0]}, r"'x': 'scale\[0\]' should be greater"),
        (0, {"scale": [float("nan")]}, "'x': 'scale"),
        (0, {"offset": [96]}, "'x' has a zero point that is not"),
        (0, {"zero_point_shift": [0.5]}, "'x' has a zero point that is not"),
        (0, {"offset": [0, 0]}, "1 scales, but 2 zero points"),
        (0, {"scale": [1] * 4, "offset": [0] * 4}, "Quantize activations by tensor"),
        (0, {"bw": 1}, "has 1 bits"),
        (0, {"name": "a"}, "two encodings for 'a'"),
        (0, {"name": None}, "not laid out"),
        (4, {"enc_type": "PER_BLOCK", "block_size": 2}, "'w' is quantized by blocks"),
        (4, {"scale": [1] * 3, "offset": [0] * 3}, "the 3 scales of 'w' do not fit"),
    ],
)
def test_a_bad_encoding_is_named(place, change, message, tmp_path):
    content = document("1.0.0", quantizers())
    [*content["activation_encodings"], *content["param_encodings"]][place].update(change)
    with pytest.raises(InputError, match=message):
        opened(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "not laid out"),
        ({"version": "3.0.0"}, "version 3.0.0"),
        ({"version": "2.0.0", "encodings": []}, "quantizes no tensor"),
        (document("1.0.0", quantizers()) | {"version": "0.6.1"}, "not laid out"),
        ({"version": "2.0.0", "encodings": [{"name": "x", "output_dtype": "float8e5m2"}]}, "e5m2"),
    ],
)
def test_a_bad_file_is_refused(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, content)
