"""Reading a bundle's file with the FP16 roundings that it states, or just as it was compiled.

In a user's model the roundings are dropped, as that model is computed in float32.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

from onnx import ModelProto, TensorProto, shape_inference

from camshaft.formats.onnx import protos, source
from camshaft.formats.onnx.reader import read
from camshaft.ir import FLOAT, HALF, Element, Graph, Node, build, ending_in, ops


def read_with_halves(path: Path) -> Graph:
    return _read_with_halves(source.load(path))


def read_as_compiled(path: Path) -> Graph:
    """FP16 layers stay so, as do the look-ups by constant tables that a rewrite chose."""
    model = source.load(path)
    names = _in_float16(model)
    tables = {x.name for x in model.graph.initializer if len(x.dims) > 1}
    for node in model.graph.node:
        if node.op_type == "Gather" and node.input[1] in tables:
            node.domain, node.op_type = "ai.camshaft", "Take"
    graph = _read_with_halves(model)
    return _retyped(graph, names) if names else graph


def _in_float16(model: ModelProto) -> set[str]:
    """The names of the nodes that give FP16. Our files reach that type only by a Cast."""
    if not any(x.op_type == "Cast" for x in model.graph.node):
        return set()
    graph = shape_inference.infer_shapes(model).graph
    values = (*graph.value_info, *graph.output)
    halves = {x.name for x in values if x.type.tensor_type.elem_type == TensorProto.FLOAT16}
    return {x.name for x in graph.node if x.output[0] in halves}


def _retyped(graph: Graph, names: set[str]) -> Graph:
    """The reader computes all in float32, and leaves out the casts."""
    became: dict[Node, Node] = {}

    @cache
    def converted(x: Node, element: Element) -> Node:
        if x.constant and x.element != element:
            return build.constant(element.store(x.real), element)
        if element == HALF and x.element == FLOAT and isinstance(x.op, ops.Convert):
            (x,) = x.inputs
        return x if x.element == element else Node(ops.Convert(), (x,), element, x.sources)

    for old in graph.nodes:
        inputs = [became[x] for x in old.inputs]
        if isinstance(old.op, ops.Convert) or not inputs:
            became[old] = old.on(*inputs)
            continue
        half = old.element == FLOAT and old.name in names
        wanted = (HALF if half and x.element == FLOAT else x.element for x in old.inputs)
        operands = tuple(map(converted, inputs, wanted))
        became[old] = replace(old, inputs=operands, element=HALF if half else old.element)
    return ending_in(graph, {x: converted(became[x], x.element) for x in graph.outputs.values()})


def _read_with_halves(model: ModelProto) -> Graph:
    casts = [node for node in model.graph.node if node.op_type == "Cast"]
    types = [{x.name: protos.attribute_value(x) for x in node.attribute}["to"] for node in casts]
    widened = {x.input[0] for x, to in zip(casts, types, strict=True) if to == TensorProto.FLOAT}
    for node, to in zip(casts, types, strict=True):
        if to == TensorProto.FLOAT16 and node.output[0] in widened:
            node.domain, node.op_type = "ai.camshaft", "Half"
    return read(model)
