"""The model that the compiler is given: unsigned at its edges, with host nodes out of its reach."""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from camshaft.errors import InputError
from camshaft.formats.onnx import write
from camshaft.ir import Graph, Node, build, credit, ops
from camshaft.ir.types import unsigned
from camshaft.results import Io, Port


@dataclass(frozen=True)
class CompilerInput:
    model: bytes
    origins: Mapping[str, Node]  # by the stem of an ONNX node's name

    def origin(self, onnx_name: str) -> Node | None:
        return self.origins.get(onnx_name.partition(":")[0])


def unsigned_ports(core: Graph, io: Io) -> Io:
    """The ports of `compiler_input(core)`. An input that nothing reads is not in the binary."""
    nodes = {node.name: node for node in _live_inputs(core)}

    def shifted(port: Port, node: Node) -> Port:
        element = unsigned(node.element)
        zero_point = np.add(port.zero_point, element.zero - node.element.zero).tolist()
        return port.model_copy(update={"dtype": element.dtype.name, "zero_point": zero_point})

    return Io(
        inputs=tuple(shifted(port, nodes[port.name]) for port in io.inputs if port.name in nodes),
        outputs=tuple(shifted(port, core.outputs[port.name]) for port in io.outputs),
    )


def conversions(core: Graph, on_host: Collection[Node]) -> dict[Node, Node]:
    """The Converts to and from a host node's plain values, each with that node.

    They go with it, as the NPU would do them in FP16.
    """
    found: dict[Node, Node] = {}
    for node in on_host:
        around = [x for x in node.inputs if not x.element.quantized]
        around += [] if node.element.quantized else core.readers[node]
        found |= {x: node for x in around if isinstance(x.op, ops.Convert) and x not in on_host}
    return found


def compiler_input(core: Graph, on_host: Container[Node]) -> CompilerInput:
    inputs = {
        x: build.placeholder(x.name, x.shape, unsigned(x.element)) for x in _live_inputs(core)
    }
    became = {x: build.convert(stored, x.element) for x, stored in inputs.items()}
    known = set(became.values())
    for old in core.nodes:
        if old in core.inputs:
            continue
        node = replace(old, inputs=tuple(became[x] for x in old.inputs), sources=())
        node = _hidden(node, old.name) if old in on_host else node
        became[old] = credit(node, [core.names[old]], known)
        known.add(became[old])

    outputs: dict[str, Node] = {}
    for index, (name, old) in enumerate(core.outputs.items()):
        node = became[old]
        if old in core.inputs or old in list(core.outputs.values())[:index]:
            # The writer would copy it by Identity, which QNN takes only in float.
            node = credit(build.apply(ops.Reshape(node.shape), node), [core.names[old]], known)
        outputs[name] = credit(
            build.convert(node, unsigned(node.element)), [core.names[old]], known
        )
    given = replace(core, inputs=tuple(inputs.values()), outputs=outputs)
    by_name = {core.names[node]: node for node in core.operations}
    origins = {
        given.names[node]: by_name[node.name] for node in given.operations if node.name in by_name
    }
    return CompilerInput(write(given).SerializeToString(), origins)


def _live_inputs(core: Graph) -> list[Node]:
    return [x for x in core.inputs if core.readers[x] or x in core.outputs.values()]


def _hidden(node: Node, name: str) -> Node:
    """The node inside a Loop that runs once, as QNN takes no Loop and looks into none.

    The provider can keep only whole operator types on the CPU. Left to itself it takes nodes that
    it computes wrongly, and fails the whole model over some that it cannot take.
    """
    if isinstance(node.op, ops.Opaque) and node.op.format == "tflite":
        raise InputError(
            f"Node '{name}' ({node.op.op_type}) runs neither on Hexagon ({node.op.reason}) nor in "
            "ONNX Runtime beside it. Export the model as ONNX, or without that operator."
        )
    operands = {x: build.convert(x, unsigned(x.element)) for x in node.inputs if not x.constant}
    inner = {
        x: build.placeholder(f"input{index}", x.shape, stored.element)
        for index, (x, stored) in enumerate(operands.items())
    }
    alone = node.on(*(build.convert(inner[x], x.element) if x in inner else x for x in node.inputs))
    result = build.convert(alone, unsigned(node.element))
    model = _looped(write(Graph(tuple(inner.values()), {"result": result})))
    op = ops.Opaque("onnx", node.op.label, model.SerializeToString(), 0, node.shape, "")
    return build.convert(Node(op, tuple(operands.values()), result.element), node.element)


def _looped(model: onnx.ModelProto) -> onnx.ModelProto:
    """The operands are carried through the loop: the provider overlooks implicit inputs.

    So are the constants, as it cannot copy a body that holds any but the smallest.
    """
    graph, declare = model.graph, helper.make_tensor_value_info
    (result,) = graph.output
    result_type = result.type.tensor_type.elem_type
    carried = [*graph.input, *(declare(x.name, x.data_type, x.dims) for x in graph.initializer)]
    passed = [declare("go", TensorProto.BOOL, []), *carried]
    go, *kept = (helper.make_value_info(f"{x.name}_kept", x.type) for x in passed)
    copies = [helper.make_node("Identity", [x.name], [f"{x.name}_kept"]) for x in passed]
    turn, unused = declare("turn", TensorProto.INT64, []), declare("unused", result_type, None)
    body = helper.make_graph(
        [*graph.node, *copies],
        "on_the_host",
        [turn, *passed, unused],
        [go, *kept, result],
        value_info=graph.value_info,
    )
    inputs = [helper.make_value_info(f"{x.name}_before", x.type) for x in graph.input]
    outputs = [helper.make_value_info(f"{x.name}_after", x.type) for x in (*carried, result)]
    operands = ["once", "", *(f"{x.name}_before" for x in carried), "nothing"]
    loop = helper.make_node("Loop", operands, [x.name for x in outputs], "Loop", body=body)
    for constant in graph.initializer:
        constant.name += "_before"
    constants = [
        *graph.initializer,
        helper.make_tensor("once", TensorProto.INT64, [], [1]),
        helper.make_tensor("nothing", result_type, [], [0]),
    ]
    graph.CopyFrom(helper.make_graph([loop], graph.name, inputs, outputs[-1:], constants))
    return model
