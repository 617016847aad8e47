import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from camshaft.errors import InputError
from camshaft.execute import reference
from camshaft.formats.tflite import declared_inputs, read
from camshaft.formats.tflite.runtime import LiteRt
from camshaft.ir import Rounding, ops
from tests.formats.tflite.sketch import Sketch, assert_matches_litert, opaque

WHOLE, TRUTH = {"dtype": "int32"}, {"dtype": "bool"}
CONV = {"options": "Conv2D", "strideH": 1, "strideW": 1}


def small_conv(dtype="float32"):
    model = Sketch(dtype)
    x = model.input(1, 5, 5, 2)
    model.op("CONV_2D", [x, *model.weights(x, 3, 3, 3, 2)], **CONV)
    return model


def labels(graph):
    return [node.op.label for node in graph.operations]


@pytest.mark.parametrize(
    "name",
    [
        "facemesh",
        "yolox_nano_fp16",
        "mobilenet_v2_int8",
        "mlperf_tiny/ad_int8",
        "mlperf_tiny/ic_int8",
        "mlperf_tiny/ic_large_int8",
        "mlperf_tiny/kws_int8",
        "mlperf_tiny/vww_float",
        "mlperf_tiny/vww_int8",
    ],
)
def test_the_corpus_matches_litert(corpus, name):
    integer = "int8" in name
    path = corpus / "models" / f"{name}.tflite"
    graph = assert_matches_litert(path, share=1e-3, fast=not integer)
    assert not opaque(graph)
    assert graph.rounding is (Rounding.TFLITE if integer else Rounding.FLOAT)


def test_uint8_stays_at_the_edges(tmp_path):
    graph = assert_matches_litert(small_conv("uint8").save(tmp_path))
    assert labels(graph) == ["Convert", "Conv", "Convert"]
    assert [node.element.dtype for node in graph.operations] == [np.int8, np.int8, np.uint8]
    assert graph.operations[1].inputs[1].element.zero == 119 - 128
    assert graph.operations[1].sources == ("t3",)


def test_float16_weights_are_folded(tmp_path):
    model = Sketch()
    half = model.constant(model.random.normal(size=(3, 1, 1, 2)), "float16")
    weights = model.op("DEQUANTIZE", [half], out={"shape": (3, 1, 1, 2)})
    model.op("CONV_2D", [model.input(1, 5, 5, 2), weights, model.values(3)], **CONV)
    assert labels(assert_matches_litert(model.save(tmp_path))) == ["Conv"]


def test_dynamic_range_weights_become_float(tmp_path):
    model = Sketch()
    stored = model.random.integers(-127, 127, (1, 3, 3, 4))
    weights = model.constant(stored, "int8", scale=[0.01, 0.02, 0.005, 0.03], axis=3)
    inputs = [model.input(1, 5, 5, 4), weights, model.values(4)]
    model.op(
        "DEPTHWISE_CONV_2D", inputs, "DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1
    )
    # LiteRT also rounds the activations to 8 bits as it runs.
    assert not assert_matches_litert(model.save(tmp_path), share=0.02).quantized


def test_four_bit_weights(tmp_path):
    model = Sketch("int8")
    packed = model.random.integers(0, 256, 8, np.uint8)
    weights = model.tensor((3, 1, 1, 5), "int4", scale=[0.02, 0.03, 0.04], data=packed)
    model.op("CONV_2D", [model.input(1, 4, 4, 5), weights, [5, -70, 100]], **CONV)
    (conv,) = assert_matches_litert(model.save(tmp_path)).operations
    assert conv.inputs[1].element.bits == 4


def test_a_bias_beyond_32_bits_is_left_to_litert(tmp_path):
    model = Sketch("int16")
    x = model.input(1, 2, 2, 1)
    weights = model.constant([[[[100]]]], "int8", scale=1e-7)
    model.op("CONV_2D", [x, weights, model.constant([1 << 34], "int64")], **CONV)
    assert opaque(assert_matches_litert(model.save(tmp_path))) == ["CONV_2D"]


