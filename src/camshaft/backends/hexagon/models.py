"""The ONNX model of a part, which is unsigned at its edges."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from camshaft.formats.onnx import write
from camshaft.ir import Graph, Node, build, ops, walk, with_provenance
from camshaft.ir.types import unsigned
from camshaft.partition import Placement, Subgraph
from camshaft.results import Io, Port


@dataclass(frozen=True)
class CompilerInput:
    model: bytes
    origins: Mapping[str, Node]  # by the stem of an ONNX node's name

    def origin(self, onnx_name: str) -> Node | None:
        return self.origins.get(onnx_name.partition(":")[0])


def unsigned_ports(core: Graph, io: Io) -> Io:
    """The ports as the parts hold them. An input that nothing reads is in no part."""
    nodes = {x.name: x for x in core.inputs if core.readers[x] or x in core.outputs.values()}

    def shifted(port: Port, node: Node) -> Port:
        element = unsigned(node.element)
        zero_point = np.add(port.zero_point, element.zero - node.element.zero).tolist()
        return port.model_copy(update={"dtype": element.dtype.name, "zero_point": zero_point})

    return Io(
        inputs=tuple(shifted(port, nodes[port.name]) for port in io.inputs if port.name in nodes),
        outputs=tuple(shifted(port, core.outputs[port.name]) for port in io.outputs),
    )


def with_unsigned_edges(core: Graph, part: Subgraph) -> Graph:
    """A part of `core` that stands alone. Each node's source is its name in `core`."""
    inputs = {
        x: build.placeholder(name, x.shape, unsigned(x.element)) for name, x in part.inputs.items()
    }
    became = {x: build.convert(stored, x.element) for x, stored in inputs.items()}
    known = set(became.values())
    for old in walk(part.outputs.values(), inputs):
        node = replace(old, inputs=tuple(became[x] for x in old.inputs), sources=())
        became[old] = with_provenance(node, [core.names[old]], known)
        known.add(became[old])

    outputs: dict[str, Node] = {}
    for index, (name, old) in enumerate(part.outputs.items()):
        node = became[old]
        if old in inputs or old in list(part.outputs.values())[:index]:
            # The writer would copy it by Identity, which QNN takes only in float.
            node = with_provenance(
                build.apply(ops.Reshape(node.shape), node), [core.names[old]], known
            )
        outputs[name] = with_provenance(
            build.convert(node, unsigned(node.element)), [core.names[old]], known
        )
    return replace(core, inputs=tuple(inputs.values()), outputs=outputs)


def compiler_input(core: Graph, part: Subgraph) -> CompilerInput:
    given = with_unsigned_edges(core, part)
    by_name = {core.names[node]: node for node in part.nodes}
    origins = {
        given.names[node]: by_name[node.name] for node in given.operations if node.name in by_name
    }
    return CompilerInput(write(given).SerializeToString(), origins)


def whole_model(core: Graph) -> bytes:
    """The model as if it were one part."""
    (part,) = Placement(core, {}).parts
    return compiler_input(core, part).model
