"""The edges of an NPU artifact: what its caller does to each input and output, and no more.

That is a change of element type, one transpose, and joining the parts of an output. Anything else
stays in the graph, where it runs on the target or is a costed fallback.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from camshaft.backends.exact import serving_indices
from camshaft.ir import Array, Element, Graph, Node, Shape, build, exact, ops, plain, quantized
from camshaft.results import Build, Io, Layout, Port

Tensors: TypeAlias = Mapping[str, Array]


def strip_boundary(graph: Graph) -> tuple[Graph, Io]:
    """The graph that an NPU is given, whose inputs and outputs are the ports, by name."""
    taken: set[str] = set()

    def unique(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    inputs: list[Port] = []
    became: dict[Node, Node] = {}
    for source in graph.inputs:
        for node, perm in _entries(graph, source, None):
            inputs.append(_port(unique(source.name), node, source.name, source.element, perm))
            became[node] = build.placeholder(inputs[-1].name, node.shape, node.element)
    core_inputs = tuple(became.values())
    for node in graph.nodes:
        if node not in became:
            became[node] = node.on(*(became[operand] for operand in node.inputs))

    outputs: list[Port] = []
    core_outputs: dict[str, Node] = {}
    for name, whole in graph.outputs.items():
        for index, (part, span) in enumerate(_parts(became[whole])):
            node, perm = _exit(part, whole)
            port_name = unique(f"{name}_{index}" if span else name)
            port = _port(port_name, node, name, whole.element, perm)
            outputs.append(port.model_copy(update={"slice": span}))
            core_outputs[port_name] = node
    core = replace(graph, inputs=core_inputs, outputs=core_outputs)
    return core, Io(inputs=tuple(inputs), outputs=tuple(outputs))


def entries(graph: Graph, source: Node) -> list[Node]:
    """The nodes of an input that become its ports."""
    return [node for node, _ in _entries(graph, source, None)]


def own_ports(graph: Graph) -> Io:
    """The ports of an artifact that takes and gives the graph's own tensors."""

    def port(name: str, x: Node) -> Port:
        return Port(name=name, dtype=x.element.dtype.name, shape=x.shape, source=name)

    return Io(
        inputs=tuple(port(x.name, x) for x in graph.inputs),
        outputs=tuple(port(name, x) for name, x in graph.outputs.items()),
    )


def deployed_io(build: Build) -> Io:
    """The ports that a deployed model's other stages read and write."""
    return build.core.io if build.core else build.io


def encode(ports: Iterable[Port], feeds: Tensors, graph: Graph) -> dict[str, Array]:
    """The artifact's inputs from the source's."""
    stored = {}
    for port in ports:
        value = feeds[port.source]
        if value.ndim > len(port.shape):  # cameras become the batch
            value = value.reshape(-1, *value.shape[1 - len(port.shape) :])
        value = value.reshape(value.shape + (1,) * (len(port.shape) - value.ndim))
        value = value.transpose(port.transpose or range(value.ndim))
        stored[port.name] = pack(port, _element(port).store(value, graph.rounding))
    return stored


def decode(ports: Iterable[Port], stored: Tensors, graph: Graph) -> dict[str, Array]:
    """The source's outputs from the artifact's."""
    parts: dict[str, list[tuple[tuple[int, int, int], Array]]] = defaultdict(list)
    for port in ports:
        value = _element(port).real(unpack(port, stored[port.name]))
        value = value.transpose(build.inverse(port.transpose or range(value.ndim)))
        rank = graph.outputs[port.source].rank  # the DLA adds axes of size 1, to its own parts only
        value = value.reshape(value.shape[:rank]) if port.slice else value
        parts[port.source].append((port.slice or (0, 0, 0), value))
    outputs = {}
    for name, node in graph.outputs.items():
        spans, values = zip(*sorted(parts[name], key=lambda part: part[0]), strict=True)
        whole = np.concatenate(values, spans[0][0]) if len(values) > 1 else values[0]
        outputs[name] = whole.astype(node.element.dtype).reshape(node.shape)
    return outputs


def buffer_shape(port: Port) -> Shape:
    return (port.layout.elements,) if port.layout else port.shape


def pack(port: Port, value: Array) -> Array:
    """The buffer that holds a tensor of the port's shape. Its padding is zero."""
    if not port.layout:
        return np.asarray(value, order="C")
    buffer = np.zeros(port.layout.elements, value.dtype)
    for channels, block in _blocks(port.shape, port.layout, buffer):
        block[...] = value[:, channels]
    return buffer


def unpack(port: Port, buffer: Array) -> Array:
    if not port.layout:
        return buffer.reshape(port.shape)
    flat = np.ascontiguousarray(buffer).reshape(port.layout.elements)
    return np.concatenate([block for _, block in _blocks(port.shape, port.layout, flat)], axis=1)


