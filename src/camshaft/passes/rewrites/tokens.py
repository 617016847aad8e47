"""A transformer's tokens as the pixels of one image, from block to block.

An NPU cuts every tensor into tiles of rows and columns, so a list of 197 tokens fills an eighth of
each. Only operators that treat every row alike are moved, so every integer stays.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import TypeAlias

from camshaft.ir import HALF, Graph, Node, Outcome, Uses, Window, build, ops, rewrite, rule
from camshaft.ir.attention import recognise_attention, rewrite_attention
from camshaft.ir.graph import ValueId
from camshaft.passes.driver import cse
from camshaft.passes.layout import ELEMENTWISE, ROW_WISE, merge_moves
from camshaft.passes.rewrites.heads import attend_on_images
from camshaft.passes.rewrites.rewrite import Chosen, Rewrite
from camshaft.passes.rewrites.token_images import (
    Grid,
    from_image,
    image_behind,
    is_pointwise,
    to_image,
)

FEWEST_TOKENS = 16
NARROW = 7  # a norm's image with no shorter side stays, unless attention takes it whole
BY_TOKEN = ELEMENTWISE | ROW_WISE | ops.Conv | ops.Movement | ops.Reduce

Layout: TypeAlias = Callable[[int, Node | None], Grid]
"""The grid for so many tokens. For attention's queries, it is also given their weights."""


def tokens_as_image(variant: str, layout: Layout, usual: bool = False) -> Rewrite:
    """It starts at each LayerNorm and attention, and goes on while operators work row by row."""

    def apply(graph: Graph, chosen: Chosen) -> Graph:
        tokens, grids = _tokens(rewrite(graph, recognise_attention), layout)

        @rule(guard=_in_narrow_types)
        def attention_on_images(node: Node, op: ops.Attention, _: Uses) -> Outcome:
            if len({prod(x.shape[:-2]) for x in (node, *node.inputs[:3])}) > 1:
                return "its heads share queries, keys or values"
            if node.shape[-2] < FEWEST_TOKENS or not chosen(node):
                return None
            weights = op.decompose(node).inputs[0]
            return attend_on_images(node, op, layout(node.shape[-2], weights))

        @rule(guard=_in_narrow_types)
        def rows_on_image(node: Node, op: ops.Op, _: Uses) -> Outcome:
            if node.id not in tokens:
                return None
            image = image_behind(node.inputs[0])
            if is_pointwise(node) and _is_in_windows(node.inputs[0], image):
                layer = node.on(image, *node.inputs[1:])
                return from_image(layer, node.shape) if chosen(node) else None
            if isinstance(op, ops.Convert) and isinstance(move := node.inputs[0].op, ops.Transpose):
                turned = on_image(node.on(*node.inputs[0].inputs))
                return turned and build.transpose(turned, move.perm)
            return on_image(node)

        def on_image(node: Node) -> Node | None:
            view = _viewed_as_tokens(node)
            grid = grids.get(prod(view.shape[:-1]))
            if not grid or not (moved := _row_by_row(view, grid)):
                return None
            if moved.inputs == node.inputs or not chosen(build.as_image(view)):
                return None
            return from_image(moved, node.shape)

        if not grids:
            return graph
        changed = rewrite_attention(graph, attention_on_images, merge_moves, rows_on_image)
        return graph if changed is graph else cse(changed)

    return Rewrite("tokens as an image", apply, exact=True, variant=variant, usual=usual)


def _in_narrow_types(node: Node) -> str | None:
    if all(x.element.quantized or x.element == HALF for x in (node, *node.inputs)):
        return None
    return "float32 and plain integers belong to the caller or the host"


def _tokens(graph: Graph, layout: Layout) -> tuple[set[ValueId], dict[int, Grid]]:
    """What follows a norm or attention, short of a spatial layer; and a grid for each token count.

    Tokens that a spatial layer reads as pixels keep its height and width.
    """
    found: set[ValueId] = set()
    counts, own = set(), {}
    for node in graph.operations:
        if isinstance(node.op, ops.LayerNorm | ops.Attention):
            found.add(node.id)
            if node.macs:
                counts.add(node.shape[-2])
            elif min(build.as_image(node).shape[1:3]) < NARROW:
                counts.add(prod(node.shape[:-1]))
            x = node.inputs[0]
            while isinstance(x.op, ELEMENTWISE) and not node.macs and x.id not in found:
                found.add(x.id)  # so that a norm and the sum that skips it share one padding
                x = x.inputs[0]
        elif any(x.id in found for x in node.inputs):
            if getattr(node.op, "window", Window()) != Window():
                batch, height, width, _ = node.inputs[0].shape
                own[batch * height * width] = batch * height, width
            elif isinstance(node.op, BY_TOKEN):
                found.add(node.id)
    return found, {x: own.get(x) or layout(x, None) for x in counts if x >= FEWEST_TOKENS}


def _is_in_windows(x: Node, image: Node) -> bool:
    """Whether it was reshaped from a batch of images, as attention in windows leaves it."""
    return image.shape[3:] == x.shape[3:] and image.shape[0] > x.shape[0] and image.size == x.size


def _viewed_as_tokens(node: Node) -> Node:
    """An elementwise node with the channels that its operand was made with, if all allow that."""
    if not isinstance(node.op, ELEMENTWISE):
        return node
    full = [x for x in node.inputs if x.size > 1]
    if not full or any(x.size != node.size for x in full):
        return node
    channels = image_behind(full[0]).shape[-1]
    if channels == node.shape[-1]:
        return node
    return node.on(*(build.reshape(x, (-1, min(channels, x.size))) for x in node.inputs))


def _row_by_row(node: Node, grid: Grid) -> Node | None:
    """The node on images of its operands, if it treats every row alike."""
    op, rows = node.op, node.shape[:-1]
    if is_pointwise(node):
        x, *constants = node.inputs
        return node.on(to_image(x, grid, x.shape[3]), *constants)
    if any(x.shape[:-1] != rows and prod(x.shape[:-1]) > 1 for x in node.inputs):
        return None
    match op:
        case _ if isinstance(op, ELEMENTWISE | ROW_WISE):
            pass
        case ops.Concat() | ops.Gather() if op.axis == node.rank - 1:
            op = replace(op, axis=3)
        case ops.Reduce() if op.axes == (node.rank - 1,):
            op = replace(op, axes=(3,))
        case ops.Slice() if node.inputs[0].shape[:-1] == rows:
            op = ops.Slice((range(1), *map(range, grid), op.ranges[-1]))
        case _:
            return None
    operands = (
        to_image(x, grid, x.shape[-1]) if x.shape[:-1] == rows else build.reshape(x, (1, 1, 1, -1))
        for x in node.inputs
    )
    return replace(node, op=op, inputs=tuple(operands))
