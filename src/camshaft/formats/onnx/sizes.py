"""Holding an ONNX model to the limits, before anything is inlined, loaded or computed."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import onnx
from onnx import numpy_helper

from camshaft import limits
from camshaft.formats.onnx.values import Known, Value, type_of

LARGEST_SHAPE_OPERAND = 2 * limits.RANK  # values, as in a Pad's widths


def check_structure(model: onnx.ModelProto) -> None:
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}
    counted: dict[tuple[tuple[str, str, str], int], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        limits.check_nesting(depth)
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in functions and (key, depth) not in counted:
                counted[key, depth] = count(functions[key].node, depth + 1)
            total += counted.get((key, depth), 1)
            total += sum(count(graph.node, depth + 1) for graph in subgraphs(node))
            limits.check_nodes(total)
        return total

    count(model.graph.node, 0)


def check_external_data(model: onnx.ModelProto, path: Path) -> None:
    """A tensor that states no length takes the rest of its file."""
    total = path.stat().st_size
    for tensor in _tensors(model.graph):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        with suppress(KeyError, OSError, ValueError):  # loading will say what is wrong
            total += int(
                entries.get("length") or (path.parent / entries["location"]).stat().st_size
            )
    limits.check_bytes(f"With its external data, {path}", total, limits.MODEL_BYTES)


def predicted_shapes(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema, operands: Mapping[str, Value]
) -> list[list[int]]:
    """The shapes of a node's results, as far as ONNX can tell."""
    with suppress(Exception):  # inference has many gaps, and a malformed node is refused later
        types = {name: type_of(value) for name, value in operands.items()}
        small = {
            name: numpy_helper.from_array(value.array, name)
            for name, value in operands.items()
            if isinstance(value, Known) and value.stored.size <= LARGEST_SHAPE_OPERAND
        }
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, small)
        return [[dim.dim_value for dim in x.tensor_type.shape.dim] for x in found.values()]
    return []


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH]


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (entry.t for entry in node.attribute)
        for inner in subgraphs(node):
            yield from _tensors(inner)
