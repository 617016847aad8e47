"""Following values through moves, so that a rewrite sees what they do and not how they are spelled.

A place is a value's index in its flattened tensor.
"""

from functools import cache, lru_cache
from math import prod

import numpy as np

from camshaft.ir import Array, Graph, Node, Outcome, Shape, Uses, build, ops, rule
from camshaft.passes.driver import cse, to_fixed_point
from camshaft.passes.rewrites.width_folding import is_pointwise, on_folded_pixels
from camshaft.passes.shuffle import CHAINED, LARGEST
from camshaft.passes.weights import is_layer

ELEMENTWISE = ops.Unary | ops.Binary


def places(x: Node) -> Array:
    return np.arange(x.size, dtype=np.int32).reshape(x.shape)


def origin(node: Node) -> tuple[Node, Array]:
    """The tensor behind a node's moves, and the place there of each of the node's values."""
    if not isinstance(node.op, CHAINED) or node.inputs[0].size > LARGEST:
        return node, places(node)
    source, found = origin(node.inputs[0])
    return source, node.op.evaluate(found)


def origins(node: Node) -> tuple[list[Node], Array]:
    """The same through Concats and zero padding, whose place is -1.

    The places count on from one tensor to the next.
    """
    sources = list[Node]()

    @cache
    def follow(x: Node) -> Array:
        if isinstance(x.op, CHAINED | ops.Concat) and max(y.size for y in x.inputs) <= LARGEST:
            return x.op.evaluate(*map(follow, x.inputs))
        if isinstance(x.op, ops.Pad) and not x.op.value:
            return np.pad(follow(x.inputs[0]), x.op.widths, constant_values=-1)
        sources.append(x)
        return places(x) + sum(y.size for y in sources[:-1])

    return sources, follow(node)


def operand_places(node: Node, operand: Node, wanted: Array) -> Array:
    """What an elementwise node reads of an operand, at those of its own places."""
    return np.asarray(np.broadcast_to(places(operand), node.shape).ravel()[wanted])


def rearranged(x: Node, wanted: Array) -> Node | None:
    """The values at those places, if one transpose between two reshapes gives them."""
    sizes, strides, rest = list[int](), list[int](), wanted.ravel()
    while len(rest) > 1:
        steps = np.diff(rest)
        size = 1 + int(np.argmax(np.append(steps != steps[0], True)))
        sizes, strides, rest = [size, *sizes], [int(steps[0]), *strides], rest[::size]
    if not prod(sizes) == wanted.size == x.size:
        return None
    order = sorted(range(len(sizes)), key=lambda axis: -strides[axis])
    shape, perm = [sizes[axis] for axis in order], build.inverse(order)
    if not np.array_equal(places(x).reshape(shape).transpose(perm).ravel(), wanted.ravel()):
        return None
    if len(sizes) < 2:
        return build.reshape(x, wanted.shape)
    return build.reshape(build.transpose(build.reshape(x, shape), perm), wanted.shape)


def pixels_of(node: Node, wanted: Array) -> tuple[Node, Array] | None:
    """An image and those of its channels that hold the values at the places [batch, h, w, n].

    It is found where the pixels are consecutive rows of the tensor behind the moves. Steps
    that treat all rows alike, but hold them in another shape, are made again on the image.
    """
    source, found = origin(node)
    wanted, pixels = found.ravel()[wanted], wanted.shape[:-1]
    rows = wanted.reshape(prod(pixels), -1)
    if source.constant:
        values = source.value.ravel()[wanted]
        return build.constant(values, source.element), np.arange(rows.shape[1])
    depth = int(rows[1, 0] - rows[0, 0]) if len(rows) > 1 else source.size
    if depth <= 0 or source.size % depth:
        return None
    first, lanes = int(rows[0, 0]) // depth, rows[0] % depth
    whole = np.arange(first * depth, (first + len(rows)) * depth).reshape(*pixels, depth)
    if not np.array_equal(whole[..., lanes], wanted):
        return None
    return _image_of(source, first, whole.shape), lanes


@lru_cache(8)  # so that the heads of one attention share it
def _image_of(source: Node, first: int, shape: Shape) -> Node:
    """Its rows from `first` on, as an image of that shape."""
    *pixels, depth = shape
    (count, rest), (index, offset) = divmod(source.size, prod(shape)), divmod(first, prod(pixels))
    if count > 1 and not rest and not offset and depth != source.shape[-1] and shape[0] == 1:
        return build.take(_image_of(source, 0, (count, *shape[1:])), 0, [index])  # of a batch
    if isinstance(source.op, ELEMENTWISE) and depth != source.shape[-1]:
        own = first * depth + np.arange(prod(shape)).reshape(shape)
        operands = [picked(x, operand_places(source, x, own)) for x in source.inputs]
        if all(operands):
            return source.on(*map(_unrepeated, filter(None, operands)))
    if prod(shape) < source.size:
        table = build.reshape(source, (1, 1, -1, depth))
        return build.reshape(build.take(table, 2, range(first, first + prod(pixels))), shape)
    if is_pointwise(source) and source.shape != shape and depth % source.shape[3] == 0:
        x = source.inputs[0]
        if depth == source.shape[3] or not is_layer(source):  # or it would be more work
            image = picked(x, places(x).reshape(*pixels, -1)) or build.reshape(x, (*pixels, -1))
            return on_folded_pixels(source, image)
    if isinstance(source.op, ops.Softmax) and depth % source.shape[-1] == 0:
        rows = build.reshape(source.inputs[0], (*pixels[:2], -1, source.shape[-1]))
        return build.reshape(source.on(rows), shape)
    return build.reshape(source, shape)


def picked(node: Node, wanted: Array) -> Node | None:
    """Just those channels of that image."""
    found = pixels_of(node, wanted)
    return found and build.take(found[0], 3, found[1])


def _unrepeated(x: Node) -> Node:
    """A constant image that broadcasts to x."""
    for few in (x.value[:1, :1, :1, :1], x.value[:1, :1, :1]) if x.constant else ():
        if np.all(x.value == few):
            return build.constant(few, x.element)
    return x


@rule()
def _fewer_transposes(node: Node, op: ops.Reshape | ops.Transpose, _: Uses) -> Outcome:
    x, found, count = node, list[Node](), 0
    while isinstance(x.op, ops.Reshape | ops.Transpose):
        count += isinstance(x.op, ops.Transpose)
        found.insert(0, x)
        (x,) = x.inputs
    if len(found) < 2 or x.size > LARGEST:
        return None
    if not count:
        return build.reshape(x, node.shape)
    if count < 2:
        return None
    wanted = places(x)
    for move in found:
        wanted = move.op.evaluate(wanted)
    return rearranged(x, wanted)


def tidied(graph: Graph, changed: Graph) -> Graph:
    """What a rewrite made of a graph, less the moves that cancel and the steps that repeat."""
    return graph if changed is graph else to_fixed_point(cse(changed), _fewer_transposes)
