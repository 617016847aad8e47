"""The ports of an engine: on the DLA in its own formats, so that no GPU kernel reformats them."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from camshaft.backends.nvidia.planes import in_int8, is_native, nchw
from camshaft.backends.ports import own_ports
from camshaft.errors import InputError
from camshaft.ir import FLOAT, INDEX, Element, Graph, Node, Shape, build, exact, ops, plain, remap
from camshaft.results import Io, Layout, Port

ROW_BYTES = 64  # of an image in dla_hwc4
ATOM_BYTES = 32  # of one pixel's channels in chw32 and chw16
IMAGE_CHANNELS, MOST_IMAGE_GROUPS = (1, 3, 4), 4
_NARROWER = {"int64": "int32", "float64": "float32"}


def with_one_batch_axis(graph: Graph) -> Graph:
    """Gives four axes to the ports whose leading ones the model only merges, or divides."""
    merging = [x for x in graph.inputs if x.rank > 4 and _is_only_merged(x, graph)]
    became = {x: build.placeholder(x.name, _merged(x.shape), x.element) for x in merging}
    for old in graph.operations:
        inputs = [became.get(x, x) for x in old.inputs]
        if inputs and inputs[0].rank < old.inputs[0].rank:
            became[old] = _by_image(old, *inputs) if _treats_images_alike(old) else inputs[0]
        else:
            became[old] = old.on(*inputs)

    def undivided(y: Node) -> Node | None:
        if isinstance(y.op, ops.Reshape) and y.inputs[0].shape == _merged(y.shape):
            return y.inputs[0]
        x = undivided(y.inputs[0]) if _treats_images_alike(y) else None
        return x and _by_image(y, x)

    ends = {name: became.get(y, y) for name, y in graph.outputs.items()}
    outputs = {name: (undivided(y) or y) if y.rank > 4 else y for name, y in ends.items()}
    return replace(graph, inputs=tuple(became.get(x, x) for x in graph.inputs), outputs=outputs)


def _merged(shape: Shape) -> Shape:
    return prod(shape[:-3]), *shape[-3:]


def _is_only_merged(x: Node, graph: Graph) -> bool:
    return x not in graph.outputs.values() and all(
        _is_only_merged(y, graph)
        if _treats_images_alike(y)
        else y.op == ops.Reshape(_merged(x.shape))
        for y in graph.readers[x]
    )


def _treats_images_alike(node: Node) -> bool:
    """Whether it is a conversion, or a transpose within each image."""
    within = isinstance(node.op, ops.Transpose) and node.op.perm[:-3] == tuple(range(node.rank - 3))
    return within or isinstance(node.op, ops.Convert)


def _by_image(node: Node, images: Node) -> Node:
    """The same on one batch of images."""
    if not isinstance(node.op, ops.Transpose):
        return node.on(images)
    perm = 0, *(axis - node.rank + 4 for axis in node.op.perm[-3:])
    return replace(node, op=ops.Transpose(perm), inputs=(images,))


def plainly_named(core: Graph, io: Io) -> tuple[Graph, Io]:
    """A port's name goes into the calibration cache and onto command lines."""
    taken: set[str] = set()

    def renamed(port: Port) -> Port:
        name = re.sub(r"[^\w./-]", "_", port.name, flags=re.ASCII)[-96:] or "_"
        while name in taken:
            name += "_"
        taken.add(name)
        return port.model_copy(update={"name": name})

    io = Io(inputs=tuple(map(renamed, io.inputs)), outputs=tuple(map(renamed, io.outputs)))
    pairs = zip(core.inputs, io.inputs, strict=True)
    inputs = {x: build.placeholder(port.name, x.shape, x.element) for x, port in pairs}
    core = remap(core, lambda node, old: inputs.get(old, node))
    outputs = dict(zip((port.name for port in io.outputs), core.outputs.values(), strict=True))
    return replace(core, inputs=tuple(inputs.values()), outputs=outputs), io


def within_32_bits(core: Graph, io: Io) -> tuple[Graph, Io]:
    """Narrows the ports that lose nothing by it, as TensorRT 8.6 would and 10 would not."""
    inputs, became = [], {}
    for x in core.inputs:
        element = _narrowed(x, core)
        inputs.append(x if element == x.element else build.placeholder(x.name, x.shape, element))
        became[x] = build.convert(inputs[-1], x.element)
    for old in core.nodes:
        became.setdefault(old, old.on(*(became[x] for x in old.inputs)))
    outputs = {n: build.convert(became[x], _narrowed(x, core)) for n, x in core.outputs.items()}

    def retyped(ports: Sequence[Port], nodes: Iterable[Node]) -> tuple[Port, ...]:
        pairs = zip(ports, nodes, strict=True)
        return tuple(port.model_copy(update={"dtype": x.element.dtype.name}) for port, x in pairs)

    io = Io(inputs=retyped(io.inputs, inputs), outputs=retyped(io.outputs, outputs.values()))
    return replace(core, inputs=tuple(inputs), outputs=outputs), io


def _narrowed(x: Node, graph: Graph) -> Element:
    dtype = _NARROWER.get(x.element.dtype.name)
    return plain(dtype) if dtype and not needs_int64(x, graph) else x.element


def needs_int64(x: Node, graph: Graph) -> bool:
    """Whether its values may not fit in int32. A valid index always does."""
    if x.element != exact.INT64 or exact.magnitude(x) <= INDEX.limits[1]:
        return False
    is_value = any(x in reader.operands(ops.Role.VALUE) for reader in graph.readers[x])
    return is_value or x in graph.outputs.values()