def test_sparse_constants_are_filled_in(tmp_path):
    model = Sketch()
    sparse = model.tensor((2, 4), data=np.float32([5, 6, 7]))
    vector = schema.SparseIndexVector.Int32Vector
    columns = schema.DimensionMetadataT(
        1, 0, vector, schema.Int32VectorT([0, 1, 3]), vector, schema.Int32VectorT([2, 0, 3])
    )
    rows = schema.DimensionMetadataT(denseSize=2)
    model[sparse].sparsity = schema.SparsityParametersT([0, 1], None, [rows, columns])
    dense = model.op("DENSIFY", [sparse], out={"shape": (2, 4)})
    model.op("ADD", [model.input(2, 4), dense], "Add")
    (add,) = assert_matches_litert(model.save(tmp_path)).operations
    assert add.inputs[1].value.tolist() == [[0, 0, 5, 0], [6, 0, 0, 7]]


def test_buffers_after_the_flatbuffer(tmp_path):
    model, tail, start = small_conv(), b"", 4096
    for buffer in model.model.buffers[1:]:
        buffer.offset, buffer.size = start + len(tail), len(buffer.data)
        tail, buffer.data = tail + buffer.data.tobytes(), None
    path = tmp_path / "large.tflite"
    path.write_bytes(model.content().ljust(start, b"\0") + tail)
    assert labels(assert_matches_litert(path)) == ["Conv"]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="cut short"):
        read(path)


def flatten_by_shape(signature):
    model = Sketch()
    x = model.input(1, 1, 3)
    model[x].shapeSignature = signature
    shape = model.op("SHAPE", [x], "Shape", outType=2, out=WHOLE)
    batch = model.op("SLICE", [shape, [0], [1]], out=WHOLE)
    model.op("RESHAPE", [x, model.op("CONCATENATION", [batch, [-1]], "Concatenation", out=WHOLE)])
    return model


def test_shape_arithmetic_follows_the_given_shape(tmp_path):
    path = flatten_by_shape([-1, -1, 3]).save(tmp_path)
    assert declared_inputs(path) == {"t0": (None, None, 3)}
    (reshape,) = assert_matches_litert(path, {"t0": (2, 5, 3)}).operations
    assert reshape.shape == (2, 15)


