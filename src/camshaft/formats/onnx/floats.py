"""The floats that NumPy and ONNX Runtime lack: BF16 is read as float32, and FP8 is refused."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from camshaft.errors import InputError
from camshaft.formats.onnx.runtime import title
from camshaft.formats.onnx.sizes import subgraphs
from camshaft.formats.onnx.values import Known, Value

TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "precision", "softmax_precision", "stash_type")
SMALL_FLOAT = re.compile(r"float([468])_|TRT_(?:MX)?FP([468])")  # a dtype, or an operator


def has_bfloat16(graph: onnx.GraphProto) -> bool:
    return any(_in_bfloat16(graph))


def widen_bfloat16(graph: onnx.GraphProto) -> None:
    """Changes every BF16 tensor to float32, which holds each of its values exactly."""
    for message, field in _in_bfloat16(graph):
        if isinstance(message, TensorProto):
            values = numpy_helper.to_array(message).astype(np.float32)
            message.CopyFrom(numpy_helper.from_array(values, message.name))
        else:
            setattr(message, field, TensorProto.FLOAT)


def refuse_small_floats(node: onnx.NodeProto, operands: Mapping[str, Value]) -> None:
    """Refuses activations in FP8 or less. Weights that are only stored so are folded to floats."""
    kinds = [node.op_type]
    if not all(isinstance(x, Known) for x in operands.values()):
        kinds += [x.dtype.name for x in operands.values()]
        codes = {x.i for x in node.attribute if x.name in TYPE_ATTRIBUTES}
        codes &= set(helper.get_all_tensor_dtypes())
        kinds += [helper.tensor_dtype_to_np_dtype(code).name for code in codes]
    if node.op_type == "FloatQuant":
        name = "FP8 or a smaller float"
    elif found := next(filter(None, map(SMALL_FLOAT.match, kinds)), None):
        name = f"FP{found[1] or found[2]}"
    else:
        return
    raise InputError(
        f"{title(node)} works in {name}, which no target's compiler takes. Give the float model, "
        "or one that is quantized to integers."
    )


def _in_bfloat16(graph: onnx.GraphProto) -> Iterator[tuple[Any, str]]:
    """Each message that says BF16, and the field in which it does."""
    attributes = [entry for node in graph.node for entry in node.attribute]
    declared = (*graph.input, *graph.output, *graph.value_info)
    tensors = *graph.initializer, *(x.values for x in graph.sparse_initializer)
    typed: list[tuple[Any, str]] = [(x.type.tensor_type, "elem_type") for x in declared]
    typed += [(x, "data_type") for x in (*tensors, *(entry.t for entry in attributes))]
    typed += [(entry, "i") for entry in attributes if entry.name in TYPE_ATTRIBUTES]
    yield from (pair for pair in typed if getattr(*pair) == TensorProto.BFLOAT16)
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _in_bfloat16(inner)
