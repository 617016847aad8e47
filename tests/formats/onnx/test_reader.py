import numpy as np
import onnx
import onnxruntime as ort
import pytest

from camshaft.errors import InputError
from camshaft.formats.onnx import declared_inputs, read
from camshaft.ir import ops
from tests.formats.onnx.making import check, labels, noise, parse, single
from tests.graphs import random_model

DYNAMIC = """(float[batch, 3, height, width] image, float[batch, 1, height, width] mask)
    => (float[batch, ?] y) {
    masked = Mul (image, mask)
    shape = Shape (masked)
    rows = Slice (shape, zero, one)
    flat = Concat <axis = 0> (rows, rest)
    y = Reshape (masked, flat)
}"""


@pytest.fixture
def dynamic():
    return parse(DYNAMIC, zero=[0], one=[1], rest=[-1])


@pytest.mark.parametrize("seed", range(60))
def test_random_models(seed):
    model, feeds = random_model(seed)
    check(model, feeds(), 1e-4)


def test_the_corpus(corpus):
    paths = sorted((corpus / "models").rglob("*.onnx"))
    assert paths
    for path in paths:
        shapes = {
            name: tuple(size or (160 if axis else 1) for axis, size in enumerate(shape))
            for name, shape in declared_inputs(path).items()
        }
        model = onnx.load(path)
        if any(node.op_type == "TopK" for node in model.graph.node):  # near ties swap the rows
            (scores,) = (x for x in model.graph.output if "score" in x.name)
            model.graph.ClearField("output")
            model.graph.output.append(scores)
        graph = read(model, shapes)
        feeds = {
            x.name: (np.abs(noise(*x.shape)) * ("mask" not in x.name)).astype(x.element.dtype)
            for x in graph.inputs
        }
        tolerance = 1e-2 if "raft" in path.name else 1e-4  # its iterations magnify rounding
        # Noise shows no object, and scores near 0 are all rounding: hence a floor under the range.
        check(model, feeds, tolerance, (), shapes, least_range=0.01)


def optimized(model, level, path):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level, options.optimized_model_filepath = level, str(path)
    ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return onnx.load(path)


def test_models_saved_by_onnx_runtimes_optimizer(tmp_path):
    seen = set()
    for seed in range(60):
        model, feeds = random_model(seed)
        saved = optimized(
            model, ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED, tmp_path / "m.onnx"
        )
        seen.update(node.op_type for node in saved.graph.node)
        check(saved, feeds(), 1e-4)
    assert {"FusedConv", "QuickGelu"} <= seen


def test_a_model_in_one_cpus_blocked_layout_is_refused():
    model = single("ReorderInput", (1, 16, 4, 4), domain="com.microsoft.nchwc")
    with pytest.raises(InputError, match="original model, or save it at the level ORT_ENABLE_EXT"):
        read(model)


def test_shape_arithmetic_folds_and_one_inputs_sizes_serve_the_other(dynamic):
    graph = check(dynamic, shapes={"image": (2, 3, 4, 5)})
    assert labels(graph) == ["Mul", "Reshape"]
    assert graph.outputs["y"].shape == (2, 60)


def test_a_dynamic_batch_is_one():
    model = parse(
        "(float[n, 4] x, float[2, n, 4] state) => (float[2, n, 4] y) {y = Add (x, state)}"
    )
    assert [node.shape for node in check(model).inputs] == [(1, 4), (2, 1, 4)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (
            {},
            r"'image' has the dynamic shape \[batch, 3, height, width\].*--input-shape image=1x3x",
        ),
        ({"imgae": (1, 3, 4, 4)}, "no input 'imgae'. Did you mean 'image'"),
        ({"image": (1, 4, 4, 3)}, r"\[1, 4, 4, 3\] does not fit"),
        ({"image": (3, 4, 4)}, "does not fit"),
        ({"image": (1, 3, 0, 4)}, "at least 1"),
        ({"image": (1, 3, 4, 4), "mask": (1, 1, 5, 5)}, r"Node 'masked' \(Mul\)"),
    ],
)
def test_wrong_shapes(dynamic, shapes, message):
    with pytest.raises(InputError, match=message):
        read(dynamic, shapes)


def test_declared_inputs_leave_out_weights(dynamic, tmp_path):
    dynamic.graph.input.append(onnx.helper.make_tensor_value_info("rest", 7, [1]))
    onnx.save(dynamic, tmp_path / "m.onnx")
    wanted = {"image": (None, 3, None, None), "mask": (None, 1, None, None)}
    assert declared_inputs(tmp_path / "m.onnx") == wanted


def test_functions_and_a_constant_condition():
    text = """(float[2, 3] x) => (float[2, 3] y) {
        size = Size (x)
        small = Less (size, ten)
        y = If (small) <
            then_branch = a () => (float[2, 3] leaked) { leaked = local.Leak <by = 0.5> (x) },
            else_branch = b () => (float[2, 3] other) { other = Acos (x) }
        >
    }
    <domain: "local", opset_import: ["": 21]>
    Leak <by> (x) => (y) { y = LeakyRelu <alpha: float = @by> (x) }"""
    (node,) = check(parse(text, ten=10)).operations
    assert node.op == ops.Unary("leaky_relu", (0.5,))