def test_a_dynamic_batch_is_one(tmp_path):
    assert read(flatten_by_shape([-1, 1, 3]).save(tmp_path)).inputs[0].shape == (1, 1, 3)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({}, "--input-shape"), ({"t00": (1, 2, 3)}, "Did you mean 't0'"), ({"t0": (1, 2)}, "'t0'")],
)
def test_shapes_that_cannot_be_used(shapes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(flatten_by_shape([-1, -1, 3]).save(tmp_path), shapes)


def test_missing_and_repeated_names(tmp_path):
    model = Sketch()
    total = model.op("ADD", [model.input(3), model.input(3)], "Add")
    model[0].name = model[1].name = "x"
    model[total].name = None
    model.graph.outputs = [total, total, 0]
    graph = assert_matches_litert(model.save(tmp_path))
    assert [x.name for x in graph.inputs] == ["x", "x_1"]
    assert list(graph.outputs) == ["output_0", "output_1", "x"]


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_ranking_and_a_look_up_by_it_are_not_carried(dtype, tmp_path):
    model = Sketch(dtype)
    x = model.op("RELU", [model.input(3, 8)])
    best, where = model.op("TOPK_V2", [x, model.constant(2)], count=2, out={"like": x})
    model[where].type, model[where].quantization = schema.TensorType.INT32, None
    model.graph.outputs = [
        best,
        model.op("GATHER", [model.values(8, 2, like=x), where], "Gather", out={"like": x}),
    ]
    graph = assert_matches_litert(model.save(tmp_path))
    assert opaque(graph) == []


@pytest.mark.parametrize("name", ["NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"])
def test_suppression_ends_in_zeros(name, tmp_path):
    model, soft = Sketch(), name.endswith("5")
    limits = [model.constant(x, "float32") for x in (0.2, 0.3, 0)[: 2 + soft]]
    inputs = [model.input(40, 4), model.input(40), model.constant(30), *limits]
    results = model.op(name, inputs, count=2 + soft)
    for index in (results[0], results[-1]):
        model[index].type = schema.TensorType.INT32
    path = model.save(tmp_path)
    graph, rng = read(path), np.random.default_rng(0)
    feeds = {x.name: rng.random(x.shape, np.float32) for x in graph.inputs}
    found = reference.run(graph, feeds)
    for key, wanted in LiteRt(path.read_bytes()).run(feeds).items():
        np.testing.assert_array_equal(found[key], wanted, strict=True)
    assert opaque(graph) == []


@pytest.mark.parametrize("padding", [0, 1])
def test_a_convolution_over_a_volume(padding, tmp_path):
    model = Sketch()
    steps = {"strideD": 2, "strideH": 1, "strideW": 2, "padding": padding}
    inputs = [model.input(2, 6, 5, 7, 4), model.values(3, 2, 3, 4, 5), model.values(5)]
    model.op("CONV_3D", inputs, "Conv3D", **steps)
    assert opaque(assert_matches_litert(model.save(tmp_path))) == []


def test_an_operator_without_an_integer_form_keeps_its_numbers(tmp_path):
    model = Sketch("int8")
    model.op("L2_NORMALIZATION", [model.input(5, 8)], "L2Norm", out={"scale": 1 / 128, "zero": 0})
    (node,) = assert_matches_litert(model.save(tmp_path)).operations
    assert node.op.reason == "it has no integer form"


def test_the_detection_post_process(tmp_path):
    model = Sketch()
    anchors = model.constant(model.random.uniform(0.1, 0.9, (20, 4)), "float32")
    inputs = [model.input(1, 20, 4), model.op("LOGISTIC", [model.input(1, 20, 3)]), anchors]
    model.op("TFLite_Detection_PostProcess", inputs, count=4)
    options = {f"{name}_scale": 10.0 for name in "xyhw"} | {
        "max_detections": 3,
        "max_classes_per_detection": 1,
        "num_classes": 2,
        "nms_score_threshold": 0.0,
        "nms_iou_threshold": 0.5,
    }
    model.graph.operators[-1].customOptions = list(flexbuffers.Dumps(options))
    graph = assert_matches_litert(model.save(tmp_path))
    assert [node.shape for node in graph.outputs.values()] == [(1, 3, 4), (1, 3), (1, 3), (1,)]


def doubling_loop(counted_by_input):
    model = Sketch()
    count = model.input(1, **WHOLE) if counted_by_input else model.constant([0])
    loop = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    counted, doubled = model.op("WHILE", [count, model.input(3)], "While", count=2, **loop)
    model[counted].type, model.graph.outputs = schema.TensorType.INT32, [doubled]
    model.begin_subgraph()
    count, _ = model.input(1, **WHOLE), model.input(3)
    model.op("LESS", [count, [3]], out=TRUTH)
    model.begin_subgraph()
    count, x = model.input(1, **WHOLE), model.input(3)
    results = [model.op("ADD", [count, [1]], "Add", out=WHOLE), model.op("ADD", [x, x], "Add")]
    model.graph.outputs = results
    return model


def test_a_counted_loop_is_unrolled(tmp_path):
    assert labels(assert_matches_litert(doubling_loop(False).save(tmp_path))) == ["Add"] * 3


def test_a_loop_that_depends_on_the_input_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"'t2' \(WHILE\).*depends on the input"):
        read(doubling_loop(True).save(tmp_path))


