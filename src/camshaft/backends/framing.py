"""The camera's pass as layers of a quantized graph, so that an NPU takes the frames themselves.

Resizing along an axis is a product with a constant matrix, which is a 1x1 convolution once that
axis is the channels. So each plane is resized along its rows, transposed, and resized again. One
more product converts the colours and interleaves the channels, and a last one normalises.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd

import numpy as np

from camshaft.backends import ports
from camshaft.backends.legal import legal
from camshaft.backends.protocol import Backend, Tensors
from camshaft.data.camera.feed import Framed
from camshaft.data.camera.sampling import ACROSS_BITS, COLOUR_BITS, FRACTION_BITS
from camshaft.execute.runner import Run, runner
from camshaft.ir import Array, Element, Graph, Node, build, ops, quantized
from camshaft.ir.rewrite import remap, with_provenance
from camshaft.quantize.weights import bias_constant, weight_constant
from camshaft.results import Port

CENTRED = quantized("int8", 1.0)  # a byte less 128
WIDE = quantized("int16", 2.0**-7)
GROUP = 32  # channels that an NPU reads together


@dataclass(frozen=True)
class Framing:
    """`graph` makes the `ports` of some of a model's inputs, each from a tensor of frames."""

    graph: Graph
    ports: Sequence[Port]
    framed: Sequence[Framed]

    @property
    def names(self) -> dict[str, str]:
        """The name of each input's frames."""
        return {x.source: y.name for x, y in zip(self.ports, self.graph.inputs, strict=True)}

    def before(self, model: Graph) -> Graph:
        """The model, with those frames as inputs."""
        sources = [x for x in model.inputs if x.name in self.names]
        made = {ports.entries(model, x)[0]: self.graph.outputs[x.name] for x in sources}
        frames = dict(zip(sources, self.graph.inputs, strict=True))
        joined = remap(model, lambda node, old: made.get(old, node))
        return replace(joined, inputs=tuple(frames.get(x, x) for x in model.inputs))

    def runner(self) -> Run:
        """Gives the model's own inputs as the NPU makes them of their frames."""
        run, _ = runner(self.graph)

        def prepare(frames: Tensors) -> Tensors:
            stored, given = run(frames), {}
            for port, framed in zip(self.ports, self.framed, strict=True):
                steps = np.subtract(stored[port.source], port.zero_point, dtype=np.float32)
                real = steps.transpose(np.argsort(port.transpose or range(steps.ndim))) * port.scale
                given[port.source] = real.astype(framed.fed.dtype, order="C")
            return given

        return prepare


def framing(model: Graph, inputs: Sequence[Framed], backend: Backend, block: int) -> Framing | None:
    """None unless each input has one port, of integers and with its channels last.

    Each product is cut into layers of `block` outputs, which skip most zeros.
    """
    every, sources = ports.strip_boundary(model)[1].inputs, {x.name: x for x in model.inputs}
    own: list[Port] = []
    frames: list[Node] = []
    outputs: dict[str, Node] = {}
    for framed in inputs:
        fed, camera = framed.fed, framed.camera
        port, *others = (x for x in every if x.source == fed.name)
        entry = ports.entries(model, sources[fed.name])[0]
        if others or port.dtype not in ("int8", "int16") or not _has_channels_last(framed, port):
            return None
        name = f"{fed.name}_frames"
        while name in sources or name in model.outputs:
            name += "_"
        shape = fed.frames, camera.frame_bytes // camera.row_stride, camera.row_stride
        frames.append(build.placeholder(name, shape, quantized("uint8", 1.0, 128)))
        values = _normalised(_pixels(frames[-1], framed, block), framed, port, entry.element)
        made = build.reshape(values, port.shape)
        outputs[fed.name] = with_provenance(made, ["camera"], {frames[-1]})
        own.append(port)
    return Framing(legal(Graph(tuple(frames), outputs, model.rounding), backend), own, inputs)


def _has_channels_last(framed: Framed, port: Port) -> bool:
    order = np.arange(np.prod(port.shape)).reshape(port.shape)
    planes = framed.planes(order.transpose(np.argsort(port.transpose or range(order.ndim))))
    pixels = planes.reshape(framed.fed.frames, framed.channels, -1).transpose(0, 2, 1)
    return np.array_equal(pixels.ravel(), order.ravel())