def test_half_precision_keeps_its_edges_and_computes_in_float32():
    text = "(float16[1, 2, 4, 4] x) => (float16[1, 3, 2, 2] y) { y = Conv (x, w) }"
    graph = check(parse(text, w=noise(3, 2, 3, 3).astype(np.float16)), tolerance=2e-3)
    assert {x.element.dtype.name for x in graph.nodes if isinstance(x.op, ops.Conv)} == {"float32"}


def test_nodes_in_any_order_and_dead_ones():
    model = parse("(float[3] x) => (float[3] z) { z = Abs (y) y = Neg (x) dead = Unknown (x) }")
    model.graph.node[0].name = "last"
    assert [node.sources for node in read(model).operations] == [("y",), ("last",)]


def test_the_outputs_of_one_node_share_their_work():
    weights = noise(1, 8, 3), noise(1, 8, 2)
    graph = check(single("LSTM", (3, 1, 3), *weights, outputs=3, hidden_size=2))
    assert len(labels(graph, ops.Conv)) == 1 + 3


def test_what_has_no_form_is_opaque_with_a_reason():
    text = """(float[1,1,2,3,4,4] x, float[1,1,1] v) => (float[1,1,2] top, int64[1,1,2] where) {
        solid = Conv (x, w)
        table = Reshape (solid, shape)
        rows = Conv (table, v)
        top, where = TopK (rows, k)
    }"""
    model = parse(text, w=noise(1, 1, 2, 2, 2, 2), shape=[1, 1, 18], k=[2])
    graph = check(model, opaque=["Conv", "Conv"])
    reasons = {x.name: x.op.reason for x in graph.nodes if isinstance(x.op, ops.Opaque)}
    assert "4 dimensions" in reasons["solid"]
    assert "'weights' is computed" in reasons["rows"]


def test_a_loop_takes_outer_values_along():
    text = """(float[3] x) => (float[3] y) {
        step = Abs (x)
        y = Loop (count, , x) <body = b (int64 i, bool go, float[3] a) => (bool on, float[3] c) {
            on = Identity (go)
            c = Add (a, step)
        }>
    }"""
    check(parse(text, count=3), opaque=["Loop"])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = NonZero (x)", r"'y' \(NonZero\).*depends on the data"),
        ("s = Cast <to = 7> (x) y = ConstantOfShape (s)", "depends on the data"),
        ("y = local.Plugin (x)", r"'y' \(local.Plugin\).*standard operators"),
        ("y = Relu (missing)", "reads 'missing', which nothing gives"),
        ("y = Add (x, z) z = Relu (y)", "depends on its own output"),
        ("y = Transpose <perm = [1, 0]> (x)", r"'y' \(Transpose\)"),
        ("y = Concat (x, x)", r"'y' \(Concat\)"),
        ("y = Add (x)", r"'y' \(Add\)"),
    ],
)
def test_graphs_that_cannot_be_read(nodes, message):
    with pytest.raises(InputError, match=message):
        read(parse(f"(float[3] x) => (float[3] y) {{ {nodes} }}"))


def test_an_opset_that_is_too_old():
    with pytest.raises(InputError, match="opset 6"):
        read(single("Relu", (2,), opset=6))


@pytest.fixture
def model():
    return single("Conv", (1, 8, 6, 6), noise(8, 8, 3, 3))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"PK\x03\x04 a checkpoint", "another format"),
        (lambda data: b"\x08\x07", "another format"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
@pytest.mark.parametrize("function", [read, declared_inputs])
def test_bad_files(model, tmp_path, function, content, message):
    path = tmp_path / "bad.onnx"
    path.write_bytes(content(model.SerializeToString()))
    with pytest.raises(InputError, match=message) as caught:
        function(path)
    assert str(path) in str(caught.value)


def test_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(InputError, match="Cannot read the model"):
            read(path)


def test_damaged_bytes_give_a_graph_or_a_message(tmp_path):
    data = np.frombuffer(random_model(3)[0].SerializeToString(), np.uint8)
    rng, path, refused = np.random.default_rng(0), tmp_path / "m.onnx", 0
    for _ in range(300):
        damaged = data.copy()
        damaged[rng.integers(min(len(data), 600))] = rng.integers(256)
        path.write_bytes(damaged.tobytes())
        try:
            read(path)
        except InputError:
            refused += 1
    assert refused > 100


def test_external_data(model, tmp_path):
    path, weights = tmp_path / "my model.json", tmp_path / "weights.bin"
    wanted = onnx.numpy_helper.to_array(model.graph.initializer[0])
    onnx.save(model, path, "protobuf", save_as_external_data=True, location=weights.name)
    (conv,) = (node for node in read(path).nodes if isinstance(node.op, ops.Conv))
    np.testing.assert_array_equal(conv.inputs[1].value.transpose(0, 3, 1, 2), wanted)
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(InputError, match=r"external data|damaged"):
        read(path)
    weights.unlink()
    with pytest.raises(InputError, match=r"external data.*weights\.bin"):
        read(path)
