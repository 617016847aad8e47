"""The tail of a model: its custom operators that nothing here can run, and all that follows them.

What comes before is built and scored as a model of its own. The tail is then joined on as it is,
for a compiler that finds those operators among its plugins.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from onnx import helper

from camshaft.errors import InputError
from camshaft.formats.onnx import custom, prepare, protos, source
from camshaft.formats.onnx.runtime import name_of, title
from camshaft.formats.onnx.writer_draft import declaration
from camshaft.ir import Graph, Node, build, ops, plain
from camshaft.ir.types import Shape

REASON = "it is a plugin, or follows one"


@dataclass(frozen=True)
class Tail:
    model: onnx.ModelProto  # its inputs have no types until it is joined on
    plugin: onnx.NodeProto  # the first
    cut: tuple[str, ...]  # the tensors at which the rest of the model ends
    fed: tuple[Node, ...]  # the model's inputs that it reads

    def after(self, head: Graph) -> Graph:
        """The whole model. It keeps the outputs of `head`, by which a board is checked."""
        known = {x.name: x for x in (*self.fed, *head.inputs)} | dict(head.outputs)
        operands = {x.name: known[x.name] for x in self.model.graph.input}
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for entry, x in zip(model.graph.input, operands.values(), strict=True):
            entry.CopyFrom(declaration(entry.name, x.element.dtype, x.shape))
        model = onnx.shape_inference.infer_shapes(model)
        shapes = [self._shape(entry) for entry in model.graph.output]
        for entry, shape in zip(model.graph.output, shapes, strict=True):
            entry.CopyFrom(declaration(entry.name, source.edge_dtype(entry), shape))
        data, inputs = model.SerializeToString(), tuple(operands.values())
        outputs = {
            entry.name: Node(
                ops.Opaque("onnx", self.plugin.op_type, data, index, shape, REASON),
                inputs,
                plain(source.edge_dtype(entry)),
                (name_of(self.plugin),),
            )
            for index, (entry, shape) in enumerate(zip(model.graph.output, shapes, strict=True))
        }
        fed = dict.fromkeys((*head.inputs, *(known[x.name] for x in self.fed)))
        return replace(head, inputs=tuple(fed), outputs={**head.outputs, **outputs})

    def _shape(self, entry: onnx.ValueInfoProto) -> Shape:
        sizes = source.declared_shape(entry)
        if not entry.type.tensor_type.HasField("shape") or None in sizes[1:]:
            raise InputError(
                f"The model does not state the shape of '{entry.name}', which follows the custom "
                f"operator of {title(self.plugin)}. Declare it, or give --custom-ops."
            )
        return tuple(size or 1 for size in sizes)


def tail_of(path: Path, input_shapes: Mapping[str, Shape], cut: Sequence[str] = ()) -> Tail | None:
    """None if the model has no custom operator, or has nothing before them."""
    outline = source.inline_functions(source.load(path, weights=False))
    if not any(map(custom.is_custom, outline.graph.node)):
        return None
    model = prepare.prepared(source.load(path), cut)
    graph, fed = model.graph, {entry.name: entry for entry in source.fed_inputs(model)}
    outputs = [entry.name for entry in graph.output]
    nodes = protos.in_order(graph.node, outputs, {*fed, *(x.name for x in graph.initializer)})
    varying, following = set(fed), set[str]()
    for node in nodes:
        if custom.is_custom(node) or following.intersection(protos.reads(node)):
            following.update(filter(None, node.output))
        elif node.op_type not in ("Shape", "Size") and varying.intersection(protos.reads(node)):
            varying.update(node.output)
    ends = [name for name in outputs if name in following]
    inner = [node for node in nodes if varying.isdisjoint(node.output)]
    inner = protos.in_order(inner, ends, {*varying, *(x.name for x in graph.initializer)})
    read = list(dict.fromkeys(name for node in inner for name in protos.reads(node)))
    before = [name for name in (*outputs, *read) if name in varying and name not in fed]
    if not ends or not before:
        return None
    tail = helper.make_graph(
        inner,
        "tail",
        [onnx.ValueInfoProto(name=name) for name in read if name in varying],
        [entry for entry in graph.output if entry.name in ends],
        [tensor for tensor in graph.initializer if tensor.name in read],
        value_info=[entry for entry in graph.value_info if entry.name in following],
    )
    # Only the inputs that it reads, as the others' sizes may come from the samples.
    del graph.input[:]
    graph.input.extend(fed[name] for name in read if name in fed)
    shapes = source.static_shapes(model, {k: x for k, x in input_shapes.items() if k in read})
    return Tail(
        helper.make_model(
            tail, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4)
        ),
        next(filter(custom.is_custom, inner)),
        tuple(dict.fromkeys(before)),
        tuple(build.placeholder(k, x, plain(source.edge_dtype(fed[k]))) for k, x in shapes.items()),
    )