@pytest.mark.parametrize(("condition", "label"), [(True, "Tanh"), (False, "Abs")])
def test_a_constant_condition_picks_its_branch(condition, label, tmp_path):
    model = Sketch()
    inputs = [model.constant([condition], "bool"), model.input(3)]
    model.op("IF", inputs, "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    for name in ("TANH", "ABS"):
        model.begin_subgraph()
        model.op(name, [model.input(3)])
    assert labels(assert_matches_litert(model.save(tmp_path))) == [label]


def test_a_composite_is_read_through_its_decomposition(tmp_path):
    model = Sketch()
    model.op("STABLEHLO_COMPOSITE", [model.input(3)])
    (operator,) = model.graph.operators
    operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    operator.builtinOptions2 = schema.StableHLOCompositeOptionsT("odml.anything", 1)
    model.begin_subgraph()
    model.op("TANH", [model.input(3)])
    assert labels(read(model.save(tmp_path))) == ["Tanh"]


def with_a_variable(updated):
    def handle():
        return model.op("VAR_HANDLE", [], "VarHandle", sharedName="v", out={"dtype": "resource"})

    model = Sketch()
    model.op("CALL_ONCE", [], "CallOnce", initSubgraphIndex=1, count=0)
    total = model.op("ADD", [model.input(2), model.op("READ_VARIABLE", [handle()])], "Add")
    if updated:
        model.op("ASSIGN_VARIABLE", [handle(), total], count=0)
    model.graph.outputs = [total]
    model.begin_subgraph()
    model.op("ASSIGN_VARIABLE", [handle(), model.constant([1, 2], "float32")], count=0)
    model.graph.outputs = []
    return model


def test_a_variable_that_is_set_once_is_a_constant(tmp_path):
    graph = read(with_a_variable(updated=False).save(tmp_path))
    (result,) = reference.run(graph, {"t0": np.float32([10, 20])}).values()
    assert result.tolist() == [11, 22]
    assert [type(node.op) for node in graph.operations] == [ops.Binary]


def test_a_variable_that_changes_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"ASSIGN_VARIABLE.*state as an input and an output"):
        read(with_a_variable(updated=True).save(tmp_path))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ethos-u", "already compiled by Vela"),
        ("edgetpu-custom-op", "already compiled for the Edge TPU"),
        ("FlexErf", "builtin operators"),
        ("WHERE", "depends on the data"),
        ("RANDOM_UNIFORM", "random numbers"),
    ],
)
def test_what_cannot_run_is_named(name, message, tmp_path):
    model = Sketch()
    model.op(name, [model.input(3)])
    with pytest.raises(InputError, match=rf"node 't1' \({name}\).*{message}"):
        read(model.save(tmp_path))


def test_shapes_that_do_not_fit_name_the_node(tmp_path):
    model = Sketch()
    model.op("ADD", [model.input(3), model.input(4)], "Add")
    with pytest.raises(InputError, match=r"node 't2' \(ADD\)"):
        read(model.save(tmp_path))


@pytest.mark.parametrize(
    ("field", "value"),
    [("opcodeIndex", 9), ("outputs", [99]), ("inputs", [0]), ("builtinOptions", None)],
)
def test_a_malformed_operator(field, value, tmp_path):
    model = small_conv()
    setattr(model.graph.operators[0], field, value)
    with pytest.raises(InputError, match=r"model\.tflite"):
        read(model.save(tmp_path))


def test_text_inputs_are_refused(tmp_path):
    model = Sketch()
    model.op("RESHAPE", [model.input(1, dtype="string"), [1]], out={"dtype": "string"})
    with pytest.raises(InputError, match="'t0' holds string values"):
        read(model.save(tmp_path))


def test_a_file_cut_at_any_length(tmp_path):
    content, path = small_conv("int8").content(), tmp_path / "cut.tflite"
    for length in range(len(content) - 3):  # up to three bytes at the end are padding
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"cut\.tflite is (cut short|an empty)"):
            read(path)


@pytest.mark.parametrize("opening", [read, declared_inputs])
def test_files_that_are_not_models(opening, tmp_path):
    (tmp_path / "page.tflite").write_text("<!DOCTYPE html>")
    for name, message in [("page.tflite", "not a TFLite"), ("gone", "No such"), ("", "directory")]:
        with pytest.raises(InputError, match=message):
            opening(tmp_path / name)