def _pixels(frames: Node, framed: Framed, block: int) -> Node:
    """Rows of the input's pixels as bytes, in a type whose zero is the padding."""
    camera, plan, depth = framed.camera, framed.sampling, framed.channels
    (rows, columns), (height, width) = plan.place.visible, framed.fed.size
    count = columns.stop - columns.start
    colour = np.broadcast_to(plan.colour / (1 << COLOUR_BITS), (depth, 4))
    planes, mixes = [], []
    for plane in sorted({camera.components[i].plane for i in plan.needed}):
        own = [i for i in plan.needed if camera.components[i].plane == plane]
        across = np.zeros((count, len(own), camera.row_stride))
        for place, index in enumerate(own):
            each = camera.components[index]
            across[:, place, each.first : camera.row_bytes : each.step] = plan.across[
                index
            ].toarray()
        x = build.take(frames, 1, range(frames.shape[1])[camera.rows(each)])
        x = _product(x, across.reshape(-1, camera.row_stride) / (1 << ACROSS_BITS), block)
        down = plan.down[own[0]].toarray() / (1 << plan.down_bits)
        planes.append(_product(build.transpose(x, (0, 2, 1)), down, block))
        mixes.append(np.kron(np.eye(width, count, -columns.start), colour[:, own]))
    bias = np.zeros((width, depth))
    bias[columns] = colour[:, 3] / (1 << FRACTION_BITS) - 0.5 - plan.padding
    x = build.transpose(build.concat(planes, 1), (0, 2, 1))
    element, gain = quantized("int8", 1.0, plan.padding - 128), colour[:, 0].max()
    x = _product(x, np.hstack(mixes), block, bias.ravel(), element, gain)
    return build.pad(x, ((0, 0), (rows.start, height - rows.stop), (0, 0)))


def _product(
    x: Node,
    matrix: Array,
    block: int,
    bias: Array | None = None,
    element: Element = CENTRED,
    unit: float = 1.0,
) -> Node:
    """x @ matrix.T + bias. Running sums are rounded, so a row's first `unit` stays exact."""
    scales = unit / np.floor(126 * unit / np.maximum(np.abs(matrix).max(axis=1), unit / 126))
    steps = np.diff(np.rint(matrix.cumsum(axis=1) / scales[:, None]), axis=1, prepend=0)
    bias = np.zeros(len(matrix)) if bias is None else bias
    image, layers = build.convert(build.as_image(x), CENTRED), []
    for first in range(0, len(matrix), block):
        own = slice(first, first + block)
        runs = _runs(steps[own].any(axis=0))
        read = build.concat([build.take(image, 3, run) for run in runs], 3)
        weights = weight_constant(steps[own][:, None, None, np.concatenate(runs)], scales[own], 8)
        layers.append(_layer(read, weights, bias[own], element))
    return build.reshape(build.concat(layers, 3), (*x.shape[:-1], -1))


def _runs(used: Array) -> list[range]:
    """The stretches of whole groups that hold the channels which are used; at least one."""
    groups = np.unique(np.flatnonzero(used) // GROUP) if used.any() else np.zeros(1, int)
    runs = np.split(groups, np.flatnonzero(np.diff(groups) > 1) + 1)
    return [range(x[0] * GROUP, min((x[-1] + 1) * GROUP, len(used))) for x in runs]


def _normalised(pixels: Node, framed: Framed, port: Port, element: Element) -> Node:
    assert isinstance(port.scale, float) and isinstance(port.zero_point, int)
    stored = framed.levels.astype(np.float64) / port.scale + port.zero_point
    real = np.tile(
        (stored - element.zero) * element.tensor_scale, (gcd(framed.fed.size[1], GROUP), 1)
    )
    gains = (real[:, -1] - real[:, 0]) / 255
    weights = weight_constant(127 * np.diag(np.sign(gains))[:, None, None], np.abs(gains) / 127, 8)
    x = build.reshape(pixels, (1, pixels.shape[0] * pixels.shape[1], -1, len(gains)))
    x = build.convert(x, WIDE) if element.width > 8 else x
    bias = real[:, framed.sampling.padding]
    return _layer(x, weights, bias, element)


def _layer(x: Node, weights: Node, bias: Array, element: Element) -> Node:
    constants = weights, bias_constant(bias, x.element, weights.element)
    return build.apply(ops.Conv(), x, *constants, element=element)