def _blocks(shape: Shape, layout: Layout, buffer: Array) -> Iterator[tuple[slice, Array]]:
    """Each run of channels that lie side by side, and a view of them as [N, C, H, W]."""
    image, block, row, pixel = (stride * buffer.itemsize for stride in layout.strides)
    for index, start in enumerate(range(0, shape[1], layout.lanes)):
        dims = shape[0], min(layout.lanes, shape[1] - start), *shape[2:]
        strides = image, buffer.itemsize, row, pixel
        view = np.ndarray(dims, buffer.dtype, buffer.data, index * block, strides)
        yield slice(start, start + dims[1]), view


def _element(port: Port) -> Element:
    if port.dtype in ("int8", "uint8", "int16", "uint16"):
        return quantized(port.dtype, port.scale, port.zero_point)
    return plain(port.dtype)


def _is_edge_convert(node: Node) -> bool:
    """A cast, a quantize or a dequantize; or the shift between uint8 and int8."""
    if not isinstance(node.op, ops.Convert):
        return False
    before, after = node.inputs[0].element, node.element
    if before.quantized and after.quantized:
        return _offset(before, after) is not None
    return before.dtype.kind == "f" or after.dtype.kind == "f" or after.dtype.itemsize >= 4


def _drops_bits(node: Node) -> bool:
    """Whether a cast drops a fraction or high bits. A port can stand for that only as its last."""
    before, after = node.inputs[0].element, node.element
    counts = before.quantized and before.scale == 1 and before.width < after.width
    return exact.is_plain_integer(after) and not (exact.is_widening(node) or counts)


def _offset(source: Element, stored: Element) -> int | None:
    """What to add to one type's integers to get the other's, if that is all there is to do."""
    shift = stored.limits[0] - source.limits[0]
    same = (source.scale, source.width, source.zero + shift) == (
        stored.scale,
        stored.width,
        stored.zero,
    )
    return shift if same else None


def _entries(
    graph: Graph, node: Node, perm: tuple[int, ...] | None
) -> Iterator[tuple[Node, tuple[int, ...] | None]]:
    """The nodes at which the target takes over from the caller, each with its transpose."""
    stays = not graph.readers[node] or node in graph.outputs.values()
    for reader in graph.readers[node]:
        if isinstance(reader.op, ops.Transpose) and perm is None:
            yield from _entries(graph, reader, reader.op.perm)
        elif (
            _is_edge_convert(reader)
            and not _drops_bits(reader)
            and (not node.element.quantized or node.element.dtype == "u1")
        ):
            yield from _entries(graph, reader, perm)
        elif _narrows_indices(graph, reader):
            yield reader, perm
        else:
            stays = True
    if stays:
        yield node, perm


def _narrows_indices(graph: Graph, node: Node) -> bool:
    from_int64 = isinstance(node.op, ops.Convert) and node.inputs[0].element == exact.INT64
    return from_int64 and node in serving_indices(graph)


def _parts(node: Node) -> Iterator[tuple[Node, tuple[int, int, int] | None]]:
    joined = node
    while _is_callers(joined, node) and not joined.inputs[0].element.quantized:
        joined = joined.inputs[0]
    if not isinstance(joined.op, ops.Concat) or joined.element.quantized:
        yield node, None
        return
    axis, start = joined.op.axis, 0
    for part in joined.inputs:
        yield part, (axis, start, start + part.shape[axis])
        start += part.shape[axis]


def _is_callers(node: Node, output: Node) -> bool:
    """Whether it is a conversion that the caller makes by casting to the output's type."""
    return _is_edge_convert(node) and (not _drops_bits(node) or node.element == output.element)


def _exit(node: Node, output: Node) -> tuple[Node, tuple[int, ...] | None]:
    """The node at which the caller takes over from the target, and its transpose."""
    perm = None
    while True:
        if isinstance(node.op, ops.Transpose) and perm is None:
            perm = build.inverse(node.op.perm)
        elif not _is_callers(node, output) or (
            node.element.quantized and node.element.dtype != "u1"
        ):
            return node, perm
        node = node.inputs[0]


def _port(
    name: str, node: Node, source: str, source_element: Element, perm: tuple[int, ...] | None
) -> Port:
    """A source tensor that is itself quantized counts by its integers, as `run` takes it."""
    scale, zero_point = 1.0, 0
    if source_element.quantized:
        zero_point = _offset(source_element, node.element) or 0
    elif node.element.quantized:
        scale, zero_point = node.element.tensor_scale, node.element.zero
    return Port(
        name=name,
        dtype=node.element.dtype.name,
        shape=node.shape,
        source=source,
        transpose=perm,
        scale=scale,
        zero_point=zero_point,
    )
