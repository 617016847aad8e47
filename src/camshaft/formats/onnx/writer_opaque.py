"""Writing the source operators that the IR only carries."""

from collections.abc import Sequence
from dataclasses import astuple

import onnx
from onnx import compose, helper, version_converter

from camshaft.errors import InputError
from camshaft.formats.onnx.source import domain_of
from camshaft.formats.onnx.writer_draft import Draft, declaration
from camshaft.ir import Graph, Node, ops

DOMAIN = "ai.camshaft"


def newest_opset(graph: Graph) -> int:
    """The newest that any opaque node is written in: ONNX converts up far better than down."""
    opaque = (node.op for node in graph.nodes if isinstance(node.op, ops.Opaque))
    models = (onnx.load_from_string(op.model) for op in opaque if op.format == "onnx")
    return max(map(_opset, models), default=0)


def litert_node(draft: Draft, node: Node, operands: Sequence[str]) -> str:
    """A TFLite operator, which only Camshaft can run. Its fields are the attributes."""
    op = node.op
    assert isinstance(op, ops.Opaque)
    draft.opsets[DOMAIN] = 1
    name = draft.add("LiteRT", *operands, domain=DOMAIN, model=op.model, output=op.output)
    draft.graph.node[-1].attribute.extend(
        [
            helper.make_attribute("op_type", op.op_type),
            helper.make_attribute("reason", op.reason),
            helper.make_attribute("workload", [int(x) for x in astuple(op.workload)]),
            helper.make_attribute("dims", op.dims, attr_type=onnx.AttributeProto.INTS),
            helper.make_attribute("dtype", helper.np_dtype_to_tensor_dtype(node.element.dtype)),
        ]
    )
    draft.graph.value_info.append(declaration(name, node.element.dtype, node.shape))
    return name


def inline(draft: Draft, node: Node, operands: Sequence[str]) -> list[onnx.ValueInfoProto]:
    """Copies an ONNX operator's model in, and gives all of its outputs."""
    assert isinstance(node.op, ops.Opaque)
    model = onnx.load_from_string(node.op.model)
    if 0 < _opset(model) < draft.opsets[""]:
        try:
            model = version_converter.convert_version(model, draft.opsets[""])
        except (RuntimeError, version_converter.ConvertError) as error:
            raise InputError(
                f"Node '{node.name}' ({node.op.op_type}) cannot be converted to ONNX opset "
                f"{draft.opsets['']}: {error}. Export the model with a newer opset."
            ) from error
    prefix = draft.fresh("inlined") + "/"
    # Left to itself, ONNX renames a constant only after the subgraphs that read it.
    constants = {x.name: prefix + x.name for x in model.graph.initializer}
    graph = compose.add_prefix_graph(model.graph, prefix, name_map=constants)
    for entry, operand in zip(graph.input, operands, strict=True):
        draft.graph.node.append(helper.make_node("Identity", [operand], [entry.name], entry.name))
    draft.graph.node.extend(graph.node)
    draft.graph.initializer.extend(graph.initializer)
    draft.functions |= {(function.domain, function.name): function for function in model.functions}
    for entry in model.opset_import:
        draft.opsets.setdefault(domain_of(entry.domain), entry.version)
    return list(graph.output)


def _opset(model: onnx.ModelProto) -> int:
    standard = (entry.version for entry in model.opset_import if not domain_of(entry.domain))
    return max(standard, default=0)