def require_narrow(graph: Graph) -> None:
    for name, x in (*((x.name, x) for x in graph.inputs), *graph.outputs.items()):
        if x.element.quantized and x.element.width > 8:
            raise InputError(
                f"The model's '{name}' holds 16-bit integers, which TensorRT lacks. Give the "
                "float model, or one with 8-bit or float inputs and outputs."
            )


def in_floats(graph: Graph) -> tuple[Graph, Io]:
    """For the GPU: the source's own tensors, with the integers of a quantized one as floats."""
    became: dict[Node, Node] = {}
    inputs = []
    for x in graph.inputs:
        quantized = x.element.quantized
        inputs.append(build.placeholder(x.name, x.shape) if quantized else x)
        became[x] = inputs[-1]
        if quantized:
            centred = build.binary("add", inputs[-1], -x.element.zero)
            became[x] = build.binary("mul", centred, x.element.tensor_scale)
    for old in graph.operations:
        node = old.on(*(became.get(x, x) for x in old.inputs))
        shifted = old.element.quantized and (old.element.zero or old.element.dtype.kind == "u")
        if shifted and isinstance(old.op, ops.Convert):  # only an edge has a zero point
            node = node.inputs[0]
        elif shifted and isinstance(old.op, ops.Transpose):
            node = replace(node, element=node.inputs[0].element)
        became[old] = node
    outputs = {}
    for name, x in graph.outputs.items():
        outputs[name] = became.get(x, x)
        if x.element.quantized:
            real = build.convert(outputs[name], FLOAT)
            steps = build.binary("mul", real, 1 / x.element.tensor_scale)
            rounded = build.unary("round", build.binary("add", steps, x.element.zero))
            outputs[name] = build.unary("clip", rounded, *x.element.limits)
    core = replace(graph, inputs=tuple(inputs), outputs=outputs)
    return core, own_ports(core)


def native(graph: Graph, on_gpu: Container[Node], io: Io) -> tuple[Graph, Io]:
    """`graph` is in planes. A transpose at its end is left to the caller."""
    inputs = []
    for x, port in zip(graph.inputs, io.inputs, strict=True):
        readers = graph.readers[x]
        if is_native(x) and any(reader not in on_gpu for reader in readers):
            image = x.shape[3] in IMAGE_CHANNELS and all(
                reader not in on_gpu and _reads_images(reader) for reader in readers
            )
            inputs.append(_planar(port, x, _axes(port), image))
        else:
            inputs.append(_typed(port, x))
    outputs, nodes = [], {}
    for (name, x), port in zip(graph.outputs.items(), io.outputs, strict=True):
        if is_native(x) and x not in on_gpu:
            axes = _axes(port)
            if isinstance(turn := x.op, ops.Transpose) and _is_free(x.inputs[0], graph, on_gpu):
                x, axes = x.inputs[0], [axes[axis] for axis in build.inverse(turn.perm)]
            outputs.append(_planar(port, x, axes, image=False))
        else:
            outputs.append(_typed(port, x))
        nodes[name] = x
    return replace(graph, outputs=nodes), Io(inputs=tuple(inputs), outputs=tuple(outputs))


def _is_free(x: Node, graph: Graph, on_gpu: Container[Node]) -> bool:
    """Whether a layer's result can be one more output."""
    is_layer = x.inputs and not isinstance(x.op, ops.Convert) and x not in on_gpu
    return bool(is_layer) and len(graph.readers[x]) == 1 and x not in graph.outputs.values()


def _reads_images(node: Node) -> bool:
    """Only a plain convolution at the input's own precision reads dla_hwc4."""
    op = node.op
    if not isinstance(op, ops.Conv) or in_int8(node) != node.inputs[0].element.quantized:
        return False
    return op.groups <= MOST_IMAGE_GROUPS and op.window.dilation == (1, 1)


def _axes(port: Port) -> list[int]:
    """For each axis of the node as NHWC, that of the source with its trailing ones."""
    rank = len(port.shape)
    return [*range(rank, 4), *(port.transpose or range(rank))]


def _typed(port: Port, x: Node) -> Port:
    """Four axes, where a layer on the DLA gave it them, are again the source's and ones."""
    update: dict[str, object] = {"dtype": x.element.dtype.name}
    if port.dtype == "int16" and not x.element.quantized and x.element.dtype.kind == "f":
        update |= {"scale": 1.0, "zero_point": 0}
    if x.rank > len(port.shape):
        update |= {"shape": x.shape, "transpose": tuple(_axes(port))}
    return port.model_copy(update=update)


def _planar(port: Port, x: Node, axes: Sequence[int], image: bool) -> Port:
    shape, perm = nchw(x.shape), np.array(nchw(axes))
    ones = np.equal(shape, 1)
    perm[ones] = np.sort(perm[ones])  # so that a transpose which moves nothing is none
    update = {
        "shape": shape,
        "transpose": None if perm.tolist() == [0, 1, 2, 3] else tuple(perm.tolist()),
        "layout": _layout(shape, x.element.dtype.itemsize, image),
    }
    return _typed(port, x).model_copy(update=update)


def _layout(shape: Shape, value_bytes: int, image: bool) -> Layout:
    batch, channels, height, width = shape
    if image:
        lanes, whole_row = 1 if channels == 1 else 4, ROW_BYTES // value_bytes
        name, row = "dla_hwc4", -(-width * lanes // whole_row) * whole_row
    else:
        lanes = ATOM_BYTES // value_bytes
        name, row = f"chw{lanes}", width * lanes
    per_image = -(-channels // lanes) * height * row
    strides = per_image, height * row, row, lanes
    return Layout(format=name, lanes=lanes, strides=strides, elements=batch * per_image)
