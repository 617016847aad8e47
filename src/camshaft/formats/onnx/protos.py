"""What ONNX's messages hold: the order of the nodes, the standard's functions, and values."""

from collections.abc import Container, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from camshaft import limits
from camshaft.errors import InputError
from camshaft.formats.inputs import MALFORMED
from camshaft.formats.onnx import sizes
from camshaft.formats.onnx.call import OnnxCall
from camshaft.formats.onnx.runtime import title
from camshaft.formats.onnx.values import Computed, Known, type_of


def function_of(schema: Any, node: onnx.NodeProto, call: OnnxCall) -> onnx.FunctionProto | None:
    if schema.has_context_dependent_function:
        types = [
            type_of(x) if isinstance(x, Known | Computed) else onnx.TypeProto() for x in call.inputs
        ]
        body = schema.get_context_dependent_function_with_opset_version(
            min(schema.context_dependent_function_opset_versions),
            node.SerializeToString(),
            [entry.SerializeToString() for entry in types],
        )
    elif schema.has_function:
        body = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    else:
        return None
    return onnx.FunctionProto.FromString(body) if body else None


def bind(
    template: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto], absent: set[str]
) -> onnx.NodeProto:
    """A function's node, with the caller's attributes and without the inputs that it left out."""
    inputs = ["" if name in absent else name for name in template.input]
    node = helper.make_node(template.op_type, inputs, template.output, domain=template.domain)
    for entry in template.attribute:
        if not entry.ref_attr_name or entry.ref_attr_name in given:
            node.attribute.append(given.get(entry.ref_attr_name, entry))
            node.attribute[-1].name = entry.name
    return node


def reads(node: onnx.NodeProto) -> list[str]:
    """The names that a node reads: its inputs, and what its subgraphs take from outside."""
    names = list(node.input)
    for graph in sizes.subgraphs(node):
        own = {entry.name for entry in graph.input} | {x.name for x in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*used, *(x.name for x in graph.output)) if name not in own]
    return list(dict.fromkeys(filter(None, names)))


def in_order(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], scope: Container[str]
) -> list[onnx.NodeProto]:
    """The nodes that the outputs need, each after those that it reads, however they were saved."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, list[int]] = {}
    waiting = [(name, "The model's output list") for name in outputs]
    while waiting:
        name, reader = waiting.pop()
        if name not in makers and name not in scope:
            raise InputError(f"{reader} reads '{name}', which nothing gives. Export it again.")
        if name in makers and makers[name] not in needs:
            node = nodes[makers[name]]
            needs[makers[name]] = [makers[x] for x in reads(node) if x in makers]
            waiting += [(x, title(node)) for x in reads(node)]
    try:
        return [_standard(nodes[index]) for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        node = nodes[error.args[1][0]]
        raise InputError(f"{title(node)} depends on its own output. Export it again.") from error


def _standard(node: onnx.NodeProto) -> onnx.NodeProto:
    """With the standard domain's usual name."""
    if node.domain != "ai.onnx":
        return node
    renamed = onnx.NodeProto()
    renamed.CopyFrom(node)
    renamed.domain = ""
    return renamed


def constants_of(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """The initializers, the results of Constant nodes, and their copies."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute:
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Identity" and node.input and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
    return constants


def attribute_value(entry: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(entry)
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return array_of(value)
    if entry.type == onnx.AttributeProto.STRINGS:
        return [text.decode() for text in value]
    is_text = isinstance(value, bytes)
    return value.decode(errors="surrogateescape") if is_text else value


def array_of(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Any:
    if isinstance(tensor, onnx.SparseTensorProto):
        limits.check_growth(f"The sparse '{tensor.values.name}'", limits.values_in(tensor.dims))
        values, indices = array_of(tensor.values), array_of(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
        dense.flat[flat] = values
        return dense
    try:
        return numpy_helper.to_array(tensor)
    except (*MALFORMED, OSError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"The weights '{tensor.name}' are damaged or missing ({error}). Export them again."
        ) from error
