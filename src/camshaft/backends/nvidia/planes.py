"""The graph in the DLA's own layers, each of which is one layer of the file for TensorRT.

A DLA tensor has four axes, and the file holds it as NCHW. An element type says how a layer runs:
as INT8 if it and its operands are all quantized, and otherwise in float. Nothing here changes a
value.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import UnionType

import numpy as np

from camshaft.backends.nvidia import cbuf
from camshaft.backends.nvidia.halves import is_real, is_wide, real_constant
from camshaft.backends.nvidia.limits import MAX_KERNEL, image
from camshaft.ir import FLOAT, HALF, Array, Element, Graph, Node, Shape, Window, build, ops
from camshaft.ir.graph import NEW_ID, ValueId
from camshaft.ir.types import quantized
from camshaft.ir.window import Pads

WEIGHT_OF_ONE = quantized(np.int8, 1 / 127)
LAYER = ops.Conv | ops.ConvTranspose
VIEWS = ops.Slice | ops.Concat  # the DLA does these by addressing, as it does a reshape
SHUFFLES = ops.Reshape | ops.Softmax  # TensorRT's parser puts a reshape after every Softmax


@dataclass(frozen=True)
class PlanarReshape(ops.Reshape):
    """Keeps the order that the values have as NCHW."""

    def evaluate(self, *inputs: Array) -> Array:
        planes = inputs[0].transpose(build.TO_NCHW).reshape(nchw(self.dims))
        return planes.transpose(build.TO_NHWC)


def nchw(shape: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in build.TO_NCHW)


class Planes:
    """`graph` is the result, and `on_gpu` gives the reason for each of its nodes that is there."""

    def __init__(
        self, core: Graph, on_gpu: Mapping[Node, str], equal_scales: bool, dilated_padding: bool
    ) -> None:
        self._equal_scales, self._dilated_padding = equal_scales, dilated_padding
        self.on_gpu: dict[Node, str] = {}
        self._scales: dict[Node, Element] = {}  # the one that each tensor has in the cache
        self._padded: dict[Node, dict[Pads, Node]] = {}
        self._shaped: dict[Hashable, list[Node]] = {}  # so that an operator's results share them
        self._sources: tuple[str, ...] = ()
        self._reason: str | None = None
        became = {x: self._input(x, core, on_gpu) for x in core.inputs}
        for old in core.operations:
            self._sources, self._reason = _owner(old, core, on_gpu).sources, on_gpu.get(old)
            became[old] = self._lower(old, [became.get(x, x) for x in old.inputs])
        outputs: dict[str, Node] = {}
        taken = {became[x] for x in core.inputs}
        for name, old in core.outputs.items():
            node = became.get(old, old)
            self._sources, self._reason = node.sources or (name,), self.on_gpu.get(node)
            if node.constant or (not node.inputs and not is_native(node)):
                self._reason = "the DLA cannot give such a tensor as it is"
            if node.constant or _tensor_of(node) in taken:
                node = self._copy(node, node.element)
            outputs[name] = node
            taken.add(_tensor_of(node))
        self.graph = replace(core, inputs=tuple(became[x] for x in core.inputs), outputs=outputs)

    def _input(self, x: Node, core: Graph, on_gpu: Mapping[Node, str]) -> Node:
        on_dla = any(reader not in on_gpu for reader in core.readers[x])
        shape = image(x.shape) if on_dla or (x.rank < 4 and not on_gpu) else x.shape
        wide = HALF if on_dla else FLOAT
        return build.placeholder(x.name, shape, wide if is_wide(x.element) else x.element)

    def _node(
        self, op: ops.Op, *inputs: Node, element: Element | None = None, value: ValueId = NEW_ID
    ) -> Node:
        node = Node(op, inputs, element or inputs[0].element, self._sources, id=value)
        if self._reason:
            self.on_gpu[node] = self._reason
        return node

    @property
    def _float(self) -> Element:
        """What stands for 16 bits. On the GPU, float32 costs little and cannot overflow."""
        return FLOAT if self._reason else HALF

    def _lower(self, old: Node, inputs: list[Node]) -> Node:
        op, element = old.op, self._float if is_wide(old.element) else old.element
        if isinstance(op, ops.Convert):
            (x,) = self._operands(old, inputs)
            return self._convert(x, element)
        if is_wide(old.element) or self._needs_float(old):
            inputs = [
                real_constant(x, self._float) if x.constant and is_real(x.element) else x
                for x in inputs
            ]
            result = self._layer(old, self._operands(old, inputs), self._float)
            return self._convert(result, element)
        operands = self._shaped.setdefault(old.call, self._operands(old, inputs))
        return self._layer(old, operands, element)

    def _needs_float(self, node: Node) -> bool:
        """Whether an 8-bit node has no INT8 layer. Its operands and its result stay 8-bit."""
        op = node.op
        if not node.element.quantized or isinstance(op, LAYER | ops.Movement | ops.Opaque):
            return False
        if self._reason or ops.applies(op, "sigmoid", "tanh") or isinstance(op, ops.Softmax):
            return True
        tensors = (node, *node.inputs) if isinstance(op, ops.AveragePool) else node.inputs
        return self._equal_scales and len({x.element for x in tensors if not x.constant}) > 1

    def _operands(self, old: Node, inputs: list[Node]) -> list[Node]:
        """In their own shapes for the GPU, and with four axes for the DLA."""
        shaped = []
        for index, (x, was) in enumerate(zip(inputs, old.inputs, strict=True)):
            shape = was.shape if self._reason or isinstance(old.op, LAYER) else image(was.shape)
            if x.shape == shape or (index and isinstance(old.op, LAYER)):
                shaped.append(x)
            elif x.constant:
                shaped.append(build.reshape(x, shape))
            else:
                sources = self._sources if self._reason else x.sources
                shaped.append(Node(ops.Reshape(shape), (x,), x.element, sources))
                self.on_gpu[shaped[-1]] = self._reason or self.on_gpu[x]
        return shaped

    def _layer(self, old: Node, inputs: list[Node], element: Element) -> Node:
        op, x, added = old.op, inputs[0], 4 - old.rank
        if self._reason:
            return self._node(op, *inputs, element=element, value=old.id)
        match op:
            case ops.Conv():
                x, op = self._padded_first(x, op)
                inputs = [x, *inputs[1:]]
            case ops.Pad(widths):
                return self._pad(x, ((0, 0),) * added + widths)
            case ops.Reshape():
                return self._reshape(x, image(old.shape))
            case ops.Transpose(perm):
                return self._turn(x, (*range(added), *(axis + added for axis in perm)))
            case ops.Concat(axis):
                return self._concat(inputs, axis + added)
            case ops.Slice(ranges):
                whole = (range(1),) * added + tuple(range(kept[0], kept[-1] + 1) for kept in ranges)
                if image(old.shape) == x.shape:
                    return x
                return self._node(ops.Slice(whole), self._stored(x, SHUFFLES))
            case ops.Unary("silu"):
                gate = HALF if x.element.quantized else x.element
                inputs = [x, self._node(ops.Unary("sigmoid"), x, element=gate)]
                op = ops.Binary("mul")
            case ops.Binary():
                inputs = [_scale_operand(y, image(old.shape)) for y in inputs]
        return self._node(op, *inputs, element=element)

    def _convert(self, x: Node, element: Element) -> Node:
        """No layer does it. The cache has one scale for a tensor, so a second needs a copy."""
        if x.element == element:
            return x
        if element.quantized:
            tensor = _tensor_of(x)
            own = tensor.element if tensor.element.quantized else element
            if x.constant or element.zero or self._scales.setdefault(tensor, own) != element:
                return self._copy(x, element)
        elif x.element.quantized and x.element.zero:
            return self._copy(x, element)
        return self._node(ops.Convert(), x, element=element)

    def _copy(self, x: Node, element: Element) -> Node:
        """The cache has no zero points, so where a port has one, this layer also shifts."""
        if not self._reason:
            one = np.ones((x.shape[3], 1, 1, 1))
            return self._selector(x, one, Window(), element, _shift(element) - _shift(x.element))
        if not (x.element.quantized or element.quantized):
            return self._node(ops.Reshape(x.shape), x)
        shift = build.constant(np.full((1,) * x.rank, _shift(element) - _shift(x.element)))
        moved = self._node(ops.Binary("add"), x, shift, element=FLOAT)
        return self._node(ops.Convert(), moved, element=element) if element != FLOAT else moved

    def _selector(
        self, x: Node, ones: Array, window: Window, element: Element, shift: float = 0.0
    ) -> Node:
        """A convolution whose weights are 0 and 1: the DLA's only way to copy or pad."""
        narrow = x.element.quantized and element.quantized
        kind = WEIGHT_OF_ONE if narrow else HALF if x.element != FLOAT else FLOAT
        constants = build.constant(kind.store(ones), kind), build.constant([shift] * len(ones))
        window = replace(window, kernel=(ones.shape[1], ones.shape[2]))
        op = ops.Conv(window, x.shape[3] // ones.shape[3])
        node = self._node(op, x, *constants, element=element)
        if not cbuf.holds(x.shape[3], x.shape[2], window, 1 if narrow else 2):
            self.on_gpu[node] = cbuf.TOO_LARGE
        return node

    def _padded_first(self, x: Node, op: ops.Conv) -> tuple[Node, ops.Conv]:
        """A convolution's own padding must be less than its kernel."""
        reach = op.window.extent if self._dilated_padding else op.window.kernel
        own = np.minimum(op.window.pads, np.minimum(reach * 2, MAX_KERNEL) - 1)
        top, left, bottom, right = (op.window.pads - own).tolist()
        window = replace(op.window, pads=tuple(own.tolist()))
        return self._bordered(x, (top, left, bottom, right)), replace(op, window=window)

    def _pad(self, x: Node, widths: tuple[tuple[int, int], ...]) -> Node:
        _, (top, bottom), (left, right), channels = widths
        x = self._bordered(x, (top, left, bottom, right))
        if not any(channels):
            return x
        ones = np.pad(np.eye(x.shape[3]), [channels, (0, 0)])
        return self._selector(x, ones[:, None, None], Window(), x.element)

    def _bordered(self, x: Node, pads: Pads) -> Node:
        """A kernel of k, padded by k - 1, lengthens an axis by k - 1. Readers share the steps."""
        made = self._padded.setdefault(x, {(0, 0, 0, 0): x})
        start = max((had for had in made if all(np.less_equal(had, pads))), key=sum)
        x, missing = made[start], np.subtract(pads, start).tolist()
        for axis in (0, 1):
            while missing[axis] or missing[axis + 2]:
                most = _longest_kernel(x, axis) - 1
                before = min(missing[axis], most)
                after = min(missing[axis + 2], most - before)
                missing[axis], missing[axis + 2] = missing[axis] - before, missing[axis + 2] - after
                taps, grown = np.eye(before + after + 1)[after], before + after
                ones = np.tile(np.expand_dims(taps, (0, 2 - axis, 3)), (x.shape[3], 1, 1, 1))
                window = Window(pads=(0, grown, 0, grown) if axis else (grown, 0, grown, 0))
                x = self._selector(x, ones, window, x.element)
        made[pads] = x
        return x

    def _concat(self, parts: list[Node], axis: int) -> Node:
        """The DLA joins only channels."""
        swap = [*range(axis), 3, *range(axis + 1, 3), axis][:4]
        turned = (self._stored(self._turn(x, swap), SHUFFLES) for x in parts)
        return self._turn(self._node(ops.Concat(3), *turned), swap) if parts[1:] else parts[0]

    def _reshape(self, x: Node, dims: Shape) -> Node:
        if x.shape[3] == dims[3]:
            return self._planar(x, dims)
        # The file's own order is the one that a reshape keeps.
        flat = self._planar(self._turn(x, build.TO_NHWC), tuple(dims[i] for i in build.TO_NHWC))
        return self._turn(flat, build.TO_NCHW)

    def _turn(self, x: Node, perm: Sequence[int]) -> Node:
        if isinstance(earlier := x.op, ops.Transpose) and x not in self.on_gpu:
            x, perm = x.inputs[0], [earlier.perm[axis] for axis in perm]
        dims = tuple(x.shape[axis] for axis in perm)
        moved = [axis for axis in nchw(perm) if x.shape[axis] > 1]
        if moved == [axis for axis in build.TO_NCHW if x.shape[axis] > 1]:
            return self._planar(x, dims)
        # The batch stays in place: where another axis takes its turn, both have size 1.
        kept = (0, *(perm[0] if axis == 0 else axis for axis in perm[1:]))
        return self._node(ops.Transpose(kept), x)

    def _planar(self, x: Node, dims: Shape) -> Node:
        x = x.inputs[0] if isinstance(x.op, PlanarReshape) else x
        return x if x.shape == dims else self._node(PlanarReshape(dims), self._stored(x, VIEWS))

    def _stored(self, x: Node, views: type | UnionType) -> Node:
        """TensorRT can refuse a reshape that is joined directly to a slice or a concatenation."""
        tensor = _tensor_of(x)
        joined = isinstance(tensor.op, views) and tensor not in self.on_gpu
        return self._copy(x, x.element) if joined else x


def is_native(node: Node) -> bool:
    """Whether the DLA can hold it."""
    narrow = node.element == HALF or (node.element.quantized and node.element.width == 8)
    return narrow and node.rank == 4


def in_int8(node: Node) -> bool:
    tensors = node.inputs[:2] if isinstance(node.op, LAYER) else node.inputs
    return node.element.quantized and all(x.element.quantized for x in tensors)


def _longest_kernel(x: Node, axis: int) -> int:
    """Along the rows or the columns of `x`. Where not even 2 fits the DLA, the GPU takes it."""
    value_bytes = 1 if x.element.quantized else 2
    for size in range(MAX_KERNEL, 1, -1):
        window = Window((1, size) if axis else (size, 1))
        if cbuf.holds(x.shape[3], x.shape[2], window, value_bytes):
            return size
    return MAX_KERNEL


def _shift(element: Element) -> float:
    return element.zero * element.tensor_scale if element.quantized else 0.0


def _tensor_of(node: Node) -> Node:
    """Converts between real values leave the file's tensor as it is."""
    while isinstance(node.op, ops.Convert) and all(
        is_real(x.element) for x in (node, *node.inputs)
    ):
        (node,) = node.inputs
    return node


def _scale_operand(x: Node, shape: Shape) -> Node:
    """A Scale layer has one value, one for each channel, or one for each element."""
    if not x.constant or x.shape[1:3] == (1, 1):
        return x
    return build.constant(np.broadcast_to(x.value, (1, *shape[1:])), x.element)


def _owner(node: Node, core: Graph, on_gpu: Mapping[Node, str]) -> Node:
    """A change of type or layout on the GPU is named after the layer that it serves."""

    def serves(x: Node) -> bool:
        layouts = ops.Transpose(build.TO_NCHW), ops.Transpose(build.TO_NHWC)
        return x in on_gpu and (isinstance(x.op, ops.Convert) or x.op in layouts)

    for neighbours in (lambda x: x.inputs, core.readers.__getitem__):
        found = node
        while serves(found) and (beside := [x for x in neighbours(found) if x in on_gpu]):
            found = beside[0]
        if not serves(found):
            return found
    return node
