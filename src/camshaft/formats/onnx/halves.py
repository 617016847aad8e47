"""Reading a bundle's file with the FP16 roundings that it states.

In a user's model they are dropped, as that model is computed in float32.
"""

from pathlib import Path

from onnx import TensorProto

from camshaft.formats.onnx import protos, source
from camshaft.formats.onnx.reader import read
from camshaft.ir import Graph


def read_with_halves(path: Path) -> Graph:
    model = source.load(path)
    casts = [node for node in model.graph.node if node.op_type == "Cast"]
    types = [{x.name: protos.attribute_value(x) for x in node.attribute}["to"] for node in casts]
    widened = {x.input[0] for x, to in zip(casts, types, strict=True) if to == TensorProto.FLOAT}
    for node, to in zip(casts, types, strict=True):
        if to == TensorProto.FLOAT16 and node.output[0] in widened:
            node.domain, node.op_type = "ai.camshaft", "Half"
    return read(model)
