"""ONNX's own node tests, through the reader and the reference interpreter."""

import re
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from camshaft.execute import reference
from camshaft.formats.onnx import OPERATORS, read
from camshaft.formats.onnx.detections import padded
from camshaft.formats.onnx.source import OLDEST_OPSET, is_plain
from camshaft.ir import ops
from tests.formats.onnx.making import check, labels

BY_FUNCTION_BODY = (
    *("Attention", "CenterCropPad", "MeanVarianceNormalization", "RotaryEmbedding"),
    *("Shrink", "SwiGLU"),
)
# ONNX has no case in which these are the only node, with plain tensors in and out.
WITHOUT_CASES = re.compile(r"\.|Sequence|Simplified|GlobalLpPool|^Not$|^If$")
# Forms that are left to the host, that need float64, or that must stay exact on integers.
NOT_LOWERED = re.compile(
    r"convtranspose_3d|negative_one_float64|with_argmax|training|einsum_batch_diagonal|mod_(mixed_sign_)?float|"
    r"scatter.*_mean|gridsample.*cubic|pow_types_int"
)
# Its stored result counts the padding that ceil_mode adds; ONNX Runtime does not, and nor do we.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


@pytest.fixture(scope="module")
def cases():
    """By operator: the single-node cases whose first input and outputs are plain tensors."""
    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases()
    found = defaultdict(list)
    for case in collected:
        inputs, outputs = (list(map(as_array, values)) for values in case.data_sets[0])
        if not all(isinstance(x, np.ndarray) for x in inputs + outputs):
            continue
        plain = all(is_plain(x.dtype) and x.size for x in inputs[:1] + outputs)
        single = len(case.model.graph.node) == 1 and not case.name.endswith("_expanded")
        recent = case.model.opset_import[0].version >= OLDEST_OPSET
        if plain and single and recent and not NOT_LOWERED.search(case.name):
            found[case.model.graph.node[0].op_type].append((case, inputs, outputs))
    return found


@pytest.mark.parametrize(
    "op_type", [name for name in (*OPERATORS, *BY_FUNCTION_BODY) if not WITHOUT_CASES.search(name)]
)
def test_operator(cases, op_type):
    assert cases[op_type]
    for case, inputs, outputs in cases[op_type]:
        # Weights, shapes and axes are constants in real models.
        for entry, value in zip(case.model.graph.input[1:], inputs[1:], strict=True):
            case.model.graph.initializer.append(numpy_helper.from_array(value, entry.name))
        if case.name == DISPUTED:
            check(case.model)
            continue
        graph = read(case.model)
        assert labels(graph, ops.Opaque) == [], case.name
        found = reference.run(graph, {node.name: inputs[0] for node in graph.inputs})
        for value, wanted in zip(found.values(), outputs, strict=True):
            wanted = padded(wanted, value.shape) if op_type == "NonMaxSuppression" else wanted
            rtol = 1e-2 if wanted.dtype == np.float16 else case.rtol
            np.testing.assert_allclose(value, wanted, rtol, 1e-5, err_msg=case.name, strict=True)
